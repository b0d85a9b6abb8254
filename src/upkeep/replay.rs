//! Plans a run that takes quarantined rows through the job again.
//!
//! A row goes on from the vertex that rejected it, since the outputs before that have it already. In the same commit each
//! quarantine loses the replayed rows, and gains those that are rejected again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::edits::Edits;
use super::quarantine::{Quarantine, Sorting};
use super::{Upkeep, graph};
use crate::commit::{Driver, Planned};
use crate::dag::Feed;
use crate::error::catch_panic;
use crate::incremental::narrow;
use crate::input::{SortSpace, SpillFolder};
use crate::options::RunKind;
use crate::output::Replaced;
use crate::rows::rejected_schema;
use crate::runtime::{Gate, Pass, TaskConfig};
use crate::spec::JobSpec;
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
    let Upkeep { dag, members, reconciliation } = Upkeep::begin(job, driver, true).await?;
    let space =
        SortSpace { memory: job.limits.memory / 8, folder: Arc::new(SpillFolder::for_attempt(&job.host.new_id())) };
    let quarantines = Quarantine::read_all(job, &dag, &members, &space).await?;
    let edits = options.edited.as_ref().map(Edits::new).transpose()?;
    let sorted = Sorting::new(&dag, &driver.journal, &quarantines, edits, space).await?.sort(quarantines)?;
    sorted.warnings.iter().for_each(|warning| job.observer.warn(warning));
    if sorted.entries.is_empty() {
        return Ok(Planned::NothingNew("nothing to replay: the quarantine has no such row".to_owned()));
    }

    let (mut replay, mut replaced, mut outputs) =
        (sorted.replay, Replaced::new(), Vec::from_iter(dag.feeds.iter().map(Feed::to_output)));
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

    let task_config = TaskConfig::new(RunKind::Incremental, job.host.now());
    let task_config = TaskConfig { pass: Some(pass), replay: Some(Arc::new(replay)), ..task_config };
    Ok(Upkeep { dag, members, reconciliation }.ready(outputs, &taking_part, task_config, replaced))
}
