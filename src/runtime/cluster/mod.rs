//! Runs a job's tasks in other processes, which a cluster manager places and retries.
//!
//! This module serves the `fanfold` command alone. It is not part of the library's API, and may change in any release.

mod description;
mod executor;
mod remote;
mod reply;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

pub use self::executor::{TaskEnd, run_task};
pub(super) use self::remote::Remote;
pub use self::reply::failure_reply;
use crate::{Job, Result};

/// A cluster manager.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Gets ready for a run. Gives the number of tasks that a stage should have, unless the job's own setting stands.
    async fn start(&self) -> Result<Option<usize>>;

    /// Has [`run_task`] called for each task, as often as it takes, and passes on each reply with the task's index as
    /// it comes. After `stop` it cancels them, and gives them a moment to end.
    async fn run_stage(&self, order: StageOrder, replies: OnReply<'_>, stop: &CancellationToken) -> Result<()>;
}

/// Takes a task's index and its reply. Only the first reply of each task counts.
pub type OnReply<'a> = &'a mut (dyn for<'reply> FnMut(usize, &'reply str) + Send);

/// All the tasks of one stage. It holds no secrets.
#[derive(serde::Serialize)]
pub struct StageOrder {
    /// What people call the stage.
    pub name: String,
    /// What its tasks have in common.
    pub stage: Box<RawValue>,
    /// What is each task's own.
    pub tasks: Vec<Box<RawValue>>,
}

/// The job, with its tasks run on `cluster`.
pub fn place_on(mut job: Job, cluster: Arc<dyn Cluster>) -> Job {
    job.cluster = Some(cluster);
    job
}

/// How often the cluster should try each of the job's tasks.
pub fn max_attempts(job: &Job) -> u32 {
    job.limits.max_attempts
}

impl Job {
    /// Gives the number of tasks that a stage should have: `own`, unless a cluster says otherwise.
    pub(crate) async fn start_engine(&self, own: usize) -> Result<usize> {
        let Some(cluster) = &self.cluster else { return Ok(own) };
        Ok(self.unless_stopped(cluster.start()).await?.unwrap_or(own).max(1))
    }
}
