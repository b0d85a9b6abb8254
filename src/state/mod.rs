//! The job's state: immutable files that each commit names, so that they change in the same step as the rows.

mod ledger;
mod moved;
mod rerun;

use serde::{Deserialize, Serialize};

pub(crate) use ledger::Ledger;
pub(crate) use rerun::{Rerun, repeats_on_rerun};

/// The files that make up the state after a commit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// The record of committed keys and files, oldest first.
    ledger: Vec<String>,
    /// A hash of the set of files that the commit read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inputs: Option<String>,
}

impl State {
    pub(crate) fn names(&self, file: &str) -> bool {
        self.ledger.iter().any(|name| name == file)
    }
}
