//! The job's state: immutable files that each commit names, so that they change in the same step as the rows.

mod changes;
mod ledger;
mod moved;
mod rerun;
mod table;
mod tables;

use serde::{Deserialize, Serialize};

pub(crate) use changes::{Changes, StateChanges, merge_changes};
pub(crate) use ledger::Ledger;
pub(crate) use rerun::{Rerun, repeats_on_rerun};
pub(crate) use table::Table;
pub(crate) use tables::{TableFiles, Tables};

/// The files that make up the state after a commit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// The record of committed keys and files, oldest first.
    ledger: Vec<String>,
    /// A hash of the set of files that the commit read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inputs: Option<String>,
    #[serde(default, skip_serializing_if = "TableFiles::is_empty")]
    pub(crate) tables: TableFiles,
}

impl State {
    pub(crate) fn names(&self, file: &str) -> bool {
        self.ledger.iter().chain(self.tables.0.values().flatten()).any(|name| name == file)
    }
}
