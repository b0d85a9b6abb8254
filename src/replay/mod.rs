//! Plans a run that takes quarantined rows through the job again.
//!
//! A row goes on from the vertex that rejected it, since the outputs before that have it already. In the same commit each
//! quarantine loses the replayed rows, and gains those that are rejected again.

mod edits;
mod graph;
mod quarantine;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;

use self::edits::Edits;
use self::quarantine::{Quarantine, Sorting};
use crate::commit::{Driver, Planned, ReadyRun, RunStrategy, StateUpdate};
use crate::error::catch_panic;
use crate::incremental::{narrow, resolve_as_committed};
use crate::input::{SortSpace, SpillFolder};
use crate::options::RunKind;
use crate::output::{GroupMember, Replaced};
use crate::reconcile::compare_with_outputs;
use crate::rows::rejected_schema;
use crate::runtime::{Gate, Pass, TaskConfig};
use crate::spec::JobSpec;
use crate::state::{Ledger, LedgerEntries};
use crate::table::StateChanges;
use crate::{Result, RunOptions};

/// How a replay differs from the default.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ReplayOptions {
    edited: Option<RecordBatch>,
    pub(crate) run: RunOptions,
}

impl ReplayOptions {
    /// A replay of every quarantined row, as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replays only the rows of this copy of the quarantine, each with the `record` that it has there. They are found by
    /// `run`, `vertex`, `source` and `line`.
    pub fn edited(self, rows: RecordBatch) -> Self {
        Self { edited: Some(rows), ..self }
    }

    /// Lets a replayed row overwrite its key in an upsert that cannot tell which is the newer.
    pub fn force(self, force: bool) -> Self {
        Self { run: self.run.force(force), ..self }
    }

    /// Goes through prepare and then aborts.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { run: self.run.dry_run(dry_run), ..self }
    }
}

pub(crate) async fn plan_replay(job: &JobSpec, driver: &mut Driver<'_>, options: &ReplayOptions) -> Result<Planned> {
    let tables = driver.tables().await?;
    let dag = resolve_as_committed(job, &tables, true).await?;
    let members = job.find_members(&dag).await?;
    let mut ledger = Ledger::new(&tables, &driver.journal, &driver.history)?;
    let unforced = RunOptions::new();
    let comparing =
        compare_with_outputs(job, (&dag, &members), driver.committed(&tables), &mut ledger, (&unforced, true));
    let mut reconciliation = comparing.await?;

    let space =
        SortSpace { memory: job.limits.memory / 8, folder: Arc::new(SpillFolder::for_attempt(&job.host.new_id())) };
    let quarantines = Quarantine::read_all(job, &dag, &members, &space).await?;
    let edits = options.edited.as_ref().map(Edits::new).transpose()?;
    let sorted = Sorting::new(&dag, &driver.journal, &quarantines, edits, space).await?.sort(quarantines)?;
    sorted.warnings.iter().for_each(|warning| job.observer.warn(warning));
    if sorted.entries.is_empty() {
        return Ok(Planned::NothingNew("nothing to replay: the quarantine has no such row".to_owned()));
    }

    let (mut replay, mut replaced, mut outputs) = (sorted.replay, Replaced::new(), job.outputs.clone());
    let (mut members, mut kept) = (members, BTreeMap::new());
    for rewrite in sorted.rewrites {
        let (output, member) = (&mut outputs[rewrite.output], &mut members[rewrite.output]);
        (output.format, member.mode) = (rewrite.format.clone(), rewrite.format.mode());
        let destination = catch_panic(rewrite.format.destination(&job.name, &rejected_schema())).await;
        member.destination = destination.map_err(|error| error.at(output.place()))?;
        replaced.insert(member.name.clone(), rewrite.partitions);
        replay.deleted.insert(member.name.clone(), rewrite.deleted);
        kept.insert(rewrite.output, rewrite.kept);
    }
    let (mut dag, taking_part) = graph::rewire(job, &dag, sorted.entries, kept)?;
    let lookups: BTreeSet<usize> = (0..dag.nodes.len()).filter(|&node| dag.nodes[node].is_lookup).collect();
    let pass = Pass::new(&dag, 0, vec![Gate::Open { withheld: lookups }; dag.feeds.len()])?;
    for (node, &is_active) in dag.nodes.iter_mut().zip(&pass.active) {
        *node = narrow(node, is_active, None).await?;
    }

    fn only<T>(all: Vec<T>, places: &[usize]) -> Vec<T> {
        all.into_iter().enumerate().filter(|(place, _)| places.contains(place)).map(|(_, one)| one).collect()
    }
    reconciliation.keep_only(|outputs| only(outputs, &taking_part));
    let members =
        only(members, &taking_part).into_iter().enumerate().map(|(number, member)| GroupMember { number, ..member });
    let task_config = TaskConfig::new(RunKind::Incremental, job.host.now());
    Ok(Planned::Ready(Box::new(ReadyRun {
        outputs: dag.with_schemas(&only(outputs, &taking_part)),
        members: members.collect(),
        dag: Arc::new(dag),
        task_config: TaskConfig { pass: Some(pass), replay: Some(Arc::new(replay)), ..task_config },
        changes: StateChanges::new(),
        entries: LedgerEntries::default(),
        reconciliation,
        replaced,
        strategy: Box::new(ReplayRun),
        backlog: BTreeMap::new(),
    })))
}

struct ReplayRun;

impl RunStrategy for ReplayRun {
    /// A replay leaves the sources' positions and files as they are.
    fn record(self: Box<Self>, update: StateUpdate<'_>) -> Result<()> {
        update.done.counters.retain(|vertex| !vertex.contains('.'));
        Ok(())
    }
}
