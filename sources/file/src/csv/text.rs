//! Copying a column of text out of a block.

use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, StringArray};
use fanfold::arrow::buffer::{NullBuffer, OffsetBuffer};

use super::decode::Nulls;
use super::scan::Block;
use super::tokenizer::{Cell, Cells};

/// A value up to this long is copied with what follows it, which the next one overwrites. A copy of a fixed size needs
/// no call and no branch on the length.
const SHORT: usize = 32;

pub(super) fn copy_text(block: &Block<'_>, mut column: Vec<Cell>, nulls: Nulls<'_>) -> ArrayRef {
    let (text, cells) = (block.text, &block.records.cells);
    let valid = nulls.empty_out(text, cells, &mut column).map(NullBuffer::new);
    let (offsets, bytes) = concatenate(text, cells, &column);
    // SAFETY: there is an offset and a validity for each row, and the offsets rise to the length of the bytes. Each
    // row's bytes are whole characters, since a `str` is cut into cells only at the ASCII bytes of its dialect.
    #[expect(unsafe_code, reason = "Arrow would check the UTF-8 again, slowly")]
    let array = unsafe { StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets.into()), bytes.into(), valid) };
    debug_assert!(fanfold::arrow::array::Array::to_data(&array).validate_full().is_ok());
    Arc::new(array)
}

/// Cells do not overlap and a block is shorter than 1 GiB, so no offset overflows.
#[inline(never)]
fn concatenate(text: &str, cells: &Cells, column: &[Cell]) -> (Vec<i32>, Vec<u8>) {
    let total = column.iter().map(|cell| cell.len()).sum::<u32>() as usize;
    let (mut offsets, mut bytes) = (vec![0; column.len() + 1], vec![0; total + SHORT]);
    let mut end = 0;
    for (&cell, offset) in column.iter().zip(&mut offsets[1..]) {
        let (start, length) = (cell.range().start, cell.len() as usize);
        match (text.as_bytes().get(start..start + SHORT), bytes.get_mut(end..end + SHORT)) {
            (Some(from), Some(to)) if length <= SHORT && !cell.is_escaped() => to.copy_from_slice(from),
            _ => copy_exactly(cells.value(text, cell), &mut bytes[end..]),
        }
        end += length;
        *offset = end as i32;
    }
    bytes.truncate(total);
    (offsets, bytes)
}

#[inline(never)]
fn copy_exactly(value: &str, to: &mut [u8]) {
    to[..value.len()].copy_from_slice(value.as_bytes());
}
