//! The source's keys in a job file.

use fanfold::config::{Key, Kind, Registry};
use fanfold::source::RemovedFiles;

use crate::{BadFiles, DuplicateFiles, FileSource, NewColumns};

/// Lets a job file have sources of the type `file`.
pub fn kinds() -> Registry {
    const QUOTING: &str = "One ASCII character, or \"\" for none. Default: detected.";
    // The source takes the folders that exist by their names, so glob characters in the job's folder do no harm.
    let path = Key::path("path", "A file, a folder or a glob; local, s3:// or az://.");
    let format = Key::choice(
        "format",
        &["csv", "jsonl", "json", "parquet", "avro", "xml", "xlsx"],
        "Default: by the extension.",
    );
    let duplicates = Key::word(
        "duplicate_files",
        &["reject", "skip", "load"],
        [DuplicateFiles::Reject, DuplicateFiles::Skip, DuplicateFiles::Load],
        "For a new file whose content is already appended. Default: \"reject\".",
    );
    let encoding =
        Key::text("encoding", "Such as \"utf-8\" or \"windows-1250\". Default: UTF-8, or as a byte order mark says.");
    let bad_files = Key::word(
        "bad_files",
        &["fail", "reject"],
        [BadFiles::Fail, BadFiles::Reject],
        "`reject` makes a file that cannot be read one rejected row. Default: \"fail\".",
    );
    let file = with_frame_keys(Kind::new("file", path, FileSource::new))
        .key(format.parse(str::parse), FileSource::format)
        .key(duplicates, FileSource::duplicate_files)
        .key(Key::text("delimiter", "One ASCII character. Default: detected."), FileSource::delimiter)
        .key(Key::text("quote", QUOTING), FileSource::quote)
        .key(Key::text("escape", QUOTING), FileSource::escape)
        .key(Key::flag("header", "Whether a line names the columns. Default: detected."), FileSource::header)
        .key(Key::count("skip_rows", "The lines above the table. Default: detected."), FileSource::skip_rows)
        .key(encoding, FileSource::encoding)
        .key(Key::text("sheet", "A workbook's sheet. Default: the only one."), FileSource::sheet)
        .key(
            Key::text("record", "XML: the element that is a row. JSON: the path to the rows, as \"data.items\"."),
            FileSource::record,
        )
        .key(bad_files, FileSource::bad_files)
        .key(Key::allow_empty(), FileSource::allow_empty);
    Registry::new().source(file)
}

/// The keys that apply to a data frame too.
pub(crate) fn with_frame_keys(kind: Kind<FileSource>) -> Kind<FileSource> {
    let removed_files = Key::word(
        "removed_files",
        &["remove", "keep"],
        [RemovedFiles::Remove, RemovedFiles::Keep],
        "`keep` leaves the partitions of a file that was archived. Default: \"remove\".",
    );
    let date_format = Key::text("date_format", "In strftime's notation, such as \"%d/%m/%Y\". Default: detected.");
    let timestamp_format =
        Key::text("timestamp_format", "In strftime's notation, such as \"%d.%m.%y %H:%M\". Default: detected.");
    let new_columns = Key::word(
        "new_columns",
        &["ignore", "add", "fail"],
        [NewColumns::Ignore, NewColumns::Add, NewColumns::Fail],
        "For a column that the schema lacks. Default: \"ignore\", or \"fail\" if the schema is inferred.",
    );
    kind.key(Key::schema(), FileSource::schema)
        .key(
            Key::texts("null_values", "Texts that mean null, besides the empty unquoted cell."),
            FileSource::null_values,
        )
        .key(Key::choice("decimal_separator", &[".", ","], "Default: detected."), FileSource::decimal_separator)
        .key(date_format, FileSource::date_format)
        .key(timestamp_format, FileSource::timestamp_format)
        .key(
            Key::text("time_zone", "Of `timestamptz` values that have no offset. Default: \"UTC\"."),
            FileSource::time_zone,
        )
        .key(
            Key::text("currency", "A sign or code that numbers may carry. With it, (12.50) is negative."),
            FileSource::currency,
        )
        .key(Key::named_lists("aliases", "Other names of declared columns."), |source, aliases| {
            aliases.into_iter().fold(source, |source, (column, names)| source.aliases(column, names))
        })
        .key(Key::texts("optional", "Declared columns that a file may lack."), FileSource::optional)
        .key(removed_files, FileSource::removed_files)
        .key(new_columns, FileSource::new_columns)
}
