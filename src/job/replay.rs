//! Takes a job's quarantined rows through it again.

use super::Job;
use super::run::recover_earlier_runs;
use crate::commit::{Driver, Planned};
use crate::events::{Event, Phase};
use crate::replay::{ReplayOptions, plan_replay};
use crate::report::{Outcome, Report};
use crate::{Error, Result};

impl Job {
    /// Takes the quarantined rows through today's job. Those that now pass reach the outputs and leave the quarantine in
    /// one commit, and the others stay. It is refused where that would not leave the outputs right.
    pub async fn replay(&self) -> Result<Report> {
        self.replay_with(ReplayOptions::new()).await
    }

    /// As [`Job::replay`], with options.
    pub async fn replay_with(&self, options: ReplayOptions) -> Result<Report> {
        let (unbegun, mut driver) = (self.unbegun(&options.run), None);
        let result = Box::pin(self.recover_and_replay(&mut driver, &unbegun, &options)).await;
        self.conclude(driver, unbegun, result).await
    }

    async fn recover_and_replay<'a>(
        &'a self,
        slot: &mut Option<Driver<'a>>,
        unbegun: &Report,
        options: &ReplayOptions,
    ) -> Result<Report> {
        let skipped = |reason: String| Ok(Report { outcome: Outcome::Skipped, note: Some(reason), ..unbegun.clone() });
        if self.spec.cluster.is_some() || self.spec.is_compiled {
            return Err(Error::invalid("a replay runs in one process, and not for a job that compiles"));
        }
        *slot = Driver::take_over_if_exists(&self.spec, &self.spec.journal_store()?).await?;
        let Some(driver) = slot else { return skipped("nothing to replay: the job has not run yet".to_owned()) };
        recover_earlier_runs(driver, &options.run).await?;
        self.spec.observer.notify(&Event::Phase(Phase::Checking));
        match self.spec.unless_stopped(Box::pin(plan_replay(&self.spec, driver, options))).await? {
            Planned::Ready(ready) => driver.run(&unbegun.run, *ready, &options.run).await,
            Planned::NothingNew(reason) | Planned::Waiting(reason) => skipped(reason),
        }
    }
}
