//! The driver's side of the tasks: it schedules them, and waits for their receipts.

use std::sync::Arc;

use super::preload::preload_during;
use super::run::OpenRun;
use super::{Driver, ReadyRun};
use crate::constraints::VERDICTS;
use crate::dag::Dag;
use crate::events::Observer;
use crate::output::{GroupMember, RunContext};
use crate::runtime::{Pass, RunInputs, Schedule, TaskConfig, TasksDone, early_receipts, run_tasks};
use crate::spec::JobSpec;
use crate::table::{StateChanges, Tables};
use crate::{Event, Phase, Result};

impl Driver<'_> {
    pub(super) async fn schedule(
        &self,
        dag: Arc<Dag>,
        members: &[GroupMember],
        task_config: &TaskConfig,
    ) -> Result<Schedule> {
        let preloading = GroupMember::preloading(members.iter()).map(|member| member.number);
        let most = self.job.start_engine().await?;
        let parallelism = task_config.parallelism.unwrap_or(most);
        Ok(self.job.unless_stopped(Schedule::new(dag, parallelism, preloading)).await?.awaiting_parents(members))
    }

    /// Runs the tasks of every pass through the DAG. A run that reads all its input has one.
    pub(super) async fn stage(
        &self,
        run: &mut OpenRun,
        ready: &mut ReadyRun,
        schedule: Schedule,
        tables: Tables,
    ) -> Result<TasksDone> {
        let mut runner =
            PassRunner { driver: self, run, members: &ready.members, task_config: ready.task_config.clone(), tables };
        runner.announce(&schedule);
        self.job.observer.notify(&Event::Phase(Phase::Running));
        runner.run.committer.setup_unless_stopped(&self.stop).await?;
        ready.strategy.run_passes(schedule, &mut runner).await
    }

    /// Runs tasks that stage nothing, outside any run.
    pub(crate) async fn read_without_outputs(&self, dag: Dag, task_config: TaskConfig) -> Result<TasksDone> {
        let JobSpec { name, host, limits, .. } = self.job;
        let schedule = Schedule::new(Arc::new(dag), limits.parallelism, None).await?;
        let (journal, sequence) = (&self.journal, self.history.next_sequence());
        let context = RunContext::new(name, journal.id(), sequence, &host.new_id(), journal.store().clone());
        let (inputs, (unheard, _)) =
            (RunInputs { schedule, task_config, tables: Tables::default(), cluster: None }, early_receipts());
        run_tasks(inputs, &context, Vec::new(), *limits, unheard, (host, &Observer::default(), &self.stop)).await
    }
}

/// Runs passes through the DAG, which all stage their rows for one commit.
pub(crate) struct PassRunner<'a> {
    driver: &'a Driver<'a>,
    run: &'a mut OpenRun,
    members: &'a [GroupMember],
    task_config: TaskConfig,
    tables: Tables,
}

impl PassRunner<'_> {
    pub(crate) fn job(&self) -> &JobSpec {
        self.driver.job
    }

    /// Schedules a pass after the first.
    pub(crate) async fn schedule(&mut self, dag: Arc<Dag>, pass: Pass) -> Result<Schedule> {
        self.task_config.pass = Some(pass);
        let schedule = self.driver.schedule(dag, self.members, &self.task_config).await?;
        self.announce(&schedule);
        Ok(schedule)
    }

    /// Lets the later passes reject the rows that `unique` and `fits` rejected in the earlier ones.
    pub(crate) fn carry_verdicts(&mut self, changes: &StateChanges) {
        self.tables.preview(changes, VERDICTS);
    }

    /// Runs the tasks of the pass that was scheduled last.
    pub(crate) async fn run(&mut self, schedule: Schedule) -> Result<TasksDone> {
        let JobSpec { host, observer, limits, cluster, .. } = self.driver.job;
        let inputs = RunInputs {
            schedule,
            task_config: self.task_config.clone(),
            tables: self.tables.clone(),
            cluster: cluster.clone(),
        };
        let (stop, (early, accepted)) = (self.driver.stop.child_token(), early_receipts());
        let targets = self.run.committer.targets();
        let tasks = run_tasks(inputs, &self.run.context, targets, *limits, early, (host, observer, &stop));
        preload_during(tasks, accepted, &mut self.run.committer, &stop).await
    }

    fn announce(&self, schedule: &Schedule) {
        let (tasks, size) = schedule.totals();
        self.driver.job.observer.notify(&Event::Planned { run: &self.run.records.begin.run, tasks, size });
    }
}
