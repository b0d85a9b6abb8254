//! For a check: whether the next incremental run would be refused.

use std::collections::BTreeMap;

use super::file_changes::Committed;
use super::outputs::OutputPlanner;
use super::planner::identify_lookups;
use crate::dag::{Dag, Work};
use crate::output::GroupMember;
use crate::state::{FingerprintCache, Graph, Ledger};
use crate::table::Tables;
use crate::{Result, RunOptions};

/// It reads no rows, so a lookup that lists no files is taken for unchanged.
pub(crate) async fn preflight(dag: &Dag, members: &[GroupMember], tables: &Tables, ledger: &Ledger) -> Result<()> {
    let graph = &Graph::new(tables);
    let committed = Committed { dag, members, ledger, graph };
    let (mut file_changes, mut prints) = (BTreeMap::new(), FingerprintCache::default());
    let mut lookups = identify_lookups(dag, &BTreeMap::new(), &mut prints).await?;
    for (index, node) in dag.nodes.iter().enumerate() {
        let Work::Read { discovery, lookup, .. } = &node.work else { continue };
        if !discovery.lists_inputs() {
            lookups.remove(&index);
        } else if !lookup {
            file_changes.insert(index, committed.compare(index, None, &mut prints).await?);
        }
    }
    let (options, none) = (&RunOptions::new(), vec![false; members.len()]);
    let (file_changes, lookups, abandoned) = (&file_changes, &lookups, none.clone());
    OutputPlanner {
        dag,
        members,
        tables,
        graph,
        file_changes,
        lookups,
        options,
        abandoned,
        moved_with_rows: none,
        kept: vec![None; members.len()],
    }
    .work()
    .map(drop)
}
