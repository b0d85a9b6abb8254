//! The delegating committer: one call, fanned out to every output with that output's own context.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::future::join_all;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::delegate::{Call, Delegate, format_for};
use super::waits::Listener;
use crate::error::catch_panic;
use crate::host::{Backoff, Host};
use crate::output::{
    GroupMember, JobContext, Mode, MultipleOutputs, OutputTarget, Partitioning, Plan, Receipt, Replaced, RunContext,
};
use crate::{Error, Output, Place, Result};

/// What a writer may buffer when the committer is driven by hand.
const WRITER_MEMORY: usize = 64 << 20;
const CALLS_AT_ONCE: usize = 16;

/// Takes all of a run's outputs through the commit together.
///
/// A [`Job`](crate::Job) drives one, and records the plans in its journal between `prepare_job` and `commit_job`.
/// That record is what makes a commit atomic, so drive one by hand only to test a sink.
pub struct MultipleOutputsCommitter {
    /// Each group's members, and the groups that hold locks last, in the order that they take them.
    groups: Vec<Vec<Delegate>>,
    host: Host,
}

/// Asks each output where its rows would go, and reports every refusal.
pub(crate) async fn find_destinations(
    job: &str,
    outputs: &[(Output, SchemaRef)],
    listener: &Listener,
) -> Result<Vec<GroupMember>> {
    let mut members = Vec::new();
    let mut refusals = Vec::new();
    for (number, (output, schema)) in outputs.iter().enumerate() {
        let (sink, mode) = (output.format.sink(), output.format.mode());
        match listener.waiting(&output.name, catch_panic(output.format.destination(job, schema))).await {
            Ok(destination) => members.push(GroupMember { name: output.name.clone(), sink, mode, destination, number }),
            Err(refusal) => refusals.push(refusal.at(output.place())),
        }
    }
    Error::all(refusals).map(|()| members)
}

impl MultipleOutputsCommitter {
    /// Checks each output against its schema and finds its destination.
    pub async fn new(run: RunContext, outputs: &[(Output, SchemaRef)]) -> Result<Self> {
        for (output, schema) in outputs {
            output.format.check_settings(schema).map_err(|error| error.at(output.place()))?;
        }
        let members = find_destinations(run.job(), outputs, &run.listener).await?;
        Ok(Self::for_new_run(&run, &members, outputs, Host::default()))
    }

    /// The committer that a fresh process would make to recover this run: it shares no memory with this one, and
    /// knows no schemas.
    #[must_use]
    pub fn restarted(&self) -> Self {
        let restart = |old: &Delegate| {
            let JobContext { run, member, group, .. } = &old.context;
            Delegate::new(JobContext::new(run, member, group, None), old.format())
        };
        Self {
            groups: self.groups.iter().map(|group| group.iter().map(restart).collect()).collect(),
            host: self.host.clone(),
        }
    }

    pub(crate) fn for_new_run(
        run: &RunContext,
        members: &[GroupMember],
        outputs: &[(Output, SchemaRef)],
        host: Host,
    ) -> Self {
        Self::grouping(members, host, |place, group| {
            let (output, schema) = &outputs[place];
            Delegate::new(JobContext::new(run, &members[place], group, Some(schema.clone())), Ok(output.format.clone()))
        })
    }

    /// The recorded destinations, reached with the credentials of the job's present outputs.
    pub(crate) fn for_recorded_run(run: &RunContext, members: &[GroupMember], outputs: &[Output], host: Host) -> Self {
        Self::grouping(members, host, |place, group| {
            Delegate::new(JobContext::new(run, &members[place], group, None), format_for(&members[place], outputs))
        })
    }

    /// `delegate` is given each member's place, and its group.
    fn grouping(
        members: &[GroupMember],
        host: Host,
        delegate: impl Fn(usize, &Arc<[GroupMember]>) -> Delegate,
    ) -> Self {
        let mut places: Vec<Vec<usize>> = Vec::new();
        for (place, member) in members.iter().enumerate() {
            match places.iter_mut().find(|group| members[group[0]].shares_group_with(member)) {
                Some(group) => group.push(place),
                None => places.push(vec![place]),
            }
        }
        let delegates = |places: Vec<usize>| {
            let group = places.iter().map(|&place| members[place].clone()).collect();
            Vec::from_iter(places.into_iter().map(|place| delegate(place, &group)))
        };
        let mut groups = Vec::from_iter(places.into_iter().map(delegates));
        groups.sort_by(|a, b| lock_order(a).cmp(&lock_order(b)));
        Self { groups, host }
    }

    /// Sets up every output.
    pub async fn setup_job(&mut self) -> Result<()> {
        self.setup_unless_stopped(&CancellationToken::new()).await
    }

    pub(crate) async fn setup_unless_stopped(&mut self, stop: &CancellationToken) -> Result<()> {
        call_all(&mut self.groups, Call::Setup, self.host.backoff().until(stop), |_| true).await
    }

    /// Starts an attempt at a task. The attempt's id must be new, and of letters and digits.
    pub fn setup_task(&self, task: &str, attempt_id: &str) -> MultipleOutputs {
        MultipleOutputs::new(&self.targets(), task, attempt_id, WRITER_MEMORY)
    }

    /// Closes the attempt's writers, and gives a receipt from each that needs a task commit. If any fails, the
    /// attempt is aborted for all.
    pub async fn commit_task(&self, attempt: &MultipleOutputs) -> Result<Vec<Receipt>> {
        attempt.commit().await
    }

    /// Removes what the attempt staged.
    pub async fn abort_task(&self, attempt: &MultipleOutputs) {
        attempt.abort().await;
    }

    /// Offers accepted receipts to the output that [preloads](crate::output::Destination::preloading), if any does.
    pub(crate) async fn preload(&mut self, receipts: &[Receipt]) -> Result<()> {
        let members = self.groups.iter().flatten().map(|delegate| &delegate.context.member);
        let chosen = GroupMember::preloading(members).map(|member| member.number);
        match self.groups.iter_mut().flatten().find(|delegate| Some(delegate.context.member.number) == chosen) {
            Some(delegate) => delegate.preload(receipts).await,
            None => Ok(()),
        }
    }

    /// Tells `prepare_job` which partitions to replace even if they get no rows.
    pub(crate) fn replace_partitions(&mut self, replaced: &Replaced) -> Result<()> {
        let mut values = BTreeMap::new();
        for delegate in self.groups.iter().flatten() {
            let (output, schema) = (delegate.context.output(), delegate.context.schema());
            let Some(keys) = replaced.get(output).filter(|keys| !keys.is_empty()) else { continue };
            let batch = match delegate.context.mode() {
                Mode::ReplacePartitions => Partitioning::new(delegate.format()?.partition_columns(), schema)
                    .and_then(|partitioning| partitioning.values(keys)),
                _ => Err(Error::invalid("its partitions can be rebuilt only in mode `replace_partitions`")),
            };
            values.insert(output.to_owned(), batch.map_err(|error| error.at(Place::Output(output.to_owned())))?);
        }
        let values = Arc::new(values);
        self.groups.iter_mut().flatten().for_each(|delegate| delegate.context.replaced = values.clone());
        Ok(())
    }

    /// Prepares every group, and gives one plan for each. The receipts must come from one attempt per task.
    pub async fn prepare_job(&mut self, receipts: &[Receipt]) -> Result<Vec<Plan>> {
        self.prepare_unless_stopped(receipts, &CancellationToken::new()).await
    }

    pub(crate) async fn prepare_unless_stopped(
        &mut self,
        receipts: &[Receipt],
        stop: &CancellationToken,
    ) -> Result<Vec<Plan>> {
        check_one_attempt_per_task(receipts)?;
        let lock_free = self.groups.partition_point(|group| lock_order(group).is_none());
        let (lock_free, locking) = self.groups.split_at_mut(lock_free);
        let backoff = self.host.backoff().until(stop);
        let preparing = lock_free.iter_mut().map(|group| group[0].prepare(receipts, backoff.clone()));
        let mut plans = all_or_errors(some_at_a_time(preparing).await)?;
        for group in locking {
            let plan = stop.run_until_cancelled(group[0].prepare(receipts, backoff.clone())).await;
            plans.push(plan.unwrap_or_else(|| Err(Error::stopped()))?);
        }
        Ok(plans)
    }

    /// Publishes each plan, with retries. A group that fails does not stop the others; the error lists them all.
    pub async fn commit_job(&mut self, plans: &[Plan]) -> Result<()> {
        Error::all(self.publish(plans).await.into_iter().map(|(_, error)| error))
    }

    /// Gives the first member and the error of each group that could not publish.
    pub(crate) async fn publish(&mut self, plans: &[Plan]) -> Vec<(String, Error)> {
        let host = &self.host;
        let publishing =
            self.groups.iter_mut().filter_map(|group| {
                let plan = plans.iter().find(|plan| plan.output == group[0].context.output())?;
                Some(async move {
                    group[0].publish(plan, host.backoff()).await.err().map(|error| (plan.output.clone(), error))
                })
            });
        some_at_a_time(publishing).await.into_iter().flatten().collect()
    }

    /// Undoes every output, whatever becomes of the others.
    pub async fn abort_job(&mut self) -> Result<()> {
        self.remove(Call::Abort, |_| true).await
    }

    /// Removes every output's staged data, once all are published.
    pub async fn cleanup_job(&mut self) -> Result<()> {
        self.remove(Call::Cleanup, |_| true).await
    }

    /// Removes what late attempts of this run and of earlier ones left.
    pub async fn sweep(&mut self) -> Result<()> {
        self.remove(Call::Sweep, |_| true).await
    }

    /// Aborts the chosen outputs alone.
    pub(crate) async fn abort_where(&mut self, chosen: impl Fn(&GroupMember) -> bool) -> Result<()> {
        self.remove(Call::Abort, chosen).await
    }

    /// Cleans up after the chosen outputs alone.
    pub(crate) async fn cleanup_where(&mut self, chosen: impl Fn(&GroupMember) -> bool) -> Result<()> {
        self.remove(Call::Cleanup, chosen).await
    }

    /// Sweeps the chosen outputs alone. One that the job no longer has was cleaned up when its run ended.
    pub(crate) async fn sweep_where(&mut self, chosen: impl Fn(&GroupMember) -> bool) -> Result<()> {
        self.groups.iter_mut().for_each(|group| group.retain(|delegate| delegate.format().is_ok()));
        self.remove(Call::Sweep, chosen).await
    }

    pub(crate) fn targets(&self) -> Vec<OutputTarget> {
        let target = |delegate: &Delegate| {
            Some(OutputTarget { format: delegate.format().ok()?, context: delegate.context.clone() })
        };
        self.groups.iter().flatten().filter_map(target).collect()
    }

    /// Removing is tried again by every later run, so it is not worth a long wait now.
    async fn remove(&mut self, call: Call, chosen: impl Fn(&GroupMember) -> bool) -> Result<()> {
        call_all(&mut self.groups, call, self.host.brief_backoff(), chosen).await
    }
}

/// Keeps the results in order. Hundreds of outputs at once would use up a server's connections, or the open files.
pub(crate) fn some_at_a_time<F: Future>(calls: impl IntoIterator<Item = F>) -> impl Future<Output = Vec<F::Output>> {
    let calls = Vec::from_iter(calls);
    async move {
        let turns = Semaphore::new(CALLS_AT_ONCE);
        let mut waiting = Vec::new();
        for call in calls {
            let turn = turns.acquire();
            waiting.push(async move {
                let _turn = turn.await;
                call.await
            });
        }
        join_all(waiting).await
    }
}

/// Calls the groups at the same time, and each group's members in order.
async fn call_all(
    groups: &mut [Vec<Delegate>],
    call: Call,
    backoff: Backoff<'_>,
    chosen: impl Fn(&GroupMember) -> bool,
) -> Result<()> {
    let mut calls = Vec::new();
    for group in groups {
        let members: Vec<_> = group.iter_mut().filter(|delegate| chosen(&delegate.context.member)).collect();
        calls.push(call_each(members, call, &backoff));
    }
    Error::all(some_at_a_time(calls).await.into_iter().flatten())
}

async fn call_each(members: Vec<&mut Delegate>, call: Call, backoff: &Backoff<'_>) -> Vec<Error> {
    let mut errors = Vec::new();
    for delegate in members {
        errors.extend(delegate.call(call, backoff.clone()).await.err());
    }
    errors
}

fn lock_order(group: &[Delegate]) -> Option<(&str, &str)> {
    group.iter().find_map(|delegate| delegate.context.member.lock_order())
}

fn all_or_errors<T>(results: Vec<Result<T>>) -> Result<Vec<T>> {
    Error::all(results.iter().filter_map(|result| result.as_ref().err().cloned()))?;
    results.into_iter().collect()
}

fn check_one_attempt_per_task(receipts: &[Receipt]) -> Result<()> {
    let mut attempts = BTreeMap::new();
    let mut seen = BTreeMap::new();
    for receipt in receipts {
        let accepted = attempts.entry(&receipt.task).or_insert(&receipt.attempt);
        if *accepted != &receipt.attempt || seen.insert((&receipt.task, &receipt.output), ()).is_some() {
            return Err(Error::refused(format!(
                "task {} has more than one receipt, which would double its rows",
                receipt.task
            )));
        }
    }
    Ok(())
}
