//! What a run that reads all its input leaves for the incremental runs that may follow it.

use std::collections::BTreeMap;

use super::definitions::parts_of;
use super::graph::{GRAPH, Graph, OutputId, OutputRecord};
use super::news::Prints;
use super::planner::identify_lookups;
use crate::Result;
use crate::commit::ReadyRun;
use crate::dag::{Dag, Work};
use crate::output::{GroupMember, Mode, Partitioning};
use crate::runtime::{Gate, Pass, Traces};
use crate::state::{StateChanges, Tables};

/// Records what makes the rows that the run adds. It does not trace files to partitions, so the next incremental run
/// builds them all, but it does note the partitions of outputs that incremental runs have been keeping.
pub(crate) async fn plan_plain_records(tables: &Tables, ready: &mut ReadyRun) -> Result<()> {
    let (dag, mut graph) = (&Dag::clone(&ready.dag).with_program_digests(tables).await?, Graph::new(tables));
    let (mut records, mut gates, mut lookups) = (Vec::new(), Vec::new(), None);
    let can_go_on = dag.nodes.iter().any(|node| match &node.work {
        Work::Read { discovery, lookup: false, .. } => discovery.lists_inputs() || discovery.has_news.is_some(),
        _ => false,
    });
    for (feed, member) in dag.feeds.iter().zip(&ready.members) {
        let id = OutputId::of(member);
        let is_of_lookups = feed.from.iter().all(|port| dag.nodes[port.node].is_lookup);
        if can_go_on && (member.mode == Mode::Append || (member.mode == Mode::Upsert && !is_of_lookups)) {
            let lookups = match &mut lookups {
                Some(lookups) => lookups,
                none => none.insert(listed_lookups(dag).await),
            };
            records.push((id.clone(), OutputRecord { parts: parts_of(dag, feed, lookups)?, ..Default::default() }));
        }
        let is_kept = member.mode == Mode::ReplacePartitions
            && graph.is_partitioned_as(&id, feed)?
            && Partitioning::new(&feed.partition_by, &feed.schema).is_ok();
        gates.push(if is_kept { Gate::Noted } else { Gate::Open { withheld: Default::default() } });
    }
    graph.set_outputs(records.iter().map(|(id, record)| (id, record)))?;
    ready.briefing.pass = gates.contains(&Gate::Noted).then(|| Pass::of_everything(dag, gates));
    ready.changes.entry(GRAPH.to_owned()).or_default().merge(graph.changes);
    Ok(())
}

/// The identities of the lookups that are files. A plain run does not depend on them, so it does without on an error.
async fn listed_lookups(dag: &Dag) -> BTreeMap<usize, String> {
    let mut lookups = identify_lookups(dag, &BTreeMap::new(), &mut Prints::default()).await.unwrap_or_default();
    lookups
        .retain(|&node, _| matches!(&dag.nodes[node].work, Work::Read { discovery, .. } if discovery.lists_inputs()));
    lookups
}

/// Adds the partitions that the run wrote to those that a later one removes if their input is gone.
pub(crate) fn note_partitions(members: &[GroupMember], traces: &Traces, changes: &mut StateChanges) {
    let mut graph = Graph::new(&Tables::default());
    for (&output, trace) in &traces.outputs {
        let id = OutputId::of(&members[output]);
        trace.written.iter().for_each(|key| graph.set_partition(&id, key, true));
    }
    changes.entry(GRAPH.to_owned()).or_default().merge(graph.changes);
}
