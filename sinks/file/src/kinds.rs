//! The output's keys in a job file.

use fanfold::config::{Key, Kind, Registry};

use crate::FileOutput;

/// Lets a job file have outputs of the type `file`, and with that feature `delta`.
pub fn kinds() -> Registry {
    let path = Key::path("path", "A folder, or an s3:// or az:// prefix.");
    let format = Key::choice("format", &["parquet", "csv", "jsonl"], "The kind of file to write.").parse(str::parse);
    let compression = Key::choice(
        "compression",
        &["none", "snappy", "gzip", "zstd", "lz4", "brotli"],
        "Default: \"snappy\" for Parquet, and otherwise \"none\".",
    );
    let spreadsheet_safe = Key::flag(
        "spreadsheet_safe",
        "Mark all formulas in a CSV file as text, or none. Unset, those that call a function, and all in rejected rows.",
    );
    let file = Kind::new("file", (path, format), |(path, format)| FileOutput::new(path, format))
        .key(Key::mode(&["append", "replace", "replace_partitions"]), FileOutput::mode)
        .key(compression.parse(str::parse), FileOutput::compression)
        .key(Key::texts("partition_by", "The columns that name `column=value` folders."), FileOutput::partition_by)
        .key(
            Key::size("file_size", "A new file starts at about this size. Default: \"512MiB\"."),
            FileOutput::file_size,
        )
        .key(Key::new_columns(), FileOutput::new_columns)
        .key(spreadsheet_safe, FileOutput::spreadsheet_safe)
        .key(
            Key::flag("replace_foreign", "Let a replace delete files that this job did not write."),
            FileOutput::replace_foreign,
        );
    let kinds = Registry::new().output(file);
    #[cfg(feature = "delta")]
    let kinds = kinds.with(crate::delta::kinds());
    kinds
}
