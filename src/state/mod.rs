//! The job's state: immutable files that each commit names, so that they change in the same step as the rows.

mod changes;
mod ledger;
mod moved;
mod rerun;
mod sources;
mod summary;
mod table;
mod tables;
mod values;

use serde::{Deserialize, Serialize};

pub(crate) use changes::{Changes, StateChanges, merge_changes};
pub(crate) use ledger::{CommittedFile, Content, Fingerprints, InputSet, Ledger};
pub(crate) use rerun::{Rerun, check_no_position, not_committed_to, repeats_on_rerun};
pub(crate) use sources::{memory_of, position_of, remember_sources, remembering, source_table};
pub use summary::StateSummary;
pub(crate) use table::Table;
pub(crate) use tables::{TableFiles, Tables};
pub(crate) use values::{decode, digest, encode};

/// The files that make up the state after a commit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// A hash of the set of files that the commit read, if it read them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) inputs: Option<String>,
    #[serde(default, skip_serializing_if = "TableFiles::is_empty")]
    pub(crate) tables: TableFiles,
}

impl State {
    pub(crate) fn names(&self, file: &str) -> bool {
        self.tables.0.values().flatten().any(|name| name == file)
    }
}
