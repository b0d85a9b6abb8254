//! What the job's state keeps of a cursor. Later versions must be able to read it.

use fanfold::{Error, Result};
use fanfold_database::Locale;
use serde::{Deserialize, Serialize};

use super::holds::Holds;
use super::late::{LateRange, RowIdentity};
use super::restart::SequenceSnapshot;
use super::scale::{Mark, Scale};
use super::seen::Seen;
use crate::column::{Column, Kind};
use crate::selection::Selection;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(super) identity: Identity,
    /// As it was at the first read, since fingerprints depend on it.
    pub(super) primary_key: Vec<String>,
    /// So is this, under which values were computed and written.
    #[serde(default)]
    pub(crate) locale: Locale,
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
    /// Rows below it are no longer read again when they change.
    pub(super) floor: Option<Mark>,
    /// The rows that were read at or above the floor.
    pub(super) window: Seen,
    /// The rows that were read and have no mark.
    pub(super) unmarked: Seen,
    // Positions of format version 1 lack the rest.
    pub(super) lowest: Option<Mark>,
    /// The highest mark read that raised the floor, or could have.
    pub(super) reached: Option<Mark>,
    pub(super) late: Option<LateRange>,
    pub(super) witness: Option<SequenceSnapshot>,
}

impl Progress {
    /// A position that has none does not know which rows below its floor were read, so its range begins empty.
    pub(super) fn late(&mut self) -> &mut LateRange {
        self.late.get_or_insert_with(|| LateRange::at(self.floor.clone()))
    }

    pub(super) fn holds(&self) -> Holds {
        self.late.as_ref().map_or_else(|| Holds::at(self.floor.clone()), |late| late.holds.clone())
    }
}

impl Position {
    pub(crate) fn columns(&self) -> &[Column] {
        &self.identity.columns
    }

    pub(super) fn cursor_kind(&self) -> Option<&Kind> {
        self.columns().iter().find(|column| column.name == self.identity.cursor).map(|column| &column.kind)
    }

    /// Whether the cursor alone tells one row from another.
    pub(super) fn is_keyed_by_cursor(&self) -> bool {
        let key = self.identity.key.as_ref().unwrap_or(&self.primary_key);
        !key.is_empty() && key.iter().all(|name| *name == self.identity.cursor)
    }

    pub(super) fn row_identity(&self) -> RowIdentity {
        let Identity { cursor, key, columns, .. } = &self.identity;
        let is_whole = matches!(
            self.cursor_kind(),
            Some(Kind::SmallInt | Kind::Int | Kind::BigInt | Kind::Decimal { scale: 0, .. })
        );
        if is_whole && self.primary_key == [cursor.as_str()] {
            return RowIdentity::Id;
        }
        match key.as_ref().or(Some(&self.primary_key).filter(|key| !key.is_empty())) {
            Some(key) => {
                RowIdentity::Key(columns.iter().map(|it| it.name == *cursor || key.contains(&it.name)).collect())
            }
            None => RowIdentity::Content,
        }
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
