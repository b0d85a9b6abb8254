//! Plans the runs that read no input, and leave the sources' files and positions as they are: replays and compactions.

mod compaction;
mod edits;
mod graph;
mod quarantine;
mod replay;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use self::compaction::plan_compaction;
pub use self::replay::ReplayOptions;
pub(crate) use self::replay::plan_replay;
use crate::commit::{Driver, Planned, ReadyRun, RunStrategy, StateUpdate};
use crate::dag::Dag;
use crate::incremental::resolve_as_committed;
use crate::output::{GroupMember, Output, Replaced};
use crate::reconcile::{Reconciliation, compare_with_outputs};
use crate::runtime::TaskConfig;
use crate::spec::JobSpec;
use crate::state::{Ledger, LedgerEntries};
use crate::table::StateChanges;
use crate::{Error, Place, Result, RunOptions};

struct Upkeep {
    dag: Dag,
    members: Vec<GroupMember>,
    reconciliation: Reconciliation,
}

impl Upkeep {
    /// Refuses outputs that are not as the journal says.
    async fn begin(job: &JobSpec, driver: &mut Driver<'_>, needs_lookups: bool) -> Result<Self> {
        let tables = driver.tables().await?;
        let dag = resolve_as_committed(job, &tables, needs_lookups).await?;
        let members = job.find_members(&dag).await?;
        // The next run makes up for it only while that commit is the latest.
        let latest = driver.history.latest_commit();
        if let Some(member) = members.iter().find(|member| latest.is_some_and(|run| run.has_abandoned(&member.name))) {
            return Err(Error::refused("the latest run gave it up")
                .with_help("run the job first")
                .at(Place::Output(member.name.clone())));
        }
        let (mut ledger, unforced) = (Ledger::new(&tables, &driver.journal, &driver.history)?, RunOptions::new());
        let reconciliation =
            compare_with_outputs(job, (&dag, &members), driver.committed(&tables), &mut ledger, (&unforced, true))
                .await?;
        Ok(Self { dag, members, reconciliation })
    }

    /// The DAG feeds only the outputs of these numbers.
    fn ready(
        mut self,
        outputs: Vec<Output>,
        taking_part: &[usize],
        task_config: TaskConfig,
        replaced: Replaced,
    ) -> Planned {
        fn only<T>(all: Vec<T>, places: &[usize]) -> Vec<T> {
            all.into_iter().enumerate().filter(|(place, _)| places.contains(place)).map(|(_, one)| one).collect()
        }
        self.reconciliation.keep_only(|outputs| only(outputs, taking_part));
        let members = only(self.members, taking_part)
            .into_iter()
            .enumerate()
            .map(|(number, member)| GroupMember { number, ..member });
        Planned::Ready(Box::new(ReadyRun {
            outputs: only(outputs, taking_part)
                .into_iter()
                .zip(self.dag.feeds.iter().map(|feed| feed.schema.clone()))
                .collect(),
            members: members.collect(),
            dag: Arc::new(self.dag),
            task_config,
            changes: StateChanges::new(),
            entries: LedgerEntries::default(),
            reconciliation: self.reconciliation,
            replaced,
            strategy: Box::new(UpkeepRun),
            backlog: BTreeMap::new(),
        }))
    }
}

struct UpkeepRun;

impl RunStrategy for UpkeepRun {
    /// Leaves out the counters of the nodes that were added.
    fn record(self: Box<Self>, update: StateUpdate<'_>) -> Result<()> {
        update.done.counters.retain(|vertex| !vertex.contains('.'));
        Ok(())
    }
}
