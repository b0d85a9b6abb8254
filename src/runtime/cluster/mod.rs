//! Runs a job's tasks in other processes, which a cluster manager places and retries.

mod description;
mod executor;
mod remote;
mod reply;

use async_trait::async_trait;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

pub use self::executor::TaskEnd;
pub(crate) use self::executor::{Executor, execute_task};
pub(super) use self::remote::Remote;
pub use self::reply::failure_reply;
use crate::Result;

/// A cluster manager.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Gets ready for a run. Gives the number of tasks that a stage should have, unless the job's own setting stands.
    async fn start(&self) -> Result<Option<usize>>;

    /// Has `run_task` called for each task, as often as it takes, and passes on each reply with the task's index as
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
    /// The cores that each of its tasks asks for.
    pub cpus: usize,
    /// What its tasks have in common.
    pub stage: Box<RawValue>,
    /// What is each task's own.
    pub tasks: Vec<Box<RawValue>>,
}
