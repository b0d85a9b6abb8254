//! What differs between a full and an incremental run, once it has begun.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::tasks::PassRunner;
use crate::Result;
use crate::dag::Dag;
use crate::events::Observer;
use crate::output::GroupMember;
use crate::reconcile::Reconciliation;
use crate::runtime::{Schedule, TasksDone};
use crate::state::SourceFiles;
use crate::table::StateChanges;

#[async_trait]
pub(crate) trait RunStrategy: Send + Sync {
    /// Runs the tasks of the `first` pass through the DAG, and of any later ones.
    async fn run_passes(&mut self, first: Schedule, runner: &mut PassRunner<'_>) -> Result<TasksDone> {
        runner.run(first).await
    }

    /// What takes the place of the rows that rebuilt partitions lose.
    async fn redeliveries(&self, _done: &TasksDone) -> Result<Vec<Redelivery>> {
        Ok(Vec::new())
    }

    /// By the source's node, the files that the ledger must record beside those that planning named.
    fn files_to_record(&self) -> BTreeMap<usize, SourceFiles> {
        BTreeMap::new()
    }

    /// Adds what the next run needs to the state.
    fn record(self: Box<Self>, update: StateUpdate<'_>) -> Result<()>;
}

/// A run whose tasks have ended, and the changes to the state that it will commit.
pub(crate) struct StateUpdate<'a> {
    pub(crate) dag: &'a Dag,
    pub(crate) members: &'a [GroupMember],
    pub(crate) files: &'a BTreeMap<usize, SourceFiles>,
    /// It has the fingerprints of all those files.
    pub(crate) done: &'a mut TasksDone,
    pub(crate) reconciliation: &'a mut Reconciliation,
    pub(crate) changes: &'a mut StateChanges,
    pub(crate) observer: &'a Observer,
}

/// What one source delivers anew to one output whose partitions are rebuilt.
pub(crate) struct Redelivery {
    pub(crate) output: String,
    /// Its node.
    pub(crate) source: usize,
    /// The locations of the changed files that had given the output rows.
    pub(crate) files: Vec<String>,
    /// Whether all the rows that the source gave showed their file.
    pub(crate) is_counted_by_file: bool,
    /// Whether the run read no row of the source, there is none in its other files, and there may have been some.
    pub(crate) has_no_other_rows: bool,
}
