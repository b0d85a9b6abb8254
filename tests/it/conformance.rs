//! The conformance kit passes sound sinks in every mode, and fails sinks that are broken on purpose.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, Mutex};

use fanfold::arrow::array::{AsArray, RecordBatch};
use fanfold::arrow::datatypes::{Int64Type, SchemaRef};
use fanfold::output::{
    CommitMark, Deleted, Destination, JobContext, Mode, OutputCommitter, OutputFormat, Plan, Published, Receipt,
    RecordWriter, SinkId, TaskContext,
};
use fanfold::testing::{MemoryOutput, SinkFixture, assert_no_leftovers, check_commit_group, check_sink};
use fanfold::{Error, Result, async_trait};

type Row = (i64, String);

fn rows_of(batch: &RecordBatch) -> Vec<Row> {
    let ids = batch.column(0).as_primitive::<Int64Type>().values().iter().copied();
    ids.zip(batch.column(1).as_string::<i32>().iter().map(|label| label.unwrap().to_owned())).collect()
}

struct InMemory(MemoryOutput);

#[async_trait]
impl SinkFixture for InMemory {
    fn format(&self) -> Arc<dyn OutputFormat> {
        Arc::new(self.0.clone())
    }

    async fn rows(&self) -> Result<Vec<Row>> {
        Ok(self.0.batches().iter().flat_map(rows_of).collect())
    }

    async fn leftovers(&self) -> Result<Vec<String>> {
        Ok(self.0.leftovers())
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    PublishesInCommitTask,
    IsNotIdempotent,
    LeaksOnAbort,
    PublishesAListing,
    NeedsItsOwnMemory,
    PreparesBlindly,
    SweepsOneRunOnly,
    CleansUpOtherRuns,
    IgnoresTheJournalId,
    ServesOneMemberOnly,
    KeepsEmptiedPartitions,
    MarksInPrepare,
    MarksEveryCall,
    ShowsEveryJobsMarks,
    KeepsOneJournalsMark,
    CountsNewRowsAsDeleted,
}

/// One table of a toy database. It is its own format, committer and fixture.
#[derive(Clone)]
struct Table {
    database: Arc<Mutex<Database>>,
    name: &'static str,
    mode: Mode,
    flaw: Option<Flaw>,
    prepared_here: bool,
}

#[derive(Default)]
struct Database {
    tables: BTreeMap<String, Vec<Row>>,
    staged: BTreeMap<Staged, Vec<Row>>,
    loaded: BTreeSet<(String, u64)>,
    /// By job and journal.
    marks: BTreeMap<(String, String), CommitMark>,
}

/// The journal, the sequence number, the table and the attempt.
type Staged = (String, u64, String, String);

impl Table {
    fn new(mode: Mode, flaw: Option<Flaw>) -> Self {
        Self { database: Arc::default(), name: "parents", mode, flaw, prepared_here: false }
    }

    fn with_sibling(self) -> (Self, Self) {
        (self.clone(), Self { name: "children", ..self })
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn run_of(&self, job: &JobContext) -> (String, u64) {
        let journal = if self.has(Flaw::IgnoresTheJournalId) { "" } else { job.run().journal_id() };
        (journal.to_owned(), job.run().sequence())
    }

    fn key(&self, job: &JobContext, table: &Destination, attempt: &str) -> Staged {
        let (journal, sequence) = self.run_of(job);
        (journal, sequence, table.location().to_owned(), attempt.to_owned())
    }

    fn mark(&self, marks: &mut BTreeMap<(String, String), CommitMark>, job: &JobContext) {
        let run = job.run();
        let journal = if self.has(Flaw::KeepsOneJournalsMark) { "" } else { run.journal_id() };
        let mark = CommitMark::new(run.journal_id(), run.sequence(), run.run_id());
        marks.insert((run.job().to_owned(), journal.to_owned()), mark);
    }

    fn unstage(&self, job: &JobContext, chosen: impl Fn(u64, &str) -> bool) -> Result<()> {
        let (journal, table) = (self.run_of(job).0, job.destination().location());
        let staged = &mut self.database.lock().unwrap().staged;
        staged.retain(|key, _| !(key.0 == journal && key.2 == table && chosen(key.1, &key.3)));
        Ok(())
    }
}

#[async_trait]
impl OutputFormat for Table {
    fn sink(&self) -> SinkId {
        SinkId::new("toy", 1)
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn partition_columns(&self) -> &[String] {
        static LABEL: LazyLock<[String; 1]> = LazyLock::new(|| ["label".to_owned()]);
        if self.has(Flaw::KeepsEmptiedPartitions) { &*LABEL } else { &[] }
    }

    async fn destination(&self, _: &str, _: &SchemaRef) -> Result<Destination> {
        Ok(Destination::new(self.name).in_group("database"))
    }

    /// The sound table does not answer, and counts no deletions, which a sink need not do.
    async fn published(&self, job: &str, _: &Destination) -> Result<Option<Published>> {
        let mut marks = self.database.lock().unwrap().marks.clone();
        marks.retain(|(owner, _), _| owner == job || self.has(Flaw::ShowsEveryJobsMarks));
        Ok(self.flaw.map(|_| Published::new(marks.into_values().collect())))
    }

    async fn record_writer(&self, task: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        Ok(Box::new(Writer(self.clone(), self.key(task.job(), task.job().destination(), task.attempt_id()))))
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        Box::new(self.clone())
    }
}

struct Writer(Table, Staged);

#[async_trait]
impl RecordWriter for Writer {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.0.database.lock().unwrap().staged.entry(self.1.clone()).or_default().extend(rows_of(&batch));
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<Receipt> {
        Receipt::new(&self.1)
    }
}

#[async_trait]
impl OutputCommitter for Table {
    async fn commit_task(&mut self, _: &TaskContext, staged: Receipt) -> Result<Receipt> {
        if self.has(Flaw::PublishesInCommitTask) {
            let mut database = self.database.lock().unwrap();
            let rows = database.staged.insert(staged.decode()?, Vec::new()).unwrap_or_default();
            database.tables.entry(self.name.to_owned()).or_default().extend(rows);
        }
        Ok(staged)
    }

    async fn abort_task(&mut self, task: &TaskContext) -> Result<()> {
        self.unstage(task.job(), |_, attempt| attempt == task.attempt_id())
    }

    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
        self.prepared_here = true;
        let Database { staged, marks, .. } = &mut *self.database.lock().unwrap();
        if self.has(Flaw::MarksInPrepare) {
            self.mark(marks, job);
        }
        let mut keys = receipts.iter().map(Receipt::decode).collect::<Result<Vec<Staged>>>()?;
        if self.has(Flaw::PublishesAListing) {
            keys = staged.keys().filter(|key| (key.0.clone(), key.1) == self.run_of(job)).cloned().collect();
        }
        if !self.has(Flaw::PreparesBlindly) && !keys.iter().all(|key| staged.contains_key(key)) {
            return Err(Error::refused("staged rows are gone"));
        }
        let mut deleted = Deleted::new();
        deleted.rows = self.has(Flaw::CountsNewRowsAsDeleted).then(|| receipts.iter().map(Receipt::rows).sum());
        Ok(Plan::new(&keys)?.deleting(job.output(), deleted))
    }

    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
        let Database { tables, staged, loaded, marks } = &mut *self.database.lock().unwrap();
        let is_repeat = !loaded.insert(self.run_of(job)) && !self.has(Flaw::IsNotIdempotent);
        if !is_repeat || self.has(Flaw::MarksEveryCall) {
            self.mark(marks, job);
        }
        if is_repeat || (self.has(Flaw::NeedsItsOwnMemory) && !self.prepared_here) {
            return Ok(());
        }
        let keys: Vec<Staged> = plan.decode()?;
        for member in job.group().iter().take(if self.has(Flaw::ServesOneMemberOnly) { 1 } else { usize::MAX }) {
            let name = member.destination().location();
            let new: Vec<Row> =
                keys.iter().filter(|key| key.2 == name).filter_map(|key| staged.get(key)).flatten().cloned().collect();
            let rows = tables.entry(name.to_owned()).or_default();
            match member.mode() {
                Mode::Replace => rows.clear(),
                Mode::ReplacePartitions => rows.retain(|old| new.iter().all(|row| row.1 != old.1)),
                Mode::Upsert => rows.retain(|old| new.iter().all(|row| row.0 != old.0)),
                _ => {}
            }
            rows.extend(new);
        }
        Ok(())
    }

    async fn abort_job(&mut self, job: &JobContext) -> Result<()> {
        if self.has(Flaw::LeaksOnAbort) { Ok(()) } else { self.cleanup_job(job).await }
    }

    async fn cleanup_job(&mut self, job: &JobContext) -> Result<()> {
        self.unstage(job, |sequence, _| sequence == job.run().sequence() || self.has(Flaw::CleansUpOtherRuns))
    }

    async fn sweep(&mut self, job: &JobContext) -> Result<()> {
        let last = job.run().sequence();
        self.unstage(job, |sequence, _| sequence == last || (sequence < last && !self.has(Flaw::SweepsOneRunOnly)))
    }
}

#[async_trait]
impl SinkFixture for Table {
    fn format(&self) -> Arc<dyn OutputFormat> {
        Arc::new(self.clone())
    }

    async fn rows(&self) -> Result<Vec<Row>> {
        Ok(self.database.lock().unwrap().tables.get(self.name).cloned().unwrap_or_default())
    }

    async fn leftovers(&self) -> Result<Vec<String>> {
        let database = self.database.lock().unwrap();
        Ok(database.staged.keys().filter(|key| key.2 == self.name).map(|key| format!("{key:?}")).collect())
    }
}

#[tokio::test]
async fn the_memory_output_passes_in_each_of_its_modes() {
    for mode in [Mode::Append, Mode::Replace, Mode::ReplacePartitions] {
        check_sink(async || InMemory(MemoryOutput::new().mode(mode).partition_by(["label"]))).await.unwrap();
    }
}

#[tokio::test]
async fn a_sound_commit_group_passes_in_every_mode() {
    for mode in [Mode::Append, Mode::Replace, Mode::ReplacePartitions, Mode::Upsert] {
        check_commit_group(async || Table::new(mode, None).with_sibling()).await.unwrap();
    }
}

#[tokio::test]
async fn two_unrelated_outputs_are_refused_as_a_commit_group() {
    let fresh = async || (InMemory(MemoryOutput::new()), InMemory(MemoryOutput::new()));
    assert!(check_commit_group(fresh).await.unwrap_err().message().ends_with("are not in one commit group"));
}

#[tokio::test]
async fn each_broken_sink_fails_the_case_that_is_about_its_flaw() {
    let cases = [
        (Flaw::PublishesInCommitTask, "nothing_is_visible_before_commit_job: after commit_task: a reader sees rows"),
        (Flaw::IsNotIdempotent, "repeated_calls_publish_once: called again: after commit_job: a reader sees rows"),
        (Flaw::LeaksOnAbort, "abort_job_leaves_nothing_at_any_step: after abort_job: staged data is left"),
        (Flaw::PublishesAListing, "only_accepted_attempts_are_published: after commit_job: a reader sees rows"),
        (Flaw::NeedsItsOwnMemory, "a_fresh_process_publishes_from_the_plan: after commit_job: a reader misses rows"),
        (Flaw::PreparesBlindly, "prepare_job_refuses_missing_staged_data: prepare_job accepted a receipt"),
        (Flaw::SweepsOneRunOnly, "late_attempts_are_swept: after sweep: staged data is left"),
        (Flaw::CleansUpOtherRuns, "a_stale_driver_with_a_plan_changes_nothing: staged rows are gone"),
        (Flaw::IgnoresTheJournalId, "another_job_is_left_alone: staged rows are gone"),
        (Flaw::ServesOneMemberOnly, "a_real_job_publishes_its_rows: after the job: a reader misses rows"),
        (Flaw::MarksInPrepare, "only_publishing_leaves_a_mark: after prepare_job: `published` shows the wrong"),
        (Flaw::MarksEveryCall, "a_stale_driver_never_takes_a_mark_back: after a stale commit_job"),
        (Flaw::ShowsEveryJobsMarks, "each_job_and_journal_has_its_own_mark: for a job that never ran"),
        (Flaw::KeepsOneJournalsMark, "each_job_and_journal_has_its_own_mark: after a new journal's commit"),
        (Flaw::CountsNewRowsAsDeleted, "nothing_is_visible_before_commit_job: publishing deleted 0 rows"),
    ];
    let checks = cases.map(async |(flaw, failure)| {
        let failures = check_commit_group(async || Table::new(Mode::Append, Some(flaw)).with_sibling()).await;
        let failures = failures.unwrap_err();
        assert!(failures.iter().any(|error| error.message().starts_with(failure)), "{flaw:?} gave {failures:?}");
    });
    futures::future::join_all(checks).await;
}

#[tokio::test]
async fn a_sink_that_names_its_partition_columns_must_remove_emptied_partitions() {
    let failure = check_sink(async || Table::new(Mode::ReplacePartitions, Some(Flaw::KeepsEmptiedPartitions))).await;
    let expected = "named_partitions_are_replaced_without_rows: after commit_job: a reader sees rows";
    assert!(failure.unwrap_err().message().starts_with(expected));
}

#[tokio::test]
#[should_panic(expected = "staged data is left")]
async fn assert_no_leftovers_panics_on_staged_rows() {
    let table = Table::new(Mode::Append, None);
    table.database.lock().unwrap().staged.insert((String::new(), 1, table.name.to_owned(), String::new()), vec![]);
    assert_no_leftovers(&table).await;
}
