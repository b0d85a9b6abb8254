//! Routes a running vertex's rows to the next vertex, an exchange or an output, and counts them.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use tokio::sync::mpsc;

use super::attempt::Attempt;
use super::constraint_pass::{constraint_pass, key_of_file};
use super::exchange::ExchangeWriter;
use super::pass_filter::PartitionFilter;
use super::{Rejection, Rows, TaskConfig};
use crate::collector::{ConstraintPass, MAIN_PORT, RunningVertex, TaskInfo};
use crate::counters::{PORTS, REASONS, REJECTED, ROWS};
use crate::dag::{
    Node, Port, PortId, PortKind, REJECTED_PORT, RejectLimit, Work, judge_program_files, split_input, verdicts_table,
};
use crate::host::lock;
use crate::input::SpillFolder;
use crate::keyed::KeyedTask;
use crate::names::known_names;
use crate::options::RunKind;
use crate::output::{PartitionKey, Payload};
use crate::rows::{align_columns, describe_rows, rejected_batch};
use crate::source::Metadata;
use crate::state::{remembering, source_table};
use crate::table::{Changes, Table};
use crate::{Error, Result};

/// One vertex's part in one attempt.
pub(super) struct VertexAttempt {
    attempt: Arc<Attempt>,
    node: usize,
    /// For each of the node's ports, where its rows go.
    routes: Vec<Vec<Route>>,
    memory: usize,
}

pub(super) enum Route {
    /// To a vertex of the same stage, which may want only some columns. `None` marks the end of the rows, so that a
    /// producer that died is not taken for done.
    Fused(mpsc::Sender<Option<Rows>>, Option<Vec<usize>>),
    Exchange(Arc<Mutex<ExchangeWriter>>),
    Output(String),
    /// To a reader that takes no part in this pass.
    Nowhere,
    Filtered(PartitionFilter, Box<Route>),
}

impl Route {
    fn end(&self) -> &Self {
        if let Self::Filtered(_, end) = self { end } else { self }
    }
}

#[async_trait]
impl RunningVertex for VertexAttempt {
    fn vertex(&self) -> &str {
        &self.node().name
    }

    fn task(&self) -> TaskInfo {
        let spec = &self.attempt.spec;
        TaskInfo {
            index: spec.index,
            count: self.attempt.schedule().stages[spec.stage].tasks,
            attempt: spec.attempt,
            memory: self.memory,
        }
    }

    fn port_index(&self, port: &str) -> Result<usize> {
        let found = self
            .find_port(port, "port", |kind| matches!(kind, PortKind::Plain | PortKind::Guarded | PortKind::Current));
        found.map_err(|error| self.fail(error))
    }

    fn output_index(&self, output: &str) -> Result<usize> {
        self.find_port(output, "output", |kind| kind == PortKind::Output).map_err(|error| self.fail(error))
    }

    fn port_schema(&self, index: usize) -> &SchemaRef {
        &self.node().ports[index].schema
    }

    async fn emit_at(&self, index: usize, rows: Rows) -> Result<()> {
        self.attempt.remember(self.pass_on(index, rows).await, self.node())
    }

    async fn emit_where(&self, index: usize, rows: &Rows, keep: &BooleanArray) -> Result<()> {
        self.attempt.remember(self.pass_on_where(index, rows, keep).await, self.node())
    }

    async fn reject(&self, rejections: Vec<Rejection>) -> Result<()> {
        self.attempt.remember(self.send_rejections(rejections).await, self.node())
    }

    fn fail(&self, error: Error) -> Error {
        self.attempt.fail(error, self.node())
    }

    fn count(&self, name: &str, amount: u64) {
        lock(&self.attempt.result).counters.vertex_mut(self.vertex()).add(name, amount);
    }

    fn count_in(&self, group: &str, name: &str, amount: u64) {
        lock(&self.attempt.result).counters.vertex_mut(self.vertex()).add_in(group, name, amount);
    }

    fn advance(&self, amount: u64) {
        self.attempt.advance(amount);
    }

    fn add_fingerprint(&self, location: &str, part: u128) {
        lock(&self.attempt.result).fingerprints.push((self.node, location.to_owned(), part));
    }

    fn remember(&self, memory_json: Vec<u8>) {
        if !self.node().is_lookup {
            self.change_table(&source_table(self.vertex()), remembering(self.vertex(), memory_json));
        }
    }

    fn note_layout(&self, location: &str, layout: Payload) {
        lock(&self.attempt.result).rejects.note_layout(self.vertex(), location, layout);
    }

    fn spills(&self) -> Arc<SpillFolder> {
        self.attempt.worker.exchanges.spill_folder.clone()
    }

    fn constraint_pass(&self) -> Result<ConstraintPass> {
        constraint_pass(&self.attempt, self.node)
    }

    fn file_key(&self, location: &str) -> String {
        key_of_file(&self.attempt.schedule().dag, self.node, location)
    }

    fn needs_origins(&self) -> bool {
        self.attempt.schedule().dag.needs_origins_of(self.node)
    }

    fn is_read(&self, port: &str) -> bool {
        self.node().ports.iter().zip(&self.routes).any(|(own, routes)| own.name == port && !routes.is_empty())
    }

    fn local(&self) -> Option<Arc<dyn std::any::Any + Send + Sync>> {
        self.node().discovery()?.any_local()
    }

    fn metadata(&self) -> &[Metadata] {
        &self.node().metadata
    }

    fn wanted_columns(&self) -> Option<Vec<usize>> {
        let (dag, port) = (&self.attempt.schedule().dag, self.port_index(MAIN_PORT).ok()?);
        // An incremental pass takes digests of whole rows, and has other routes for that.
        if !self.routes[port].iter().all(|route| matches!(route, Route::Fused(..))) {
            return None;
        }
        let readers =
            dag.readers(PortId { node: self.node, port }).map(|(reader, _)| dag.nodes[reader].looks_at.clone());
        let wanted = readers.collect::<Option<Vec<_>>>()?.concat();
        self.attempt.skips_columns.store(true, Ordering::Relaxed);
        Some(wanted)
    }

    #[cfg(feature = "internal-api")]
    fn may_lack_values(&self) -> bool {
        self.attempt.skips_columns.load(Ordering::Relaxed)
    }

    fn keyed_task(&self) -> Option<KeyedTask> {
        let TaskInfo { index, count, .. } = self.task();
        Some(KeyedTask {
            keyed: self.node().keyed.clone()?,
            table: self.table(&crate::keyed::layout::table_name(self.vertex())),
            index,
            count,
            is_full_run: self.task_config().run_kind == RunKind::Full,
            latest_event: self.attempt.spec.latest_event,
            now: self.task_config().now,
        })
    }

    fn table(&self, name: &str) -> Arc<Table> {
        self.attempt.worker.tables.get(name)
    }

    fn change_table(&self, name: &str, changes: Changes) {
        lock(&self.attempt.result).changes.entry(name.to_owned()).or_default().merge(changes);
    }

    fn replace_partition(&self, output: &str, key: PartitionKey) {
        lock(&self.attempt.result).replaced.entry(output.to_owned()).or_default().insert(key);
    }
}

impl VertexAttempt {
    pub(super) fn new(attempt: Arc<Attempt>, node: usize, routes: Vec<Vec<Route>>, memory: usize) -> Self {
        Self { attempt, node, routes, memory }
    }

    /// Notes which of its files the vertex's program has written.
    pub(super) fn judge_program_files(&self) {
        if let files @ [_, ..] = &self.node().files[..] {
            let table = verdicts_table(self.vertex());
            self.change_table(&table, judge_program_files(files, &self.table(&table)));
        }
    }

    /// Tells the fused vertices downstream that all rows have been sent.
    pub(super) async fn close(&self) {
        for route in self.routes.iter().flatten() {
            if let Route::Fused(sender, _) = route.end() {
                let _ = sender.send(None).await;
            }
        }
    }

    fn task_config(&self) -> &TaskConfig {
        &self.attempt.worker.task_config
    }

    fn node(&self) -> &Node {
        &self.attempt.schedule().dag.nodes[self.node]
    }

    fn is_source(&self) -> bool {
        matches!(self.node().work, Work::Read { .. })
    }

    fn find_port(&self, name: &str, noun: &str, fits: impl Fn(PortKind) -> bool) -> Result<usize> {
        let ports = &self.node().ports;
        ports.iter().position(|port| port.name == name && fits(port.kind)).ok_or_else(|| {
            let declared = ports.iter().filter(|port| fits(port.kind) && port.name != MAIN_PORT);
            let wanted = if name == MAIN_PORT { "main port".to_owned() } else { format!("{noun} `{name}`") };
            Error::invalid(format!("it declares no {wanted}")).with_help(known_names(
                name,
                &format!("declared {noun}s"),
                declared.map(|port| &port.name),
            ))
        })
    }

    async fn pass_on(&self, index: usize, rows: Rows) -> Result<()> {
        let port = &self.node().ports[index];
        let rows = rows.with_batch(self.complete(port, &rows)?)?;
        // Outputs that never wait would otherwise keep the task's other vertices, and a stop, waiting.
        tokio::task::consume_budget().await;
        if rows.is_empty() {
            return self.attempt.check_stopped();
        }
        if port.kind == PortKind::Guarded && self.routes[index].is_empty() {
            let why = Rejection::new(&port.name, "the row has nowhere to go");
            return Err(self.unread(port, &describe_rows(&rows.take(&vec![0].into())?, [why])?[0]));
        }
        // A change is one row, though it leaves by both ports.
        let is_counted = port.kind == PortKind::Current && self.is_read(MAIN_PORT);
        if !self.node().is_combiner && !is_counted {
            self.count(ROWS, rows.len() as u64);
        }
        if self.is_source() && self.attempt.counts_by_file() {
            lock(&self.attempt.result).rejects.count_rows(self.vertex(), &rows);
        }
        if port.name != MAIN_PORT && !matches!(port.kind, PortKind::Output | PortKind::Current) {
            self.count_in(PORTS, &port.name, rows.len() as u64);
        }
        self.send(index, rows).await
    }

    /// The rows in the port's schema, which for a source ends with its metadata columns.
    fn complete(&self, port: &Port, rows: &Rows) -> Result<RecordBatch> {
        let (Work::Read { source, discovery, .. }, metadata @ [_, ..]) = (&self.node().work, &self.node().metadata[..])
        else {
            return align_columns(rows.batch(), &port.schema);
        };
        let own = discovery.current.as_ref().filter(|_| port.kind == PortKind::Current).unwrap_or(discovery.schema());
        let given = metadata.iter().filter(|kind| kind.is_of_message()).count();
        let own_count = rows.batch().num_columns().saturating_sub(given);
        let mut given = rows.batch().columns()[own_count..].iter().cloned();
        let mut columns = align_columns(&rows.batch().project(&Vec::from_iter(0..own_count))?, own)?.columns().to_vec();
        let (run, now) = (&self.attempt.worker.run_id, self.task_config().now);
        for kind in metadata {
            match kind.is_of_message() {
                true => columns.extend(given.next()),
                false => columns.push(kind.column(rows, |location| source.file_name(location), run, now)?),
            }
        }
        Ok(RecordBatch::try_new(port.schema.clone(), columns)?)
    }

    async fn pass_on_where(&self, index: usize, rows: &Rows, keep: &BooleanArray) -> Result<()> {
        let [Route::Fused(sender, Some(columns))] = &self.routes[index][..] else {
            return self.pass_on(index, rows.filter(keep)?).await;
        };
        let kept = Rows::from(align_columns(rows.batch(), self.port_schema(index))?).only(columns)?.filter(keep)?;
        self.attempt.check_stopped()?;
        self.count(ROWS, kept.len() as u64);
        if !kept.is_empty() {
            let _ = sender.send(Some(kept)).await;
        }
        Ok(())
    }

    async fn send_rejections(&self, mut rejections: Vec<Rejection>) -> Result<()> {
        if self.task_config().run_kind == RunKind::Full
            && rejections.iter().any(Rejection::lacks_source)
            && let Some(source) = self.attempt.schedule().dag.default_source(self.node)?
        {
            rejections.iter_mut().for_each(|rejection| rejection.default_to(source));
        }
        let Some(first) = rejections.first() else { return Ok(()) };
        let index = self.find_port(REJECTED_PORT, "port", |kind| kind == PortKind::Rejected)?;
        if self.routes[index].is_empty() {
            return Err(self.unread(&self.node().ports[index], first));
        }
        {
            let mut result = lock(&self.attempt.result);
            let counters = result.counters.vertex_mut(self.vertex());
            counters.add(REJECTED, rejections.len() as u64);
            rejections.iter().for_each(|rejection| counters.add_in(REASONS, rejection.reason(), 1));
            result.rejects.add_samples(self.vertex(), &rejections);
            if self.is_source() {
                result.rejects.note_bad_files(self.vertex(), &rejections);
            }
            if self.attempt.counts_by_file() {
                result.rejects.count_rejections(self.vertex(), &rejections, self.is_source());
            }
            // A share can only be judged at the end, but a count that is passed stays passed.
            if matches!(self.node().max_rejected, Some(RejectLimit::Rows(_))) {
                result.check_rejected(&self.attempt.schedule().dag, self.node, self.task_config())?;
            }
        }
        let (replay, own) = (self.task_config().replay.as_ref(), self.attempt.worker.run_id.as_str());
        let runs = rejections.iter().map(|rejection| replay.and_then(|replay| replay.run_of(rejection)).unwrap_or(own));
        let batch = rejected_batch(runs.zip(std::iter::repeat(split_input(self.vertex()).0)), &rejections)?;
        self.send(index, batch.into()).await
    }

    async fn send(&self, port: usize, rows: Rows) -> Result<()> {
        self.attempt.check_stopped()?;
        for route in &self.routes[port] {
            let rows = match route {
                Route::Filtered(partition_filter, _) => {
                    partition_filter.apply(&rows, &mut lock(&self.attempt.result).traces)?
                }
                _ => rows.clone(),
            };
            match route.end() {
                _ if rows.is_empty() => {}
                Route::Nowhere | Route::Filtered(..) => {}
                // A consumer may finish early, as a query with a LIMIT does.
                Route::Fused(sender, None) => drop(sender.send(Some(rows)).await),
                Route::Fused(sender, Some(columns)) => drop(sender.send(Some(rows.only(columns)?)).await),
                Route::Exchange(writer) => lock(writer).write(&rows)?,
                Route::Output(name) => self.attempt.outputs.write_rows(name, rows).await?,
            }
        }
        Ok(())
    }

    fn unread(&self, port: &Port, row: &Rejection) -> Error {
        let input = format!("{}.{}", split_input(self.vertex()).0, port.name);
        Error::data(format!("a row went to `{input}`, which nothing reads\n  {row}"))
            .with_help(format!("fix the row, or add \"{input}\" to the inputs of an output, such as a quarantine"))
    }
}
