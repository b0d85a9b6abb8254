//! The holder of a job's lock, and what it knows of the journal and the state.

use tokio_util::sync::CancellationToken;

use crate::fail_point::fail_point;
use crate::journal::{History, JobLock, Journal, RunRecords, TableFiles};
use crate::output::RunContext;
use crate::reconcile::Committed;
use crate::spec::JobSpec;
use crate::store::Store;
use crate::table::{StateChanges, Tables};
use crate::{ErrorKind, Place, Result};

/// The process that holds a job's lock.
pub(crate) struct Driver<'a> {
    pub(super) job: &'a JobSpec,
    pub(crate) journal: Journal,
    pub(crate) history: History,
    /// Cancelled on request, or when the lease is lost.
    pub(super) stop: CancellationToken,
    lock: JobLock,
    /// With the sequence number of the commit that left them so.
    tables: Option<(u64, Tables)>,
    /// Whether the next run starts from empty tables.
    pub(super) starts_over: bool,
}

impl<'a> Driver<'a> {
    /// Takes the job's lock and reads its journal.
    pub(crate) async fn take_over(job: &'a JobSpec, store: &Store) -> Result<Self> {
        let stop = job.stop.child_token();
        let lock = JobLock::take(store, &job.host, job.lease, &stop).await?;
        fail_point("job.locked");
        let read = async {
            let journal = Journal::open_or_create(store, &job.host).await?;
            journal.sync().await?;
            Ok((journal.history().await?, journal))
        };
        match read.await {
            Ok((history, journal)) => Ok(Self { job, journal, history, stop, lock, tables: None, starts_over: false }),
            Err(error) => {
                lock.release().await;
                Err(error)
            }
        }
    }

    /// As [`Driver::take_over`], unless the job has no journal yet.
    pub(crate) async fn take_over_if_exists(job: &'a JobSpec, store: &Store) -> Result<Option<Self>> {
        // A first run that was killed before its first record may have left its lease, or half of that record.
        let folders = job.host.retry(|| store.list_folders()).await.map_err(|error| error.at(Place::Journal))?;
        if folders.is_empty() { Ok(None) } else { Self::take_over(job, store).await.map(Some) }
    }

    /// After a failed write, only the journal knows whether it took effect.
    pub(crate) async fn read_again(&mut self) -> Result<()> {
        self.journal.sync().await?;
        self.history = self.journal.history().await?;
        Ok(())
    }

    pub(crate) fn has_lost_lock(&self) -> bool {
        self.stop.is_cancelled() && !self.job.stop.is_cancelled()
    }

    pub(crate) async fn release(self) {
        self.lock.release().await;
    }

    /// The state's tables as the latest commit left them. They are read once, and then kept up to date.
    pub(crate) async fn tables(&mut self) -> Result<Tables> {
        let latest = self.history.latest_commit().filter(|_| !self.starts_over);
        let Some(sequence) = latest.map(|run| run.sequence) else {
            // Any that are warm belong to a run that did not commit.
            self.tables = None;
            return Ok(Tables::default());
        };
        let tables = match self.tables.take() {
            Some((warm, tables)) if warm == sequence => tables,
            _ => Tables::latest(&self.journal, &self.history).await?,
        };
        self.tables = Some((sequence, tables.clone()));
        Ok(tables)
    }

    pub(crate) fn committed<'t>(&'t self, tables: &'t Tables) -> Committed<'t> {
        Committed { journal: &self.journal, history: &self.history, tables }
    }

    /// Says whether the next run starts from empty tables. If so, gives what can still be read of the committed ones.
    pub(crate) async fn start_over(&mut self, starts_over: bool) -> Result<Option<Tables>> {
        self.starts_over = false;
        if !starts_over {
            return Ok(None);
        }
        let former = match self.tables().await {
            Err(error) if error.kind() == ErrorKind::Damaged => Tables::default(),
            former => former?,
        };
        (self.tables, self.starts_over) = (None, true);
        Ok(Some(former))
    }

    /// Writes the tables as a run's changes leave them, and names their files.
    pub(super) async fn store_tables(&mut self, changes: StateChanges, run: &RunRecords) -> Result<TableFiles> {
        let committed = self.tables.take().map(|(_, tables)| tables).unwrap_or_default();
        let tables = committed.store(changes, &self.journal, run).await?;
        let files = tables.files();
        // Unless this run commits, its number is not the latest commit's, and the tables are read again.
        self.tables = Some((run.sequence, tables));
        Ok(files)
    }

    pub(super) fn context_of(&self, run: &RunRecords) -> RunContext {
        let store = self.journal.store().clone();
        let context = RunContext::new(&self.job.name, self.journal.id(), run.sequence, &run.begin.run, store);
        RunContext {
            lease: self.job.lease,
            memory: self.job.limits.memory,
            listener: self.job.observer.listener(),
            ..context
        }
    }
}
