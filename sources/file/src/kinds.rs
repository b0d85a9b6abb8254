//! The source's keys in a job file.

use fanfold::config::{Key, Kind, Registry};
use fanfold::{Error, Result};

use crate::{DuplicateFiles, FileSource};

/// Lets a job file have sources of the type `file`.
pub fn kinds() -> Registry {
    const QUOTING: &str = "One ASCII character, or \"\" for none. Default: detected.";
    // The source takes the folders that exist by their names, so glob characters in the job's folder do no harm.
    let path = Key::path("path", "A file, a folder or a glob; local or s3://.");
    let format = Key::choice("format", &["csv", "jsonl", "json", "parquet"], "Default: by the extension.");
    let duplicates = Key::choice(
        "duplicate_files",
        &["reject", "skip", "load"],
        "For a new file whose content is already appended. Default: \"reject\".",
    );
    let encoding =
        Key::text("encoding", "Such as \"utf-8\" or \"windows-1250\". Default: UTF-8, or as a byte order mark says.");
    let date_format = Key::text("date_format", "In strftime's notation, such as \"%d/%m/%Y\". Default: detected.");
    let timestamp_format =
        Key::text("timestamp_format", "In strftime's notation, such as \"%d.%m.%y %H:%M\". Default: detected.");
    let file = Kind::new("file", path, FileSource::new)
        .key(format.parse(str::parse), FileSource::format)
        .key(Key::schema(), FileSource::schema)
        .key(
            Key::texts("null_values", "Texts that mean null, besides the empty unquoted cell."),
            FileSource::null_values,
        )
        .key(duplicates.parse(duplicate_files), FileSource::duplicate_files)
        .key(Key::text("delimiter", "One ASCII character. Default: detected."), FileSource::delimiter)
        .key(Key::text("quote", QUOTING), FileSource::quote)
        .key(Key::text("escape", QUOTING), FileSource::escape)
        .key(Key::flag("header", "Whether a line names the columns. Default: detected."), FileSource::header)
        .key(Key::count("skip_rows", "The lines above the table. Default: detected."), FileSource::skip_rows)
        .key(encoding, FileSource::encoding)
        .key(Key::choice("decimal_separator", &[".", ","], "Default: detected."), FileSource::decimal_separator)
        .key(date_format, FileSource::date_format)
        .key(timestamp_format, FileSource::timestamp_format)
        .key(Key::allow_empty(), FileSource::allow_empty);
    Registry::new().source(file)
}

fn duplicate_files(text: &str) -> Result<DuplicateFiles> {
    match text {
        "reject" => Ok(DuplicateFiles::Reject),
        "skip" => Ok(DuplicateFiles::Skip),
        "load" => Ok(DuplicateFiles::Load),
        _ => Err(Error::invalid(format!("`{text}` is not a way to treat duplicate files"))
            .with_help("write \"reject\", \"skip\" or \"load\"")),
    }
}
