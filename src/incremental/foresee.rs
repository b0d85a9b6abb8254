//! For a check: whether the next incremental run would be refused.

use std::collections::BTreeMap;

use super::graph::Graph;
use super::news::Committed;
use super::planner::identify_lookups;
use super::work::Assessment;
use crate::dag::{Dag, Work};
use crate::output::GroupMember;
use crate::state::{FingerprintCache, Ledger, Tables};
use crate::{Result, RunOptions};

/// It reads no rows, so a lookup that lists no files is taken for unchanged.
pub(crate) async fn foresee(dag: &Dag, members: &[GroupMember], tables: &Tables, ledger: &Ledger) -> Result<()> {
    let graph = &Graph::new(tables);
    let committed = Committed { dag, members, ledger, graph };
    let (mut news, mut prints) = (BTreeMap::new(), FingerprintCache::default());
    let mut lookups = identify_lookups(dag, &BTreeMap::new(), &mut prints).await?;
    for (index, node) in dag.nodes.iter().enumerate() {
        let Work::Read { discovery, lookup, .. } = &node.work else { continue };
        if !discovery.lists_inputs() {
            lookups.remove(&index);
        } else if !lookup {
            news.insert(index, committed.compare(index, None, &mut prints).await?);
        }
    }
    let (options, none) = (&RunOptions::new(), vec![false; members.len()]);
    let (news, lookups, abandoned) = (&news, &lookups, none.clone());
    Assessment {
        dag,
        members,
        tables,
        graph,
        news,
        lookups,
        options,
        abandoned,
        moved_with_rows: none,
        kept: vec![None; members.len()],
    }
    .work()
    .map(drop)
}
