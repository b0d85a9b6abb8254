//! Starts tasks as their inputs become ready, retries them, and accepts one attempt of each.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::attempt::Worker;
use super::cluster::{Cluster, Remote};
use super::early_receipts::EarlyReceipts;
use super::engine::{Engine, ThisProcess};
use super::exchange::{ExchangeHandle, ExchangeId, Exchanges};
use super::live_counters::LiveCounters;
use super::pass::Traces;
use super::schedule::ScheduledStage;
use super::task::{TaskResult, TaskSpec};
use super::{Counters, RejectLog, Schedule, TaskConfig};
use crate::counters::FILES;
use crate::dag::Work;
use crate::events::Observer;
use crate::fail_point::fail_point;
use crate::host::Host;
use crate::output::{OutputTarget, Receipt, Replaced, RunContext};
use crate::table::{StateChanges, Tables};
use crate::{Error, ErrorKind, Event, Result};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// How many tasks run at once.
    pub(crate) parallelism: usize,
    pub(crate) memory: usize,
    pub(crate) max_attempts: u32,
}

/// What a run's tasks start from.
pub(crate) struct RunInputs {
    pub(crate) schedule: Schedule,
    pub(crate) task_config: TaskConfig,
    pub(crate) tables: Tables,
    /// Where they run, if not in this process.
    pub(crate) cluster: Option<Arc<dyn Cluster>>,
}

/// What the accepted attempts made.
#[derive(Default)]
pub(crate) struct TasksDone {
    pub(crate) receipts: Vec<Receipt>,
    pub(crate) counters: Counters,
    pub(crate) rejects: RejectLog,
    /// The locations of the files that were read, lookups aside.
    pub(crate) files: BTreeSet<String>,
    /// By the source's node and the input's location.
    pub(crate) fingerprints: BTreeMap<(usize, String), u128>,
    pub(crate) changes: StateChanges,
    pub(crate) replaced: Replaced,
    pub(crate) traces: Traces,
}

/// Runs every task. Whatever the result, no attempt is still running when it returns.
///
/// The receipts of tasks that are accepted while others wait for their turn also go to `early_receipts`.
pub(crate) async fn run_tasks(
    RunInputs { mut schedule, task_config, tables, cluster }: RunInputs,
    run: &RunContext,
    targets: Vec<OutputTarget>,
    limits: Limits,
    early_receipts: EarlyReceipts,
    (host, observer, stop): (&Host, &Observer, &CancellationToken),
) -> Result<TasksDone> {
    // Finished exchanges may hold a quarter of the memory, and running tasks share the rest.
    let exchange_memory = limits.memory / 4;
    let scope = std::mem::take(&mut schedule.scope);
    let worker = Arc::new(Worker {
        schedule,
        task_config,
        tables,
        targets,
        exchanges: Arc::new(Exchanges::new(exchange_memory, limits.parallelism, run)),
        run_id: run.run_id().to_owned(),
        host: host.clone(),
        observer: observer.clone(),
        stop: stop.child_token(),
        progress: 0.into(),
        live_counters: LiveCounters::default(),
        spare_cores: Arc::default(),
    });
    // Threads outlive a dropped future, so they are told to stop.
    let _stop_on_drop = worker.stop.clone().drop_guard();
    let local = ThisProcess(worker.clone());
    let remote = match cluster {
        Some(cluster) => Some(Remote::open(cluster, &worker, run, limits).await?),
        None => None,
    };
    let most_slots = if remote.is_some() { 1 } else { limits.parallelism };
    let slots_of = |scheduled: &ScheduledStage| scheduled.stage.cpus(&worker.schedule.dag).min(most_slots);
    let scheduler = Scheduler {
        engine: remote.as_ref().map_or(&local as &dyn Engine, |remote| remote),
        worker: &worker,
        // A cluster queues and retries the tasks itself.
        slots: if remote.is_some() { usize::MAX } else { limits.parallelism },
        slots_of: worker.schedule.stages.iter().map(slots_of).collect(),
        limits: if remote.is_some() { Limits { max_attempts: 1, ..limits } } else { limits },
        free_memory: limits.memory - exchange_memory,
        stages: worker.schedule.stages.iter().map(|_| StageState::Waiting).collect(),
        ready: VecDeque::new(),
        exchanges: BTreeMap::new(),
        total: TaskResult::default(),
        early_receipts,
    };
    // Without threads the clock is simulated, and a ticking one would never come to rest.
    let is_watched = observer.is_set() && host.task_threads;
    let tasks = Box::pin(scheduler.run());
    let total = if is_watched { worker.live_counters.report_during(tasks, observer).await } else { tasks.await };
    if let Some(remote) = &remote {
        remote.close().await;
    }
    scope.end().await;
    Ok(summarize(&worker.schedule, total?))
}

struct Scheduler<'a> {
    engine: &'a dyn Engine,
    worker: &'a Worker,
    /// How many tasks of one core the engine takes at once.
    slots: usize,
    /// By stage, how many of those a task takes.
    slots_of: Vec<usize>,
    limits: Limits,
    free_memory: usize,
    stages: Vec<StageState>,
    /// Stage and task.
    ready: VecDeque<(usize, usize)>,
    /// In the order of the producing tasks.
    exchanges: BTreeMap<ExchangeId, Arc<Vec<ExchangeHandle>>>,
    total: TaskResult,
    early_receipts: EarlyReceipts,
}

enum StageState {
    Waiting,
    /// With the accepted results, by task.
    Running(BTreeMap<usize, TaskResult>),
    Done,
}

impl Scheduler<'_> {
    async fn run(mut self) -> Result<TaskResult> {
        let mut running = FuturesUnordered::new();
        let mut failure = None;
        let (mut accepted, mut taken) = (0, 0);
        loop {
            self.queue_ready_stages();
            let could_start = self.how_many_fit(self.slots - taken);
            let memory = self.free_memory / could_start.max(1);
            // More rows would only queue, so a core is left to the load, whose server may be on this machine too.
            let spared = usize::from(self.slots > 1 && self.early_receipts.is_output_behind());
            let starting = self.how_many_fit((self.slots - spared).saturating_sub(taken));
            // A task that takes every core would otherwise never start.
            let starting = starting.max(usize::from(running.is_empty()).min(could_start));
            for (stage, index) in self.ready.drain(..starting).collect::<Vec<_>>() {
                self.free_memory -= memory;
                taken += self.slots_of[stage];
                let attempts = attempt_task(self.engine, self.worker, self.limits, self.describe(stage, index, memory));
                running.push(async move { (stage, index, memory, attempts.await) });
            }
            self.worker.spare_cores.set((self.slots - spared).saturating_sub(taken));
            let Some((stage, index, memory, result)) = running.next().await else { break };
            self.free_memory += memory;
            taken -= self.slots_of[stage];
            let others_wait = self.ready.len() + running.len() >= self.limits.parallelism;
            if let Err(error) = result.and_then(|result| self.accept(stage, index, result, others_wait)) {
                failure = Some(error);
                break;
            }
            accepted += 1;
            self.worker.observer.notify(&Event::TaskDone { done: accepted });
            fail_point("task.accepted");
        }
        let Some(failure) = failure else { return Ok(self.total) };
        self.worker.stop.cancel();
        running.count().await;
        Err(failure)
    }

    /// None overtakes another, so that one of many cores gets its turn.
    fn how_many_fit(&self, mut free: usize) -> usize {
        let fits =
            |(stage, _): &&(usize, usize)| free.checked_sub(self.slots_of[*stage]).map(|left| free = left).is_some();
        self.ready.iter().take_while(fits).count()
    }

    fn queue_ready_stages(&mut self) {
        let schedule = &self.worker.schedule;
        for (index, scheduled) in schedule.stages.iter().enumerate() {
            let is_done = |stage: usize| matches!(self.stages[stage], StageState::Done);
            if matches!(self.stages[index], StageState::Waiting) && schedule.stages_before(index).all(is_done) {
                self.stages[index] = StageState::Running(BTreeMap::new());
                self.ready.extend((0..scheduled.tasks).map(|task| (index, task)));
            }
        }
    }

    fn describe(&self, stage: usize, index: usize, memory: usize) -> TaskSpec {
        let scheduled = &self.worker.schedule.stages[stage];
        let splits = scheduled.splits.get(index).cloned().unwrap_or_default();
        let handles = |id| (id, self.exchanges.get(&id).cloned().unwrap_or_default());
        let inputs = self.worker.schedule.exchanges_into(stage).map(handles).collect();
        let latest_event = self.total.latest_events.get(&scheduled.stage.root()).copied();
        let staged = |output: &String| {
            (output.clone(), self.total.receipts.iter().filter(|receipt| receipt.output() == output).cloned().collect())
        };
        let staged = Arc::new(scheduled.awaited_outputs.iter().map(staged).collect());
        TaskSpec { stage, index, attempt: 1, splits, inputs, staged, latest_event, memory }
    }

    fn accept(&mut self, stage: usize, index: usize, result: TaskResult, others_wait: bool) -> Result<()> {
        let schedule = &self.worker.schedule;
        let StageState::Running(results) = &mut self.stages[stage] else { return Ok(()) };
        let Entry::Vacant(place) = results.entry(index) else { return Ok(()) };
        self.worker.live_counters.accept(stage, index, &result.counters);
        let receipts = &place.insert(result).receipts;
        if others_wait {
            self.early_receipts.send(receipts.clone());
        }
        if results.len() < schedule.stages[stage].tasks {
            return Ok(());
        }
        for mut result in std::mem::take(results).into_values() {
            for (id, handle) in result.exchanges.drain(..) {
                Arc::make_mut(self.exchanges.entry(id).or_default()).push(handle);
            }
            self.total.merge(result);
        }
        self.stages[stage] = StageState::Done;
        for id in schedule.exchanges_into(stage) {
            self.exchanges
                .remove(&id)
                .into_iter()
                .flat_map(Arc::unwrap_or_clone)
                .for_each(|handle| self.engine.release(handle));
        }
        let nodes = &schedule.stages[stage].stage.nodes;
        nodes.iter().try_for_each(|&node| self.total.check_rejected(&schedule.dag, node, &self.worker.task_config))
    }
}

async fn attempt_task(engine: &dyn Engine, worker: &Worker, limits: Limits, mut spec: TaskSpec) -> Result<TaskResult> {
    loop {
        let error = match engine.run(spec.clone()).await {
            Err(error) if matches!(error.kind(), ErrorKind::Transient | ErrorKind::Panic) => error,
            settled => return settled,
        };
        if spec.attempt >= limits.max_attempts || worker.stop.is_cancelled() {
            return Err(if spec.attempt > 1 {
                error.prefixed(format_args!("failed {} times", spec.attempt))
            } else {
                error
            });
        }
        worker.observer.notify(&Event::Retrying { error: &error });
        worker.stop.run_until_cancelled(tokio::time::sleep(retry_pause(&worker.host, spec.attempt, &error))).await;
        spec.attempt += 1;
    }
}

/// A server's hiccup outlasts the first pauses of a backoff, and a task gets few attempts.
pub(super) fn retry_pause(host: &Host, attempt: u32, error: &Error) -> Duration {
    host.pause_after(attempt + if error.kind() == ErrorKind::Transient { 2 } else { 0 })
}

fn summarize(schedule: &Schedule, total: TaskResult) -> TasksDone {
    let TaskResult { receipts, mut counters, rejects, fingerprints: parts, changes, replaced, traces, .. } = total;
    let mut files = BTreeSet::new();
    for node in &schedule.dag.nodes {
        if let Work::Read { discovery, lookup, .. } = &node.work
            && discovery.lists_inputs()
        {
            counters.vertex_mut(&node.name).add(FILES, discovery.inputs().len() as u64);
            let read = discovery
                .inputs()
                .iter()
                .filter(|input| !lookup && (input.start() == 0 || input.start() < input.size()));
            files.extend(read.map(|input| input.location().to_owned()));
        }
    }
    let mut fingerprints = BTreeMap::<_, u128>::new();
    for (node, location, part) in parts {
        let sum = fingerprints.entry((node, location)).or_default();
        *sum = sum.wrapping_add(part);
    }
    TasksDone { receipts, counters, rejects, files, fingerprints, changes, replaced, traces }
}
