//! Running, recovering and inspecting a job.

use super::{Event, Job, Outcome, OutputReport, Phase, Report, Status};
use crate::commit::Driver;
use crate::commit::journal::{JobLock, Journal};
use crate::state::{Ledger, Rerun};
use crate::store::Store;
use crate::{Error, ErrorKind, Place, Result};

/// How one run differs from a plain one.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct RunOptions {
    pub(crate) key: Option<String>,
    pub(crate) force: bool,
    pub(crate) dry_run: bool,
}

impl RunOptions {
    /// A plain run.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the batch. A run whose key is already committed is skipped.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Runs even if the key or the input files are already committed.
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Goes through prepare and then aborts. It is refused while a run is unfinished.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }
}

impl Job {
    /// Recovers any interrupted run, then runs the job and commits every output or none.
    ///
    /// Nothing was published after any error but one of kind [`ErrorKind::Unfinished`]. Dropping the future is like
    /// a crash, and the next run recovers from it; a [stop](Job::stop_handle) cleans up at once.
    pub async fn run(&self) -> Result<Report> {
        self.run_with(RunOptions::new()).await
    }

    /// As [`Job::run`], with options.
    pub async fn run_with(&self, options: RunOptions) -> Result<Report> {
        let unbegun = Report::unbegun(&self.name, &self.host.new_id(), self.host.now(), Outcome::Aborted);
        let unbegun = Report { key: options.key.clone(), ..unbegun };
        let mut driver = None;
        let result = Box::pin(self.recover_and_run(&mut driver, &unbegun, &options)).await;
        if let Some(driver) = driver {
            driver.release().await;
        }
        let report = match result {
            Ok(report) => report,
            // These are not about a new run: there was none.
            Err(error) if matches!(error.kind(), ErrorKind::Unfinished | ErrorKind::Busy) => return Err(error),
            Err(error) => Report { error: Some(error), ..unbegun },
        };
        self.observer.notify(&Event::RunEnded(&report));
        report.error.clone().map_or(Ok(report), Err)
    }

    /// Finishes or undoes an interrupted run, and gives its report if there was one. It needs only the job's name,
    /// journal and outputs. After `Ok`, nothing is left unfinished.
    pub async fn recover(&self) -> Result<Option<Report>> {
        self.recover_abandoning(&[]).await
    }

    /// As [`Job::recover`], but gives up on the named outputs, and their commit groups, if they still cannot publish.
    pub async fn recover_abandoning(&self, outputs: &[String]) -> Result<Option<Report>> {
        let Some(mut driver) = self.drive_if_journal_exists(&self.journal_store()?).await? else { return Ok(None) };
        let result = Box::pin(driver.recover(outputs)).await;
        driver.release().await;
        result
    }

    /// Reads the journal without taking the job's lock.
    pub async fn status(&self) -> Result<Status> {
        let store = self.journal_store()?;
        let runs = match Journal::open(&store, &self.host).await? {
            Some(journal) => journal.history().await?.runs.values().map(|run| Report::of(&self.name, run)).collect(),
            None => Vec::new(),
        };
        Ok(Status { journal: store.location(), running: JobLock::is_held(&store, &self.host).await?, runs })
    }

    /// Leaves the driver in `slot`, so that its lock is released whatever happens here.
    async fn recover_and_run<'a>(
        &'a self,
        slot: &mut Option<Driver<'a>>,
        unbegun: &Report,
        options: &RunOptions,
    ) -> Result<Report> {
        // Recovery comes first since it needs no input, but a job that fails its checks makes no new journal.
        let store = self.journal_store()?;
        *slot = self.drive_if_journal_exists(&store).await?;
        if let Some(driver) = slot {
            make_way(driver, options).await?;
        }
        self.observer.notify(&Event::Phase(Phase::Checking));
        let ready = self.unless_stopped(self.get_ready()).await?;
        let driver = match slot {
            Some(driver) => driver,
            None => {
                let driver = slot.insert(Driver::take_over(self, &store).await?);
                make_way(driver, options).await?;
                driver
            }
        };

        self.warnings(&ready.dag, options.key.is_none()).iter().for_each(|warning| self.observer.warn(warning));
        let ledger = Ledger::load(&driver.journal, &driver.history).await?;
        if !options.force
            && let Rerun::Skip(reason) =
                self.unless_stopped(ledger.judge(options.key.as_deref(), &ready.dag, &ready.members)).await?
        {
            let outputs = ready.members.iter().map(OutputReport::empty).collect();
            return Ok(Report { outcome: Outcome::Skipped, note: Some(reason), outputs, ..unbegun.clone() });
        }
        driver.run(&unbegun.run, ready, ledger, options).await
    }

    /// For steps that change nothing, and so may be dropped at any point.
    pub(crate) async fn unless_stopped<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(step).await.unwrap_or_else(|| Err(Error::stopped()))
    }

    async fn drive_if_journal_exists(&self, store: &Store) -> Result<Option<Driver<'_>>> {
        // A first run that was killed before its first record may have left its lease, or half of that record.
        let folders = self.host.retry(|| store.list_folders()).await.map_err(|error| error.at(Place::Journal))?;
        if folders.is_empty() { Ok(None) } else { Driver::take_over(self, store).await.map(Some) }
    }
}

/// Ends the earlier runs. A dry run publishes nothing, not even theirs.
async fn make_way(driver: &mut Driver<'_>, options: &RunOptions) -> Result<()> {
    if options.dry_run && driver.history.runs.values().any(|run| run.is_unfinished()) {
        let error =
            Error::new(ErrorKind::Unfinished, "an earlier run is unfinished, and a dry run does not recover it");
        return Err(error.with_help("recover the job first"));
    }
    without!(RecoveryBeforeRun, return Ok(()));
    driver.recover(&[]).await.map(drop)
}
