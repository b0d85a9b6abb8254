//! What a run that reads all its input leaves for the incremental runs that may follow it.

use std::collections::{BTreeMap, BTreeSet};

use super::planner::identify_lookups;
use crate::Result;
use crate::commit::ReadyRun;
use crate::dag::{Dag, Work};
use crate::output::{GroupMember, Mode, Partitioning};
use crate::runtime::Traces;
use crate::state::{Definition, FingerprintCache, GRAPH, Graph, OutputId, OutputRecord, parts_of};
use crate::table::{StateChanges, Tables};

/// What makes each output's rows, as far as that shows without reading a table.
pub(crate) async fn full_run_definitions(dag: &Dag, tables: &Tables) -> Result<Vec<Definition>> {
    let dag = &dag.clone().with_program_digests(tables).await?;
    let lookups = listed_lookups(dag).await;
    dag.feeds.iter().map(|feed| parts_of(dag, feed, &lookups)).collect()
}

/// What made an output's latest rows, if the dependency graph has that.
pub(crate) fn committed_definition(tables: &Tables, member: &GroupMember) -> Result<Option<Definition>> {
    let record = Graph::new(tables).output(&OutputId::of(member))?;
    Ok(record.map(|record| record.parts).filter(|parts| !parts.is_empty()))
}

/// Records what makes the rows that the run adds. It does not trace files to partitions, so the next incremental run
/// builds them all. It gives the outputs that incremental runs have been keeping, whose partitions the run must note.
pub(crate) fn plan_full_run_records(
    tables: &Tables,
    definitions: &[Definition],
    ready: &mut ReadyRun,
) -> Result<BTreeSet<usize>> {
    let (dag, mut graph) = (&ready.dag, Graph::new(tables));
    let (mut records, mut traced) = (Vec::new(), BTreeSet::new());
    let can_go_on = dag.nodes.iter().any(|node| match &node.work {
        Work::Read { discovery, lookup: false, .. } => discovery.lists_inputs() || discovery.has_new_rows.is_some(),
        _ => false,
    });
    for ((feed, member), parts) in dag.feeds.iter().zip(&ready.members).zip(definitions) {
        let id = OutputId::of(member);
        let is_of_lookups = feed.from.iter().all(|port| dag.nodes[port.node].is_lookup);
        if can_go_on && (member.mode == Mode::Append || (member.mode == Mode::Upsert && !is_of_lookups)) {
            records.push((id.clone(), OutputRecord { parts: parts.clone(), ..Default::default() }));
        }
        let is_kept = member.mode == Mode::ReplacePartitions
            && graph.is_partitioned_as(&id, feed)?
            && Partitioning::new(&feed.partition_by, &feed.schema).is_ok();
        traced.extend(is_kept.then_some(member.number));
    }
    graph.set_outputs(records.iter().map(|(id, record)| (id, record)))?;
    ready.changes.entry(GRAPH.to_owned()).or_default().merge(graph.changes);
    Ok(traced)
}

/// The identities of the lookups that are files. A full run does not depend on them, so it does without on an error.
async fn listed_lookups(dag: &Dag) -> BTreeMap<usize, String> {
    let mut lookups =
        identify_lookups(dag, &BTreeMap::new(), &mut FingerprintCache::default()).await.unwrap_or_default();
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
