//! Sorts the rows that fit in memory.

use super::{Blocks, Measures, Picks};
use crate::rows::Rows;

#[derive(Default)]
pub(super) struct Buffer {
    pieces: Vec<Rows>,
    measures: Vec<Measures>,
    bytes: usize,
}

/// A row, with the start of its key at hand so that most comparisons touch no other memory.
struct Entry {
    prefix: [u64; 2],
    piece: u32,
    row: u32,
}

const PREFIX_BYTES: usize = size_of::<[u64; 2]>();

impl Buffer {
    pub(super) fn push(&mut self, measures: Measures, rows: Rows) {
        self.bytes += rows.footprint() + measures.keys.size() + rows.len() * (size_of::<u32>() + size_of::<Entry>());
        self.pieces.push(rows);
        self.measures.push(measures);
    }

    /// What it takes to hold and sort the rows.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn sort(self, block_bytes: usize) -> Blocks {
        let Self { pieces, measures, .. } = self;
        let mut entries = Vec::with_capacity(pieces.iter().map(Rows::len).sum());
        let mut has_long_keys = false;
        for (piece, Measures { keys, .. }) in measures.iter().enumerate() {
            entries.extend(keys.iter().enumerate().map(|(row, key)| {
                has_long_keys |= key.data().len() > PREFIX_BYTES;
                Entry { prefix: prefix(key.data()), piece: piece as u32, row: row as u32 }
            }));
        }
        // No encoded key is the start of another, so short keys with equal prefixes are equal. Ties go by arrival.
        let key = |entry: &Entry| has_long_keys.then(|| measures[entry.piece as usize].keys.row(entry.row as usize));
        entries.sort_unstable_by(|a, b| {
            a.prefix
                .cmp(&b.prefix)
                .then_with(|| key(a).cmp(&key(b)))
                .then_with(|| (a.piece, a.row).cmp(&(b.piece, b.row)))
        });

        let mut entries = entries.into_iter();
        Box::new(std::iter::from_fn(move || {
            let mut picks = Picks::default();
            while !picks.is_full(block_bytes)
                && let Some(Entry { piece, row, .. }) = entries.next()
            {
                picks.add(piece as usize, row as usize, &measures[piece as usize]);
            }
            picks.gather(&pieces)
        }))
    }
}

fn prefix(key: &[u8]) -> [u64; 2] {
    let mut bytes = [0; PREFIX_BYTES];
    let length = key.len().min(PREFIX_BYTES);
    bytes[..length].copy_from_slice(&key[..length]);
    let number = u128::from_be_bytes(bytes);
    [(number >> 64) as u64, number as u64]
}
