//! Plays the driver for one case, and knows what a reader should see at each step.

use std::time::Duration;

use tempfile::TempDir;

use super::SinkFixture;
use super::rows::{self, Row};
use crate::host::Host;
use crate::output::{
    CommitMark, GroupMember, Mode, MultipleOutputs, MultipleOutputsCommitter, PartitionKey, Plan, Receipt, RunContext,
    find_destinations,
};
use crate::rows::texts;
use crate::source::MemorySource;
use crate::store::Store;
use crate::{Error, Job, Output, Place, Result, Vertex};
use arrow::array::RecordBatch;

pub(super) const JOB: &str = "conformance";
const RETRY_FOR: Duration = Duration::from_secs(3);
/// A dropped writer or call may leave work running that a real crash would have ended, so sweeps get a few tries.
const SWEEPS: u32 = 5;

pub(super) struct Trial<'a> {
    fixtures: &'a [&'a dyn SinkFixture],
    /// By output.
    expected: Vec<Vec<Row>>,
    host: Host,
    folder: TempDir,
    journal_id: String,
    /// Counts the runs of all journals, so that no two write the same rows.
    runs: i64,
    sequence: u64,
}

pub(super) struct Run {
    pub(super) committer: MultipleOutputsCommitter,
    pub(super) receipts: Vec<Receipt>,
    pub(super) plans: Vec<Plan>,
    context: RunContext,
    members: Vec<GroupMember>,
    host: Host,
    number: i64,
    /// The rows of the accepted attempts, by output, until they are published.
    accepted: Option<Vec<Vec<Row>>>,
    /// The labels whose partitions are replaced even without rows.
    replaced: Vec<String>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(fixtures: &'a [&'a dyn SinkFixture]) -> Result<Self> {
        let folder = tempfile::tempdir().map_err(|cause| Error::io("cannot make a folder for the journal", cause))?;
        let host = Host { retry_for: RETRY_FOR, ..Host::default() };
        let expected = vec![Vec::new(); fixtures.len()];
        Ok(Self { fixtures, expected, journal_id: host.new_id(), host, folder, runs: 0, sequence: 0 })
    }

    pub(super) fn expects_no_rows(&self) -> bool {
        self.expected.iter().all(Vec::is_empty)
    }

    pub(super) fn expects_rows_in(&self, member: &GroupMember) -> bool {
        !self.expected[member.number].is_empty()
    }

    /// Whether every output can be told which partitions to replace.
    pub(super) fn rebuilds_partitions(&self) -> bool {
        let mut formats = self.fixtures.iter().map(|fixture| fixture.format());
        formats.all(|format| format.mode() == Mode::ReplacePartitions && !format.partition_columns().is_empty())
    }

    /// Begins the job's next run, and sets it up.
    pub(super) async fn begin(&mut self) -> Result<Run> {
        let mut run = self.begin_without_setup().await?;
        run.committer.setup_job().await?;
        Ok(run)
    }

    pub(super) async fn begin_without_setup(&mut self) -> Result<Run> {
        self.sequence += 1;
        self.open(JOB, self.journal_id.clone(), self.sequence).await
    }

    /// Begins a run of another job, with the same sequence number as this job's latest.
    pub(super) async fn begin_other_job(&mut self) -> Result<Run> {
        let mut run = self.open("neighbour", self.host.new_id(), self.sequence).await?;
        run.committer.setup_job().await?;
        Ok(run)
    }

    pub(super) fn lose_journal(&mut self) {
        (self.journal_id, self.sequence) = (self.host.new_id(), 0);
    }

    async fn open(&mut self, job: &str, journal_id: String, sequence: u64) -> Result<Run> {
        let store = Store::local(self.folder.path())?.child(&journal_id);
        let context = RunContext::new(job, &journal_id, sequence, &self.host.new_id(), store);
        let outputs: Vec<_> = self.outputs().into_iter().map(|output| (output, rows::schema())).collect();
        outputs.iter().try_for_each(|(output, schema)| output.format.check_settings(schema))?;
        let members = find_destinations(job, &outputs, &Default::default()).await?;
        if !members.iter().all(|member| member.shares_group_with(&members[0])) {
            return Err(Error::invalid("the two destinations are not in one commit group"));
        }
        self.runs += 1;
        Ok(Run {
            committer: MultipleOutputsCommitter::for_new_run(&context, &members, &outputs, self.host.clone()),
            receipts: Vec::new(),
            plans: Vec::new(),
            accepted: Some(vec![Vec::new(); members.len()]),
            replaced: Vec::new(),
            context,
            members,
            host: self.host.clone(),
            number: self.runs,
        })
    }

    pub(super) fn outputs(&self) -> Vec<Output> {
        self.fixtures.iter().enumerate().map(|(index, fixture)| Output::shared(name(index), fixture.format())).collect()
    }

    /// What another process would make to recover the run.
    pub(super) fn fresh_committer(&self, run: &Run) -> MultipleOutputsCommitter {
        MultipleOutputsCommitter::for_recorded_run(&run.context, &run.members, &self.outputs(), self.host.clone())
    }

    /// Drops all that the run's driver held.
    pub(super) fn crash(&self, run: &mut Run) {
        run.committer = self.fresh_committer(run);
    }

    /// A new run with two accepted tasks.
    pub(super) async fn staged_run(&mut self) -> Result<Run> {
        let mut run = self.begin().await?;
        run.accept(0).await?;
        run.accept(1).await?;
        Ok(run)
    }

    pub(super) async fn prepared_run(&mut self) -> Result<Run> {
        let mut run = self.staged_run().await?;
        run.prepare().await?;
        Ok(run)
    }

    pub(super) async fn plain_run(&mut self) -> Result<()> {
        let mut run = self.staged_run().await?;
        self.complete(&mut run).await
    }

    /// Prepares, publishes and cleans up.
    pub(super) async fn complete(&mut self, run: &mut Run) -> Result<()> {
        run.prepare().await?;
        self.check_rows("after prepare_job").await?;
        self.publish(run).await?;
        self.clean_up(run).await
    }

    pub(super) async fn publish(&mut self, run: &mut Run) -> Result<()> {
        run.committer.commit_job(&run.plans).await?;
        let mut deleted = Vec::new();
        for ((rows, new), member) in
            self.expected.iter_mut().zip(run.accepted.take().unwrap_or_default()).zip(&run.members)
        {
            let mut gone: Vec<_> = rows.extract_if(.., |(_, label)| run.replaced.contains(label)).collect();
            gone.extend(rows::publish(rows, &new, member.mode));
            deleted.push((member, gone));
        }
        self.check_rows("after commit_job").await?;
        for (member, gone) in deleted {
            // The members form one group, so there is one plan.
            let said = run.plans.first().map(|plan| plan.deleted(&member.name)).unwrap_or_default();
            let compared = rows::compare_deleted(said, &gone, member.mode);
            compared.map_err(|error| error.at(Place::Output(member.name.clone())))?;
        }
        Ok(())
    }

    pub(super) async fn clean_up(&self, run: &mut Run) -> Result<()> {
        run.committer.cleanup_job().await?;
        run.remove_scratch().await?;
        self.check_all("after cleanup_job").await
    }

    pub(super) async fn abort(&self, run: &mut Run) -> Result<()> {
        run.committer.abort_job().await?;
        run.remove_scratch().await?;
        self.check_all("after abort_job").await
    }

    /// Sweeps from a fresh process, as the recovery after `run` does.
    pub(super) async fn sweep(&self, run: &Run) -> Result<()> {
        for tries in 1..=SWEEPS {
            self.fresh_committer(run).sweep().await?;
            if tries == SWEEPS || self.check_leftovers("after sweep", |_| true).await.is_ok() {
                break;
            }
            tokio::time::sleep(self.host.pause_after(tries)).await;
        }
        self.check_all("after sweep").await
    }

    /// Runs a real job, with a journal and task threads.
    pub(super) async fn run_job(&mut self) -> Result<()> {
        self.runs += 1;
        let mut job = Job::new(JOB).journal(Store::local(self.folder.path())?).parallelism(2).on_event(|_| {});
        for (index, output) in self.outputs().into_iter().enumerate() {
            let (source, mode) = (format!("source_{index}"), output.format.mode());
            let tasks = [0, 1].map(|task| rows::of_task(self.runs, index, task, mode));
            let batches = [rows::batch(&tasks[0])?, rows::batch(&tasks[1])?];
            job = job.vertex(Vertex::source(&source, MemorySource::new(rows::schema(), batches)).allow_empty(true));
            job = job.output(output.input(source));
            rows::publish(&mut self.expected[index], &tasks.concat(), mode);
        }
        job.run().await?;
        self.check_all("after the job").await
    }

    pub(super) async fn check_all(&self, when: &str) -> Result<()> {
        self.check_rows(when).await?;
        self.check_leftovers(when, |_| true).await
    }

    pub(super) async fn check_rows(&self, when: &str) -> Result<()> {
        for (index, (fixture, expected)) in self.fixtures.iter().zip(&self.expected).enumerate() {
            let seen = fixture.rows().await.and_then(|seen| rows::compare(seen, expected));
            seen.map_err(|error| error.prefixed(when).at(Place::Output(name(index))))?;
        }
        Ok(())
    }

    /// A sink that cannot read back passes.
    pub(super) async fn check_read_back(&self) -> Result<()> {
        for (output, expected) in self.outputs().iter().zip(&self.expected) {
            let destination = output.format.destination(JOB, &rows::schema()).await?;
            let Some(mut reader) = output.format.read_back(JOB, &destination, &rows::schema()).await? else { continue };
            let mut seen = Vec::new();
            let mut take = |batch: RecordBatch| {
                let column = |name| {
                    texts(batch.column_by_name(name).ok_or_else(|| Error::data(format!("a batch lacks `{name}`")))?)
                };
                let (ids, labels) = (column("id")?, column("label")?);
                seen.extend(
                    ids.iter().zip(&labels).filter_map(|(id, label)| Some((id?.parse().ok()?, label?.to_owned()))),
                );
                Ok(())
            };
            reader.read(&mut take).await?;
            rows::compare(seen, expected).map_err(|error| error.prefixed("as read back").at(output.place()))?;
        }
        Ok(())
    }

    pub(super) async fn check_leftovers(&self, when: &str, counts: impl Fn(&str) -> bool) -> Result<()> {
        for (index, fixture) in self.fixtures.iter().enumerate() {
            let mut leftovers = fixture.leftovers().await?;
            leftovers.retain(|leftover| counts(leftover));
            if !leftovers.is_empty() {
                let error = Error::refused(format!("{when}: staged data is left: {leftovers:?}"));
                return Err(error.at(Place::Output(name(index))));
            }
        }
        Ok(())
    }
}

impl Run {
    pub(super) fn holds_locks(&self) -> bool {
        self.members.iter().any(|member| member.destination.holds_locks())
    }

    /// The mark that publishing the run leaves.
    pub(super) fn mark(&self) -> CommitMark {
        CommitMark::new(self.context.journal_id(), self.context.sequence(), self.context.run_id())
    }

    pub(super) fn members(&self) -> &[GroupMember] {
        &self.members
    }

    pub(super) fn new_attempt(&self, task: usize) -> MultipleOutputs {
        self.committer.setup_task(&task.to_string(), &self.host.new_id())
    }

    /// Writes a task's rows to each output, in two batches.
    pub(super) async fn write(&self, attempt: &MultipleOutputs, task: usize) -> Result<()> {
        for member in &self.members {
            self.write_to(member, attempt, task).await?;
        }
        Ok(())
    }

    async fn write_to(&self, member: &GroupMember, attempt: &MultipleOutputs, task: usize) -> Result<()> {
        for rows in rows::of_task(self.number, member.number, task, member.mode).chunks(2) {
            attempt.write(&member.name, rows::batch(rows)?).await?;
        }
        Ok(())
    }

    /// An attempt that has written its rows, and is still open.
    pub(super) async fn written(&self, task: usize) -> Result<MultipleOutputs> {
        let attempt = self.new_attempt(task);
        self.write(&attempt, task).await?;
        Ok(attempt)
    }

    /// An attempt that commits, but whose receipts the driver never gets.
    pub(super) async fn lost(&self, task: usize) -> Result<()> {
        self.written(task).await?.commit().await.map(drop)
    }

    /// An attempt that commits, and is accepted.
    pub(super) async fn accept(&mut self, task: usize) -> Result<MultipleOutputs> {
        self.accept_for(task, &self.members.clone()).await
    }

    /// As `accept`, where only some outputs get rows.
    pub(super) async fn accept_for(&mut self, task: usize, members: &[GroupMember]) -> Result<MultipleOutputs> {
        let attempt = self.new_attempt(task);
        for member in members {
            self.write_to(member, &attempt, task).await?;
            if let Some(accepted) = &mut self.accepted {
                accepted[member.number].extend(rows::of_task(self.number, member.number, task, member.mode));
            }
        }
        self.receipts.extend(attempt.commit().await?);
        Ok(attempt)
    }

    /// Has the partitions replaced whose labels' numbers lie this far from the run's own.
    pub(super) fn replace(&mut self, offsets: impl IntoIterator<Item = i64>) -> Result<()> {
        self.replaced = offsets.into_iter().map(|offset| rows::label(self.number + offset)).collect();
        let keys = || self.replaced.iter().map(|label| PartitionKey(vec![Some(label.clone())])).collect();
        self.committer.replace_partitions(&self.members.iter().map(|member| (member.name.clone(), keys())).collect())
    }

    pub(super) async fn prepare(&mut self) -> Result<()> {
        self.plans = self.committer.prepare_job(&self.receipts).await?;
        Ok(())
    }

    pub(super) async fn remove_scratch(&self) -> Result<()> {
        self.context.staging().delete_all().await
    }
}

fn name(index: usize) -> String {
    ["first", "second"][index].to_owned()
}
