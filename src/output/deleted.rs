//! What a commit takes out of a destination.

use serde::{Deserialize, Serialize};

/// What publishing deletes from one output. A count is `None` where the sink has no such unit, or cannot know it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Deleted {
    /// The rows that were there before the run. An upsert's updates are not deletions.
    pub rows: Option<u64>,
    /// The files with rows.
    pub files: Option<u64>,
    /// The partitions that lose their earlier rows, whether or not they get new ones.
    pub partitions: Option<u64>,
    /// The small files whose rows move into larger ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged_files: Option<u64>,
}

impl Deleted {
    /// Nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of rows.
    #[must_use]
    pub fn rows(self, rows: u64) -> Self {
        Self { rows: Some(rows), ..self }
    }

    /// Sets the number of files.
    #[must_use]
    pub fn files(self, files: u64) -> Self {
        Self { files: Some(files), ..self }
    }

    /// Sets the number of partitions.
    #[must_use]
    pub fn partitions(self, partitions: u64) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    /// Sets the number of files that are merged.
    #[must_use]
    pub fn merged_files(self, files: u64) -> Self {
        Self { merged_files: Some(files), ..self }
    }

    /// Whether no row is deleted.
    pub fn is_nothing(&self) -> bool {
        match self.rows {
            Some(rows) => rows == 0,
            None => self.files.unwrap_or(0) == 0 && self.partitions.unwrap_or(0) == 0,
        }
    }
}
