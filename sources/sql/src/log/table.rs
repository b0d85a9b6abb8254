//! What a run needs of one table, given what has become of it since the last commit.

use std::collections::BTreeMap;

use fanfold::schema::wider_type;
use serde::{Deserialize, Serialize};

use crate::column::Column;
use crate::tables::PostgresTable;

/// What the job's state keeps of a table. Later versions must be able to read it.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct TableMemory {
    oid: i64,
    /// The oid of its entry in the publication, which is new if it was out for a while.
    entry: Option<i64>,
    columns: Vec<Column>,
    numbers: Vec<i16>,
    key: Vec<String>,
    files: Vec<i64>,
    labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Need {
    Changes,
    /// Its changes, but for a mirror all its rows: the log does not say all that became of them.
    Reload,
    /// All its rows, and none of the changes that led to them. `is_again` if the outputs have earlier ones.
    Snapshot {
        is_again: bool,
    },
}

/// The log names rows only by a key that holds after each row of a statement.
pub(super) fn logged_key(table: &PostgresTable) -> Vec<String> {
    if table.is_key_deferrable { Vec::new() } else { table.key.clone() }
}

impl TableMemory {
    pub(super) fn of(table: &PostgresTable, entry: Option<i64>) -> Self {
        Self {
            oid: table.oid,
            entry,
            columns: table.columns.clone(),
            numbers: table.attributes.iter().map(|attribute| attribute.number).collect(),
            key: logged_key(table),
            files: table.leaves.iter().map(|leaf| leaf.file).collect(),
            labels: table.labels.clone(),
        }
    }

    pub(super) fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    /// An error says what cannot be followed. `was_left` if some of its changes were passed over.
    pub(super) fn need(&self, now: &Self, table: &PostgresTable, was_left: bool) -> Result<Need, String> {
        let mut is_widened = false;
        for (then, number) in self.columns.iter().zip(&self.numbers) {
            let is_same =
                |(column, own): &(&Column, &i16)| column.name == then.name && (*own == number || self.oid != now.oid);
            let Some((column, _)) = now.columns.iter().zip(&now.numbers).find(is_same) else {
                return Err(format!("its column `{}` was dropped or renamed", then.name));
            };
            let types = (then.kind.data_type(), column.kind.data_type());
            if wider_type(&types.0, &types.1).as_ref() != Some(&types.1) {
                return Err(format!("its column `{}` has changed from {} to {}", then.name, then.kind, column.kind));
            }
            is_widened |= types.0 != types.1;
        }
        if self.key != now.key {
            return Err(format!("its key has changed from ({}) to ({})", self.key.join(", "), now.key.join(", ")));
        }
        let is_relabelled = self.labels.iter().any(|(oid, label)| now.labels.get(oid) != Some(label));
        let is_filled =
            table.attributes.iter().any(|column| column.is_filled && !self.numbers.contains(&column.number));
        Ok(if was_left || (self.oid, self.entry) != (now.oid, now.entry) {
            Need::Snapshot { is_again: true }
        } else if is_widened || is_relabelled || is_filled || self.files != now.files {
            Need::Reload
        } else {
            Need::Changes
        })
    }
}
