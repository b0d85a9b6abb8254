//! Where the last commit left a source.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;

use super::log::{Purpose, Reader};
use crate::Result;
use crate::output::Payload;

/// What a source is told when a run reads only what is new.
#[derive(Debug, Clone, Default)]
pub struct Since {
    pub(crate) memory: Option<Payload>,
    pub(crate) limit: Option<u64>,
    pub(crate) reader: Reader,
    /// The memory of each of its tables.
    pub(crate) tables: BTreeMap<String, Payload>,
    pub(crate) resets: BTreeSet<String>,
    pub(crate) reloads: BTreeSet<String>,
}

impl Since {
    /// The start, where nothing is committed yet.
    pub fn start() -> Self {
        Self::default()
    }

    /// The start, as a check of this job asks its source of this name.
    pub fn checking(job: &str, source: &str) -> Self {
        let reader =
            Reader { job: job.to_owned(), source: source.to_owned(), purpose: Purpose::Check, ..Reader::default() };
        Self { reader, ..Self::default() }
    }

    /// The value that the last commit's discovery gave to [`with_memory`](super::Discovery::with_memory).
    pub fn memory<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.memory.as_ref().map(|memory| memory.decode("the source's committed state")).transpose()
    }

    /// The [tables](super::Discovery::of_tables) that have a memory.
    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.tables.keys().map(String::as_str)
    }

    /// The latest memory of one of them.
    pub fn memory_of<T: DeserializeOwned>(&self, table: &str) -> Result<Option<T>> {
        self.tables.get(table).map(|memory| memory.decode("a table's committed state")).transpose()
    }

    /// Whether the user asked for all of a table's rows again, whatever has become of it.
    pub fn is_reset(&self, table: &str) -> bool {
        self.resets.contains(table)
    }

    /// Whether a mirror needs all of a table's [current rows](super::Discovery::with_current_rows).
    pub fn is_reloaded(&self, table: &str) -> bool {
        self.reloads.contains(table)
    }

    /// Who asks.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// About how many bytes the run should read at most. A source that has new rows offers some, however large.
    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    /// Whether the run is an epoch, so that input that does not exist yet is waited for.
    pub fn is_following(&self) -> bool {
        self.limit.is_some()
    }
}
