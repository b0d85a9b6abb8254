//! What an attempt leaves in the journal's store.

pub(crate) use fanfold_staging::{FrameWriter, Frames, StagedFile};
use serde::{Deserialize, Serialize};

/// What one attempt staged for one output: its receipt, and a part of the plan.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Staged {
    pub(crate) rows: StagedFile,
    /// The values of `partition_by` that the rows have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) partitions: Option<StagedFile>,
    /// The number of rows; 0 from a release that did not count them.
    #[serde(default)]
    pub(crate) count: u64,
    /// For each of the target's sequences, the furthest of its values that the rows take.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) furthest: Vec<Option<i64>>,
}

pub(crate) fn files_of(staged: &[Staged]) -> Vec<StagedFile> {
    staged.iter().map(|staged| staged.rows.clone()).collect()
}
