//! One turn of the loop: a look at the sources, and an epoch if they have new rows.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::scale::Scale;
use crate::commit::{Driver, Planned, ReadyRun};
use crate::dag::Work;
use crate::incremental::{PlanCache, plan_increment};
use crate::runtime::PendingRejectCounts;
use crate::spec::JobSpec;
use crate::{Error, ErrorKind, Event, Outcome, Phase, Report, Result, RunOptions};

/// An epoch reads at most this part of the job's memory from each source, which also bounds its changes to the state.
const MEMORY_PER_EPOCH_BYTE: u64 = 8;
const TIDY_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    /// All that the sources had is committed.
    CaughtUp,
    /// An epoch has committed, and left input for the next.
    Behind,
    /// Nothing came of it, and there is no reason to wait.
    CutShort,
}

/// What one epoch leaves for the next.
pub(super) struct Epochs<'a> {
    job: &'a JobSpec,
    finishing: CancellationToken,
    plan_cache: PlanCache,
    scale: Scale,
    pending_counts: PendingRejectCounts,
    journal: JournalView,
    /// Why an epoch is unfinished, while one is.
    unfinished: Option<Error>,
    /// Whether a turn has gone well since the last failure, and so has left `plan_cache` to grow old.
    has_gone_well: bool,
    /// Whether an epoch has committed since the last failure.
    has_committed: bool,
    /// Whether the latest turn's run was reported with its error.
    has_reported_failure: bool,
    next_tidying: Instant,
    /// The id of the latest epoch that was begun.
    latest_run: String,
}

/// How far the driver's knowledge of the journal can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum JournalView {
    /// A write that failed may have taken effect.
    Stale,
    Unrecovered,
    Recovered,
}

impl<'a> Epochs<'a> {
    pub(super) fn new(job: &'a JobSpec, finishing: CancellationToken) -> Self {
        let (plan_cache, pending_counts, unfinished, has_gone_well, has_committed, has_reported_failure) =
            Default::default();
        let (scale, journal) = (Scale::default(), JournalView::Unrecovered);
        let next_tidying = Instant::now() + TIDY_EVERY;
        Self {
            job,
            finishing,
            plan_cache,
            scale,
            pending_counts,
            journal,
            unfinished,
            has_gone_well,
            has_committed,
            has_reported_failure,
            next_tidying,
            latest_run: String::new(),
        }
    }

    pub(super) async fn take_turn(&mut self, driver: &mut Driver<'_>, options: &mut RunOptions) -> Result<Turn> {
        self.has_reported_failure = false;
        let error = match self.recover_and_run(driver, options).await {
            Ok(turn) => {
                if turn != Turn::CutShort && self.next_tidying <= Instant::now() {
                    driver.tidy().await;
                    self.next_tidying = Instant::now() + TIDY_EVERY;
                }
                self.has_gone_well = true;
                // From here on only a reload or a lookup can change what the rows are made with.
                options.accepts_changes |= turn != Turn::CutShort;
                return Ok(turn);
            }
            Err(error) => error,
        };
        let relied_on_earlier_turns = std::mem::take(&mut self.has_gone_well);
        self.has_committed = false;
        (self.journal, self.plan_cache, self.next_tidying) = (JournalView::Stale, PlanCache::default(), Instant::now());
        if error.kind() == ErrorKind::Unfinished {
            self.unfinished = Some(error.clone());
        }
        // A table may have been altered since it was last looked at. If the refusal is real, it comes again.
        if error.kind() == ErrorKind::Refused && relied_on_earlier_turns { Ok(Turn::CutShort) } else { Err(error) }
    }

    /// Plans an epoch of another job against this one's state, and runs nothing.
    pub(super) async fn try_out(&self, next: &JobSpec, driver: &mut Driver<'_>, options: &RunOptions) -> Result<()> {
        if self.unfinished.is_some() {
            return Err(Error::transient("an epoch is unfinished, and needs the outputs that it began with")
                .with_help("try again once the outage is over"));
        }
        let (options, mut plan_cache) = (RunOptions { accepts_changes: true, ..options.clone() }, PlanCache::default());
        let planning = plan_increment(next, driver, &options, Some(epoch_bytes(next)), &mut plan_cache);
        unless_ending(self.job, &self.finishing, planning).await?.map(drop).ok_or_else(Error::stopped)
    }

    /// Cleans up where that failed, unless an outage would make it fail again.
    pub(super) async fn leave(&self, mut driver: Driver<'_>) {
        if self.journal == JournalView::Recovered && driver.history.runs.values().any(|run| !run.done) {
            driver.tidy().await;
        }
        driver.release().await;
    }

    /// An unfinished epoch matters more to the caller than why the loop ends.
    pub(super) fn ending<T>(&self, result: Result<T>) -> Result<T> {
        self.unfinished.clone().map_or(result, Err)
    }

    /// Ends the loop. An error that came before any epoch is reported as a full run's would be.
    pub(super) fn failing<T>(&self, error: Error) -> Result<T> {
        let JobSpec { name, host, observer, .. } = self.job;
        if !self.has_reported_failure && !matches!(error.kind(), ErrorKind::Unfinished | ErrorKind::Busy) {
            let unbegun = Report::unbegun(name, &host.new_id(), host.now(), Outcome::Aborted);
            observer.notify(&Event::RunEnded(&Report { error: Some(error.clone()), ..unbegun }));
        }
        self.ending(Err(error))
    }

    async fn recover_and_run(&mut self, driver: &mut Driver<'_>, options: &mut RunOptions) -> Result<Turn> {
        self.settle(driver).await?;
        self.spend_flags(driver, options);
        let job = self.job;
        job.observer.notify(&Event::Phase(Phase::Checking));
        let planning = plan_increment(job, driver, options, Some(epoch_bytes(job)), &mut self.plan_cache);
        match unless_ending(job, &self.finishing, planning).await? {
            Some(Planned::Ready(ready)) => return self.run(driver, *ready, options).await,
            Some(Planned::NothingNew(_)) => job.observer.notify(&Event::Idle { waiting_for: None }),
            Some(Planned::Waiting(what)) => job.observer.notify(&Event::Idle { waiting_for: Some(&what) }),
            None => return Ok(Turn::CutShort),
        }
        Ok(Turn::CaughtUp)
    }

    /// Ends what an earlier process or a failed turn left.
    async fn settle(&mut self, driver: &mut Driver<'_>) -> Result<()> {
        if self.journal == JournalView::Stale {
            driver.read_again().await?;
        }
        // A run that only lacks its cleanup has been reported, and a recovery would report it again.
        if self.journal == JournalView::Unrecovered || self.unfinished.is_some() || driver.history.has_unfinished_run()
        {
            driver.recover(&[]).await?;
        }
        (self.journal, self.unfinished) = (JournalView::Recovered, None);
        Ok(())
    }

    /// They hold until the first commit, even if that ended in an error and a recovery finished it.
    fn spend_flags(&self, driver: &Driver<'_>, options: &mut RunOptions) {
        if driver.history.latest_commit().is_some_and(|commit| commit.begin.run == self.latest_run) {
            (options.force, options.reset_state) = (false, false);
            options.reset_tables.clear();
        }
    }

    async fn run(&mut self, driver: &mut Driver<'_>, mut ready: ReadyRun, options: &mut RunOptions) -> Result<Turn> {
        let job = self.job;
        let (most, started) = (job.start_engine().await?, Instant::now());
        let mut turn = Turn::CaughtUp;
        for (source, &left) in ready.backlog.iter().filter(|(_, left)| **left > 0) {
            job.observer.notify(&Event::Backlog { source, left });
            turn = Turn::Behind;
        }
        ready.task_config.pending_counts = self.pending_counts.clone();
        let tasks = job.is_auto_parallel.then(|| self.scale.tasks_for(most, input_bytes(&ready), turn == Turn::Behind));
        ready.task_config.parallelism = tasks;

        self.latest_run = job.host.new_id();
        let report = driver.run(&self.latest_run, ready, options).await?;
        self.spend_flags(driver, options);
        job.observer.notify(&Event::RunEnded(&report));
        self.has_reported_failure = report.error.is_some();
        report.error.clone().map_or(Ok(()), Err)?;

        self.pending_counts.add(&report.counters);
        tasks.inspect(|&tasks| self.scale.learn(tasks, most_rows(&report), started.elapsed(), job.epoch));
        if !std::mem::replace(&mut self.has_committed, true) {
            // The epoch may have created tables and folders, which later ones must expect to find.
            self.plan_cache = PlanCache::default();
        }
        Ok(turn)
    }
}

/// For steps that change nothing. Gives `None` if the job is to finish.
async fn unless_ending<T>(
    job: &JobSpec,
    finishing: &CancellationToken,
    step: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    finishing.run_until_cancelled(job.unless_stopped(step)).await.transpose()
}

fn epoch_bytes(job: &JobSpec) -> u64 {
    (job.limits.memory as u64 / MEMORY_PER_EPOCH_BYTE).max(1)
}

fn input_bytes(ready: &ReadyRun) -> u64 {
    let sources = ready.dag.nodes.iter().filter(|node| matches!(node.work, Work::Read { lookup: false, .. }));
    sources.filter_map(|source| source.source_bytes).sum()
}

/// The rows of the busiest vertex.
fn most_rows(report: &Report) -> u64 {
    report.counters.iter().map(|(_, counters)| counters.get("rows")).max().unwrap_or(0)
}
