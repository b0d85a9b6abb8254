//! Keeps the first row of each group in some order, without sorting. Of equal rows the earlier one is first.

use std::hint::black_box;

use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hashbrown::HashTable;
use twox_hash::XxHash3_64;

use super::keys::{GroupCutter, KeyEncoder};
use super::sort::{Blocks, SortSpace, each_or_error, sorted};
use crate::Result;
use crate::edge::Order;
use crate::rows::{Coalescer, Rows};

/// An entry starts with four numbers of 4 bytes: the lengths of its group's key and of its row's, its piece and its row.
const HEADER_BYTES: usize = 16;
/// Entries are found by offsets of 32 bits.
const MOST_ENTRY_BYTES: usize = 1 << 31;
/// So many rows' entries are fetched before any is used, so that their cache misses overlap.
const LOOKAHEAD: usize = 128;
const CACHE_LINE: usize = 64;
/// Rows that are no longer first are not cleared out while they take less.
const TOLERATED_BYTES: usize = 8 << 20;

pub(crate) struct Firsts {
    groups: KeyEncoder,
    ranks: Option<KeyEncoder>,
    capacity: usize,
    /// Each group's hash, and the offset of its entry.
    table: HashTable<(u32, u32)>,
    entries: Vec<u8>,
    pieces: Vec<Piece>,
    held_rows: usize,
    held_bytes: usize,
}

struct Piece {
    rows: Rows,
    /// The number that each of those had in its batch, by which entries know it.
    numbers: Vec<u32>,
    /// By number.
    is_first: Vec<bool>,
}

impl Firsts {
    pub(crate) fn new(schema: &Schema, order: &Order, memory: usize) -> Result<Self> {
        let (key, rest) = order.columns.split_at(order.grouped);
        let ranks = (!rest.is_empty()).then(|| KeyEncoder::for_sorting(schema, rest)).transpose()?;
        let (table, entries, pieces, held_rows, held_bytes) = Default::default();
        Ok(Self {
            groups: KeyEncoder::for_sorting(schema, key)?,
            ranks,
            capacity: memory / 4 * 3,
            table,
            entries,
            pieces,
            held_rows,
            held_bytes,
        })
    }

    pub(crate) fn push(&mut self, rows: Rows) -> Result<()> {
        let keys = self.groups.encode(rows.batch())?;
        let ranks = self.ranks.as_ref().map(|ranks| ranks.encode(rows.batch())).transpose()?;
        let hashes = Vec::from_iter(keys.iter().map(|key| XxHash3_64::oneshot(key.data()) as u32));
        let piece = Piece { numbers: (0..rows.len() as u32).collect(), is_first: vec![true; rows.len()], rows };
        (self.held_rows, self.held_bytes) = (self.held_rows + hashes.len(), self.held_bytes + piece.bytes());
        self.pieces.push(piece);
        for (start, hashes) in (0..).step_by(LOOKAHEAD).zip(hashes.chunks(LOOKAHEAD)) {
            let likely = hashes.iter().filter_map(|&hash| self.table.find(spread(hash), |(own, _)| *own == hash));
            let ends = likely.flat_map(|(_, offset)| [*offset as usize, *offset as usize + CACHE_LINE]);
            black_box(ends.fold(0, |all, at| all ^ self.entries[at.min(self.entries.len() - 1)]));
            for (row, &hash) in (start..).zip(hashes) {
                self.offer(
                    hash,
                    keys.row(row).data(),
                    ranks.as_ref().map_or(&[], |ranks| ranks.row(row).data()),
                    row as u32,
                );
            }
        }
        let beaten_bytes = self.held_bytes / self.held_rows.max(1) * (self.held_rows - self.table.len());
        if beaten_bytes > (self.held_bytes / 3).max(TOLERATED_BYTES.min(self.capacity / 8)) {
            self.pieces.iter_mut().try_for_each(Piece::clear_out)?;
            (self.held_rows, self.held_bytes) = (self.table.len(), self.pieces.iter().map(Piece::bytes).sum());
        }
        Ok(())
    }

    pub(crate) fn is_full(&self) -> bool {
        // Both tables may be about to double.
        let tables = 2 * (self.entries.len() + self.table.allocation_size());
        self.held_bytes + tables >= self.capacity || self.entries.len() >= MOST_ENTRY_BYTES
    }

    /// Gives the first rows so far, in the order in which they came, and starts afresh.
    pub(crate) fn take(&mut self) -> Blocks {
        (self.table, self.entries, self.held_rows, self.held_bytes) = Default::default();
        let firsts =
            std::mem::take(&mut self.pieces).into_iter().map(|mut piece| piece.clear_out().map(|()| piece.rows));
        Box::new(firsts.filter(|rows| !rows.as_ref().is_ok_and(Rows::is_empty)))
    }

    /// The row is in the last piece.
    fn offer(&mut self, hash: u32, key: &[u8], rank: &[u8], row: u32) {
        let Self { table, entries, pieces, .. } = self;
        let number =
            |entries: &[u8], at: usize| u32::from_ne_bytes([0, 1, 2, 3].map(|byte| entries[at + byte])) as usize;
        let mut header = [0; HEADER_BYTES];
        let numbers = [key.len() as u32, rank.len() as u32, pieces.len() as u32 - 1, row];
        header.copy_from_slice(numbers.map(u32::to_ne_bytes).as_flattened());
        let append = |entries: &mut Vec<u8>| {
            let offset = entries.len() as u32;
            [&header[..], key, rank].iter().for_each(|part| entries.extend_from_slice(part));
            offset
        };
        let is_it = |&(own, offset): &(u32, u32)| {
            own == hash && entries[offset as usize + HEADER_BYTES..][..number(entries, offset as usize)] == *key
        };
        let Some((_, offset)) = table.find_mut(spread(hash), is_it) else {
            table.insert_unique(spread(hash), (hash, append(entries)), |(own, _)| spread(*own));
            return;
        };
        let (at, rank_start) = (*offset as usize, *offset as usize + HEADER_BYTES + key.len());
        let best = rank_start..rank_start + number(entries, at + 4);
        if *rank >= entries[best.clone()] {
            pieces[numbers[2] as usize].is_first[row as usize] = false;
            return;
        }
        pieces[number(entries, at + 8)].is_first[number(entries, at + 12)] = false;
        if rank.len() <= best.len() {
            entries[at..at + HEADER_BYTES].copy_from_slice(&header);
            entries[rank_start..][..rank.len()].copy_from_slice(rank);
        } else {
            *offset = append(entries);
        }
    }
}

impl Piece {
    fn clear_out(&mut self) -> Result<()> {
        let keep = BooleanBuffer::collect_bool(self.numbers.len(), |row| self.is_first[self.numbers[row] as usize]);
        if keep.count_set_bits() < keep.len() {
            let kept = UInt32Array::from(Vec::from_iter(keep.set_indices_u32()));
            self.rows = self.rows.take(&kept)?.compact()?;
            self.numbers = kept.values().iter().map(|row| self.numbers[*row as usize]).collect();
            self.is_first.truncate(self.numbers.last().map_or(0, |last| *last as usize + 1));
            self.is_first.shrink_to_fit();
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.rows.footprint() + size_of_val(&self.numbers[..]) + self.is_first.len()
    }
}

/// The table uses both the highest bits of a hash and the lowest.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Reads nothing until it is polled. Where the groups do not fit in memory, the rows are sorted after all.
pub(super) fn first_of_each_group(
    mut input: BoxStream<'static, Result<Rows>>,
    schema: SchemaRef,
    order: Order,
    space: SortSpace,
) -> BoxStream<'static, Result<Rows>> {
    let firsts = async move {
        let mut firsts = Firsts::new(&schema, &order, space.memory)?;
        while let Some(rows) = input.try_next().await? {
            firsts.push(rows)?;
            if firsts.is_full() {
                let (mut cutter, mut is_start) = (GroupCutter::new(&schema, &order.columns[..order.grouped])?, true);
                let all = sorted(stream::iter(firsts.take()).chain(input).boxed(), schema, order.columns, space);
                let heads = all.map(move |rows| {
                    let rows = rows?;
                    let heads =
                        std::mem::take(&mut is_start).then_some(0).into_iter().chain(cutter.cuts(rows.batch())?);
                    rows.take(&UInt32Array::from_iter_values(heads.map(|row| row as u32)))
                });
                return Ok(heads.try_filter(|rows| std::future::ready(!rows.is_empty())).boxed());
            }
        }
        Result::<_>::Ok(stream::iter(joined(firsts.take())).boxed())
    };
    stream::once(firsts).try_flatten().boxed()
}

/// What is left of a batch may be a few rows.
fn joined(mut pieces: Blocks) -> impl Iterator<Item = Result<Rows>> {
    let mut coalescer = Some(Coalescer::new(1 << 20));
    let next = move || match pieces.next() {
        Some(rows) => coalescer.as_mut().map(|coalescer| coalescer.push(&rows?)),
        None => coalescer.take().map(|mut coalescer| Ok(coalescer.finish())),
    };
    std::iter::from_fn(next).flat_map(each_or_error)
}
