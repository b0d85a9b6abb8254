//! What each source asks to have remembered, in the table `source/<vertex>`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::dag::{Dag, Work};
use crate::options::RunKind;
use crate::output::{GroupMember, Payload};
use crate::table::{Changes, StateChanges, Tables, decode, encode};

const MEMORY: &str = "memory";
const POSITION: &str = "position";

/// Who got the rows up to the position of a source that resumes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) destinations: BTreeSet<String>,
    /// Whether the run that left it read only what was new.
    pub(crate) is_incremental: bool,
}

pub(crate) fn source_table(vertex: &str) -> String {
    format!("source/{vertex}")
}

pub(crate) fn memory_of(tables: &Tables, vertex: &str) -> Result<Option<Payload>> {
    tables.get(&source_table(vertex)).get(MEMORY.as_bytes()).map(|memory| decode(memory)).transpose()
}

pub(crate) fn position_of(tables: &Tables, vertex: &str) -> Result<Option<Position>> {
    tables.get(&source_table(vertex)).get(POSITION.as_bytes()).map(|position| decode(position)).transpose()
}

pub(crate) fn remembering(memory_json: Vec<u8>) -> Changes {
    let mut changes = Changes::default();
    changes.put(MEMORY, memory_json);
    changes
}

/// The changes that commit what the sources discovered.
pub(crate) fn remember_sources(dag: &Dag, members: &[GroupMember], run_kind: RunKind) -> Result<StateChanges> {
    let mut all = StateChanges::new();
    for (index, node) in dag.nodes.iter().enumerate() {
        let Work::Read { discovery, lookup: false, .. } = &node.work else { continue };
        let mut changes = discovery.memory.as_ref().map(encode).transpose()?.map(remembering).unwrap_or_default();
        if discovery.has_new_rows.is_some() {
            let fed = dag.feeds.iter().zip(members).filter(|(feed, _)| dag.upstream_of(feed)[index]);
            let destinations = fed.map(|(_, member)| member.ledger_name()).collect();
            changes.put(POSITION, encode(&Position { destinations, is_incremental: run_kind != RunKind::Full })?);
        }
        all.insert(source_table(&node.name), changes);
    }
    Ok(all)
}
