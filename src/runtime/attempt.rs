//! Runs one attempt at one task: every vertex of a stage at once, joined by short channels.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use futures::stream::{BoxStream, FuturesUnordered};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::exchange::{ExchangeId, ExchangeWriter, Exchanges};
use super::live_counters::LiveCounters;
use super::pass_filter::PartitionFilters;
use super::spare_cores::{SideThread, SpareCores};
use super::task::{TaskResult, TaskSpec};
use super::vertex::{Route, VertexAttempt};
use super::{Collector, Input, Inputs, Rows, Schedule, TaskConfig};
use crate::collector::RunningVertex;
use crate::counters::{READ, REJECTED, ROWS};
use crate::dag::{Node, PortId, PortKind, Work};
use crate::edge::{Order, OrderPurpose};
use crate::error::catch_panic;
use crate::events::Observer;
use crate::host::{Host, lock};
use crate::input::SortSpace;
use crate::options::RunKind;
use crate::output::{Mode, MultipleOutputs, OutputTarget};
use crate::table::Tables;
use crate::{Error, Event, Result};

/// A source that has got less far than this, which for files is in bytes, would gain nothing from a thread of its own.
const LONG_READ: u64 = 8 << 20;

/// What all attempts in one process share.
pub(super) struct Worker {
    pub(super) schedule: Schedule,
    pub(super) task_config: TaskConfig,
    /// As the last commit left them.
    pub(super) tables: Tables,
    pub(super) targets: Vec<OutputTarget>,
    pub(super) exchanges: Arc<Exchanges>,
    pub(super) run_id: String,
    pub(super) host: Host,
    pub(super) observer: Observer,
    pub(super) stop: CancellationToken,
    pub(super) progress: AtomicU64,
    pub(super) live_counters: LiveCounters,
    pub(super) spare_cores: Arc<SpareCores>,
}

pub(super) struct Attempt {
    pub(super) worker: Arc<Worker>,
    pub(super) spec: TaskSpec,
    pub(super) outputs: MultipleOutputs,
    pub(super) result: Mutex<TaskResult>,
    /// Kept so that a processor that ignores a failed call cannot commit without those rows.
    failure: Mutex<Option<Error>>,
    /// Whether its source may have left out the values of columns that nothing looks at.
    pub(super) skips_columns: AtomicBool,
    advanced: AtomicU64,
    side_thread: SideThread,
}

/// A stage's vertices, wired up and ready to run.
struct Wiring {
    vertices: Vec<(usize, Inputs, Arc<VertexAttempt>)>,
    exchanges: Vec<(ExchangeId, Arc<Mutex<ExchangeWriter>>)>,
    rows_read: Vec<(usize, Arc<AtomicU64>)>,
}

/// Gives the result only if every vertex succeeded and every writer committed. Otherwise nothing of it stays.
pub(super) async fn run_attempt(worker: Arc<Worker>, spec: TaskSpec) -> Result<TaskResult> {
    let (writer_share, share) = memory_shares(&worker.schedule, spec.stage, spec.memory);
    // Each pass has tasks of its own.
    let passed_stages = worker.task_config.pass.as_ref().map_or(0, |pass| pass.number * worker.schedule.stages.len());
    let task = format!("{}.{}", passed_stages + spec.stage, spec.index);
    let Schedule { dag, stage_of, .. } = &worker.schedule;
    let is_fed = |target: &&OutputTarget| {
        dag.feeds[target.context.member.number].from.iter().any(|port| stage_of[port.node] == spec.stage)
    };
    let targets = Vec::from_iter(worker.targets.iter().filter(is_fed).cloned());
    // Files are named by their attempts, and so then list in the order of their rows.
    let id = format!("{:04x}{}", spec.index.min(0xffff), &worker.host.new_id()[4..]);
    let outputs = MultipleOutputs::new(&targets, &task, &id, writer_share);
    let (result, failure, skips_columns, advanced, side_thread) = Default::default();
    let attempt = Arc::new(Attempt { worker, spec, outputs, result, failure, skips_columns, advanced, side_thread });
    attempt.worker.live_counters.watch(&attempt);

    let outcome = catch_panic(attempt.run_and_commit(share)).await;
    if outcome.is_err() {
        attempt.side_thread.end().await;
        attempt.outputs.abort().await;
        attempt.worker.progress.fetch_sub(attempt.advanced.load(Ordering::Relaxed), Ordering::Relaxed);
    }
    outcome
}

/// What each of a task's writers may take, and what each of its sorts and of the vertices that hold rows.
fn memory_shares(schedule: &Schedule, stage: usize, memory: usize) -> (usize, usize) {
    /// A writer gains little from more, where others could use it.
    const WRITER_BYTES: usize = 64 << 20;
    let nodes: BTreeSet<_> = schedule.stages[stage].stage.nodes.iter().copied().collect();
    let writers = schedule.dag.feeds.iter().filter(|feed| feed.from.iter().any(|port| nodes.contains(&port.node)));
    let holders = nodes
        .iter()
        .map(|&node| &schedule.dag.nodes[node])
        .map(|node| usize::from(node.holds_rows) + node.inputs.iter().filter(|link| link.edge.is_sorted()).count());
    let links = schedule.dag.nodes.iter().flat_map(|node| &node.inputs);
    let reducers =
        links.filter(|link| link.edge.order.purpose != OrderPurpose::Sort && nodes.contains(&link.from.node));
    let (writers, holders) = (writers.count(), holders.sum::<usize>() + reducers.count());
    let equal = memory / (writers + holders).max(1);
    let capped = equal.min(WRITER_BYTES);
    (memory - writers * capped).checked_div(holders).map_or((equal, equal), |share| (capped, share))
}

impl Attempt {
    pub(super) fn schedule(&self) -> &Schedule {
        &self.worker.schedule
    }

    /// Whether changed files are read among others, so that the commit must judge each by itself.
    pub(super) fn counts_by_file(&self) -> bool {
        self.worker.task_config.run_kind != RunKind::Full
            && self
                .schedule()
                .dag
                .feeds
                .iter()
                .any(|feed| feed.mode == Mode::ReplacePartitions || feed.mode == Mode::Replace)
    }

    pub(super) fn check_stopped(&self) -> Result<()> {
        if self.worker.stop.is_cancelled() { Err(Error::stopped()) } else { Ok(()) }
    }

    pub(super) fn remember(&self, result: Result<()>, node: &Node) -> Result<()> {
        result.map_err(|error| self.fail(error, node))
    }

    /// Gives the attempt's first failure, of which later ones are mostly echoes.
    pub(super) fn fail(&self, error: Error, node: &Node) -> Error {
        lock(&self.failure).get_or_insert(error.at(node.place())).clone()
    }

    pub(super) fn advance(&self, amount: u64) {
        self.advanced.fetch_add(amount, Ordering::Relaxed);
        let done = self.worker.progress.fetch_add(amount, Ordering::Relaxed) + amount;
        self.worker.observer.notify(&Event::Read { done });
    }

    async fn run_and_commit(self: &Arc<Self>, memory: usize) -> Result<TaskResult> {
        let Wiring { vertices, exchanges, rows_read } = self.wire(memory)?;
        let has_several = vertices.len() > 1 && self.worker.host.task_threads;
        let start = |(node, inputs, out): (usize, _, _)| {
            let may_move = has_several && matches!(self.schedule().dag.nodes[node].work, Work::Read { .. });
            let is_worth_moving = move || may_move && self.advanced.load(Ordering::Relaxed) >= LONG_READ;
            let work = Box::pin(self.clone().run_vertex(node, inputs, out));
            self.side_thread.run(work, &self.worker.spare_cores, is_worth_moving)
        };
        let running: FuturesUnordered<_> = vertices.into_iter().map(start).collect();
        let finished = self.worker.stop.run_until_cancelled(running.try_collect::<()>()).await;
        finished.unwrap_or_else(|| Err(Error::stopped()))?;
        if let Some(ignored) = lock(&self.failure).take() {
            return Err(ignored);
        }

        let mut produced = Vec::new();
        for (id, writer) in exchanges {
            let latest_event = lock(&writer).latest_event;
            latest_event.into_iter().for_each(|time| lock(&self.result).add_event(id.consumer, time));
            produced.push((id, lock(&writer).finish()?));
        }
        let receipts = self.outputs.commit().await?;
        let exchanges = self.worker.exchanges.keep(produced).await?;
        let mut result = std::mem::take(&mut *lock(&self.result));
        result.receipts = receipts;
        result.exchanges = exchanges;
        for (node, read) in rows_read {
            result.counters.vertex_mut(&self.schedule().dag.nodes[node].name).add(READ, read.load(Ordering::Relaxed));
        }
        Ok(result)
    }

    async fn run_vertex(self: Arc<Self>, index: usize, inputs: Inputs, out: Arc<VertexAttempt>) -> Result<()> {
        let collector = Collector { running: out.clone() };
        let node = &self.schedule().dag.nodes[index];
        out.count(ROWS, 0);
        if node.ports.iter().any(|port| port.kind == PortKind::Rejected) {
            out.count(REJECTED, 0);
        }
        let work = async {
            match &node.work {
                Work::Process(processor) => processor.run(inputs, collector).await,
                Work::Read { source, .. } => {
                    for split in &self.spec.splits {
                        source.read(split, &collector).await?;
                    }
                    Ok(())
                }
            }
        };
        self.remember(catch_panic(work).await, node)?;
        out.judge_program_files();
        out.close().await;
        Ok(())
    }

    fn wire(self: &Arc<Self>, memory: usize) -> Result<Wiring> {
        let schedule = self.schedule();
        let dag = &schedule.dag;
        let mut wiring = Wiring { vertices: Vec::new(), exchanges: Vec::new(), rows_read: Vec::new() };
        let mut channels = BTreeMap::new();
        let pass = self.worker.task_config.pass.as_ref();
        let partition_filters = pass.map(|pass| PartitionFilters::new(dag, pass)).transpose()?;
        let is_active = |node: usize| pass.is_none_or(|pass| pass.active[node]);
        for &index in schedule.stages[self.spec.stage].stage.nodes.iter().filter(|&&node| is_active(node)) {
            let node = &dag.nodes[index];
            let mut inputs = Vec::new();
            for (input, link) in node.inputs.iter().enumerate() {
                let sent = &dag.port(link.from).schema;
                let schema = &match &node.reads_only {
                    Some(columns) => Arc::new(sent.project(columns)?),
                    None => sent.clone(),
                };
                let (exchanges, task) = (&self.worker.exchanges, (self.spec.index, schedule.tasks_of(index)));
                let space = SortSpace { memory, folder: exchanges.spill_folder.clone() };
                let handles = self.spec.handles(ExchangeId { consumer: index, input });
                let exchange = || exchanges.read(handles, &link.edge, task, (sent, space.clone()));
                let rows = match (channels.remove(&(index, input)), node.reads_only.clone()) {
                    (Some(receiver), _) => receive(receiver),
                    (None, Some(columns)) => {
                        exchange()?.and_then(move |rows| std::future::ready(rows.only(&columns))).boxed()
                    }
                    (None, None) => exchange()?,
                };
                let read = Arc::<AtomicU64>::default();
                // A combiner has counted these rows for its vertex already.
                if !dag.nodes[link.from.node].is_combiner {
                    wiring.rows_read.push((index, read.clone()));
                }
                let can_reject = node.ports.iter().any(|port| port.kind == PortKind::Rejected);
                let by_file = (can_reject && self.counts_by_file()).then(|| self.clone());
                let rows = rows.inspect_ok(move |rows| {
                    read.fetch_add(rows.len() as u64, Ordering::Relaxed);
                    if let Some(attempt) = &by_file {
                        lock(&attempt.result).rejects.count_rows(&attempt.schedule().dag.nodes[index].name, rows);
                    }
                });
                let order = if exchanges.merges(&link.edge) { &Order::default() } else { &link.edge.order };
                let attempt = self.clone();
                let on_error = Arc::new(move |error| attempt.fail(error, &attempt.schedule().dag.nodes[index]));
                inputs.push(Input::new(&link.name, schema, rows.boxed(), (order, space), on_error));
            }

            let mut routes = Vec::new();
            for port in (0..node.ports.len()).map(|port| PortId { node: index, port }) {
                let mut port_routes = Vec::new();
                for (output, feed) in dag.feeds.iter().enumerate().filter(|(_, feed)| feed.from.contains(&port)) {
                    let route = Route::Output(feed.output.clone());
                    port_routes.push(match &partition_filters {
                        Some(partition_filters) => partition_filters.before_output(port, output, route)?,
                        None => route,
                    });
                }
                for (reader, input) in dag.readers(port) {
                    let route = if !is_active(reader) {
                        Route::Nowhere
                    } else if dag.nodes[reader].fused_input == Some(input) {
                        let (sender, receiver) = mpsc::channel(1);
                        channels.insert((reader, input), receiver);
                        Route::Fused(sender, dag.nodes[reader].reads_only.clone())
                    } else {
                        let id = ExchangeId { consumer: reader, input };
                        let writer =
                            ExchangeWriter::new(self.worker.exchanges.clone(), schedule, id, self.spec.index, memory)?;
                        let writer = Arc::new(Mutex::new(writer));
                        wiring.exchanges.push((id, writer.clone()));
                        Route::Exchange(writer)
                    };
                    port_routes.push(match &partition_filters {
                        Some(partition_filters) => partition_filters.before_reader(port, (reader, input), route)?,
                        None => route,
                    });
                }
                if let Some(partition_filters) = partition_filters.as_ref().filter(|_| !port_routes.is_empty()) {
                    port_routes.extend(partition_filters.digest(port));
                }
                routes.push(port_routes);
            }
            wiring.vertices.push((
                index,
                Inputs::new(inputs),
                Arc::new(VertexAttempt::new(self.clone(), index, routes, memory)),
            ));
        }
        Ok(wiring)
    }
}

fn receive(receiver: mpsc::Receiver<Option<Rows>>) -> BoxStream<'static, Result<Rows>> {
    let next = |mut receiver: mpsc::Receiver<Option<Rows>>| async move {
        Ok(receiver.recv().await.ok_or_else(Error::stopped)?.map(|rows| (rows, receiver)))
    };
    stream::try_unfold(receiver, next).boxed()
}
