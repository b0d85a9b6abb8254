//! Replays a job's quarantined rows, and compacts its outputs.

use super::Job;
use super::run::recover_earlier_runs;
use crate::RunOptions;
use crate::commit::{Driver, Planned};
use crate::events::{Event, Phase};
use crate::report::{Outcome, Report};
use crate::upkeep::{ReplayOptions, plan_compaction, plan_replay};
use crate::{Error, Result};

impl Job {
    /// Takes the quarantined rows through today's job. Those that now pass reach the outputs and leave the quarantine in
    /// one commit, and the others stay. It is refused where that would not leave the outputs right.
    pub async fn replay(&self) -> Result<Report> {
        self.replay_with(ReplayOptions::new()).await
    }

    /// As [`Job::replay`], with options.
    pub async fn replay_with(&self, options: ReplayOptions) -> Result<Report> {
        self.upkeep(Some(&options), &options.run).await
    }

    /// Merges the small files of each output that has such, in one commit that changes no row.
    pub async fn compact(&self) -> Result<Report> {
        self.upkeep(None, &RunOptions::new()).await
    }

    /// A replay, or else a compaction.
    async fn upkeep(&self, replay: Option<&ReplayOptions>, options: &RunOptions) -> Result<Report> {
        let (unbegun, mut driver) = (self.unbegun(options), None);
        let result = Box::pin(self.recover_and_keep_up(&mut driver, &unbegun, replay, options)).await;
        self.conclude(driver, unbegun, result).await
    }

    async fn recover_and_keep_up<'a>(
        &'a self,
        slot: &mut Option<Driver<'a>>,
        unbegun: &Report,
        replay: Option<&ReplayOptions>,
        options: &RunOptions,
    ) -> Result<Report> {
        let verb = if replay.is_some() { "replay" } else { "compact" };
        let skipped = |reason: String| Ok(Report { outcome: Outcome::Skipped, note: Some(reason), ..unbegun.clone() });
        if self.spec.cluster.is_some() || self.spec.is_compiled {
            return Err(Error::invalid(format!("a job cannot {verb} on a cluster, or if it compiles")));
        }
        *slot = Driver::take_over_if_exists(&self.spec, &self.spec.journal_store()?).await?;
        let Some(driver) = slot else { return skipped(format!("nothing to {verb}: the job has not run yet")) };
        recover_earlier_runs(driver, options).await?;
        self.spec.observer.notify(&Event::Phase(Phase::Checking));
        let planned = match replay {
            Some(replay) => self.spec.unless_stopped(Box::pin(plan_replay(&self.spec, driver, replay))).await,
            None => self.spec.unless_stopped(Box::pin(plan_compaction(&self.spec, driver))).await,
        };
        match planned? {
            Planned::Ready(ready) => driver.run(&unbegun.run, *ready, options).await,
            Planned::NothingNew(reason) | Planned::Waiting(reason) => skipped(reason),
        }
    }
}
