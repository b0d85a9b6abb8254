//! Joins tiny batches, each of which would cost more to keep track of than its rows do.

use super::Rows;
use crate::Result;

/// A batch with this many rows is worth keeping whatever its size.
const ENOUGH_ROWS: usize = 4096;

/// Gives its input's rows in order, in tight batches. It holds back less than its target size.
pub(crate) struct Coalescer {
    target: usize,
    pieces: Vec<Rows>,
    bytes: usize,
    rows: usize,
}

impl Coalescer {
    pub(crate) fn new(target: usize) -> Self {
        Self { target, pieces: Vec::new(), bytes: 0, rows: 0 }
    }

    /// Takes a batch, and gives those that are now complete.
    pub(crate) fn push(&mut self, rows: &Rows) -> Result<Vec<Rows>> {
        let rows = rows.compact()?;
        let bytes = rows.footprint();
        if self.is_large(&rows, bytes) {
            let mut complete = self.finish();
            complete.push(rows);
            return Ok(complete);
        }
        self.hold(rows, bytes);
        if self.bytes < self.target && self.rows < 2 * ENOUGH_ROWS {
            return Ok(Vec::new());
        }
        let mut complete = self.finish();
        // Joining may have freed mostly overhead, and left room for more.
        if let Some(small) = complete.pop_if(|last| !self.is_large(last, last.footprint())) {
            let bytes = small.footprint();
            self.hold(small, bytes);
        }
        Ok(complete)
    }

    /// Gives what was held back.
    pub(crate) fn finish(&mut self) -> Vec<Rows> {
        let pieces = std::mem::replace(self, Self::new(self.target)).pieces;
        if pieces.len() < 2 {
            return pieces;
        }
        // Dictionaries with narrow keys may not fit in one batch.
        Rows::concat(&pieces).map_or(pieces, |joined| vec![joined])
    }

    fn is_large(&self, rows: &Rows, bytes: usize) -> bool {
        rows.len() >= ENOUGH_ROWS || bytes >= self.target / 2
    }

    fn hold(&mut self, rows: Rows, bytes: usize) {
        self.bytes += bytes;
        self.rows += rows.len();
        self.pieces.push(rows);
    }
}
