//! The traits that a sink implements, and the contract between it and the commit.
//!
//! An [`OutputFormat`] makes a [`RecordWriter`] for each task attempt and an [`OutputCommitter`]. Writers stage rows
//! where no reader looks, and hand back a [`Receipt`]. The committer turns the accepted receipts into a [`Plan`],
//! the journal records the plans of all outputs in one write, and only then is each plan published.

mod committer;
mod context;
mod delegate;
mod deleted;
mod destination;
mod judge;
mod multiple;
mod named;
mod origin_log;
mod partition;
mod payload;
mod published;
mod read_back;
mod source_table;
mod waits;

pub use self::read_back::{Finding, ReadBack, StoredAs};
pub use crate::rows::{interleave_batches, json_lines, json_texts};

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

use crate::{Error, Result};

pub(crate) use committer::{find_destinations, some_at_a_time};
pub use context::{JobContext, RunContext, TaskContext};
pub use deleted::Deleted;
pub use destination::{Destination, GroupMember, Mode, NewColumns, SinkId};
pub use judge::{Judge, JudgeContext, Reason, Verdicts};
pub use multiple::MultipleOutputs;
pub(crate) use multiple::OutputTarget;
pub(crate) use partition::{PartitionKey, Partitioning, Replaced, merge_replaced};
pub(crate) use payload::Payload;
pub use payload::{Plan, Receipt};
pub use published::{CommitMark, Published};
pub use source_table::SourceTable;
pub(crate) use waits::{Listener, Wait};

pub use self::committer::MultipleOutputsCommitter;
pub use self::named::Output;

/// A sink's settings, and the maker of its writers and committers.
///
/// This sink publishes each run's number of rows as a file. `examples/custom_sink.rs` has one that stages the rows too.
///
/// ```
/// use fanfold::arrow::{array::RecordBatch, datatypes::SchemaRef};
/// use fanfold::output::*;
/// use fanfold::store::Store;
/// use fanfold::{Result, async_trait};
///
/// struct RowCounts(Store);
///
/// #[async_trait]
/// impl OutputFormat for RowCounts {
///     fn sink(&self) -> SinkId {
///         SinkId::new("row_counts", 1)
///     }
///
///     async fn destination(&self, _job: &str, _: &SchemaRef) -> Result<Destination> {
///         Ok(Destination::new(self.0.location()))
///     }
///
///     async fn record_writer(&self, _: &TaskContext) -> Result<Box<dyn RecordWriter>> {
///         Ok(Box::new(Writer(0)))
///     }
///
///     fn committer(&self) -> Box<dyn OutputCommitter> {
///         Box::new(Committer)
///     }
/// }
///
/// struct Writer(usize);
///
/// #[async_trait]
/// impl RecordWriter for Writer {
///     async fn write(&mut self, batch: RecordBatch) -> Result<()> {
///         self.0 += batch.num_rows();
///         Ok(())
///     }
///
///     async fn close(self: Box<Self>) -> Result<Receipt> {
///         Receipt::new(&self.0)
///     }
/// }
///
/// struct Committer;
///
/// #[async_trait]
/// impl OutputCommitter for Committer {
///     async fn prepare_job(&mut self, _: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
///         Plan::new(&receipts.iter().map(Receipt::decode::<usize>).sum::<Result<usize>>()?)
///     }
///
///     async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
///         // The name is the run's own, so publishing twice does no harm.
///         let store = Store::open(job.destination().location())?;
///         store.put(job.run().run_id(), plan.decode::<usize>()?.to_string()).await
///     }
///
///     async fn abort_job(&mut self, _: &JobContext) -> Result<()> {
///         Ok(())
///     }
/// }
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Order { id: i64 }
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let counts = Store::local(folder.path().join("counts"))?;
/// # let report = fanfold::Job::new("count")
/// # .journal(fanfold::store::Store::local(folder.path().join("journal"))?)
/// # .vertex(fanfold::Vertex::source("raw", fanfold::source::IterSource::new(|| (0..3).map(|id| Order { id }))))
/// # .output(fanfold::Output::new("counts", RowCounts(counts.clone())).input("raw"))
/// # .run().await?;
/// # assert_eq!(counts.get(&report.run).await?, Some("3".into()));
/// # Ok(())
/// # }
/// ```
#[async_trait]
pub trait OutputFormat: Send + Sync + 'static {
    /// The sink's name, and the version of the receipts, plans and details that it writes.
    fn sink(&self) -> SinkId;

    /// How the run's rows combine with those already there.
    fn mode(&self) -> Mode {
        Mode::Append
    }

    /// The columns whose values make a partition. By naming them, a sink in [`Mode::ReplacePartitions`] promises to
    /// honour [`JobContext::partitions_to_replace`], which incremental runs need.
    fn partition_columns(&self) -> &[String] {
        &[]
    }

    /// Whether an upsert tells by the rows' own values which is a key's latest, so that their order does not matter.
    fn ignores_order(&self) -> bool {
        false
    }

    /// Whether the destination is on another machine, so that the journal should outlive this one.
    fn is_remote(&self) -> bool {
        false
    }

    /// This output for one of a source's tables, which takes the place of `{table}` in its settings. A sink that cannot
    /// stand for several, or whose settings lack the placeholder, refuses.
    fn for_table(&self, _name: &str) -> Result<Arc<dyn OutputFormat>> {
        Err(Error::invalid("its sink cannot write one output for each table")
            .with_help("name each table in an output of its own"))
    }

    /// This output, told of the table that feeds it. Only its `check_settings` and `destination` may differ, since a
    /// recovery is not told.
    fn fed_by(&self, _table: &SourceTable) -> Option<Arc<dyn OutputFormat>> {
        None
    }

    /// Checks the settings against the rows' schema, without any I/O.
    fn check_settings(&self, _schema: &SchemaRef) -> Result<()> {
        Ok(())
    }

    /// Finds out where the rows would go, and refuses what can be known to fail before any is read: an unreachable
    /// server, a missing column. It changes nothing. The journal records the result.
    async fn destination(&self, job: &str, schema: &SchemaRef) -> Result<Destination>;

    /// Whether the destination still holds rows that a job of this name appended, under any journal. A job that
    /// starts from no state asks, so as not to double them. A sink that cannot tell says no.
    async fn holds_rows_of(&self, _job: &str, _destination: &Destination) -> Result<bool> {
        Ok(false)
    }

    /// What the destination shows, now, of the commits of a job of this name. Every run asks before it reads, and so
    /// does every epoch that has work, so the cost must not grow with the destination. It changes nothing.
    ///
    /// A sink that answers leaves a [`CommitMark`] whenever it publishes a run, unless the run appends or upserts no
    /// rows. The mark is backed up and restored with the rows, stays when a user removes some of them, and never goes
    /// back to an earlier run. A sink that cannot tell gives `None`, and is not checked.
    async fn published(&self, _job: &str, _destination: &Destination) -> Result<Option<Published>> {
        Ok(None)
    }

    /// Makes what finds the rows that this output would refuse, for a `validate` that `fits` it. It runs in that vertex's
    /// task. A sink that takes any row, or cannot tell, gives `None`.
    async fn judge(&self, _context: &JudgeContext) -> Result<Option<Box<dyn Judge>>> {
        Ok(None)
    }

    /// Makes what reads back the rows that a job of this name has published. A sink that cannot gives `None`, and `verify`
    /// then says that it was not checked.
    async fn read_back(
        &self,
        _job: &str,
        _destination: &Destination,
        _schema: &SchemaRef,
    ) -> Result<Option<Box<dyn ReadBack>>> {
        Ok(None)
    }

    /// This output as a replay writes to it, to take rows out of a quarantine. Its mode is either [`Mode::Replace`], of just
    /// the rows that are [read back](Self::read_back), or [`Mode::ReplacePartitions`] by these columns.
    fn rewriting(&self, _columns: &[String]) -> Option<Arc<dyn OutputFormat>> {
        None
    }

    /// This output as [a compaction](crate::Job::compact) writes to it, or `None` if it has nothing to do there. That run
    /// has no rows and the mode [`Mode::Append`]: its `prepare_job` plans files that hold the same rows as those it deletes.
    async fn compacting(&self, _job: &str, _destination: &Destination) -> Result<Option<Arc<dyn OutputFormat>>> {
        Ok(None)
    }

    /// Makes the writer of one attempt, when the attempt has its first row for this output.
    async fn record_writer(&self, task: &TaskContext) -> Result<Box<dyn RecordWriter>>;

    /// Makes a committer. The driver and each attempt get their own, perhaps in different processes.
    fn committer(&self) -> Box<dyn OutputCommitter>;
}

/// Stages one attempt's rows for one output. It runs on the task's own thread, so it may compute and block.
///
/// After an error, a panic or a drop it is never closed, and [`OutputCommitter::abort_task`] follows.
#[async_trait]
pub trait RecordWriter: Send {
    /// Stages rows. The batch has exactly the output's schema, and is never empty.
    async fn write(&mut self, batch: RecordBatch) -> Result<()>;

    /// Finishes writing, and describes what was staged for [`OutputCommitter::commit_task`].
    async fn close(self: Box<Self>) -> Result<Receipt>;

    /// Waits for background work to end, so that `abort_task` finds all that was staged.
    async fn abort(self: Box<Self>) {}
}

/// Takes one output through the commit.
///
/// The process may die during or between any calls. `commit_job`, `abort_job`, `cleanup_job` and `sweep` are then
/// called on a fresh committer, so they must be idempotent, and must act on [`JobContext::destination`], which is
/// the recorded one, rather than on today's settings.
///
/// # Commit groups
///
/// Outputs whose destinations name the same [group](Destination::in_group) are prepared, published and abandoned as
/// a unit. `prepare_job` and `commit_job` are called for the group's first member alone, with the receipts of all;
/// [`JobContext::group`] lists the members. The other calls reach every member, in order.
#[async_trait]
pub trait OutputCommitter: Send {
    /// Gets ready for a run. Nothing becomes visible, not even an empty table.
    async fn setup_job(&mut self, _job: &JobContext) -> Result<()> {
        Ok(())
    }

    /// Gets ready for an attempt, just before its writer is made. Nothing becomes visible.
    async fn setup_task(&mut self, _task: &TaskContext) -> Result<()> {
        Ok(())
    }

    /// Whether what the closed writer staged is worth a receipt. If not, `abort_task` follows.
    async fn needs_task_commit(&mut self, _task: &TaskContext, _staged: &Receipt) -> Result<bool> {
        Ok(true)
    }

    /// Makes the attempt's data durable, unless its writer already has. Nothing becomes visible.
    async fn commit_task(&mut self, _task: &TaskContext, staged: Receipt) -> Result<Receipt> {
        Ok(staged)
    }

    /// Removes this attempt's data, and no other's. It may follow `commit_task`.
    async fn abort_task(&mut self, _task: &TaskContext) -> Result<()> {
        Ok(())
    }

    /// Starts the work of `prepare_job` on some accepted receipts while other tasks still run, if the destination
    /// [asks for that](Destination::preloading). Nothing becomes visible. `prepare_job` still gets every receipt.
    ///
    /// A transient error ends the preloading, and any other the run. If the run fails elsewhere the call may be
    /// dropped midway, and `abort_job` follows.
    async fn preload(&mut self, _job: &JobContext, _receipts: &[Receipt]) -> Result<()> {
        Ok(())
    }

    /// Plans to publish exactly what the receipts name; there are none if no task had rows. Everything that can
    /// refuse, refuses here: constraints, permissions, missing staged data. Nothing becomes visible. The plan must
    /// also cover [`JobContext::partitions_to_replace`].
    ///
    /// It is called again after a transient error. Where the destination [holds locks](Destination::holding_locks),
    /// a request to stop drops the call midway, and `abort_job` follows.
    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan>;

    /// Publishes the plan, exactly once however often it is called, also by two processes at a time. Called after a
    /// later run of the job has published, it changes nothing.
    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()>;

    /// Releases what `prepare_job` holds, and removes what any attempt of the run staged, without receipts. It
    /// never removes anything published: it also follows the abandoning of a half-published output.
    async fn abort_job(&mut self, job: &JobContext) -> Result<()>;

    /// Removes what any attempt of a published run staged.
    async fn cleanup_job(&mut self, job: &JobContext) -> Result<()> {
        self.abort_job(job).await
    }

    /// Removes what late attempts left: whatever is staged under this journal's id with this run's sequence number
    /// or a lower one. All those runs have ended. Every recovery calls it.
    async fn sweep(&mut self, job: &JobContext) -> Result<()> {
        self.cleanup_job(job).await
    }
}
