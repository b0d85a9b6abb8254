//! Where a running vertex puts its rows, rejects and counts.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

use crate::input::SpillFolder;
use crate::keyed::{KeyedTask, TaskState};
use crate::output::{JudgeContext, OutputFormat, PartitionKey, Payload};
use crate::rows::{Metadata, Rejection, Rows, describe_rows};
use crate::table::{Changes, Table, encode};
use crate::{Error, Result};

/// The name of the port that an input reads when it names a vertex alone.
pub(crate) const MAIN_PORT: &str = "";

/// One vertex's handle on one attempt: its ports, its outputs and its counters. Clones share them.
///
/// Emitting waits while the vertices downstream catch up. Once a call has failed, so has the attempt.
#[derive(Clone)]
pub struct Collector {
    pub(crate) running: Arc<dyn RunningVertex>,
}

/// The runtime behind a [`Collector`]. Sources and transforms know it only by this trait, so that it can call them.
#[async_trait]
pub(crate) trait RunningVertex: Send + Sync {
    fn vertex(&self) -> &str;
    fn task(&self) -> TaskInfo;
    fn port_index(&self, port: &str) -> Result<usize>;
    fn output_index(&self, output: &str) -> Result<usize>;
    fn port_schema(&self, index: usize) -> &SchemaRef;
    async fn emit_at(&self, index: usize, rows: Rows) -> Result<()>;
    async fn emit_where(&self, index: usize, rows: &Rows, keep: &BooleanArray) -> Result<()>;
    async fn reject(&self, rejections: Vec<Rejection>) -> Result<()>;
    /// Fails the attempt, whatever the processor does with the error.
    fn fail(&self, error: Error) -> Error;
    fn count(&self, name: &str, amount: u64);
    fn count_in(&self, group: &str, name: &str, amount: u64);
    fn advance(&self, amount: u64);
    fn add_fingerprint(&self, location: &str, part: u128);
    fn remember(&self, memory_json: Vec<u8>);
    fn note_layout(&self, location: &str, layout: Payload);
    fn needs_origins(&self) -> bool;
    fn is_read(&self, port: &str) -> bool;
    fn local(&self) -> Option<Arc<dyn Any + Send + Sync>>;
    fn metadata(&self) -> &[Metadata];
    fn wanted_columns(&self) -> Option<Vec<usize>>;
    #[cfg(feature = "internal-api")]
    fn may_lack_values(&self) -> bool;
    /// `None` unless the vertex is keyed.
    fn keyed_task(&self) -> Option<KeyedTask>;
    /// A table of the state, as the last commit left it.
    fn table(&self, name: &str) -> Arc<Table>;
    /// Stages changes, which count only if this attempt is accepted and its run commits.
    fn change_table(&self, name: &str, changes: Changes);
    /// Has a partition replaced even if it gets no rows, provided that this attempt is accepted.
    fn replace_partition(&self, output: &str, key: PartitionKey);
    fn spills(&self) -> Arc<SpillFolder>;
    /// For a vertex with `unique` or `fits`.
    fn constraint_pass(&self) -> Result<ConstraintPass>;
    /// What the state calls the input at this location.
    fn file_key(&self, location: &str) -> String;
}

/// What a vertex with `unique` or `fits` does in this pass.
pub(crate) struct ConstraintPass {
    /// The outputs that are to judge the rows.
    pub(crate) outputs: Vec<(Arc<dyn OutputFormat>, JudgeContext)>,
    /// Whether the rows were judged before, and get the same verdicts.
    pub(crate) recalls: bool,
    /// Whether the verdicts are kept for that.
    pub(crate) remembers: bool,
    pub(crate) keys: KeyMemory,
}

/// What becomes of the keys of `unique`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeyMemory {
    Unchecked,
    /// They count within the run.
    Forgotten,
    /// They count within the run, and are kept for a later one that reads only what is new.
    Kept,
    /// Those of earlier runs count too.
    KeptAndChecked,
}

pub(crate) struct TaskInfo {
    pub(crate) index: usize,
    pub(crate) count: usize,
    pub(crate) attempt: u32,
    pub(crate) memory: usize,
}

impl Collector {
    /// The port for the rows that a [mirror takes](crate::source::Discovery::with_current_rows).
    pub const CURRENT: &str = "current";

    /// Whether anything takes the rows of a port. The main one's name is empty.
    pub fn is_read(&self, port: &str) -> bool {
        self.running.is_read(port)
    }

    /// For a source: the value that its discovery [has](crate::source::Discovery::with_local), unless this task runs in
    /// another process.
    pub fn local<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.running.local()?.downcast().ok()
    }

    /// For a source that [has messages](crate::source::Source::has_messages): what the job wants to know of each.
    pub fn message_metadata(&self) -> Vec<Metadata> {
        self.running.metadata().iter().copied().filter(|kind| kind.is_of_message()).collect()
    }

    /// For a source: the only columns whose values have any effect, if that is known. It may give the others any values,
    /// except in rejected rows.
    pub fn wanted_columns(&self) -> Option<Vec<usize>> {
        self.running.wanted_columns()
    }

    /// Whether the columns that this vertex does not look at may hold other values than its source's.
    #[cfg(feature = "internal-api")]
    pub fn may_lack_values(&self) -> bool {
        self.running.may_lack_values()
    }

    /// Passes rows on through the main port.
    pub async fn emit(&self, rows: impl Into<Rows>) -> Result<()> {
        self.emit_to(MAIN_PORT, rows).await
    }

    /// Emits what [`Rows::filter`] gives, but may copy only the columns that are read.
    #[cfg(feature = "internal-api")]
    pub async fn emit_where(&self, rows: &Rows, keep: &BooleanArray) -> Result<()> {
        self.running.emit_where(self.running.port_index(MAIN_PORT)?, rows, keep).await
    }

    /// Passes rows on through a named port.
    pub async fn emit_to(&self, port: &str, rows: impl Into<Rows>) -> Result<()> {
        self.running.emit_at(self.running.port_index(port)?, rows.into()).await
    }

    /// Writes rows straight to a named output that the vertex [declared](crate::dag::Blueprint::output).
    pub async fn write(&self, output: &str, batch: RecordBatch) -> Result<()> {
        self.running.emit_at(self.running.output_index(output)?, batch.into()).await
    }

    /// Sends bad records to the port `rejected`.
    pub async fn reject(&self, rejections: Vec<Rejection>) -> Result<()> {
        self.running.reject(rejections).await
    }

    /// Rejects the rows at these indices, filling in each one's origin, and its record as JSON.
    pub async fn reject_rows(&self, rows: &Rows, rejections: Vec<(usize, Rejection)>) -> Result<()> {
        if rejections.is_empty() {
            return Ok(());
        }
        let indices = rejections.iter().map(|(index, _)| u32::try_from(*index).unwrap_or(u32::MAX));
        let bad = rows.take(&UInt32Array::from_iter_values(indices));
        let described = bad.and_then(|bad| describe_rows(&bad, rejections.into_iter().map(|(_, why)| why)));
        self.reject(described.map_err(|error| self.running.fail(error))?).await
    }

    /// Adds to one of the vertex's plain counters.
    pub fn count(&self, name: &str, amount: u64) {
        self.running.count(name, amount);
    }

    /// Adds to a counter in a named group.
    pub fn count_in(&self, group: &str, name: &str, amount: u64) {
        self.running.count_in(group, name, amount);
    }

    /// For a source: reports progress through its split, in the unit of the split's size.
    pub fn advance(&self, amount: u64) {
        self.running.advance(amount);
    }

    /// For a source: reports a part of an input's fingerprint, which saves reading the input again. The wrapping
    /// sum of the parts from all its splits must be what [`Source::fingerprint`](crate::source::Source::fingerprint)
    /// gives for the whole.
    #[cfg(feature = "internal-api")]
    pub fn add_fingerprint(&self, location: &str, part: u128) {
        self.running.add_fingerprint(location, part);
    }

    /// For a source that learns its position only by reading: gives what the next run's
    /// [`Since::memory`](crate::source::Since::memory) has if this attempt is accepted and its run commits. It takes
    /// the place of the discovery's memory.
    pub fn remember(&self, memory: &impl serde::Serialize) -> Result<()> {
        encode(memory).map(|json| self.running.remember(json))
    }

    /// For a source: keeps what it must know of an input to [replay](crate::source::Source::replay) its rejected records
    /// once it is gone, such as a header. The history stores it, so it holds no rows and no secrets.
    pub fn note_layout(&self, location: &str, layout: &impl serde::Serialize) -> Result<()> {
        Payload::new(layout).map(|layout| self.running.note_layout(location, layout))
    }

    /// The vertex's name.
    pub fn vertex(&self) -> &str {
        self.running.vertex()
    }

    /// Which of the vertex's tasks this is, from 0.
    pub fn task_index(&self) -> usize {
        self.running.task().index
    }

    /// How many tasks the vertex has.
    pub fn task_count(&self) -> usize {
        self.running.task().count
    }

    /// Which attempt at the task this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.running.task().attempt
    }

    /// How many bytes a vertex that [holds rows](crate::dag::Blueprint::holds_rows) may keep before it spills.
    pub fn memory(&self) -> usize {
        self.running.task().memory
    }

    /// A folder on this machine for spilling, which is removed when the run has ended.
    pub fn spill_folder(&self) -> Result<PathBuf> {
        self.running.spills().path()
    }

    /// Whether a vertex downstream may reject the rows, so that it is worth some work to keep their origins.
    #[cfg(feature = "internal-api")]
    pub fn needs_origins(&self) -> bool {
        self.running.needs_origins()
    }

    /// Opens the state of a [keyed](crate::dag::Blueprint::keyed) vertex. Every attempt must do so, once. The changes
    /// join the attempt when the state is dropped.
    pub fn keyed_state(&self) -> Result<TaskState> {
        let not_keyed = || Error::invalid("it has no keyed state").with_help("declare some with `Blueprint::keyed`");
        let (task, running) = (self.running.keyed_task().ok_or_else(not_keyed)?, self.running.clone());
        let table = crate::keyed::layout::table_name(self.vertex());
        TaskState::open(task, Box::new(move |changes| running.change_table(&table, changes)))
    }
}
