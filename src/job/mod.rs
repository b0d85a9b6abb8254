//! A job: its parts and settings, and what can be done with it.

mod agreement;
mod check;
mod destinations;
mod events;
mod follow;
mod options;
mod report;
mod rerun;
mod run;
mod whole;

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

pub(crate) use agreement::{Agreement, Committed};
pub use check::{Checked, CheckedPart};
pub(crate) use events::Observer;
pub use events::{Event, Phase};
pub use follow::FollowHandle;
pub use options::RunOptions;
pub use report::{Outcome, OutputReport, Report, Status};
pub(crate) use rerun::{PlainRecord, Rerun, judge_key, not_committed_to};

pub use crate::state::StateSummary;

use crate::compiler::Compilation;
use crate::host::Host;
use crate::output::RunContext;
use crate::runtime::Limits;
use crate::runtime::cluster::Cluster;
use crate::store::Store;
use crate::{Error, Output, Result, Vertex};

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
    pub(crate) name: String,
    pub(crate) vertices: Vec<Vertex>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) compilation: Option<Arc<Compilation>>,
    pub(crate) limits: Limits,
    pub(crate) is_incremental: bool,
    pub(crate) repeats: bool,
    pub(crate) lease: Duration,
    /// How many runs pruning leaves in the journal.
    pub(crate) kept_runs: u64,
    pub(crate) host: Host,
    pub(crate) observer: Observer,
    pub(crate) stop: CancellationToken,
    pub(crate) cluster: Option<Arc<dyn Cluster>>,
    journal: Option<Store>,
    epoch: Duration,
    is_auto_parallel: bool,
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
        let parallelism = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            name: name.into(),
            vertices: Vec::new(),
            outputs: Vec::new(),
            compilation: None,
            limits: Limits { parallelism, memory: 1 << 30, max_attempts: 3 },
            is_incremental: false,
            repeats: false,
            lease: RunContext::DEFAULT_LEASE,
            kept_runs: 10,
            host: Host::default(),
            observer: Observer::default(),
            stop: CancellationToken::new(),
            cluster: None,
            journal: None,
            epoch: follow::DEFAULT_EPOCH,
            is_auto_parallel: false,
            requests: follow::Requests::default(),
        }
    }

    /// Adds a source or a transform, in any order.
    pub fn vertex(mut self, vertex: Vertex) -> Self {
        self.vertices.push(vertex);
        self
    }

    /// Adds an output.
    pub fn output(mut self, output: Output) -> Self {
        self.outputs.push(output);
        self
    }

    /// Keeps the journal in `<store>/<name>/`, rather than in `.fanfold/<name>/`. It must outlive the machine for
    /// a lost machine's run to be recovered.
    pub fn journal(mut self, store: Store) -> Self {
        self.journal = Some(store);
        self
    }

    /// Has each run read only what changed since the last commit, and leave what a full run would. A check says why
    /// a job cannot do that.
    pub fn incremental(mut self, incremental: bool) -> Self {
        self.is_incremental = incremental;
        self
    }

    /// Lets every run append the whole of a table, a query or a stream again, as a daily snapshot does. Without this or
    /// a [key](RunOptions::key), a second such run is refused.
    pub fn repeat(mut self, repeat: bool) -> Self {
        self.repeats = repeat;
        self
    }

    /// Sets how many tasks run at once; by default, the number of cores.
    pub fn parallelism(mut self, tasks: usize) -> Self {
        self.limits.parallelism = tasks;
        self
    }

    /// Sets the bytes that exchanges, operators and writers may hold before they spill; by default, 1 GiB.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.limits.memory = bytes;
        self
    }

    /// Sets how often a task is tried; by default, 3 times. Bad data and bad settings are not retried.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.limits.max_attempts = attempts;
        self
    }

    /// Sets how long a silent process keeps the lock on a journal on S3; by default, 15 seconds.
    pub fn lease(mut self, length: Duration) -> Self {
        self.lease = length;
        self
    }

    /// Sets how long each step of the commit is retried after transient errors; by default, 30 seconds.
    pub fn retry_for(mut self, limit: Duration) -> Self {
        self.host.retry_for = limit;
        self
    }

    /// Calls `observer`, from any thread, as the job progresses. Without one, warnings go to `tracing`.
    pub fn on_event(mut self, observer: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.observer = Observer::new(Arc::new(observer));
        self
    }

    /// A handle that stops this job.
    pub fn stop_handle(&self) -> StopHandle {
        StopHandle(self.stop.clone())
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The job's own folder in the journal's store.
    pub(crate) fn journal_store(&self) -> Result<Store> {
        self.check_settings()?;
        Ok(self.journal.clone().map_or_else(|| Store::local(".fanfold"), Ok)?.child(&self.name).private())
    }

    fn check_settings(&self) -> Result<()> {
        if self.compilation.is_some() && (self.is_incremental || self.cluster.is_some()) {
            return Err(Error::invalid("a job that compiles finds its own changes, and runs in one process")
                .with_help("neither mark it `incremental` nor give it a cluster"));
        }
        let is_plain = |character: char| character.is_alphanumeric() || "-_. ".contains(character);
        let bad_name = self.name.is_empty()
            || self.name.len() > 200
            || self.name.starts_with('.')
            || !self.name.chars().all(is_plain);
        let name = bad_name.then(|| {
            Error::invalid(format!("the job's name {:?} cannot name its folder in the journal", self.name))
                .with_help("use up to 200 letters, digits, spaces, `-`, `_` and `.`, and do not start with a dot")
                .with_setting("name")
        });
        let zeros = [
            ("parallelism", self.limits.parallelism == 0),
            ("memory", self.limits.memory == 0),
            ("max_attempts", self.limits.max_attempts == 0),
            ("lease", self.lease.is_zero()),
            ("epoch", self.epoch.is_zero()),
        ];
        let zeros = zeros.into_iter().filter(|(_, is_zero)| *is_zero);
        Error::all(
            name.into_iter()
                .chain(zeros.map(|(key, _)| Error::invalid(format!("{key} must be above zero")).with_setting(key))),
        )
    }
}
