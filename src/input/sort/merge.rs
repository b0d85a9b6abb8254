//! Merges sorted runs, reading one block of each at a time.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use super::{Blocks, Measures, Picks, Sort};
use crate::Result;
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
    unread: Blocks,
    block: Rows,
    measures: Measures,
    row: usize,
    /// The start of the row's key, which settles most comparisons.
    prefix: u128,
}

impl Merge {
    pub(super) fn new(sort: Arc<Sort>, runs: Vec<Blocks>) -> Result<Self> {
        let mut cursors = BinaryHeap::new();
        for (run, mut unread) in runs.into_iter().enumerate() {
            let Some(block) = unread.next().transpose()? else { continue };
            let measures = sort.measure(&block)?;
            cursors.push(Box::new(Cursor { run, unread, prefix: measures.prefix(0), measures, block, row: 0 }));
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
            picks.add(piece, cursor.row, cursor.measures.sizes[cursor.row]);
            if cursor.row + 1 < cursor.block.len() {
                cursor.row += 1;
            } else if let Some(block) = cursor.unread.next().transpose()? {
                (cursor.measures, cursor.block, cursor.row) = (self.sort.measure(&block)?, block, 0);
                piece_of[cursor.run] = None;
            } else {
                PeekMut::pop(cursor);
                continue;
            }
            cursor.prefix = cursor.measures.prefix(cursor.row);
        }
        Ok(if picks.rows.is_empty() { None } else { Rows::gather(&pieces, &[picks.rows])?.pop() })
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
        other.prefix.cmp(&self.prefix).then_with(|| {
            (other.measures.keys.row(other.row), other.run).cmp(&(self.measures.keys.row(self.row), self.run))
        })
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
