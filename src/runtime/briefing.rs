//! The facts of one run that its tasks need, wherever they run.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Pass, Unjudged};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Briefing {
    pub(crate) reading: Reading,
    /// The processing time, which is the same for every task and attempt.
    pub(crate) now: SystemTime,
    pub(crate) unjudged: Unjudged,
    /// Takes the place of the job's when tasks are planned.
    pub(crate) parallelism: Option<usize>,
    /// Which part of the DAG runs, unless the run reads all its input.
    pub(crate) pass: Option<Pass>,
}

/// How much of its input a run reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reading {
    /// All of it, with no later run to come.
    Whole,
    /// What changed since the last commit.
    Incremental,
    /// A bounded part of what is new, as one of a loop of runs.
    Epoch,
}

impl Briefing {
    pub(crate) fn new(reading: Reading, now: SystemTime) -> Self {
        Self { reading, now, unjudged: Unjudged::default(), parallelism: None, pass: None }
    }
}
