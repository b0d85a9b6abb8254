//! Rows as a series of cells. A cell is a big-endian length of 4 bytes, which is -1 for null, and that many bytes.

use fanfold::{Error, ErrorKind, Result};

/// Appends a cell, which must be shorter than 2 GiB.
pub fn put_cell(out: &mut Vec<u8>, cell: Option<&[u8]>) {
    out.extend_from_slice(&cell.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
    out.extend_from_slice(cell.unwrap_or_default());
}

/// Takes the first cell off.
pub fn take_cell<'a>(cells: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
    let cut_short = || Error::new(ErrorKind::Damaged, "a staged row is cut short");
    let (length, rest) = cells.split_first_chunk().ok_or_else(cut_short)?;
    *cells = rest;
    let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else { return Ok(None) };
    cells.split_off(..length).map(Some).ok_or_else(cut_short)
}
