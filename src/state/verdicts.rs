//! Keeps the verdicts on a file's rows with the file when it is renamed.

use std::collections::BTreeMap;

use super::matching::{Base, Relation};
use super::recording::SourceFiles;
use crate::constraints::{VERDICTS, file_key};
use crate::dag::{Dag, Work};
use crate::table::{StateChanges, Tables};

pub(crate) fn move_verdicts(
    dag: &Dag,
    files: &BTreeMap<usize, SourceFiles>,
    tables: &Tables,
    changes: &mut StateChanges,
) {
    for (name, table) in tables.iter().filter(|(name, _)| name.starts_with(VERDICTS)) {
        let mut moved = Vec::new();
        for (&node, SourceFiles { listing, matches, committed }) in files {
            let Work::Read { source, .. } = &dag.nodes[node].work else { continue };
            let key = |location: &str| file_key(&dag.nodes[node].name, source.as_ref(), location);
            for &file in committed {
                if let Some(Base { relation: Relation::Moved(from), .. }) = &matches[file].base {
                    moved.push((key(from), key(listing[file].location())));
                }
            }
        }
        // A file may take the name that another has left.
        let changes = changes.entry(name.to_owned()).or_default();
        moved.iter().for_each(|(from, _)| changes.delete(from.clone()));
        for (from, to) in moved {
            match table.get(from.as_bytes()) {
                Some(verdicts) => changes.put(to, verdicts.clone()),
                None => changes.delete(to),
            }
        }
    }
}
