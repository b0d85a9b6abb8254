//! The choices that hold for one run.

use std::collections::BTreeSet;

/// How one run differs from the default.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct RunOptions {
    pub(crate) key: Option<String>,
    pub(crate) force: bool,
    pub(crate) dry_run: bool,
    pub(crate) reset_state: bool,
    pub(crate) reset_tables: BTreeSet<String>,
    /// Whether a changed transform or lookup may apply to new rows only, with a warning.
    pub(crate) accepts_changes: bool,
}

impl RunOptions {
    /// A full run.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the batch. A run whose key is already committed is skipped.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Runs even if the key or the input files are already committed. An incremental run then rebuilds every
    /// partition, and accepts changes that it can apply to new rows only.
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Starts from no state, as if nothing had been committed. The old state goes only if the run commits. Unless
    /// the run is forced, an appending output that holds earlier rows of the job is refused.
    pub fn reset_state(mut self, reset: bool) -> Self {
        self.reset_state = reset;
        self
    }

    /// Reads one of a source's tables anew, named as `source.table`, and leaves the others as they stand.
    pub fn reset_table(mut self, table: impl Into<String>) -> Self {
        self.reset_tables.insert(table.into());
        self
    }

    /// Goes through prepare and then aborts. It is refused while a run is unfinished.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }
}

/// How much of its input a run reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum RunKind {
    /// All of it, with no later run to come.
    Full,
    /// What changed since the last commit.
    Incremental,
    /// A bounded part of what is new, as one of a loop of runs.
    Epoch,
}
