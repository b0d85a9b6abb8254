//! The limits that keep memory bounded whatever a file holds.

use fanfold::Error;

/// The most text in one record.
pub const RECORD_BYTES: usize = 16 << 20;

/// The most columns in one file.
pub const COLUMNS: usize = 10_000;

/// How much text, over all of a source's files, decides an inferred schema.
pub const INFERENCE_BYTES: u64 = 64 << 20;

pub fn record_too_large(location: &str, line: u64) -> Error {
    Error::data(format!("{location}, line {line}: the record passes the size limit of {} MiB", RECORD_BYTES >> 20))
        .with_help("check that the file is text in this format, and that its lines have line ends")
}

pub fn too_many_columns(location: &str) -> Error {
    Error::data(format!("{location} passes the limit of {COLUMNS} columns"))
        .with_help("check that its lines have line ends, or save it with fewer columns")
}
