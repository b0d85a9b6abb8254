//! One table of the state: a sorted map of bytes, stored as a short stack of immutable files.
//!
//! A file lists edits in key order, and overrides the files before it. Each edit is the key's length, the key, the
//! value's length plus one (zero for a deletion) and the value. Lengths are 32 bits, little-endian.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::{Buf, BufMut, Bytes};

use super::Changes;
use crate::{Error, Result};

const LENGTHS_BYTES: usize = 8;

#[derive(Debug, Clone, Default)]
pub(crate) struct Table {
    entries: BTreeMap<Bytes, Bytes>,
    /// Oldest first. Each is over twice the size of the next, so there are few, and an entry is seldom rewritten.
    segments: Vec<Segment>,
}

#[derive(Debug, Clone)]
struct Segment {
    file: String,
    size: usize,
    /// Empty for the oldest, since merging into that one writes the whole table.
    keys: Vec<Bytes>,
}

impl Table {
    pub(crate) fn get(&self, key: &[u8]) -> Option<&Bytes> {
        self.entries.get(key)
    }

    /// The entries between two keys, in order. The start must not lie after the end.
    pub(crate) fn range<'a>(
        &'a self,
        start: Bound<&[u8]>,
        end: Bound<&[u8]>,
    ) -> impl DoubleEndedIterator<Item = (&'a Bytes, &'a Bytes)> + use<'a> {
        self.entries.range::<[u8], _>((start, end))
    }

    pub(crate) fn with_prefix<'a>(&'a self, prefix: &'a [u8]) -> impl Iterator<Item = (&'a Bytes, &'a Bytes)> {
        self.range(Bound::Included(prefix), Bound::Unbounded).take_while(move |(key, _)| key.starts_with(prefix))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The size of its files.
    pub(crate) fn stored_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size as u64).sum()
    }

    pub(super) fn files(&self) -> Vec<String> {
        self.segments.iter().map(|segment| segment.file.clone()).collect()
    }

    /// Lays a stored file over those read so far. `None` means that it is malformed.
    pub(super) fn read_file(&mut self, file: String, mut content: Bytes) -> Option<()> {
        let size = content.len();
        let mut edits = Vec::new();
        while content.has_remaining() {
            let length = content.try_get_u32_le().ok()?;
            let key = take(&mut content, length)?;
            let value = match content.try_get_u32_le().ok()?.checked_sub(1) {
                Some(length) => Some(take(&mut content, length)?),
                None => None,
            };
            edits.push((key, value));
        }
        let mut keys = Vec::new();
        if self.segments.is_empty() {
            self.entries = edits.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        } else {
            keys.extend(edits.into_iter().map(|(key, value)| self.edit(key, value)));
        }
        self.segments.push(Segment { file, size, keys });
        Some(())
    }

    /// Applies the changes, and gives the content of `file` if the table now needs that file.
    pub(super) fn apply(&mut self, changes: Changes, file: &str) -> Result<Option<Vec<u8>>> {
        if changes.clears {
            *self = Self::default();
        }
        let (mut keys, mut size) = (Vec::new(), 0);
        for (key, value) in changes.edits {
            if self.entries.get(&key) != value.as_ref() {
                size += LENGTHS_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len);
                keys.push(self.edit(key, value));
            }
        }
        if self.entries.is_empty() {
            self.segments.clear();
        }
        if keys.is_empty() || self.entries.is_empty() {
            return Ok(None);
        }
        while let Some(older) = self.segments.pop_if(|older| older.size <= 2 * size) {
            size += older.size;
            keys.extend(older.keys);
        }
        let content = if self.segments.is_empty() {
            keys = Vec::new();
            encode(self.entries.iter().map(|(key, value)| (key, Some(value))))?
        } else {
            keys.sort();
            keys.dedup();
            encode(keys.iter().map(|key| (key, self.entries.get(key))))?
        };
        self.segments.push(Segment { file: file.to_owned(), size: content.len(), keys });
        Ok(Some(content))
    }

    pub(super) fn edit(&mut self, key: Bytes, value: Option<Bytes>) -> Bytes {
        match value {
            Some(value) => self.entries.insert(key.clone(), value),
            None => self.entries.remove(&key),
        };
        key
    }
}

fn take(content: &mut Bytes, length: u32) -> Option<Bytes> {
    (content.len() >= length as usize).then(|| content.split_to(length as usize))
}

fn encode<'a>(edits: impl Iterator<Item = (&'a Bytes, Option<&'a Bytes>)>) -> Result<Vec<u8>> {
    let length = |length: usize| {
        u32::try_from(length)
            .map_err(|_| Error::data("a key or value of the state is over 4 GiB").with_help("keep less"))
    };
    let mut content = Vec::new();
    for (key, value) in edits {
        content.put_u32_le(length(key.len())?);
        content.put_slice(key);
        content.put_u32_le(length(value.map_or(0, |value| value.len() + 1))?);
        content.put_slice(value.map_or(&[], |value| value));
    }
    Ok(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_give_back_any_history_and_stay_few_and_small() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut table, mut model, mut stored) = (Table::default(), BTreeMap::new(), BTreeMap::new());
        let (mut written, mut changed) = (0, 0);
        for run in 0..1500 {
            let mut changes = Changes::default();
            if run == 400 {
                changes.clear();
                model.clear();
            }
            for _ in 0..random.usize(..6) {
                let key = Bytes::from(random.u16(..500).to_be_bytes().to_vec());
                if random.u8(..3) == 0 {
                    changes.delete(key.clone());
                    model.remove(&key);
                } else {
                    let value = Bytes::from(vec![random.u8(..); random.usize(..20)]);
                    changed += LENGTHS_BYTES + key.len() + value.len();
                    changes.put(key.clone(), value.clone());
                    model.insert(key, value);
                }
            }
            let changes = serde_json::from_str(&serde_json::to_string(&changes).unwrap()).unwrap();
            if let Some(content) = table.apply(changes, &run.to_string()).unwrap() {
                written += content.len();
                stored.insert(run.to_string(), Bytes::from(content));
            }
            if run % 13 == 0 {
                for file in std::mem::take(&mut table).files() {
                    table.read_file(file.clone(), stored[&file].clone()).unwrap();
                }
            }
            assert_eq!(table.entries, model);
            assert!(table.segments.len() <= 10 && table.stored_bytes() < 20_000);
        }
        assert!(written < 12 * changed, "{written} bytes were written for {changed}");
    }

    #[test]
    fn a_file_that_is_cut_short_is_malformed() {
        let content = encode([(&Bytes::from("key"), Some(&Bytes::from("value")))].into_iter()).unwrap();
        assert_eq!(content, b"\x03\0\0\0key\x06\0\0\0value");
        for length in 1..content.len() {
            assert_eq!(Table::default().read_file(String::new(), content[..length].to_vec().into()), None);
        }
    }
}
