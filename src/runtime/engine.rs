//! Where attempts run.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::attempt::{Worker, run_attempt};
use super::exchange::ExchangeHandle;
use super::task::{TaskResult, TaskSpec};
use crate::{Error, Result};

/// Unoptimized query plans recurse deeply.
const TASK_STACK_BYTES: usize = 8 << 20;

#[async_trait]
pub(super) trait Engine: Send + Sync {
    /// Runs one attempt to its end.
    async fn run(&self, spec: TaskSpec) -> Result<TaskResult>;

    /// Frees rows that no task will read again.
    fn release(&self, handle: ExchangeHandle);
}

/// Runs each attempt on a thread of its own, so that computing never starves the runtime's I/O or the lease.
pub(super) struct ThisProcess(pub(super) Arc<Worker>);

#[async_trait]
impl Engine for ThisProcess {
    async fn run(&self, spec: TaskSpec) -> Result<TaskResult> {
        let name = format!("task-{}.{}", spec.stage, spec.index);
        let attempt = run_attempt(self.0.clone(), spec);
        if !self.0.host.task_threads {
            return attempt.await;
        }
        on_own_thread(name, attempt).await
    }

    fn release(&self, handle: ExchangeHandle) {
        self.0.exchanges.release(handle);
    }
}

/// The thread goes on if this future is dropped.
pub(super) async fn on_own_thread<T: Send + 'static>(
    name: String,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    let runtime = Handle::current();
    let thread = std::thread::Builder::new().name(name).stack_size(TASK_STACK_BYTES);
    thread
        .spawn(move || drop(sender.send(runtime.block_on(work))))
        .map_err(|cause| Error::io("cannot start a task's thread", cause))?;
    receiver.await.unwrap_or_else(|_| Err(Error::transient("a task's thread died")))
}
