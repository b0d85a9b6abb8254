mod bad_rows;
mod forms;
mod inference;
mod properties;
mod values;

use fanfold::Result;
use fanfold_source_file::FileSource;

use crate::harness::{Folder, Read, declared, try_read};

/// Reads a file with these settings.
fn try_with(content: impl AsRef<[u8]>, settings: impl FnOnce(FileSource) -> FileSource) -> Result<Read> {
    let folder = Folder::new();
    try_read(settings(folder.write("data.csv", content)), 2)
}

#[track_caller]
fn infer(content: impl AsRef<[u8]>) -> Read {
    try_with(content, |source| source).unwrap()
}

#[track_caller]
fn read_as(schema: &str, content: impl AsRef<[u8]>) -> Read {
    try_with(content, |source| declared(source, schema)).unwrap()
}

/// The setting that a refusal names, with a declared schema or with `""` for none.
#[track_caller]
fn setting_asked_for(schema: &str, content: impl AsRef<[u8]>) -> String {
    let error = try_with(content, |source| if schema.is_empty() { source } else { declared(source, schema) });
    error.unwrap_err().setting().unwrap().to_owned()
}
