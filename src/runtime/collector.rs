//! Where a running vertex puts its rows, rejects and counts.

use std::sync::{Arc, Mutex};

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use tokio::sync::mpsc;

use super::attempt::Attempt;
use super::counters::{PORTS, REASONS, REJECTED, ROWS};
use super::exchange::ExchangeWriter;
use super::rejection::{describe_rows, to_batch};
use super::sieve::Sieve;
use super::{Briefing, Reading, Rejection, Rows};
use crate::dag::{
    MAIN_PORT, Node, Port, PortKind, REJECTED_PORT, RejectLimit, Work, align_columns, judge_program_files,
    verdicts_table,
};
use crate::host::lock;
use crate::keyed::Keyed;
use crate::names::known_names;
use crate::output::PartitionKey;
use crate::source::SourceInput;
use crate::state::{Changes, Table, remembering, source_table};
use crate::{Error, Result};

/// One vertex's handle on one attempt: its ports, its outputs and its counters. Clones share them.
///
/// Emitting waits while the vertices downstream catch up. Once a call has failed, so has the attempt.
#[derive(Clone)]
pub struct Collector {
    attempt: Arc<Attempt>,
    node: usize,
    /// For each of the node's ports, where its rows go.
    routes: Arc<[Vec<Route>]>,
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
    Sifted(Sieve, Box<Route>),
}

impl Route {
    fn end(&self) -> &Self {
        if let Self::Sifted(_, end) = self { end } else { self }
    }
}

impl Collector {
    pub(super) fn new(attempt: Arc<Attempt>, node: usize, routes: Vec<Vec<Route>>, memory: usize) -> Self {
        Self { attempt, node, routes: routes.into(), memory }
    }

    /// Passes rows on through the main port.
    pub async fn emit(&self, rows: impl Into<Rows>) -> Result<()> {
        self.emit_to(MAIN_PORT, rows).await
    }

    /// Emits what [`Rows::filter`] gives, but may copy only the columns that are read.
    #[doc(hidden)]
    pub async fn emit_where(&self, rows: &Rows, keep: &BooleanArray) -> Result<()> {
        self.attempt.remember(self.pass_on_where(self.port_index(MAIN_PORT)?, rows, keep).await, self.node())
    }

    /// Passes rows on through a named port.
    pub async fn emit_to(&self, port: &str, rows: impl Into<Rows>) -> Result<()> {
        self.emit_at(self.port_index(port)?, rows.into()).await
    }

    /// Writes rows straight to a named output that the vertex [declared](crate::dag::Blueprint::output).
    pub async fn write(&self, output: &str, batch: RecordBatch) -> Result<()> {
        self.emit_at(self.output_index(output)?, batch.into()).await
    }

    /// Sends bad records to the port `rejected`.
    pub async fn reject(&self, rejections: Vec<Rejection>) -> Result<()> {
        self.attempt.remember(self.send_rejections(rejections).await, self.node())
    }

    /// Rejects the rows at these indices, filling in each one's origin, and its record as JSON.
    pub async fn reject_rows(&self, rows: &Rows, rejections: Vec<(usize, Rejection)>) -> Result<()> {
        if rejections.is_empty() {
            return Ok(());
        }
        let indices = rejections.iter().map(|(index, _)| u32::try_from(*index).unwrap_or(u32::MAX));
        let bad = rows.take(&UInt32Array::from_iter_values(indices));
        let described = bad.and_then(|bad| describe_rows(&bad, rejections.into_iter().map(|(_, why)| why)));
        self.reject(described.map_err(|error| self.fail(error))?).await
    }

    /// Adds to one of the vertex's plain counters.
    pub fn count(&self, name: &str, amount: u64) {
        lock(&self.attempt.result).counters.vertex_mut(self.vertex()).add(name, amount);
    }

    /// Adds to a counter in a named group.
    pub fn count_in(&self, group: &str, name: &str, amount: u64) {
        lock(&self.attempt.result).counters.vertex_mut(self.vertex()).add_in(group, name, amount);
    }

    /// For a source: reports progress through its split, in the unit of the split's size.
    pub fn advance(&self, amount: u64) {
        self.attempt.advance(amount);
    }

    /// For a source: reports a part of an input's fingerprint, which saves reading the input again. The wrapping
    /// sum of the parts from all its splits must be what [`Source::fingerprint`](crate::source::Source::fingerprint)
    /// gives for the whole.
    #[doc(hidden)]
    pub fn add_fingerprint(&self, input: &SourceInput, part: u128) {
        lock(&self.attempt.result).fingerprints.push((self.node, input.location().to_owned(), part));
    }

    /// For a source that learns its position only by reading: gives what the next run's
    /// [`Since::memory`](crate::source::Since::memory) has if this attempt is accepted and its run commits. It takes
    /// the place of the discovery's memory.
    pub fn remember(&self, memory: &impl serde::Serialize) -> Result<()> {
        if !self.node().is_lookup {
            self.change_table(&source_table(self.vertex()), remembering(memory)?);
        }
        Ok(())
    }

    /// The vertex's name.
    pub fn vertex(&self) -> &str {
        &self.node().name
    }

    /// Which of the vertex's tasks this is, from 0.
    pub fn task_index(&self) -> usize {
        self.attempt.spec.index
    }

    /// How many tasks the vertex has.
    pub fn task_count(&self) -> usize {
        self.attempt.schedule().stages[self.attempt.spec.stage].tasks
    }

    /// Which attempt at the task this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt.spec.attempt
    }

    /// How many bytes a vertex that [holds rows](crate::dag::Blueprint::holds_rows) may keep before it spills.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// A folder on this machine for spilling, which is removed when the run has ended.
    pub fn spill_folder(&self) -> Result<std::path::PathBuf> {
        self.attempt.worker.exchanges.spill_folder.path()
    }

    /// Whether a vertex downstream may reject the rows, so that it is worth some work to keep their origins.
    #[doc(hidden)]
    pub fn needs_origins(&self) -> bool {
        self.attempt.schedule().dag.needs_origins_of(self.node)
    }

    pub(crate) fn briefing(&self) -> &Briefing {
        &self.attempt.worker.briefing
    }

    pub(crate) fn keyed(&self) -> Option<&Arc<Keyed>> {
        self.node().keyed.as_ref()
    }

    /// For a keyed vertex, the highest event time among this run's rows, in whichever task.
    pub(crate) fn latest_event(&self) -> Option<i64> {
        self.attempt.spec.latest_event
    }

    /// A table of the state, as the last commit left it.
    pub(crate) fn table(&self, name: &str) -> Arc<Table> {
        self.attempt.worker.tables.get(name)
    }

    /// Stages changes, which count only if this attempt is accepted and its run commits.
    pub(crate) fn change_table(&self, name: &str, changes: Changes) {
        lock(&self.attempt.result).changes.entry(name.to_owned()).or_default().merge(changes);
    }

    /// Has these partitions replaced even if they get no rows, provided that this attempt is accepted.
    pub(crate) fn replace_partitions(&self, output: &str, keys: impl IntoIterator<Item = PartitionKey>) {
        lock(&self.attempt.result).replaced.entry(output.to_owned()).or_default().extend(keys);
    }

    pub(crate) fn port_index(&self, port: &str) -> Result<usize> {
        let found = self.find_port(port, "port", |kind| matches!(kind, PortKind::Plain | PortKind::Guarded));
        found.map_err(|error| self.fail(error))
    }

    pub(crate) fn output_index(&self, output: &str) -> Result<usize> {
        self.find_port(output, "output", |kind| kind == PortKind::Output).map_err(|error| self.fail(error))
    }

    pub(crate) fn port_schema(&self, index: usize) -> &SchemaRef {
        &self.node().ports[index].schema
    }

    pub(crate) async fn emit_at(&self, index: usize, rows: Rows) -> Result<()> {
        self.attempt.remember(self.pass_on(index, rows).await, self.node())
    }

    /// Fails the attempt, whatever the processor does with the error.
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.attempt.fail(error, self.node())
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
        let rows = rows.with_batch(align_columns(rows.batch(), &port.schema)?)?;
        // Outputs that never wait would otherwise keep the task's other vertices, and a stop, waiting.
        tokio::task::consume_budget().await;
        if rows.is_empty() {
            return self.attempt.check_stopped();
        }
        if port.kind == PortKind::Guarded && self.routes[index].is_empty() {
            let why = Rejection::new(&port.name, "the row has nowhere to go");
            return Err(self.unread(port, &describe_rows(&rows.take(&vec![0].into())?, [why])?[0]));
        }
        if !self.node().is_combiner {
            self.count(ROWS, rows.len() as u64);
        }
        if self.is_source() && self.attempt.counts_by_file() {
            lock(&self.attempt.result).rejects.count_rows(self.vertex(), &rows);
        }
        if port.name != MAIN_PORT && port.kind != PortKind::Output {
            self.count_in(PORTS, &port.name, rows.len() as u64);
        }
        self.send(index, rows).await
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
        if self.briefing().reading == Reading::Whole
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
            if self.attempt.counts_by_file() {
                result.rejects.count_rejections(self.vertex(), &rejections, self.is_source());
            }
            // A share can only be judged at the end, but a count that is passed stays passed.
            if matches!(self.node().max_rejected, Some(RejectLimit::Rows(_))) {
                result.check_rejected(&self.attempt.schedule().dag, self.node, self.briefing())?;
            }
        }
        self.send(index, to_batch(&self.attempt.worker.run_id, self.vertex(), &rejections)?.into()).await
    }

    async fn send(&self, port: usize, rows: Rows) -> Result<()> {
        self.attempt.check_stopped()?;
        for route in &self.routes[port] {
            let rows = match route {
                Route::Sifted(sieve, _) => sieve.sift(&rows, &mut lock(&self.attempt.result).traces)?,
                _ => rows.clone(),
            };
            match route.end() {
                _ if rows.is_empty() => {}
                Route::Nowhere | Route::Sifted(..) => {}
                // A consumer may finish early, as a query with a LIMIT does.
                Route::Fused(sender, None) => drop(sender.send(Some(rows)).await),
                Route::Fused(sender, Some(columns)) => drop(sender.send(Some(rows.only(columns)?)).await),
                Route::Exchange(writer) => lock(writer).write(&rows)?,
                Route::Output(name) => self.attempt.outputs.write(name, rows.into_batch()).await?,
            }
        }
        Ok(())
    }

    fn unread(&self, port: &Port, row: &Rejection) -> Error {
        let input = format!("{}.{}", self.vertex(), port.name);
        Error::data(format!("a row went to `{input}`, which nothing reads\n  {row}"))
            .with_help(format!("mend the row, or add \"{input}\" to the inputs of an output, such as a quarantine"))
    }
}
