//! The driver's side of the tasks: it schedules them, and waits for their receipts.

use std::sync::Arc;

use super::preload::preload_during;
use super::run::OpenRun;
use super::{Driver, ReadyRun};
use crate::dag::Dag;
use crate::job::Observer;
use crate::output::{GroupMember, RunContext};
use crate::runtime::{Briefing, RunInputs, Schedule, TasksDone, early_receipts, run_tasks};
use crate::state::Tables;
use crate::{Event, Job, Phase, Result};

impl Driver<'_> {
    pub(super) async fn schedule(&self, dag: Arc<Dag>, ready: &ReadyRun) -> Result<Schedule> {
        let preloading = GroupMember::preloading(ready.members.iter()).map(|member| member.number);
        let most = self.job.start_engine(self.job.limits.parallelism).await?;
        let parallelism = ready.briefing.parallelism.unwrap_or(most);
        self.job.unless_stopped(Schedule::new(dag, parallelism, preloading)).await
    }

    /// Runs the tasks of every pass through the DAG. A run that reads all its input has one.
    pub(super) async fn stage(
        &self,
        run: &mut OpenRun,
        ready: &mut ReadyRun,
        mut schedule: Schedule,
        tables: Tables,
    ) -> Result<TasksDone> {
        let Job { host, observer, limits, .. } = self.job;
        let announce = |run: &OpenRun, (tasks, size)| {
            observer.notify(&Event::Planned { run: &run.records.begin.run, tasks, size });
        };
        announce(run, schedule.totals());
        observer.notify(&Event::Phase(Phase::Running));
        run.committer.setup_unless_stopped(&self.stop).await?;
        let mut all = TasksDone::default();
        loop {
            let inputs = RunInputs {
                schedule,
                briefing: ready.briefing.clone(),
                tables: tables.clone(),
                cluster: self.job.cluster.clone(),
            };
            let (stop, (early, accepted)) = (self.stop.child_token(), early_receipts());
            let targets = run.committer.targets();
            let tasks = run_tasks(inputs, &run.context, targets, *limits, early, (host, observer, &stop));
            let mut done = preload_during(tasks, accepted, &mut run.committer, &stop).await?;

            let Some(increment) = &mut ready.increment else { return Ok(done) };
            all.rejects.supersede(std::mem::take(&mut done.rejects));
            increment.absorb(&mut all, done)?;
            let Some((dag, pass)) = self.job.unless_stopped(increment.next_pass(&mut all)).await? else {
                return Ok(all);
            };
            ready.briefing.pass = Some(pass);
            schedule = self.schedule(dag, ready).await?;
            announce(run, schedule.totals());
        }
    }

    /// Runs tasks that stage nothing, outside any run.
    pub(crate) async fn read_without_outputs(&self, dag: Dag, briefing: Briefing) -> Result<TasksDone> {
        let Job { name, host, limits, .. } = self.job;
        let schedule = Schedule::new(Arc::new(dag), limits.parallelism, None).await?;
        let (journal, sequence) = (&self.journal, self.history.next_sequence());
        let context = RunContext::new(name, journal.id(), sequence, &host.new_id(), journal.store().clone());
        let (inputs, (unheard, _)) =
            (RunInputs { schedule, briefing, tables: Tables::default(), cluster: None }, early_receipts());
        run_tasks(inputs, &context, Vec::new(), *limits, unheard, (host, &Observer::default(), &self.stop)).await
    }
}
