//! A pane's entries in its key's state. Their names start with the pane's start, so a window is one range of them.

use fanfold::{Error, Result};

const PANE_BYTES: usize = 8;

/// Bytes that sort as the time does. Alone they name the pane's head: how many rows it has had, in eight bytes, then
/// its partial aggregates.
pub(super) fn head(pane: i64) -> [u8; PANE_BYTES] {
    (pane ^ i64::MIN).to_be_bytes()
}

/// Names arguments that are kept for a call. `which` is one distinct row, or the number of a chunk of rows.
pub(super) fn kept(pane: i64, call: usize, which: &[u8]) -> Vec<u8> {
    [&head(pane)[..], &(call as u32).to_be_bytes(), which].concat()
}

/// The call and the `which` of an entry's name, or `None` for a head.
pub(super) fn split_name(name: &[u8]) -> Option<(usize, &[u8])> {
    let (call, which) = name.get(PANE_BYTES..)?.split_first_chunk()?;
    Some((u32::from_be_bytes(*call) as usize, which))
}

pub(super) fn split_head(head: &[u8]) -> Result<(u64, &[u8])> {
    head.split_first_chunk().map(|(rows, partials)| (u64::from_be_bytes(*rows), partials)).ok_or_else(malformed)
}

/// A chunk is rows, each after its length in four bytes.
pub(super) fn add_to_chunk(chunk: &mut Vec<u8>, row: &[u8]) {
    chunk.extend((row.len() as u32).to_be_bytes());
    chunk.extend_from_slice(row);
}

pub(super) fn rows_of_chunk(mut chunk: &[u8]) -> Result<Vec<&[u8]>> {
    let mut rows = Vec::new();
    while let Some((length, rest)) = chunk.split_first_chunk() {
        let row;
        (row, chunk) = rest.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(malformed)?;
        rows.push(row);
    }
    if chunk.is_empty() { Ok(rows) } else { Err(malformed()) }
}

pub(super) fn malformed() -> Error {
    Error::refused("the state of an open window is malformed")
        .with_help("use the version of fanfold that wrote it, or start over with `--reset-state`")
}
