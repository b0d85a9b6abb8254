//! Running, recovering and inspecting a job.

use super::{Event, Job, Outcome, OutputReport, Phase, Report, RunOptions, Status};
use crate::commit::Driver;
use crate::commit::journal::{JobLock, Journal};
use crate::incremental::{Known, Planned};
use crate::state::{StateSummary, Tables};
use crate::store::Store;
use crate::{Error, ErrorKind, Place, Result};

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
        let (mut runs, mut state) = (Vec::new(), Ok(StateSummary::default()));
        if let Some(journal) = Journal::open(&store, &self.host).await? {
            let history = journal.history().await?;
            runs = history.runs.values().map(|run| Report::of(&self.name, run)).collect();
            state = Tables::latest_unlocked(&journal).await.map(|tables| StateSummary::of(&tables));
        }
        Ok(Status { journal: store.location(), running: JobLock::is_held(&store, &self.host).await?, runs, state })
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
        let mut known = Known::default();
        let plain = if self.is_incremental { None } else { Some(self.unless_stopped(self.get_ready()).await?) };
        let driver = match slot {
            Some(driver) => driver,
            None => {
                if self.is_incremental {
                    self.unless_stopped(self.take_first_look(&mut known)).await?;
                }
                let driver = slot.insert(Driver::take_over(self, &store).await?);
                make_way(driver, options).await?;
                driver
            }
        };

        let members = plain.as_ref().map(|ready| ready.members.clone());
        let planned = match plain {
            Some(ready) => self.unless_stopped(self.plan_whole(driver, options, ready)).await?,
            None => self.unless_stopped(Box::pin(self.plan_increment(driver, options, None, &mut known))).await?,
        };
        let reason = match planned {
            Planned::Ready(ready) => return driver.run(&unbegun.run, *ready, options).await,
            Planned::NothingNew(reason) => reason,
            Planned::Waiting(awaited) => format!("waiting for {awaited}"),
        };
        let outputs = members.as_deref().unwrap_or(known.members()).iter().map(OutputReport::empty).collect();
        Ok(Report { outcome: Outcome::Skipped, note: Some(reason), outputs, ..unbegun.clone() })
    }

    /// For steps that change nothing, and so may be dropped at any point.
    pub(crate) async fn unless_stopped<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(step).await.unwrap_or_else(|| Err(Error::stopped()))
    }

    pub(super) async fn drive_if_journal_exists(&self, store: &Store) -> Result<Option<Driver<'_>>> {
        // A first run that was killed before its first record may have left its lease, or half of that record.
        let folders = self.host.retry(|| store.list_folders()).await.map_err(|error| error.at(Place::Journal))?;
        if folders.is_empty() { Ok(None) } else { Driver::take_over(self, store).await.map(Some) }
    }
}

/// Ends the earlier runs. A dry run publishes nothing, not even theirs.
async fn make_way(driver: &mut Driver<'_>, options: &RunOptions) -> Result<()> {
    if options.dry_run && driver.history.has_unfinished_run() {
        let error =
            Error::new(ErrorKind::Unfinished, "an earlier run is unfinished, and a dry run does not recover it");
        return Err(error.with_help("recover the job first"));
    }
    without!(RecoveryBeforeRun, return Ok(()));
    driver.recover(&[]).await.map(drop)
}
