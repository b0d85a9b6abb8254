//! The job's state: immutable files that each commit names, so that they change in the same step as the rows.

mod changes;
mod content;
mod content_index;
mod ledger;
mod matching;
mod moved;
mod outputs;
mod recording;
mod rejects;
mod repeats;
mod sources;
mod summary;
mod table;
mod tables;
mod values;

use serde::{Deserialize, Serialize};

pub(crate) use changes::{Changes, StateChanges, merge_changes};
pub(crate) use content::{Content, ContentId, FingerprintCache, Fingerprints, InputSet};
pub(crate) use ledger::{Definition, Ledger, Restore};
pub(crate) use matching::{Base, FileMatch, Matcher, Relation};
pub(crate) use outputs::OutputState;
pub(crate) use recording::{LedgerEntries, SourceFiles, outputs_served};
pub(crate) use rejects::{note_rejects, noted_rejects};
pub(crate) use repeats::Part;
pub(crate) use sources::{memory_of, position_of, remember_sources, remembering, source_table};
pub use summary::StateSummary;
pub(crate) use table::Table;
pub(crate) use tables::{TableFiles, Tables};
pub(crate) use values::{decode, digest, encode};

/// The files that make up the state after a commit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    #[serde(default, skip_serializing_if = "TableFiles::is_empty")]
    pub(crate) tables: TableFiles,
}

impl State {
    pub(crate) fn names(&self, file: &str) -> bool {
        self.tables.0.values().flatten().any(|name| name == file)
    }
}
