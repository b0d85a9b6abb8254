//! Who is calling a sink: the run, the output, the attempt.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};

use super::waits::{Listener, Progress, Wait};
use super::{Destination, GroupMember, Mode};
use crate::Result;
use crate::error::catch_panic;
use crate::host::lock;
use crate::store::Store;

/// The identity of one run.
#[derive(Debug, Clone)]
pub struct RunContext {
    pub(crate) job: String,
    pub(crate) journal_id: String,
    pub(crate) sequence: u64,
    pub(crate) run_id: String,
    pub(crate) store: Store,
    pub(crate) lease: Duration,
    pub(crate) memory: usize,
    pub(crate) is_epoch: bool,
    pub(crate) is_incremental: bool,
    pub(crate) is_dry_run: bool,
    pub(crate) may_be_stale: bool,
    pub(crate) listener: Listener,
}

impl RunContext {
    pub(crate) const DEFAULT_MEMORY: usize = 256 << 20;
    pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(15);

    /// The context for driving a [`MultipleOutputsCommitter`](super::MultipleOutputsCommitter) by hand, as a sink's
    /// tests do. `store` stands for the journal's. The ids should be letters and digits.
    pub fn new(job: &str, journal_id: &str, sequence: u64, run_id: &str, store: Store) -> Self {
        let (job, journal_id, run_id) = (job.to_owned(), journal_id.to_owned(), run_id.to_owned());
        Self {
            job,
            journal_id,
            sequence,
            run_id,
            store,
            lease: Self::DEFAULT_LEASE,
            memory: Self::DEFAULT_MEMORY,
            is_epoch: false,
            is_incremental: false,
            is_dry_run: false,
            may_be_stale: false,
            listener: Listener::default(),
        }
    }

    /// The job's name.
    pub fn job(&self) -> &str {
        &self.job
    }

    /// The journal's random id. With the sequence number, it names all that the run stages.
    pub fn journal_id(&self) -> &str {
        &self.journal_id
    }

    /// The run's number in its journal, from 1. Aborted runs use up a number too.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The run's random id.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// How long a silent driver keeps its claim on the job. A sink's locks should lapse after a few of these.
    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// How many bytes the committers may hold, once the tasks have ended. Only the driver is told.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Whether the run is an epoch of a [following](crate::Job::follow) job. Another will soon use the same outputs, so
    /// a sink may keep connections, and what it has checked, for that one.
    pub fn is_epoch(&self) -> bool {
        self.is_epoch
    }

    /// Whether the run reads only what is new, as an epoch does too. An upsert's receipts are then in source order,
    /// and of two rows with one key the later must win. Only `prepare_job` can rely on this, so a plan must say it.
    pub fn is_incremental(&self) -> bool {
        self.is_incremental
    }

    /// Whether the run will be aborted once it is prepared. Only the driver is told.
    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    /// Whether the rows may be older than the destination's, as those of a replay are. An upsert that cannot tell must
    /// refuse a key that it has. Only the driver is told.
    pub fn may_be_stale(&self) -> bool {
        self.may_be_stale
    }

    /// Where all runs stage data in the journal's store, each in a folder named by its sequence number.
    pub(crate) fn staging_root(store: &Store) -> Store {
        store.child("staging")
    }

    pub(crate) fn staging(&self) -> Store {
        Self::staging_root(&self.store).child(&self.sequence.to_string())
    }

    /// The folder on this machine to which the run's tasks spill.
    pub(crate) fn spill_folder(&self) -> PathBuf {
        let in_journal = self.staging().child("spill").local_path();
        in_journal.unwrap_or_else(|| std::env::temp_dir().join(format!("fanfold-spill-{}", self.run_id)))
    }
}

/// One output's view of a run.
#[derive(Debug, Clone)]
pub struct JobContext {
    pub(crate) run: RunContext,
    pub(crate) member: GroupMember,
    pub(crate) group: Arc<[GroupMember]>,
    pub(crate) schema: SchemaRef,
    /// By output. It is filled in just before the run is prepared.
    pub(crate) replaced: Arc<BTreeMap<String, RecordBatch>>,
    progress: Progress,
}

impl JobContext {
    pub(crate) fn new(
        run: &RunContext,
        member: &GroupMember,
        group: &Arc<[GroupMember]>,
        schema: Option<SchemaRef>,
    ) -> Self {
        Self {
            run: run.clone(),
            member: member.clone(),
            group: group.clone(),
            schema: schema.unwrap_or_else(|| Arc::new(Schema::empty())),
            replaced: Arc::default(),
            progress: Progress::default(),
        }
    }

    /// The run.
    pub fn run(&self) -> &RunContext {
        &self.run
    }

    /// The output's name.
    pub fn output(&self) -> &str {
        &self.member.name
    }

    /// Where the rows go, as recorded when the run began.
    pub fn destination(&self) -> &Destination {
        &self.member.destination
    }

    /// The mode, as recorded when the run began.
    pub fn mode(&self) -> Mode {
        self.member.mode
    }

    /// The rows' schema. It has no columns during recovery, so a plan must carry what publishing needs of it.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The members of this output's commit group, itself included.
    pub fn group(&self) -> &[GroupMember] {
        &self.group
    }

    /// The partitions to replace besides those in which the run's rows fall: one that gets no rows is removed. Each
    /// row holds one partition's values of the [partition columns](super::OutputFormat::partition_columns), in their
    /// order and with dictionaries unpacked. It is known in `prepare_job` only.
    pub fn partitions_to_replace(&self) -> Option<&RecordBatch> {
        self.partitions_to_replace_of(&self.member)
    }

    /// The [partitions to replace](Self::partitions_to_replace) of a member of the group.
    pub fn partitions_to_replace_of(&self, member: &GroupMember) -> Option<&RecordBatch> {
        self.replaced.get(&member.name)
    }

    /// Says which member of the group a long call is at and, if it is loading, how much of how much is done, in any unit.
    /// The monitor and the progress line show that.
    pub fn report_progress(&self, output: &str, loaded: Option<(u64, u64)>) {
        *lock(&self.progress) = Some(Wait { output: output.to_owned(), loaded });
    }

    /// Awaits a call to the committer, with its panics caught.
    pub(super) async fn waiting<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.run.listener.waiting_with(self.output(), &self.progress, catch_panic(call)).await
    }

    /// This output's folder in the journal's store, for this run. The commit deletes it once the run has ended and
    /// every committer has cleaned up.
    pub fn scratch(&self) -> Store {
        self.scratch_of(&self.member)
    }

    /// The [scratch folder](Self::scratch) of a member of the group.
    pub fn scratch_of(&self, member: &GroupMember) -> Store {
        self.run.staging().child(&member.number.to_string())
    }

    /// A folder in the journal's store that this sink's outputs share across runs, and keep tidy themselves.
    pub fn notes(&self) -> Store {
        self.run.store.child("notes").child(self.member.sink.name())
    }
}

/// One output's view of one attempt at a task.
#[derive(Debug, Clone)]
pub struct TaskContext {
    pub(crate) job: JobContext,
    pub(crate) task: String,
    pub(crate) attempt_id: String,
    pub(crate) memory: usize,
}

impl TaskContext {
    /// The output and the run.
    pub fn job(&self) -> &JobContext {
        &self.job
    }

    /// The attempt's random id, which must be part of the name of all that it stages.
    pub fn attempt_id(&self) -> &str {
        &self.attempt_id
    }

    /// How many bytes the writer may buffer.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// This attempt's folder inside [`JobContext::scratch`]. The commit deletes it if the attempt is aborted.
    pub fn scratch(&self) -> Store {
        self.job.scratch().child(&self.attempt_id)
    }
}
