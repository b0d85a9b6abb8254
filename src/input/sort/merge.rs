//! Merges sorted runs, reading one block of each at a time.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use super::{Measures, Picks, Run, Sort};
use crate::Result;
use crate::input::spill::Spilled;
use crate::rows::Rows;

pub(super) struct Merge {
    sort: Arc<Sort>,
    /// Boxed, since the heap moves them for every row.
    cursors: BinaryHeap<Box<Cursor>>,
}

/// The next row of one run.
struct Cursor {
    /// Among equal keys, the earlier run goes first.
    run: usize,
    unread: std::vec::IntoIter<Spilled>,
    block: Rows,
    measures: Measures,
    row: usize,
}

impl Merge {
    pub(super) fn new(sort: Arc<Sort>, runs: Vec<Run>) -> Result<Self> {
        let mut cursors = BinaryHeap::new();
        for (run, blocks) in runs.into_iter().enumerate() {
            let mut unread = blocks.into_iter();
            let Some(first) = unread.next() else { continue };
            let block = first.load(&sort.schema)?;
            cursors.push(Box::new(Cursor { run, unread, measures: sort.measure(&block)?, block, row: 0 }));
        }
        Ok(Self { sort, cursors })
    }

    fn next_block(&mut self) -> Result<Option<Rows>> {
        let (mut pieces, mut picks) = (Vec::new(), Picks::default());
        // For each run, where in `pieces` its current block is.
        let mut piece_of = vec![None; self.cursors.iter().map(|cursor| cursor.run + 1).max().unwrap_or(0)];
        while !picks.is_full(self.sort.block_bytes)
            && let Some(mut cursor) = self.cursors.peek_mut()
        {
            let piece = *piece_of[cursor.run].get_or_insert_with(|| {
                pieces.push(cursor.block.clone());
                pieces.len() - 1
            });
            picks.add(piece, cursor.row, &cursor.measures);
            if cursor.row + 1 < cursor.block.len() {
                cursor.row += 1;
            } else if let Some(next) = cursor.unread.next() {
                let block = next.load(&self.sort.schema)?;
                (cursor.measures, cursor.block, cursor.row) = (self.sort.measure(&block)?, block, 0);
                piece_of[cursor.run] = None;
            } else {
                PeekMut::pop(cursor);
            }
        }
        picks.gather(&pieces).transpose()
    }
}

impl Iterator for Merge {
    type Item = Result<Rows>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_block().transpose()
    }
}

/// Reversed, since the heap gives its greatest.
impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.measures.keys.row(other.row), other.run).cmp(&(self.measures.keys.row(self.row), self.run))
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor {}
