//! The values that a job file gives for one table's keys.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::Error;

/// A value in its key's shape, with its variables expanded.
#[derive(Debug, Clone)]
pub enum Value {
    /// A string, or an amount.
    Text(String),
    /// `true` or `false`.
    Flag(bool),
    /// A whole number.
    Count(u64),
    /// A list of strings.
    Texts(Vec<String>),
    /// A table of strings, in the order written.
    NamedTexts(Vec<NamedText>),
    /// A table of lists of strings, in the order written.
    NamedLists(Vec<(String, Vec<String>)>),
    /// A list of tables.
    Tables(Vec<Values>),
}

/// One entry of a table of strings.
#[derive(Debug, Clone)]
pub struct NamedText {
    /// The entry's key.
    pub name: String,
    /// Its string, with the variables expanded.
    pub text: String,
    /// Its string as the job file has it. Unlike `text`, this may be stored or shown.
    pub written: String,
}

/// One table's values, and the mistakes that parsing them has found.
#[derive(Debug, Clone, Default)]
pub struct Values {
    /// Where relative paths start.
    pub folder: PathBuf,
    /// It lacks the keys that are absent or have the wrong shape.
    pub by_key: BTreeMap<&'static str, Value>,
    /// Each with its key.
    pub mistakes: Vec<(&'static str, Error)>,
}
