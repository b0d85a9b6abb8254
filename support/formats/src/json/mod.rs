//! Decodes JSON records, from a file's bytes or from messages.
//!
//! `records` finds the records, `tape` indexes one, `shape` infers a schema from many, and `columns` turns them into
//! Arrow columns.

mod batch;
mod columns;
mod keys;
mod messages;
mod records;
mod shape;
mod tape;

use fanfold::Error;

pub use self::batch::Batch;
pub use self::columns::Rules;
pub(crate) use self::columns::nested_column;
pub use self::keys::KeyCheck;
pub use self::messages::{JsonMessages, MessageBatch};
pub use self::records::{Break, Framing, Record, Records};
pub use self::shape::Survey;
use crate::limits;

/// The most arrays and objects inside one another in a record.
const NESTING: usize = 256;

/// The error for a file in which no further record can be found.
pub fn explain(location: &str, (cause, line): (Break, i64)) -> Error {
    let place = format!("{location}, line {line}");
    match cause {
        Break::TooLarge => limits::record_too_large(location, line.unsigned_abs()),
        Break::TooDeep => Error::data(format!("{place}: the record passes the nesting limit of {NESTING} levels"))
            .with_help("check that its brackets are closed, or save it with less nesting"),
        Break::Truncated => Error::data(format!("{place}: the file ends before its JSON does, so it is truncated"))
            .with_help("get the whole file, or wait until it has been written"),
        Break::Stray(byte) => Error::data(format!(
            "{place}: from here on, records cannot be told apart because of an unexpected `{}`",
            byte.escape_ascii()
        ))
        .with_help(
            "fix the file, which must hold an array of objects; for an object on each line, set format = \"jsonl\"",
        ),
    }
}
