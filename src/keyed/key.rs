//! Keys, and the groups in which they move between tasks.

use bytes::Bytes;
use twox_hash::XxHash3_64;

/// How many groups the keys are divided into. A vertex can keep at most this many tasks busy.
const KEY_GROUPS: usize = 1024;

/// The values of a row's key columns. Its clones are cheap.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(
    /// The group in two bytes, then the encoded columns.
    pub(super) Bytes,
);

/// The keys of a batch's rows.
#[derive(Debug)]
#[non_exhaustive]
pub struct Keys {
    /// Each key once, in the order of its first row.
    pub distinct: Vec<Key>,
    /// For each row, its key's place in `distinct`.
    pub of_rows: Vec<usize>,
}

impl Key {
    pub(super) fn new(columns: &[u8]) -> Self {
        Self([&group_of(columns).to_be_bytes(), columns].concat().into())
    }

    /// Its key group, which is the same in every run and version.
    #[cfg(feature = "internal-api")]
    pub fn group(&self) -> usize {
        stored_group(&self.0).into()
    }

    pub(super) fn columns(&self) -> &[u8] {
        self.0.get(2..).unwrap_or_default()
    }
}

pub(super) fn group_of(columns: &[u8]) -> u16 {
    (XxHash3_64::oneshot(columns) % KEY_GROUPS as u64) as u16
}

/// The group of bytes that start with a key.
pub(super) fn stored_group(key: &[u8]) -> u16 {
    key.first_chunk().copied().map_or(0, u16::from_be_bytes)
}

/// Each task has a range of neighbouring groups.
pub(super) fn task_of(group: u16, tasks: usize) -> usize {
    usize::from(group) * tasks / KEY_GROUPS
}
