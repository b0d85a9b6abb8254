//! What each source asks to have remembered, in the table `source/<vertex>`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::dag::{Dag, Work, split_input};
use crate::options::RunKind;
use crate::output::GroupMember;
use crate::source::Since;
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

/// A source's tables share its own.
pub(crate) fn source_table(vertex: &str) -> String {
    format!("source/{}", split_input(vertex).0)
}

fn key(what: &str, vertex: &str) -> String {
    vertex.split_once('.').map_or_else(|| what.to_owned(), |(_, table)| format!("{what}/{table}"))
}

/// Where the last commit left a source and its tables.
pub(crate) fn since_of(tables: &Tables, vertex: &str) -> Result<Since> {
    let (table, prefix) = (tables.get(&source_table(vertex)), format!("{MEMORY}/"));
    let mut since =
        Since { memory: table.get(MEMORY.as_bytes()).map(|memory| decode(memory)).transpose()?, ..Since::start() };
    for (key, memory) in table.with_prefix(prefix.as_bytes()) {
        since.tables.insert(String::from_utf8_lossy(&key[prefix.len()..]).into_owned(), decode(memory)?);
    }
    Ok(since)
}

pub(crate) fn position_of(tables: &Tables, vertex: &str) -> Result<Option<Position>> {
    tables.get(&source_table(vertex)).get(key(POSITION, vertex).as_bytes()).map(|position| decode(position)).transpose()
}

pub(crate) fn remembering(vertex: &str, memory_json: Vec<u8>) -> Changes {
    let mut changes = Changes::default();
    changes.put(key(MEMORY, vertex), memory_json);
    changes
}

/// The changes that commit what the sources discovered.
pub(crate) fn remember_sources(dag: &Dag, members: &[GroupMember], run_kind: RunKind) -> Result<StateChanges> {
    let mut all = StateChanges::new();
    for (index, node) in dag.nodes.iter().enumerate() {
        let Work::Read { discovery, lookup: false, .. } = &node.work else { continue };
        let mut changes = discovery
            .memory
            .as_ref()
            .map(encode)
            .transpose()?
            .map(|memory| remembering(&node.name, memory))
            .unwrap_or_default();
        if discovery.has_new_rows.is_some() {
            let fed = dag.fed_by(index).into_iter().zip(members).filter(|(is_fed, _)| *is_fed);
            let destinations = fed.map(|(_, member)| member.ledger_name()).collect();
            changes.put(
                key(POSITION, &node.name),
                encode(&Position { destinations, is_incremental: run_kind != RunKind::Full })?,
            );
        }
        all.entry(source_table(&node.name)).or_default().merge(changes);
    }
    Ok(all)
}
