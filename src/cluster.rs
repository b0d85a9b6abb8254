//! Runs a job's tasks in other processes, which a cluster manager places and retries. It serves the `fanfold` command.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::Job;
pub use crate::runtime::cluster::{Cluster, OnReply, StageOrder, TaskEnd, failure_reply};
use crate::runtime::cluster::{Executor, execute_task};
use crate::spec::JobSpec;

/// The job, with its tasks run on `cluster`.
pub fn place_on(mut job: Job, cluster: Arc<dyn Cluster>) -> Job {
    job.spec.cluster = Some(cluster);
    job
}

/// How often the cluster should try each of the job's tasks.
pub fn max_attempts(job: &Job) -> u32 {
    job.spec.limits.max_attempts
}

/// Runs one attempt, numbered from 1, at a task of a [`StageOrder`]. `job` must have the vertices
/// and outputs of the driver's, though it need not be able to reach any database that it only writes to.
pub async fn run_task(job: &Job, stage: &RawValue, task: &RawValue, attempt: u32) -> TaskEnd {
    let JobSpec { vertices, outputs, host, observer, stop, .. } = &job.spec;
    execute_task(&Executor { vertices, outputs, host, observer, stop }, stage, task, attempt).await
}
