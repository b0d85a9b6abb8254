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
use crate::graph::Graph;
use crate::output::{GroupMember, Replaced, RunContext, merge_replaced};
use crate::runtime::{Briefing, RunInputs, Schedule, run_tasks};
use crate::state::{Ledger, StateChanges, Tables, merge_changes};
use crate::store::Store;
use crate::testing::fail_point;
use crate::{Error, ErrorKind, Event, Job, Outcome, Output, Phase, Report, Result, RunOptions};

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
            Ok((history, journal)) => Ok(Self { job, journal, history, stop, lock, tables: None }),
            Err(error) => {
                lock.release().await;
                Err(error)
            }
        }
    }

    pub(crate) async fn release(self) {
        self.lock.release().await;
    }

    /// The state's tables as the latest commit left them. They are read once, and then kept up to date.
    pub(crate) async fn tables(&mut self) -> Result<Tables> {
        let Some((sequence, commit)) = self.history.latest_commit().and_then(|run| Some((run.sequence, run.commit()?)))
        else {
            return Ok(Tables::default());
        };
        let tables = match self.tables.take() {
            Some((warm, tables)) if warm == sequence => tables,
            _ => Tables::load(&self.journal, sequence, &commit.state.tables).await?,
        };
        self.tables = Some((sequence, tables.clone()));
        Ok(tables)
    }

    /// Takes a run through the commit. An error means that it never began; otherwise the report says how it ended.
    pub(crate) async fn run(
        &mut self,
        id: &str,
        ready: ReadyRun,
        ledger: Ledger,
        options: &RunOptions,
    ) -> Result<Report> {
        let preloading = GroupMember::preloading(ready.members.iter()).map(|member| member.number);
        let parallelism = self.job.start_engine(self.job.limits.parallelism).await?;
        let scheduling = Schedule::new(ready.dag.clone(), parallelism, preloading);
        let schedule = self.job.unless_stopped(scheduling).await?;
        let tables = self.tables().await?.without_cleared(&ready.changes);
        let mut run = self.begin(id, &ready, options).await?;
        let inputs = RunInputs { schedule, briefing: ready.briefing, tables, cluster: self.job.cluster.clone() };
        let report = match self.stage_and_prepare(&mut run, inputs, ready.changes, ready.replaced, ledger).await {
            Ok(commit) if options.dry_run => self.abort(&mut run, None).await.with_totals(&commit),
            Ok(commit) => self.commit(&mut run, commit).await,
            // A stop cuts retries short, and the error that they were for is then not the cause.
            Err(cause) if cause.kind() == ErrorKind::Transient && self.stop.is_cancelled() => {
                self.abort(&mut run, Some(Error::stopped())).await
            }
            Err(cause) => self.abort(&mut run, Some(cause)).await,
        };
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
        let context = self.context_of(&records);
        let committer =
            MultipleOutputsCommitter::for_new_run(&context, &ready.members, &ready.outputs, self.job.host.clone());
        Ok(OpenRun { records, context, committer })
    }

    async fn stage_and_prepare(
        &mut self,
        run: &mut OpenRun,
        inputs: RunInputs,
        mut changes: StateChanges,
        mut replaced: Replaced,
        mut ledger: Ledger,
    ) -> Result<Commit> {
        let Job { host, observer, limits, .. } = self.job;
        let (dag, (tasks, size)) = (inputs.schedule.dag.clone(), inputs.schedule.totals());
        let graph = Graph::new(&self.job.name, &dag, &self.job.outputs);
        observer.notify(&Event::Planned { run: &run.records.begin.run, graph: &graph, tasks, size });
        observer.notify(&Event::Phase(Phase::Running));
        run.committer.setup_unless_stopped(&self.stop).await?;
        let (stop, (early_receipts, accepted)) = (self.stop.child_token(), mpsc::unbounded_channel());
        let targets = run.committer.targets();
        let tasks = run_tasks(inputs, &run.context, targets, *limits, early_receipts, (host, observer, &stop));
        let done = preload_during(tasks, accepted, &mut run.committer, &stop).await?;

        observer.notify(&Event::Phase(Phase::Preparing));
        self.job.unless_stopped(ledger.record(&run.records, &dag, &done.fingerprints)).await?;
        merge_changes(&mut changes, done.changes);
        let committed = self.tables.take().map(|(_, tables)| tables).unwrap_or_default();
        let (mut state, tables) = futures::try_join!(
            ledger.store(&self.journal, &run.records),
            committed.store(changes, &self.journal, &run.records)
        )?;
        state.tables = tables.files();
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
        let lost_lease = self.stop.is_cancelled() && !self.job.stop.is_cancelled();
        let cause = if lost_lease { Some(taken_over()) } else { cause };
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
