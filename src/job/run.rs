//! Running, recovering and inspecting a job.

use super::Job;
use crate::commit::{Driver, Planned};
use crate::events::{Event, Phase};
use crate::full::{get_ready, plan_whole};
use crate::incremental::{PlanCache, plan_increment, take_first_look};
use crate::options::RunOptions;
use crate::report::{Outcome, OutputReport, Report};
use crate::{Error, ErrorKind, Result};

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
        let (unbegun, mut driver) = (self.unbegun(&options), None);
        let result = Box::pin(self.recover_and_run(&mut driver, &unbegun, &options)).await;
        self.conclude(driver, unbegun, result).await
    }

    pub(super) fn unbegun(&self, options: &RunOptions) -> Report {
        let unbegun =
            Report::unbegun(&self.spec.name, &self.spec.host.new_id(), self.spec.host.now(), Outcome::Aborted);
        Report { key: options.key.clone(), ..unbegun }
    }

    /// Releases the job's lock, and tells how the run ended.
    pub(super) async fn conclude(
        &self,
        driver: Option<Driver<'_>>,
        unbegun: Report,
        result: Result<Report>,
    ) -> Result<Report> {
        if let Some(driver) = driver {
            driver.release().await;
        }
        let report = match result {
            Ok(report) => report,
            // These are not about a new run: there was none.
            Err(error) if matches!(error.kind(), ErrorKind::Unfinished | ErrorKind::Busy) => return Err(error),
            Err(error) => Report { error: Some(error), ..unbegun },
        };
        self.spec.observer.notify(&Event::RunEnded(&report));
        report.error.clone().map_or(Ok(report), Err)
    }

    /// Finishes or undoes an interrupted run, and gives its report if there was one. It needs only the job's name,
    /// journal and outputs. After `Ok`, nothing is left unfinished.
    pub async fn recover(&self) -> Result<Option<Report>> {
        self.recover_abandoning(&[]).await
    }

    /// As [`Job::recover`], but gives up on the named outputs, and their commit groups, if they still cannot publish.
    pub async fn recover_abandoning(&self, outputs: &[String]) -> Result<Option<Report>> {
        let Some(mut driver) = Driver::take_over_if_exists(&self.spec, &self.spec.journal_store()?).await? else {
            return Ok(None);
        };
        let result = Box::pin(driver.recover(outputs)).await;
        driver.release().await;
        result
    }

    /// Leaves the driver in `slot`, so that its lock is released whatever happens here.
    async fn recover_and_run<'a>(
        &'a self,
        slot: &mut Option<Driver<'a>>,
        unbegun: &Report,
        options: &RunOptions,
    ) -> Result<Report> {
        // Recovery comes first since it needs no input, but a job that fails its checks makes no new journal.
        let store = self.spec.journal_store()?;
        *slot = Driver::take_over_if_exists(&self.spec, &store).await?;
        if let Some(driver) = slot {
            recover_earlier_runs(driver, options).await?;
        }
        self.spec.observer.notify(&Event::Phase(Phase::Checking));
        let mut known = PlanCache::default();
        let full_run = if self.spec.is_incremental {
            None
        } else {
            Some(self.spec.unless_stopped(get_ready(&self.spec, options)).await?)
        };
        let driver = match slot {
            Some(driver) => driver,
            None => {
                if self.spec.is_incremental {
                    self.spec.unless_stopped(take_first_look(&self.spec, options, &mut known)).await?;
                }
                let driver = slot.insert(Driver::take_over(&self.spec, &store).await?);
                recover_earlier_runs(driver, options).await?;
                driver
            }
        };

        let members = full_run.as_ref().map(|ready| ready.members.clone());
        let planned = match full_run {
            Some(ready) => {
                self.spec
                    .unless_stopped(plan_whole(&self.spec, driver, options, self.compilation.as_ref(), ready))
                    .await?
            }
            None => {
                self.spec
                    .unless_stopped(Box::pin(plan_increment(&self.spec, driver, options, None, &mut known)))
                    .await?
            }
        };
        let reason = match planned {
            Planned::Ready(ready) => return driver.run(&unbegun.run, *ready, options).await,
            Planned::NothingNew(reason) => reason,
            Planned::Waiting(awaited) => format!("waiting for {awaited}"),
        };
        let outputs = members.as_deref().unwrap_or(known.members()).iter().map(OutputReport::empty).collect();
        Ok(Report { outcome: Outcome::Skipped, note: Some(reason), outputs, ..unbegun.clone() })
    }
}

/// Ends the earlier runs. A dry run publishes nothing, not even theirs.
pub(super) async fn recover_earlier_runs(driver: &mut Driver<'_>, options: &RunOptions) -> Result<()> {
    if options.dry_run && driver.history.has_unfinished_run() {
        let error =
            Error::new(ErrorKind::Unfinished, "an earlier run is unfinished, and a dry run does not recover it");
        return Err(error.with_help("recover the job first"));
    }
    without!(RecoveryBeforeRun, return Ok(()));
    driver.recover(&[]).await.map(drop)
}
