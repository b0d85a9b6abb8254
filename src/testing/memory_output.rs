//! A sink that publishes to memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Weak};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::host::{Host, lock};
use crate::output::{
    CommitMark, Deleted, Destination, JobContext, Mode, OutputCommitter, OutputFormat, PartitionKey, Partitioning,
    Plan, Published, Receipt, RecordWriter, SinkId, TaskContext,
};
use crate::{Error, Result};

/// Every live table by its location, since a committer acts on the recorded destination, whichever output made it.
static TABLES: Mutex<BTreeMap<String, Weak<Mutex<Table>>>> = Mutex::new(BTreeMap::new());

/// A sink that publishes to memory, and keeps the commit contract. Clones share one destination, so keep one to read
/// what a job published.
#[derive(Debug, Clone)]
pub struct MemoryOutput {
    location: String,
    table: Arc<Mutex<Table>>,
    mode: Mode,
    partition_by: Vec<String>,
}

#[derive(Debug, Default)]
struct Table {
    published: Vec<RecordBatch>,
    staged: BTreeMap<StagedKey, Vec<RecordBatch>>,
    /// The last sequence number published, by journal id.
    last_published: BTreeMap<String, u64>,
    /// By job, and then by journal id.
    marks: BTreeMap<String, BTreeMap<String, CommitMark>>,
}

/// The journal's id, the run's sequence number and the attempt's id.
type StagedKey = (String, u64, String);

impl MemoryOutput {
    /// A new, empty destination that appends.
    pub fn new() -> Self {
        let (location, table) = (format!("memory:{}", Host::default().new_id()), Arc::default());
        let mut tables = lock(&TABLES);
        tables.retain(|_, table| table.strong_count() > 0);
        tables.insert(location.clone(), Arc::downgrade(&table));
        Self { location, table, mode: Mode::Append, partition_by: Vec::new() }
    }

    /// Sets the mode: [`Mode::Append`], [`Mode::Replace`] or [`Mode::ReplacePartitions`].
    #[must_use]
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Names the columns whose values make a partition, for [`Mode::ReplacePartitions`].
    #[must_use]
    pub fn partition_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { partition_by: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// The published rows: by run, then by task, then in the order written.
    pub fn batches(&self) -> Vec<RecordBatch> {
        lock(&self.table).published.clone()
    }

    /// Names what is staged and not yet removed.
    pub fn leftovers(&self) -> Vec<String> {
        let name = |(_, sequence, attempt): &StagedKey| format!("the rows of attempt {attempt} of run {sequence}");
        lock(&self.table).staged.keys().map(name).collect()
    }
}

impl Default for MemoryOutput {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl OutputFormat for MemoryOutput {
    fn sink(&self) -> SinkId {
        SinkId::new("memory", 1)
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn partition_columns(&self) -> &[String] {
        &self.partition_by
    }

    fn check_settings(&self, schema: &SchemaRef) -> Result<()> {
        match self.mode {
            Mode::Append | Mode::Replace => Ok(()),
            Mode::ReplacePartitions => Partitioning::new(&self.partition_by, schema).map(drop),
            _ => Err(Error::invalid("a memory output can only append or replace").with_setting("mode")),
        }
    }

    async fn destination(&self, _: &str, _: &SchemaRef) -> Result<Destination> {
        Destination::new(&self.location).with_details(&self.partition_by)
    }

    async fn holds_rows_of(&self, _: &str, _: &Destination) -> Result<bool> {
        Ok(!lock(&self.table).published.is_empty())
    }

    async fn published(&self, job: &str, _: &Destination) -> Result<Option<Published>> {
        let marks = lock(&self.table).marks.get(job).cloned().unwrap_or_default();
        Ok(Some(Published::new(marks.into_values().collect())))
    }

    async fn record_writer(&self, task: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        Ok(Box::new(Writer { table: self.table.clone(), key: staged_key(task.job(), task.attempt_id()) }))
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        Box::new(Committer)
    }
}

struct Writer {
    table: Arc<Mutex<Table>>,
    key: StagedKey,
}

#[async_trait]
impl RecordWriter for Writer {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        lock(&self.table).staged.entry(self.key.clone()).or_default().push(batch);
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<Receipt> {
        Receipt::new(&())
    }
}

struct Committer;

#[derive(Serialize, Deserialize)]
struct MemoryPlan {
    attempts: Vec<String>,
    replaced: BTreeSet<PartitionKey>,
}

#[async_trait]
impl OutputCommitter for Committer {
    async fn abort_task(&mut self, task: &TaskContext) -> Result<()> {
        unstage(task.job(), |_, attempt| attempt == task.attempt_id())
    }

    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
        let attempts: Vec<String> = receipts.iter().map(|receipt| receipt.attempt_id().to_owned()).collect();
        let table = table_of(job)?;
        let table = lock(&table);
        let batches = table.staged_by(job, &attempts)?;
        let mut replaced = BTreeSet::new();
        if job.mode() == Mode::ReplacePartitions {
            for batch in batches.iter().chain(job.partitions_to_replace()) {
                replaced.extend(partitioning(job, batch)?.split(batch)?.0);
            }
        }
        let deleted = table.deleted_by(job, &replaced)?;
        Ok(Plan::new(&MemoryPlan { attempts, replaced })?.deleting(job.output(), deleted))
    }

    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
        let (table, run) = (table_of(job)?, job.run());
        let mut table = lock(&table);
        if table.last_published.get(run.journal_id()).is_some_and(|&last| last >= run.sequence()) {
            return Ok(());
        }
        let MemoryPlan { attempts, replaced } = plan.decode()?;
        let batches = table.staged_by(job, &attempts)?;
        if job.mode() == Mode::Replace {
            table.published.clear();
            table.marks.remove(run.job());
        }
        if !replaced.is_empty() {
            let kept = |batch| partitioning(job, batch)?.filter(batch, |key| !replaced.contains(key));
            let kept = table.published.iter().map(kept).collect::<Result<Vec<_>>>()?;
            table.published = kept.into_iter().filter(|batch| batch.num_rows() > 0).collect();
        }
        if job.mode() != Mode::Append || !batches.is_empty() {
            let mark = CommitMark::new(run.journal_id(), run.sequence(), run.run_id());
            table.marks.entry(run.job().to_owned()).or_default().insert(run.journal_id().to_owned(), mark);
        }
        table.published.extend(batches);
        table.last_published.insert(run.journal_id().to_owned(), run.sequence());
        Ok(())
    }

    async fn abort_job(&mut self, job: &JobContext) -> Result<()> {
        unstage(job, |sequence, _| sequence == job.run().sequence())
    }

    async fn sweep(&mut self, job: &JobContext) -> Result<()> {
        unstage(job, |sequence, _| sequence <= job.run().sequence())
    }
}

impl Table {
    fn deleted_by(&self, job: &JobContext, replaced: &BTreeSet<PartitionKey>) -> Result<Deleted> {
        match job.mode() {
            Mode::Replace => Ok(Deleted::new().rows(self.published.iter().map(|batch| batch.num_rows() as u64).sum())),
            Mode::ReplacePartitions => {
                let (mut rows, mut partitions) = (0, BTreeSet::new());
                for batch in &self.published {
                    let partitioning = partitioning(job, batch)?;
                    let gone = partitioning.filter(batch, |key| replaced.contains(key))?;
                    rows += gone.num_rows() as u64;
                    partitions.extend(partitioning.split(&gone)?.0);
                }
                Ok(Deleted::new().rows(rows).partitions(partitions.len() as u64))
            }
            _ => Ok(Deleted::new()),
        }
    }

    fn staged_by(&self, job: &JobContext, attempts: &[String]) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for attempt in attempts {
            let gone = || Error::refused(format!("the rows that attempt {attempt} staged are gone"));
            batches.extend_from_slice(self.staged.get(&staged_key(job, attempt)).ok_or_else(gone)?);
        }
        Ok(batches)
    }
}

fn partitioning(job: &JobContext, batch: &RecordBatch) -> Result<Partitioning> {
    Partitioning::new(&job.destination().details::<Vec<String>>()?, batch.schema_ref())
}

fn staged_key(job: &JobContext, attempt: &str) -> StagedKey {
    (job.run().journal_id().to_owned(), job.run().sequence(), attempt.to_owned())
}

fn table_of(job: &JobContext) -> Result<Arc<Mutex<Table>>> {
    let location = job.destination().location();
    let table = lock(&TABLES).get(location).and_then(Weak::upgrade);
    table.ok_or_else(|| Error::refused(format!("{location} has been dropped")))
}

/// A table that has been dropped has nothing left to remove.
fn unstage(job: &JobContext, chosen: impl Fn(u64, &str) -> bool) -> Result<()> {
    if let Ok(table) = table_of(job) {
        let journal_id = job.run().journal_id();
        lock(&table)
            .staged
            .retain(|(journal, sequence, attempt), _| journal != journal_id || !chosen(*sequence, attempt));
    }
    Ok(())
}
