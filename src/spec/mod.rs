//! A job's parts and settings, as plain data that the planners and the commit read.

mod checks;
mod destinations;

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::dag::{Role, Vertex};
use crate::events::Observer;
use crate::host::Host;
use crate::journal::Journal;
use crate::output::{Output, RunContext};
use crate::runtime::Limits;
use crate::runtime::cluster::Cluster;
use crate::store::Store;
use crate::table::Tables;
use crate::{Error, Result};

pub(crate) struct JobSpec {
    pub(crate) name: String,
    pub(crate) vertices: Vec<Vertex>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) limits: Limits,
    pub(crate) is_incremental: bool,
    /// Whether its vertices are those of a [compiler](crate::compiler).
    pub(crate) is_compiled: bool,
    pub(crate) repeats: bool,
    pub(crate) epoch: Duration,
    pub(crate) is_auto_parallel: bool,
    pub(crate) journal: Option<Store>,
    pub(crate) lease: Duration,
    /// How many runs pruning leaves in the journal.
    pub(crate) kept_runs: u64,
    pub(crate) host: Host,
    pub(crate) observer: Observer,
    pub(crate) stop: CancellationToken,
    pub(crate) cluster: Option<Arc<dyn Cluster>>,
}

impl JobSpec {
    pub(crate) fn new(name: String) -> Self {
        let parallelism = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            name,
            vertices: Vec::new(),
            outputs: Vec::new(),
            limits: Limits { parallelism, memory: 1 << 30, max_attempts: 3 },
            is_incremental: false,
            is_compiled: false,
            repeats: false,
            epoch: Duration::from_secs(1),
            is_auto_parallel: false,
            journal: None,
            lease: RunContext::DEFAULT_LEASE,
            kept_runs: 10,
            host: Host::default(),
            observer: Observer::default(),
            stop: CancellationToken::new(),
            cluster: None,
        }
    }

    /// The job's own folder in the journal's store.
    pub(crate) fn journal_store(&self) -> Result<Store> {
        self.check_settings()?;
        Ok(self.journal.clone().map_or_else(|| Store::local(".fanfold"), Ok)?.child(&self.name).private())
    }

    /// The state and the journal's id, read without the job's lock.
    pub(crate) async fn latest_state(&self) -> Result<(Tables, Option<String>)> {
        let Some(journal) = Journal::open(&self.journal_store()?, &self.host).await? else {
            return Ok(Default::default());
        };
        Ok((Tables::latest_unlocked(&journal).await?, Some(journal.id().to_owned())))
    }

    pub(crate) fn reads_log(&self) -> bool {
        self.vertices.iter().any(|vertex| matches!(&vertex.role, Role::Source(source) if source.reads_log()))
    }

    /// For steps that change nothing, and so may be dropped at any point.
    pub(crate) async fn unless_stopped<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(step).await.unwrap_or_else(|| Err(Error::stopped()))
    }

    /// Starts the cluster, if there is one, and gives the number of tasks that a stage should have.
    pub(crate) async fn start_engine(&self) -> Result<usize> {
        let own = self.limits.parallelism;
        let Some(cluster) = &self.cluster else { return Ok(own) };
        Ok(self.unless_stopped(cluster.start()).await?.unwrap_or(own).max(1))
    }
}
