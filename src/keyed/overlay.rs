//! A committed table as one attempt has edited it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;

use crate::table::{Changes, Table};

pub(super) struct Overlay {
    committed: Arc<Table>,
    /// `None` hides a committed entry.
    edits: BTreeMap<Bytes, Option<Bytes>>,
}

impl Overlay {
    pub(super) fn new(committed: Arc<Table>) -> Self {
        Self { committed, edits: BTreeMap::new() }
    }

    pub(super) fn get(&self, name: &[u8]) -> Option<&Bytes> {
        self.edits.get(name).map_or_else(|| self.committed.get(name), Option::as_ref)
    }

    pub(super) fn put(&mut self, name: impl Into<Bytes>, value: impl Into<Bytes>) {
        self.edits.insert(name.into(), Some(value.into()));
    }

    pub(super) fn delete(&mut self, name: &[u8]) {
        if self.committed.get(name).is_some() {
            self.edits.insert(Bytes::copy_from_slice(name), None);
        } else {
            self.edits.remove(name);
        }
    }

    /// The entries from `start` up to but not including `end`, in order.
    pub(super) fn range<'a>(
        &'a self,
        start: &[u8],
        end: &[u8],
    ) -> impl Iterator<Item = (&'a Bytes, &'a Bytes)> + use<'a> {
        let (start, end) = (Bound::Included(start), Bound::Excluded(end.max(start)));
        let mut committed = self.committed.range(start, end).peekable();
        let mut edits = self.edits.range::<[u8], _>((start, end)).peekable();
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
        let mut changes = Changes::default();
        for (name, value) in std::mem::take(&mut self.edits) {
            match value {
                Some(value) => changes.put(name, value),
                None => changes.delete(name),
            }
        }
        changes
    }
}
