//! A new run, from its begin record to its outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::MultipleOutputsCommitter;
use super::journal::{Begin, Commit, Decision, History, JobLock, Journal, RunRecords, Verdict};
use super::preload::preload_during;
use crate::dag::Dag;
use crate::incremental::{Increment, note_partitions};
use crate::job::Observer;
use crate::output::{GroupMember, Replaced, RunContext, merge_replaced};
use crate::runtime::{Briefing, Reading, RunInputs, Schedule, TasksDone, run_tasks};
use crate::state::{Ledger, State, StateChanges, Tables, merge_changes};
use crate::store::Store;
use crate::testing::fail_point;
use crate::{Error, ErrorKind, Event, Job, Outcome, Output, Phase, Report, Result, RunOptions, keyed};

/// The process that holds a job's lock.
pub(crate) struct Driver<'a> {
    pub(super) job: &'a Job,
    pub(crate) journal: Journal,
    pub(crate) history: History,
    /// Cancelled on request, or when the lease is lost.
    stop: CancellationToken,
    lock: JobLock,
    /// With the sequence number of the commit that left them so.
    tables: Option<(u64, Tables)>,
    /// Whether the next run starts from empty tables.
    starts_over: bool,
}

/// A checked job with its destinations.
pub(crate) struct ReadyRun {
    pub(crate) dag: Arc<Dag>,
    pub(crate) outputs: Vec<(Output, SchemaRef)>,
    pub(crate) members: Vec<GroupMember>,
    pub(crate) briefing: Briefing,
    /// The driver's own changes to the state. Those of the tasks follow them.
    pub(crate) changes: StateChanges,
    /// The partitions that the driver knows to replace. The tasks may name more.
    pub(crate) replaced: Replaced,
    /// The later passes of a run that reads only what is new. `dag` and `briefing` are those of the first.
    pub(crate) increment: Option<Increment>,
    /// By source, how much is left for later epochs.
    pub(crate) backlog: BTreeMap<String, u64>,
}

/// A run that is being taken to its end, by its own driver or by a recovery.
pub(super) struct OpenRun {
    pub(super) records: RunRecords,
    pub(super) context: RunContext,
    pub(super) committer: MultipleOutputsCommitter,
}

impl<'a> Driver<'a> {
    /// Takes the job's lock and reads its journal.
    pub(crate) async fn take_over(job: &'a Job, store: &Store) -> Result<Self> {
        let stop = job.stop.child_token();
        let lock = JobLock::take(store, &job.host, job.lease, &stop).await?;
        fail_point("job.locked");
        let read = async {
            let journal = Journal::open_or_create(store, &job.host).await?;
            journal.sync().await?;
            Ok((journal.history().await?, journal))
        };
        match read.await {
            Ok((history, journal)) => Ok(Self { job, journal, history, stop, lock, tables: None, starts_over: false }),
            Err(error) => {
                lock.release().await;
                Err(error)
            }
        }
    }

    /// After a failed write, only the journal knows whether it took effect.
    pub(crate) async fn read_again(&mut self) -> Result<()> {
        self.journal.sync().await?;
        self.history = self.journal.history().await?;
        Ok(())
    }

    pub(crate) fn has_unfinished_run(&self) -> bool {
        self.history.runs.values().any(RunRecords::is_unfinished)
    }

    pub(crate) fn has_lost_lock(&self) -> bool {
        self.stop.is_cancelled() && !self.job.stop.is_cancelled()
    }

    pub(crate) async fn release(self) {
        self.lock.release().await;
    }

    /// The state's tables as the latest commit left them. They are read once, and then kept up to date.
    pub(crate) async fn tables(&mut self) -> Result<Tables> {
        let latest = self.history.latest_commit().filter(|_| !self.starts_over);
        let Some(sequence) = latest.map(|run| run.sequence) else {
            // Any that are warm belong to a run that did not commit.
            self.tables = None;
            return Ok(Tables::default());
        };
        let tables = match self.tables.take() {
            Some((warm, tables)) if warm == sequence => tables,
            _ => Tables::latest(&self.journal, &self.history).await?,
        };
        self.tables = Some((sequence, tables.clone()));
        Ok(tables)
    }

    /// Says whether the next run starts from empty tables. If so, gives what can still be read of the committed ones.
    pub(crate) async fn start_over(&mut self, starts_over: bool) -> Result<Option<Tables>> {
        self.starts_over = false;
        if !starts_over {
            return Ok(None);
        }
        let former = match self.tables().await {
            Err(error) if error.kind() == ErrorKind::Damaged => Tables::default(),
            former => former?,
        };
        (self.tables, self.starts_over) = (None, true);
        Ok(Some(former))
    }

    /// Runs tasks that stage nothing, outside any run.
    pub(crate) async fn read_without_outputs(&self, dag: Dag, briefing: Briefing) -> Result<TasksDone> {
        let Job { name, host, limits, .. } = self.job;
        let schedule = Schedule::new(Arc::new(dag), limits.parallelism, None).await?;
        let (journal, sequence) = (&self.journal, self.history.next_sequence());
        let context = RunContext::new(name, journal.id(), sequence, &host.new_id(), journal.store().clone());
        let (inputs, (unheard, _)) =
            (RunInputs { schedule, briefing, tables: Tables::default(), cluster: None }, mpsc::unbounded_channel());
        run_tasks(inputs, &context, Vec::new(), *limits, unheard, (host, &Observer::default(), &self.stop)).await
    }

    /// Takes a run through the commit. An error means that it never began; otherwise the report says how it ended.
    pub(crate) async fn run(&mut self, id: &str, mut ready: ReadyRun, options: &RunOptions) -> Result<Report> {
        let schedule = self.schedule(ready.dag.clone(), &ready).await?;
        let tables = self.tables().await?;
        if ready.briefing.reading == Reading::Whole {
            keyed::start_afresh(&mut ready, &tables, options.force, &self.job.observer)?;
        }
        let mut run = self.begin(id, &ready, options).await?;
        let report = match self.stage_and_prepare(&mut run, ready, schedule, tables).await {
            Ok(commit) if options.dry_run => self.abort(&mut run, None).await.with_totals(&commit),
            Ok(commit) => self.commit(&mut run, commit).await,
            // A stop cuts retries short, and the error that they were for is then not the cause.
            Err(cause) if cause.kind() == ErrorKind::Transient && self.stop.is_cancelled() => {
                self.abort(&mut run, Some(Error::stopped())).await
            }
            Err(cause) => self.abort(&mut run, Some(cause)).await,
        };
        self.starts_over = false;
        self.history.runs.insert(run.records.sequence, run.records);
        self.prune().await;
        Ok(report)
    }

    async fn begin(&self, id: &str, ready: &ReadyRun, options: &RunOptions) -> Result<OpenRun> {
        self.check_stopped()?;
        let begin = Begin {
            run: id.to_owned(),
            time: self.job.host.now().into(),
            key: options.key.clone(),
            dry_run: options.dry_run,
            outputs: ready.members.clone(),
        };
        let records = RunRecords::begun(self.history.next_sequence(), begin);
        self.journal.begin(records.sequence, &records.begin).await?;
        let is_incremental = ready.briefing.reading != Reading::Whole;
        let is_epoch = ready.briefing.reading == Reading::Epoch;
        let context = RunContext { is_incremental, is_epoch, ..self.context_of(&records) };
        let committer =
            MultipleOutputsCommitter::for_new_run(&context, &ready.members, &ready.outputs, self.job.host.clone());
        Ok(OpenRun { records, context, committer })
    }

    async fn schedule(&self, dag: Arc<Dag>, ready: &ReadyRun) -> Result<Schedule> {
        let preloading = GroupMember::preloading(ready.members.iter()).map(|member| member.number);
        let most = self.job.start_engine(self.job.limits.parallelism).await?;
        let parallelism = ready.briefing.parallelism.unwrap_or(most);
        self.job.unless_stopped(Schedule::new(dag, parallelism, preloading)).await
    }

    /// Runs the tasks of every pass through the DAG. A run that reads all its input has one.
    async fn stage(
        &self,
        run: &mut OpenRun,
        ready: &mut ReadyRun,
        mut schedule: Schedule,
        tables: Tables,
    ) -> Result<TasksDone> {
        let Job { host, observer, limits, .. } = self.job;
        let announce = |run: &OpenRun, (tasks, size)| {
            observer.notify(&Event::Planned { run: &run.records.begin.run, tasks, size });
        };
        announce(run, schedule.totals());
        observer.notify(&Event::Phase(Phase::Running));
        run.committer.setup_unless_stopped(&self.stop).await?;
        let mut all = TasksDone::default();
        loop {
            let inputs = RunInputs {
                schedule,
                briefing: ready.briefing.clone(),
                tables: tables.clone(),
                cluster: self.job.cluster.clone(),
            };
            let (stop, (early_receipts, accepted)) = (self.stop.child_token(), mpsc::unbounded_channel());
            let targets = run.committer.targets();
            let tasks = run_tasks(inputs, &run.context, targets, *limits, early_receipts, (host, observer, &stop));
            let done = preload_during(tasks, accepted, &mut run.committer, &stop).await?;

            let Some(increment) = &mut ready.increment else { return Ok(done) };
            increment.absorb(&mut all, done)?;
            let Some((dag, pass)) = self.job.unless_stopped(increment.next_pass(&mut all)).await? else {
                return Ok(all);
            };
            ready.briefing.pass = Some(pass);
            schedule = self.schedule(dag, ready).await?;
            announce(run, schedule.totals());
        }
    }

    async fn stage_and_prepare(
        &mut self,
        run: &mut OpenRun,
        mut ready: ReadyRun,
        schedule: Schedule,
        tables: Tables,
    ) -> Result<Commit> {
        let ledger = Ledger::new(&tables, &self.journal, &self.history)?;
        let seen_by_tasks = tables.without_cleared(&ready.changes);
        drop(tables);
        let mut done = self.stage(run, &mut ready, schedule, seen_by_tasks).await?;

        self.job.observer.notify(&Event::Phase(Phase::Preparing));
        let ReadyRun { dag, members, mut changes, mut replaced, increment, .. } = ready;
        let dag =
            increment.as_ref().map_or(dag, |increment| Arc::new(increment.files_to_record(&mut done.fingerprints)));
        let recording = ledger.record(&run.records, &dag, &mut done.fingerprints, &mut changes);
        let inputs = Some(self.job.unless_stopped(recording).await?).filter(|_| increment.is_none());
        match increment {
            Some(increment) => increment.conclude(&mut done, &mut changes, &self.job.observer)?,
            None => note_partitions(&members, &done.traces, &mut changes),
        }
        merge_changes(&mut changes, done.changes);
        let committed = self.tables.take().map(|(_, tables)| tables).unwrap_or_default();
        let tables = committed.store(changes, &self.journal, &run.records).await?;
        let state = State { inputs, tables: tables.files() };
        // Unless this run commits, its number is not the latest commit's, and the tables are read again.
        self.tables = Some((run.records.sequence, tables));
        merge_replaced(&mut replaced, done.replaced);
        run.committer.replace_partitions(&replaced)?;
        let plans = run.committer.prepare_unless_stopped(&done.receipts, &self.stop).await?;
        self.check_stopped()?;

        let mut rows = BTreeMap::new();
        for receipt in &done.receipts {
            *rows.entry(receipt.output().to_owned()).or_default() += receipt.rows();
        }
        Ok(Commit { plans, state, rows, counters: done.counters })
    }

    async fn commit(&self, run: &mut OpenRun, commit: Commit) -> Report {
        let sequence = run.records.sequence;
        let (decision, cause) = match self.journal.decide(sequence, Verdict::Commit(commit)).await {
            Ok(decision) => (Ok(decision), taken_over()),
            // The commit may have landed, or may yet. Only an abort that wins the same key rules that out.
            Err(cause) => {
                without!(ReadBackAfterError, return self.abort(run, Some(cause)).await);
                (self.journal.decide(sequence, abort_for(Some(&cause))).await, cause)
            }
        };
        match decision {
            Ok(Decision::Stands(verdict)) => {
                run.records.outcome = Some(verdict);
                self.finish(run, &[]).await.or_failed_by(cause)
            }
            Ok(Decision::Forgotten) => {
                self.undo_unrecorded(run).await;
                let cause = "this process was paused for so long that the journal has forgotten its run";
                self.unknown(
                    run,
                    Error::refused(cause),
                    "another process has finished or undone it; look at the outputs",
                )
            }
            Err(_) => {
                without!(NoUndoWhileUnknown, self.undo_unrecorded(run).await);
                self.unknown(run, cause, "nothing was undone; recover the job when the journal can be reached")
            }
        }
    }

    /// Only a run's own driver proposes to commit it, so one that never did knows the outcome without the journal.
    async fn abort(&self, run: &mut OpenRun, cause: Option<Error>) -> Report {
        let cause = if self.has_lost_lock() { Some(taken_over()) } else { cause };
        let proposal = abort_for(cause.as_ref());
        let mut decision = self.journal.decide(run.records.sequence, proposal.clone()).await;
        if decision.as_ref().is_err_and(|error| error.kind() == ErrorKind::Refused) {
            // The journal's disk may be full of what this run staged.
            self.undo_unrecorded(run).await;
            decision = self.journal.decide(run.records.sequence, proposal.clone()).await;
        }
        let mut report = if let Ok(Decision::Stands(_)) = decision {
            run.records.outcome = Some(proposal);
            self.finish(run, &[]).await
        } else {
            self.undo_unrecorded(run).await;
            Report::of(&self.job.name, &RunRecords { outcome: Some(proposal), ..run.records.clone() })
        };
        report.error = cause;
        report
    }

    fn unknown(&self, run: &OpenRun, cause: Error, help: &str) -> Report {
        let error = cause.prefixed("the run's outcome is unknown").with_kind(ErrorKind::Unfinished).with_help(help);
        Report {
            outcome: Outcome::Unfinished,
            error: Some(error),
            note: None,
            ..Report::of(&self.job.name, &run.records)
        }
    }

    pub(super) fn context_of(&self, run: &RunRecords) -> RunContext {
        let store = self.journal.store().clone();
        let context = RunContext::new(&self.job.name, self.journal.id(), run.sequence, &run.begin.run, store);
        RunContext { lease: self.job.lease, ..context }
    }

    fn check_stopped(&self) -> Result<()> {
        if self.stop.is_cancelled() { Err(Error::stopped()) } else { Ok(()) }
    }
}

fn abort_for(cause: Option<&Error>) -> Verdict {
    Verdict::Abort { reason: cause.map(Error::headline) }
}

fn taken_over() -> Error {
    Error::refused("another process took this one for dead, and aborted its run")
        .with_help("if this process was only slow or paused, give the job a longer `lease`")
}
