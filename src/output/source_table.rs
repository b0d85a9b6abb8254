//! What an output is told of the table that feeds it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Payload;
use crate::Result;

/// A source's table whose rows reach an output as they are.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceTable {
    key: Vec<String>,
    details: Payload,
    new_columns: Vec<String>,
    /// As `source.table`, if its source has several.
    pub(crate) name: Option<String>,
    pub(crate) is_logged: bool,
    pub(crate) is_partial: bool,
    pub(crate) is_reset: bool,
}

impl SourceTable {
    /// The boolean column that is true where a [partial](Self::is_partial) run deletes a key.
    pub const DELETED: &str = "_fanfold_deleted";

    /// A table with this primary key, which may be empty. `details` are for a sink that knows the source's database.
    pub fn new(key: Vec<String>, details: &impl Serialize) -> Result<Self> {
        Ok(Self { key, details: Payload::new(details)?, ..Self::default() })
    }

    /// Names the columns that it has gained since the last commit, and which are null in the rows that have no change.
    #[must_use]
    pub fn with_new_columns(self, new_columns: Vec<String>) -> Self {
        Self { new_columns, ..self }
    }

    /// Whether a column is one of [those](Self::with_new_columns). A mirror that lacks any other needs all the rows.
    pub fn is_new(&self, column: &str) -> bool {
        self.new_columns.iter().any(|new| new == column)
    }

    /// The columns of its primary key.
    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// The value given to [`SourceTable::new`], if it has this shape.
    pub fn details<T: DeserializeOwned>(&self) -> Option<T> {
        self.details.decode("a table's details").ok()
    }

    /// Whether its changes are read from a log, which brings new columns with them.
    pub fn is_logged(&self) -> bool {
        self.is_logged
    }

    /// Whether a mirror gets only the rows that changed, in order and with [`DELETED`](Self::DELETED), and not all of them.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// The option that resets it, for an error's help.
    pub fn reset_option(&self) -> String {
        self.name.iter().fold("--reset-state".to_owned(), |option, name| format!("{option} {name}"))
    }

    /// Whether the user asked for it to be loaded anew. A mirror then drops the columns that no longer fit the rows.
    pub fn is_reset(&self) -> bool {
        self.is_reset
    }
}
