//! A job: its parts and settings, and what can be done with it.

mod check;
mod follow;
mod history;
mod preview;
mod run;
mod status;
mod upkeep;
mod verify;
#[cfg(feature = "internal-api")]
mod wiring;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::compiler::Compilation;
use crate::dag::Role;
use crate::events::{Event, Observer};
use crate::spec::JobSpec;
use crate::store::Store;
use crate::{Output, Vertex};

pub use check::{Checked, CheckedPart};
pub use follow::FollowHandle;
pub use history::PastCommit;
pub use preview::Preview;
pub use status::Status;

/// A DAG of vertices and the outputs that it commits as one.
///
/// Mistakes are reported, all at once, by [`Job::check`] and [`Job::run`].
///
/// ```
/// use fanfold::source::IterSource;
/// use fanfold::store::Store;
/// use fanfold::testing::MemoryOutput;
/// use fanfold::{Job, Outcome, Output, RunOptions, Vertex};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     id: i64,
/// }
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let job = Job::new("orders")
///     .journal(Store::local(folder.path())?)
///     .vertex(Vertex::source("raw", IterSource::new(|| (0..3).map(|id| Order { id }))))
///     .output(Output::new("archive", MemoryOutput::new()).input("raw"));
///
/// let monday = RunOptions::new().key("monday");
/// assert_eq!(job.run_with(monday.clone()).await?.outcome, Outcome::Committed);
/// assert_eq!(job.run_with(monday).await?.outcome, Outcome::Skipped);
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Job {
    pub(crate) spec: JobSpec,
    compilation: Option<Arc<Compilation>>,
    requests: follow::Requests,
}

/// Stops a job from another task or thread.
#[derive(Debug, Clone)]
pub struct StopHandle(CancellationToken);

impl StopHandle {
    /// A run that has no outcome yet aborts cleanly; one that has committed finishes publishing. The job stays
    /// stopped: it can still be recovered, but starts no other run.
    pub fn stop(&self) {
        self.0.cancel();
    }
}

impl Job {
    /// A job with no parts yet. Its name picks its folder in the journal, and marks the files that it owns.
    pub fn new(name: impl Into<String>) -> Self {
        Self { spec: JobSpec::new(name.into()), compilation: None, requests: follow::Requests::default() }
    }

    /// Adds a source or a transform, in any order.
    pub fn vertex(mut self, vertex: Vertex) -> Self {
        self.spec.is_incremental |= matches!(&vertex.role, Role::Source(source) if source.reads_log());
        self.spec.vertices.push(vertex);
        self
    }

    /// Adds an output.
    pub fn output(mut self, output: Output) -> Self {
        self.spec.outputs.push(output);
        self
    }

    /// Makes this a job that runs a [compiler](crate::compiler), with an output for each output layer. It can have no
    /// other vertices or outputs.
    ///
    /// A run is skipped if no input has changed. A [forced](crate::RunOptions::force) one rebuilds everything.
    pub fn compile(mut self, compilation: Compilation) -> Self {
        let compilation = Arc::new(compilation);
        self.spec.vertices.extend(compilation.vertices(Arc::default()));
        self.spec.outputs.extend(compilation.outputs.iter().map(|layer| layer.output.clone()));
        (self.compilation, self.spec.is_compiled) = (Some(compilation), true);
        self
    }

    /// Keeps the journal in `<store>/<name>/`, rather than in `.fanfold/<name>/`. It must outlive the machine for
    /// a lost machine's run to be recovered.
    pub fn journal(mut self, store: Store) -> Self {
        self.spec.journal = Some(store);
        self
    }

    /// Has each run read only what changed since the last commit, and leave what a full run would. A check says why
    /// a job cannot do that.
    pub fn incremental(mut self, incremental: bool) -> Self {
        self.spec.is_incremental = incremental || self.spec.reads_log();
        self
    }

    /// Lets every run append the whole of a table, a query or a stream again, as a daily snapshot does. Without this or
    /// a [key](RunOptions::key), a second such run is refused.
    pub fn repeat(mut self, repeat: bool) -> Self {
        self.spec.repeats = repeat;
        self
    }

    /// Sets how many tasks run at once; by default, the number of cores.
    pub fn parallelism(mut self, tasks: usize) -> Self {
        self.spec.limits.parallelism = tasks;
        self
    }

    /// Sets the bytes that exchanges, operators and writers may hold before they spill; by default, 1 GiB.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.spec.limits.memory = bytes;
        self
    }

    /// Sets how often a task is tried; by default, 3 times. Bad data and bad settings are not retried.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.spec.limits.max_attempts = attempts;
        self
    }

    /// Sets how long a silent process keeps the lock on a journal on S3; by default, 15 seconds.
    pub fn lease(mut self, length: Duration) -> Self {
        self.spec.lease = length;
        self
    }

    /// Sets how long each step of the commit is retried after transient errors; by default, 30 seconds.
    pub fn retry_for(mut self, limit: Duration) -> Self {
        self.spec.host.retry_for = limit;
        self
    }

    /// Calls `observer`, from any thread, as the job progresses. Without one, warnings go to `tracing`.
    pub fn on_event(mut self, observer: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.spec.observer = Observer::new(Arc::new(observer));
        self
    }

    /// A handle that stops this job.
    pub fn stop_handle(&self) -> StopHandle {
        StopHandle(self.spec.stop.clone())
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }
}
