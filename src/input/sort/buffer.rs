//! Sorts the rows that fit in memory.

use std::ops::Range;

use super::{Blocks, Measures, Picks, each_or_error};
use crate::rows::Rows;

#[derive(Default)]
pub(super) struct Buffer {
    pieces: Vec<Rows>,
    measures: Vec<Measures>,
    bytes: usize,
}

/// A row is sorted as one number: some bytes of its key, then its piece and its place there, in 3 bytes each.
type Entry = u128;

const PREFIX_BYTES: usize = 10;
const PLACE_BITS: u32 = 24;
/// The prefix is made of the bytes that differ among this many at the keys' start.
const WINDOW_BYTES: usize = 32;
/// Rows that are no larger all count as the average, which saves a cache miss for each.
const NARROW_BYTES: u64 = 512;
/// At most an eighth of the sort's memory, unless that is tiny.
const BLOCKS_AT_ONCE: usize = 32;
/// The most rows in a piece. A piece has some hundred bytes at least, so no memory holds as many pieces.
pub(super) const PIECE_ROWS: usize = 1 << PLACE_BITS;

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
        let (stretches, is_whole) = telling_bytes(&measures);
        let mut entries: Vec<Entry> = Vec::with_capacity(pieces.iter().map(Rows::len).sum());
        for (piece, Measures { keys, .. }) in measures.iter().enumerate() {
            entries.extend(keys.iter().enumerate().map(|(row, key)| {
                let add = |prefix: Entry, bytes: &Range<usize>| {
                    let bits = 8 * bytes.len();
                    prefix << bits | Entry::from(word_at(key.data(), bytes.start) >> (64 - bits))
                };
                (stretches.iter().fold(0, add) << PLACE_BITS | piece as Entry) << PLACE_BITS | row as Entry
            }));
        }
        entries.sort_unstable();
        if !is_whole {
            let key = |entry: &Entry| Some(place_of(*entry)).map(|(piece, row)| measures[piece].keys.row(row));
            for tied in entries.chunk_by_mut(|a, b| (a ^ b) >> (2 * PLACE_BITS) == 0) {
                tied.sort_unstable_by(|a, b| key(a).cmp(&key(b)).then(a.cmp(b)));
            }
        }

        let sizes = Vec::from_iter(measures.into_iter().map(|measures| measures.sizes));
        let all = || sizes.iter().flatten().map(|size| u64::from(*size));
        let average =
            (all().max() <= Some(NARROW_BYTES)).then(|| (all().sum::<u64>() / entries.len().max(1) as u64) as u32);
        let mut entries = entries.into_iter();
        let next_blocks = move || {
            let (mut blocks, mut bytes) = (Vec::new(), 0);
            while entries.len() > 0 && bytes < BLOCKS_AT_ONCE * block_bytes {
                let mut picks = Picks::default();
                while !picks.is_full(block_bytes)
                    && let Some((piece, row)) = entries.next().map(place_of)
                {
                    picks.add(piece, row, average.unwrap_or_else(|| sizes[piece][row]));
                }
                bytes += picks.bytes;
                blocks.push(picks.rows);
            }
            (!blocks.is_empty()).then(|| Rows::gather(&pieces, &blocks))
        };
        Box::new(std::iter::from_fn(next_blocks).flat_map(each_or_error))
    }
}

fn place_of(entry: Entry) -> (usize, usize) {
    ((entry >> PLACE_BITS) as usize % PIECE_ROWS, entry as usize % PIECE_ROWS)
}

/// The first stretches in which keys differ, each within a word, and whether they differ nowhere else.
fn telling_bytes(measures: &[Measures]) -> (Vec<Range<usize>>, bool) {
    let (mut any, mut all, mut longest) = ([0; WINDOW_BYTES / 8], [u64::MAX; WINDOW_BYTES / 8], 0);
    for Measures { keys, .. } in measures {
        for key in keys {
            for (index, (any, all)) in any.iter_mut().zip(&mut all).enumerate() {
                let word = word_at(key.data(), 8 * index);
                (*any, *all) = (*any | word, *all & word);
            }
            longest = longest.max(key.data().len());
        }
    }
    let differs = |place: &usize| (any[place / 8] ^ all[place / 8]).to_be_bytes()[place % 8] != 0;
    let mut places = Vec::from_iter((0..WINDOW_BYTES).filter(differs));
    let is_whole = longest <= WINDOW_BYTES && places.len() <= PREFIX_BYTES;
    places.truncate(PREFIX_BYTES);
    let stretches = places.chunk_by(|a, b| a + 1 == *b).flat_map(|stretch| stretch.chunks(8));
    (stretches.map(|stretch| stretch[0]..stretch[0] + stretch.len()).collect(), is_whole)
}

/// Eight bytes of a key. No encoded key is the start of another, so a short one may be padded.
#[inline]
fn word_at(key: &[u8], at: usize) -> u64 {
    let rest = key.get(at..).unwrap_or_default();
    match (rest.first_chunk(), key.last_chunk()) {
        (Some(word), _) => u64::from_be_bytes(*word),
        (None, Some(last)) => u64::from_be_bytes(*last).unbounded_shl(8 * (8 - rest.len() as u32)),
        (None, None) => rest.iter().rev().fold(0, |word, byte| word >> 8 | u64::from(*byte) << 56),
    }
}
