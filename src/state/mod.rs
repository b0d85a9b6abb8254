//! The job's state: immutable files that each commit names, so that they change in the same step as the rows.

mod content;
mod content_index;
mod definitions;
mod graph;
mod keyed;
mod ledger;
mod matching;
mod moved;
mod outputs;
mod recording;
mod rejects;
mod repeats;
mod sources;
mod summary;
mod verdicts;

pub(crate) use content::{Content, ContentId, FingerprintCache, Fingerprints, InputSet};
pub(crate) use definitions::{
    differences, has_lost_source, is_same, parts_of, unchanged_lookups, with_accepted_lookups, with_additions,
};
pub(crate) use graph::{GRAPH, Graph, OutputId, OutputRecord};
pub(crate) use keyed::{check_keyed_state, check_nothing_discarded, clear_keyed_state, has_due_timers};
pub(crate) use ledger::{Definition, Ledger, Restore};
pub(crate) use matching::{Base, FileMatch, Matcher, Relation};
pub(crate) use outputs::OutputState;
pub(crate) use recording::{LedgerEntries, SourceFiles, outputs_served};
pub(crate) use rejects::{note_rejects, noted_rejects};
pub(crate) use repeats::Part;
pub(crate) use sources::{position_of, remember_sources, remembering, since_of, source_table};
pub use summary::StateSummary;
pub(crate) use verdicts::move_verdicts;
