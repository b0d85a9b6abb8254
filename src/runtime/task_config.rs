//! The facts of one run that its tasks need, wherever they run.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::replay::Replay;
use super::{Pass, PendingRejectCounts};
use crate::options::RunKind;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TaskConfig {
    pub(crate) run_kind: RunKind,
    /// The processing time, which is the same for every task and attempt.
    pub(crate) now: SystemTime,
    pub(crate) pending_counts: PendingRejectCounts,
    /// Takes the place of the job's when tasks are planned.
    pub(crate) parallelism: Option<usize>,
    /// Which part of the DAG runs, unless the run reads all its input.
    pub(crate) pass: Option<Pass>,
    /// A replay runs in one process.
    #[serde(skip)]
    pub(crate) replay: Option<Arc<Replay>>,
    #[serde(skip)]
    pub(crate) is_compaction: bool,
}

impl TaskConfig {
    pub(crate) fn new(run_kind: RunKind, now: SystemTime) -> Self {
        Self {
            run_kind,
            now,
            pending_counts: PendingRejectCounts::default(),
            parallelism: None,
            pass: None,
            replay: None,
            is_compaction: false,
        }
    }
}
