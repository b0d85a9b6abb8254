//! The committed state, in figures.

use std::collections::BTreeMap;

use super::graph::count_partitions;
use super::ledger::{FILE, KEY, LEDGER};
use crate::table::Tables;

/// What the latest commit left for the next run.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct StateSummary {
    /// How many keys are committed.
    pub keys: u64,
    /// How many input files are committed, those that have since been removed included.
    pub files: u64,
    /// How many partitions incremental runs keep up to date.
    pub partitions: u64,
    /// The stored bytes of each of the state's tables, by name.
    pub tables: BTreeMap<String, u64>,
}

impl StateSummary {
    pub(crate) fn of(tables: &Tables) -> Self {
        let count = |prefix: &str| tables.get(LEDGER).with_prefix(prefix.as_bytes()).count() as u64;
        Self {
            keys: count(KEY),
            files: count(FILE),
            partitions: count_partitions(tables),
            tables: tables.iter().map(|(name, table)| (name.to_owned(), table.stored_bytes())).collect(),
        }
    }
}
