//! The fingerprints of rows that have been read. Identical rows count once each.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::cell::Cell;

pub(super) type Fingerprint = [u8; 12];

/// Stored as the fingerprints end to end, in Base64.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Seen {
    counts: HashMap<Fingerprint, u32>,
    len: u64,
}

impl Seen {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn count(&self, row: &Fingerprint) -> u32 {
        self.counts.get(row).copied().unwrap_or(0)
    }

    /// Removes one such row, and tells whether there was any.
    pub(super) fn take(&mut self, row: &Fingerprint) -> bool {
        let Some(count @ 1..) = self.counts.get_mut(row) else { return false };
        *count -= 1;
        self.len -= 1;
        true
    }

    pub(super) fn add(&mut self, row: Fingerprint) {
        *self.counts.entry(row).or_default() += 1;
        self.len += 1;
    }
}

impl From<Seen> for String {
    fn from(seen: Seen) -> Self {
        let copies = |(row, count)| std::iter::repeat_n(row, count as usize);
        let mut rows: Vec<Fingerprint> = seen.counts.into_iter().flat_map(copies).collect();
        rows.sort_unstable();
        BASE64_STANDARD.encode(rows.as_flattened())
    }
}

impl TryFrom<String> for Seen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64_STANDARD.decode(text).map_err(|_| "the fingerprints are not Base64")?;
        let (rows, []) = bytes.as_chunks() else { return Err("the fingerprints are cut short") };
        let mut seen = Self::default();
        rows.iter().for_each(|row| seen.add(*row));
        Ok(seen)
    }
}

/// Fingerprints are stored, so the way of computing them may never change.
pub(super) fn fingerprint<'a>(cells: impl Iterator<Item = Cell<'a>>, scratch: &mut Vec<u8>) -> Fingerprint {
    scratch.clear();
    let mut put = |tag: u8, bytes: &[u8]| {
        scratch.push(tag);
        scratch.extend((bytes.len() as u64).to_le_bytes());
        scratch.extend_from_slice(bytes);
    };
    for cell in cells {
        match cell {
            Cell::Null => put(0, &[]),
            Cell::Integer(number) => put(1, &number.to_le_bytes()),
            Cell::Float(number) => put(2, &number.to_le_bytes()),
            Cell::Text(bytes) | Cell::Literal(bytes) | Cell::Bytes(bytes) => put(3, bytes),
            Cell::DateTime(time) => {
                let fields = [time.year.into(), time.month.into(), time.day.into(), time.nanos / 1000];
                put(4, fields.map(i64::to_le_bytes).as_flattened());
            }
            Cell::Elapsed(micros) | Cell::Instant(micros) | Cell::Timestamp(micros) => put(5, &micros.to_le_bytes()),
            Cell::Date(_) | Cell::Decimal(..) => put(5, cell.to_string().as_bytes()),
        }
    }
    let [fingerprint @ .., _, _, _, _] = XxHash3_128::oneshot(scratch).to_le_bytes();
    fingerprint
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_fingerprints_stay_the_same() {
        let mut seen = Seen::default();
        let cells = [Cell::Null, Cell::Integer(-7), Cell::Float(0.5), Cell::Text(b"a")];
        seen.add(fingerprint(cells.into_iter(), &mut Vec::new()));
        assert_eq!(String::from(seen), "FlCMVQj8URiKVHIi");
    }
}
