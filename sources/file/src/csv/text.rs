//! Copying a column of text out of a block.

use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, StringArray};
use fanfold::arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use fanfold::{Error, Result};

use super::decode::Nulls;
use super::scan::Block;
use super::tokenizer::Cell;

/// A value up to this long is copied with what follows it, which the next one overwrites. A copy of a fixed size needs
/// no call and no branch on the length.
const SHORT: usize = 32;

pub(super) fn copy_text(block: &Block<'_>, column: Vec<Cell>, nulls: Nulls<'_>) -> Result<ArrayRef> {
    let (text, cells) = (block.text, &block.records.cells);
    let valid = NullBuffer::new(BooleanBuffer::collect_bool(column.len(), |row| !nulls.has(text, cells, column[row])));
    let most: usize = column.iter().map(|cell| cell.range().len()).sum();
    if i32::try_from(most).is_err() {
        return Err(Error::data(format!("{} has too much text in one block", block.location)));
    }

    let mut bytes = Vec::with_capacity(most + SHORT);
    let mut offsets = vec![0; column.len() + 1];
    for ((&cell, is_valid), offset) in column.iter().zip(&valid).zip(&mut offsets[1..]) {
        let (value, from) = (cells.value(text, cell), cells.bytes_from(text, cell));
        let end = bytes.len() + value.len() * usize::from(is_valid);
        match from.first_chunk::<SHORT>() {
            Some(from) if value.len() <= SHORT => bytes.extend_from_slice(from),
            _ => bytes.extend_from_slice(value.as_bytes()),
        }
        bytes.truncate(end);
        *offset = end as i32;
    }
    let (offsets, valid) = (OffsetBuffer::new(offsets.into()), Some(valid).filter(|valid| valid.null_count() > 0));
    // SAFETY: each row's bytes are one whole `str` or none, and there is an offset and a validity for each row.
    #[expect(unsafe_code, reason = "Arrow would check the UTF-8 again, slowly")]
    let array = unsafe { StringArray::new_unchecked(offsets, bytes.into(), valid) };
    debug_assert!(fanfold::arrow::array::Array::to_data(&array).validate_full().is_ok());
    Ok(Arc::new(array))
}
