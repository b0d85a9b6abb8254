//! What the job's state keeps of a cursor. Later versions must be able to read it.

use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};

use super::scale::{Mark, Scale};
use super::seen::Seen;
use crate::column::Column;
use crate::selection::Selection;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(super) identity: Identity,
    /// As it was at the first read, since fingerprints depend on it.
    pub(super) primary_key: Vec<String>,
    pub(super) progress: Progress,
}

/// All that must stay the same for the progress to mean anything.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) database: String,
    /// A hash, since a query may hold a secret.
    pub(super) selection: String,
    pub(super) cursor: String,
    pub(super) key: Option<Vec<String>>,
    pub(super) columns: Vec<Column>,
    pub(super) scale: Scale,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// How many rows have been read in all.
    pub(super) rows: i64,
    pub(super) highest: Option<Mark>,
    /// Rows below it are never looked at again.
    pub(super) floor: Option<Mark>,
    /// The rows that were read at or above the floor.
    pub(super) window: Seen,
    /// The rows that were read and have no mark.
    pub(super) unmarked: Seen,
}

impl Position {
    pub(crate) fn columns(&self) -> &[Column] {
        &self.identity.columns
    }

    /// For each column, whether it is a part of a row's fingerprint.
    pub(super) fn telling_columns(&self) -> Vec<bool> {
        let Identity { cursor, key, columns, .. } = &self.identity;
        // A primary key does not mark changes, so a row that has changed is still the row that was read.
        let key = key.as_ref().or((self.primary_key == [cursor.as_str()]).then_some(&self.primary_key));
        columns
            .iter()
            .map(|column| column.name == *cursor || key.is_none_or(|key| key.contains(&column.name)))
            .collect()
    }
}

impl Identity {
    pub(super) fn check_same(&self, committed: &Self, selection: &Selection) -> Result<()> {
        let subject = if selection.table.is_some() { "table" } else { "query" };
        let (setting, change) = if self.database != committed.database {
            ("url", format!("the database was `{}`", committed.database))
        } else if self.selection != committed.selection {
            (subject, "the source read another table or query".to_owned())
        } else if self.cursor != committed.cursor {
            ("cursor", format!("the cursor was `{}`", committed.cursor))
        } else if self.key != committed.key {
            ("key", "the source had another `key`".to_owned())
        } else if self.spell_columns() != committed.spell_columns() {
            (subject, format!("the columns were ({})", committed.spell_columns()))
        } else if self.scale != committed.scale {
            ("lookback", "the cursor's text was ordered in another way, which `lookback` decides,".to_owned())
        } else {
            return Ok(());
        };
        Err(Error::refused(format!("{change} at the last commit, so it is not known which rows are new"))
            .with_help("change it back, or read every row again with `--reset-state`")
            .with_setting(setting))
    }

    fn spell_columns(&self) -> String {
        self.columns.iter().map(|column| format!("{} {}", column.name, column.kind)).collect::<Vec<_>>().join(", ")
    }
}
