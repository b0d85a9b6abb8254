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
    /// Changes if the publication may have left out some of its changes for a while.
    entry: String,
    columns: Vec<Column>,
    numbers: Vec<i16>,
    key: Vec<String>,
    last_number: i16,
    /// Those of its leaves, each with the transaction that attached it.
    files: Vec<(i64, Option<String>)>,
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
    pub(super) fn of(table: &PostgresTable, entry: String) -> Self {
        Self {
            oid: table.oid,
            entry,
            columns: table.columns.clone(),
            numbers: table.attributes.iter().map(|attribute| attribute.number).collect(),
            key: logged_key(table),
            last_number: table.last_number,
            files: table.leaves.iter().map(|leaf| (leaf.file, leaf.attached_by.clone())).collect(),
            labels: table.labels.clone(),
        }
    }

    pub(super) fn new_columns(&self, table: &PostgresTable) -> Vec<String> {
        let is_new = |column: &&Column| self.columns.iter().all(|known| known.name != column.name);
        table.columns.iter().filter(is_new).map(|column| column.name.clone()).collect()
    }

    /// Whether a column was added and dropped since, whose name the log may have for another.
    pub(super) fn has_missed_a_column(&self, table: &PostgresTable) -> bool {
        usize::try_from(table.last_number - self.last_number) != Ok(self.new_columns(table).len())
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
        Ok(if was_left || (self.oid, &self.entry) != (now.oid, &now.entry) {
            Need::Snapshot { is_again: true }
        } else if is_widened || is_relabelled || is_filled || self.has_missed_a_column(table) || self.files != now.files
        {
            Need::Reload
        } else {
            Need::Changes
        })
    }
}
