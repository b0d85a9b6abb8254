//! A committed table as one attempt has edited it.

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;

use super::packed_map::{Entry, PackedMap};
use crate::table::{Changes, Table};

pub(super) struct Overlay {
    committed: Arc<Table>,
    /// `None` hides a committed entry.
    edits: PackedMap,
}

impl Overlay {
    pub(super) fn new(committed: Arc<Table>) -> Self {
        Self { committed, edits: PackedMap::default() }
    }

    pub(super) fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.edits.get(name).map_or_else(|| self.committed.get(name).map(|value| &value[..]), |(_, value)| value)
    }

    pub(super) fn put(&mut self, name: &[u8], value: &[u8]) {
        self.edits.insert((name, Some(value)));
    }

    pub(super) fn delete(&mut self, name: &[u8]) {
        if self.committed.get(name).is_some() {
            self.edits.insert((name, None));
        } else {
            self.edits.remove(name);
        }
    }

    /// The entries from `start` up to but not including `end`, in order.
    pub(super) fn range<'a>(
        &'a self,
        start: &[u8],
        end: &[u8],
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let committed = self.committed.range(Bound::Included(start), Bound::Excluded(end.max(start)));
        let (mut committed, end) = (committed.map(|(name, value)| (&name[..], &value[..])).peekable(), end.to_vec());
        let mut edits = self.edits.starting_at(start).take_while(move |(name, _)| **name < *end).peekable();
        std::iter::from_fn(move || {
            loop {
                if let Some(entry) = committed.next_if(|(name, _)| edits.peek().is_none_or(|(edited, _)| name < edited))
                {
                    return Some(entry);
                }
                let (name, value) = edits.next()?;
                committed.next_if(|(hidden, _)| *hidden == name);
                if let Some(value) = value {
                    return Some((name, value));
                }
            }
        })
    }

    pub(super) fn take_changes(&mut self) -> Changes {
        let change = |(name, value): Entry<'_>| (Bytes::copy_from_slice(name), value.map(Bytes::copy_from_slice));
        std::mem::take(&mut self.edits).into_mapped(change).collect()
    }
}
