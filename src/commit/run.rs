//! A new run, step by step: begin, stage, prepare, and propose an outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::Driver;
use super::deletions::{PreparedRun, count_deleted};
use super::strategy::{RunStrategy, StateUpdate};
use crate::constraints::VERDICTS;
use crate::dag::{Dag, Work};
use crate::error::catch_panic;
use crate::journal::{Begin, Commit, Provenance, RunRecords, State};
use crate::options::RunKind;
use crate::output::{GroupMember, Mode, MultipleOutputsCommitter, Replaced, RunContext, merge_replaced};
use crate::reconcile::Reconciliation;
use crate::runtime::{Schedule, TaskConfig, TasksDone};
use crate::state::{Ledger, LedgerEntries, move_verdicts};
use crate::table::{StateChanges, Tables, merge_changes};
use crate::{Error, ErrorKind, Event, Outcome, Output, Phase, Report, Result, RunOptions};

/// What a planner decided.
pub(crate) enum Planned {
    Ready(Box<ReadyRun>),
    /// With the reason.
    NothingNew(String),
    /// With what has to appear before the job can be planned.
    Waiting(String),
}

/// A checked job with its destinations. `dag` and `task_config` are those of its first pass.
pub(crate) struct ReadyRun {
    pub(crate) dag: Arc<Dag>,
    pub(crate) outputs: Vec<(Output, SchemaRef)>,
    pub(crate) members: Vec<GroupMember>,
    pub(crate) task_config: TaskConfig,
    /// The driver's own changes to the state. Those of the tasks follow them.
    pub(crate) changes: StateChanges,
    pub(crate) entries: LedgerEntries,
    pub(crate) reconciliation: Reconciliation,

    /// The partitions that the driver knows to replace. The tasks may name more.
    pub(crate) replaced: Replaced,
    pub(crate) strategy: Box<dyn RunStrategy>,
    /// By source, how much is left for later epochs.
    pub(crate) backlog: BTreeMap<String, u64>,
}

/// A run that is being taken to its end, by its own driver or by a recovery.
pub(super) struct OpenRun {
    pub(super) records: RunRecords,
    pub(super) context: RunContext,
    pub(super) committer: MultipleOutputsCommitter,
}

impl Driver<'_> {
    /// Takes a run through the commit. An error means that it never began; otherwise the report says how it ended.
    pub(crate) async fn run(&mut self, id: &str, ready: ReadyRun, options: &RunOptions) -> Result<Report> {
        let schedule = self.schedule(ready.dag.clone(), &ready.members, &ready.task_config).await?;
        let tables = self.tables().await?;
        self.skip_to(ready.reconciliation.least_sequence).await?;
        let restarts = self.restarts(&ready, options).await?;
        let (mut run, dag) = (self.begin(id, &ready, options).await?, ready.dag.clone());
        let report = match self.stage_and_prepare(&mut run, ready, schedule, tables, restarts).await {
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
        if report.outcome == Outcome::Committed {
            self.stop.run_until_cancelled(acknowledge(&dag)).await;
        }
        Ok(report)
    }

    /// As in [`Provenance`].
    async fn restarts(&self, ready: &ReadyRun, options: &RunOptions) -> Result<BTreeMap<String, bool>> {
        let mut restarts = BTreeMap::new();
        for (member, output) in ready.members.iter().zip(&ready.reconciliation.outputs) {
            let is_empty = match (&output.restore, member.mode) {
                _ if output.unknown.is_some() => false,
                (Some(restore), _) => restore.kept == 0,
                (None, _) if !self.starts_over && self.history.latest_commit().is_some() => continue,
                (None, Mode::Append) => !options.force || !self.job.holds_earlier_rows(member).await?,
                (None, _) => !self.starts_over,
            };
            restarts.insert(member.name.clone(), is_empty);
        }
        Ok(restarts)
    }

    async fn begin(&self, id: &str, ready: &ReadyRun, options: &RunOptions) -> Result<OpenRun> {
        self.check_stopped()?;
        let begin = Begin {
            run: id.to_owned(),
            time: self.job.host.now().into(),
            key: options.key.clone(),
            dry_run: options.dry_run,
            outputs: ready.members.clone(),
            next: None,
        };
        let records = RunRecords::begun(self.history.next_sequence(), begin);
        self.journal.begin(records.sequence, &records.begin).await?;
        let is_replay = ready.task_config.replay.is_some();
        let is_incremental = ready.task_config.run_kind != RunKind::Full && !is_replay;
        let is_epoch = ready.task_config.run_kind == RunKind::Epoch;
        let context = RunContext {
            is_incremental,
            is_epoch,
            is_dry_run: options.dry_run,
            may_be_stale: is_replay && !options.force,
            ..self.context_of(&records)
        };
        let committer =
            MultipleOutputsCommitter::for_new_run(&context, &ready.members, &ready.outputs, self.job.host.clone());
        Ok(OpenRun { records, context, committer })
    }

    async fn stage_and_prepare(
        &mut self,
        run: &mut OpenRun,
        mut ready: ReadyRun,
        schedule: Schedule,
        tables: Tables,
        restarts: BTreeMap<String, bool>,
    ) -> Result<Commit> {
        let ledger = Ledger::new(&tables, &self.journal, &self.history)?;
        for files in [&ready.entries.files, &ready.strategy.files_to_record()] {
            move_verdicts(&ready.dag, files, &tables, &mut ready.changes);
        }
        let mut seen_by_tasks = tables.without_cleared(&ready.changes);
        seen_by_tasks.preview(&ready.changes, VERDICTS);
        drop(tables);
        let mut done = self.stage(run, &mut ready, schedule, seen_by_tasks).await?;

        self.job.observer.notify(&Event::Phase(Phase::Preparing));
        let mut replaced = std::mem::take(&mut ready.replaced);
        let (dag, members, run_kind) = (ready.dag.clone(), ready.members.clone(), ready.task_config.run_kind);
        let (replay, is_compaction) = (ready.task_config.replay.clone(), ready.task_config.is_compaction);
        let redeliveries = self.job.unless_stopped(ready.strategy.redeliveries(&done)).await?;
        let state = self.store_state(&run.records, ready, ledger, &mut done).await?;
        merge_replaced(&mut replaced, done.replaced);
        run.committer.replace_partitions(&replaced)?;
        let plans = run.committer.prepare_unless_stopped(&done.receipts, &self.stop).await?;
        self.check_stopped()?;

        let (mut rows, mut marked_cells) = (BTreeMap::new(), BTreeMap::new());
        for receipt in &done.receipts {
            *rows.entry(receipt.output().to_owned()).or_default() += receipt.rows();
            *marked_cells.entry(receipt.output().to_owned()).or_default() += receipt.marked_cells;
        }
        marked_cells.retain(|_, cells| *cells > 0);
        for (output, unchanged) in plans.iter().flat_map(|plan| &plan.unchanged) {
            rows.entry(output.clone()).and_modify(|rows: &mut u64| *rows = rows.saturating_sub(*unchanged));
        }
        let mut deleted = count_deleted(&members, &plans, (&rows, &replaced), &self.history);
        let provenance = Provenance {
            files: done.files,
            layouts: done.rejects.layouts(),
            restarts,
            is_replay: replay.is_some(),
            is_compaction,
        };
        if let Some(replay) = &replay {
            replay.count_deleted(&mut deleted);
        }
        let commit =
            Commit { plans, state, rows, deleted, marked_cells, counters: done.counters, provenance: Some(provenance) };
        if replay.is_some() || is_compaction {
            return Ok(commit);
        }
        let prepared = PreparedRun {
            vertices: &self.job.vertices,
            dag: &dag,
            members: &members,
            run_kind,
            history: &self.history,
            commit: &commit,
            rejects: &done.rejects,
            redeliveries: &redeliveries,
        };
        prepared.check_deletions()?;
        Ok(commit)
    }

    /// Writes the state that the run leaves if it commits.
    async fn store_state(
        &mut self,
        run: &RunRecords,
        ReadyRun { dag, members, mut changes, mut entries, mut reconciliation, strategy, .. }: ReadyRun,
        ledger: Ledger,
        done: &mut TasksDone,
    ) -> Result<State> {
        entries.files.extend(strategy.files_to_record());
        let is_bad_file = |source: &str, location: &str| done.rejects.is_bad_file(source, location);
        let recording =
            ledger.record((run, &dag, &done.counters), is_bad_file, &entries, &mut done.fingerprints, &mut changes);
        self.job.unless_stopped(recording).await?;
        strategy.record(StateUpdate {
            dag: &dag,
            members: &members,
            files: &entries.files,
            done,
            reconciliation: &mut reconciliation,
            changes: &mut changes,
            observer: &self.job.observer,
        })?;
        let changes_rows = |member: &GroupMember| {
            member.mode.rebuilds() && !dag.feeds[member.number].is_partial_mirror()
                || done.replaced.get(&member.name).is_some_and(|partitions| !partitions.is_empty())
                || done.receipts.iter().any(|receipt| receipt.output() == member.name && receipt.rows() > 0)
        };
        reconciliation.record(run, changes_rows, &mut changes)?;
        merge_changes(&mut changes, std::mem::take(&mut done.changes));
        Ok(State { tables: self.store_tables(changes, run).await? })
    }

    fn check_stopped(&self) -> Result<()> {
        if self.stop.is_cancelled() { Err(Error::stopped()) } else { Ok(()) }
    }
}

/// A source that is not told learns it from the next run.
async fn acknowledge(dag: &Dag) {
    for node in dag.nodes.iter().filter(|node| !node.is_table) {
        if let Work::Read { source, discovery, lookup: false } = &node.work
            && let Err(error) = catch_panic(source.acknowledge(discovery)).await
        {
            tracing::debug!("{} was not told of the commit: {}", node.place(), error.headline());
        }
    }
}
