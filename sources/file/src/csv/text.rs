//! Copying a column of text out of a block.

use std::sync::Arc;

use fanfold::Result;
use fanfold::arrow::array::{ArrayRef, StringArray};
use fanfold::arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};

use super::decode::Nulls;
use super::scan::Block;
use super::tokenizer::Cell;

/// A value up to this long is copied with what follows it, which the next one overwrites. A copy of a fixed size needs
/// no call and no branch on the length.
const SHORT: usize = 32;

pub(super) fn copy_text(block: &Block<'_>, column: Vec<Cell>, nulls: Nulls<'_>) -> Result<ArrayRef> {
    let (text, cells) = (block.text, &block.records.cells);
    let valid = NullBuffer::new(BooleanBuffer::collect_bool(column.len(), |row| !nulls.has(text, cells, column[row])));
    let lengths = column.iter().zip(&valid).map(|(cell, is_valid)| cell.range().len() * usize::from(is_valid));
    let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
    let total = offsets[column.len()] as usize;

    let mut bytes = vec![0; total + SHORT];
    for (&cell, bounds) in column.iter().zip(offsets.windows(2)) {
        let (from, to) = (cells.bytes_from(text, cell), &mut bytes[bounds[0] as usize..]);
        let length = (bounds[1] - bounds[0]) as usize;
        match (from.first_chunk::<SHORT>(), to.first_chunk_mut()) {
            (Some(from), Some(to)) if length <= SHORT => *to = *from,
            _ => to[..length].copy_from_slice(&from[..length]),
        }
    }
    bytes.truncate(total);
    Ok(Arc::new(StringArray::try_new(offsets, bytes.into(), Some(valid).filter(|valid| valid.null_count() > 0))?))
}
