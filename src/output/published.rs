//! What a destination shows of a job's commits.

use std::time::SystemTime;

/// A sink's answer to [`OutputFormat::published`](super::OutputFormat::published). A run compares it with the journal,
/// and so notices when either was lost or restored from a backup.
#[derive(Debug, Clone, PartialEq)]
pub struct Published {
    exists: bool,
    marks: Vec<CommitMark>,
    has_removable_marks: bool,
    created: Option<SystemTime>,
}

impl Published {
    /// A destination that exists, with the job's latest mark under each journal that has published to it.
    pub fn new(marks: Vec<CommitMark>) -> Self {
        Self { exists: true, marks, has_removable_marks: false, created: None }
    }

    /// Says that the table or folder does not exist. Marks that are kept elsewhere may outlast it.
    #[must_use]
    pub fn missing(mut self) -> Self {
        self.exists = false;
        self
    }

    /// Says that a user who removes rows may remove the marks with them, as from a folder. Having no mark then proves
    /// nothing, where it otherwise means that the destination was restored from before the job's first run.
    #[must_use]
    pub fn with_removable_marks(mut self) -> Self {
        self.has_removable_marks = true;
        self
    }

    /// Says that the destination holds nothing at all, and when it was made. A sink whose marks go with its rows gives
    /// this, so that a place which the user emptied can be told from one that was deleted and made again.
    #[must_use]
    pub fn empty_and_created_at(mut self, time: SystemTime) -> Self {
        self.created = Some(time);
        self
    }

    /// Whether the table or folder exists.
    pub fn exists(&self) -> bool {
        self.exists
    }

    /// The job's latest mark under each journal.
    pub fn marks(&self) -> &[CommitMark] {
        &self.marks
    }

    pub(crate) fn has_removable_marks(&self) -> bool {
        self.has_removable_marks
    }

    pub(crate) fn created(&self) -> Option<SystemTime> {
        self.created
    }
}

/// The trace that a published run leaves at a destination.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommitMark {
    journal_id: Option<String>,
    sequence: u64,
    run_id: String,
}

impl CommitMark {
    /// The mark of a run, with the values of its [`RunContext`](super::RunContext).
    pub fn new(journal_id: impl Into<String>, sequence: u64, run_id: impl Into<String>) -> Self {
        Self { journal_id: Some(journal_id.into()), sequence, run_id: run_id.into() }
    }

    /// A run that only its rows show, as a file's name does. It proves that the run was published, and not that it was
    /// the latest, since users may remove rows.
    pub fn inferred(sequence: u64, run_id: impl Into<String>) -> Self {
        Self { journal_id: None, sequence, run_id: run_id.into() }
    }

    /// The journal's id, unless the mark is [inferred](Self::inferred).
    pub fn journal_id(&self) -> Option<&str> {
        self.journal_id.as_deref()
    }

    /// The run's number in its journal.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The run's id.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }
}
