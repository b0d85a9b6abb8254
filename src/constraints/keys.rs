//! The keys that `unique` has passed in earlier runs, in the table `unique/<vertex>`.
//!
//! Each value is a sorted list of 16-byte hashes, big-endian, and over twice as long as the next. So there are few, and
//! a key is seldom written again.

use std::sync::Arc;

use bytes::Bytes;

use crate::collector::Collector;
use crate::table::{Changes, Table, digest};
use crate::{Error, Result};

/// Stands in place of the lists once a full run had more keys than its memory could keep.
const INCOMPLETE: &[u8] = b"incomplete";

type Hash = [u8; 16];

pub(super) struct EarlierKeys {
    name: String,
    table: Arc<Table>,
    /// Of the columns' names. Each list's key is this and its place.
    prefix: String,
    lists: Vec<Bytes>,
}

impl EarlierKeys {
    pub(super) fn open(out: &Collector, columns: &[String]) -> Self {
        let (name, prefix) = (format!("unique/{}", out.vertex()), digest(columns.join("\0").as_bytes()));
        let table = out.running.table(&name);
        let lists = table.with_prefix(prefix.as_bytes()).map(|(_, list)| list.clone()).collect();
        Self { name, table, prefix, lists }
    }

    pub(super) fn check_complete(&self) -> Result<()> {
        match self.table.get(INCOMPLETE) {
            None => Ok(()),
            Some(_) => Err(Error::refused("a full run had too many keys to keep, so `unique` cannot tell which were loaded")
                .with_help("set `incremental = true`, empty the outputs and use `--reset-state`; or fix the input and run it again")),
        }
    }

    pub(super) fn contains(&self, hash: u128) -> bool {
        self.lists.iter().any(|list| list.as_chunks().0.binary_search(&hash.to_be_bytes()).is_ok())
    }

    /// Whether these and as many more fit in `memory`. Storing them takes a few copies.
    pub(super) fn has_room(&self, more: u64, memory: usize) -> bool {
        let bytes = self.lists.iter().map(Bytes::len).sum::<usize>() as u64 + more * size_of::<Hash>() as u64;
        self.table.get(INCOMPLETE).is_none() && bytes <= memory as u64 / 4
    }

    pub(super) fn give_up(self, out: &Collector) {
        let mut changes = Changes::default();
        changes.clear();
        changes.put(INCOMPLETE, "");
        out.running.change_table(&self.name, changes);
    }

    pub(super) fn add(mut self, mut new: Vec<u128>, out: &Collector) {
        new.sort_unstable();
        new.retain(|&hash| !self.contains(hash));
        let mut list: Vec<Hash> = new.into_iter().map(u128::to_be_bytes).collect();
        let (mut changes, key) = (Changes::default(), |place: usize| format!("{}/{place:02}", self.prefix));
        if self.lists.is_empty() {
            // Any that are there are of other columns.
            changes.clear();
        }
        while let Some(older) = self.lists.pop_if(|older| older.len() <= 2 * size_of_val(&list[..])) {
            list.extend_from_slice(older.as_chunks().0);
            changes.delete(key(self.lists.len()));
        }
        list.sort();
        if !list.is_empty() {
            changes.put(key(self.lists.len()), list.into_flattened());
        }
        out.running.change_table(&self.name, changes);
    }
}
