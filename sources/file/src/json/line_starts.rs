//! Where a file of JSON Lines is cut. Each part must know its first line's number, so all cores count the lines before it.

use std::ops::Range;

use fanfold::Result;
use futures::{StreamExt, TryStreamExt, stream};
use memchr::{memchr, memchr_iter};

use crate::input::{InputFile, RawReader};
use crate::source::off_thread;

const PIECE_BYTES: u64 = 32 << 20;

/// The place and the number of the first line that starts after each offset. `from` has those of an earlier line.
pub(super) async fn line_starts(
    file: &InputFile,
    terminator: u8,
    from: (u64, u64),
    offsets: &[u64],
) -> Result<Vec<(u64, u64)>> {
    let (mut starts, (mut position, mut line)) = (Vec::new(), from);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for &offset in offsets {
        if offset < position && !starts.is_empty() {
            continue;
        }
        let offset = offset.max(position);
        let Some(start) = off_thread(next_start(file.clone(), terminator, offset)).await? else { break };
        let length = (offset - position).div_ceil(cores as u64).clamp(1 << 20, PIECE_BYTES);
        let count = |at: u64| off_thread(count_lines(file.clone(), terminator, at..offset.min(at + length)));
        let counts = stream::iter((position..offset).step_by(length as usize)).map(count).buffer_unordered(cores);
        (position, line) = (start, line + 1 + counts.try_collect::<Vec<_>>().await?.iter().sum::<u64>());
        starts.push((position, line));
    }
    Ok(starts)
}

async fn count_lines(file: InputFile, terminator: u8, bytes: Range<u64>) -> Result<u64> {
    let (mut reader, mut lines) = (RawReader::new(&file, bytes), 0);
    while let Some(chunk) = reader.next().await? {
        lines += memchr_iter(terminator, &chunk).count() as u64;
    }
    Ok(lines)
}

/// `None` if the offset is in the last line.
async fn next_start(file: InputFile, terminator: u8, mut offset: u64) -> Result<Option<u64>> {
    let mut reader = RawReader::new(&file, offset..file.size());
    while let Some(chunk) = reader.next().await? {
        if let Some(at) = memchr(terminator, &chunk) {
            return Ok(Some(offset + at as u64 + 1).filter(|start| *start < file.size()));
        }
        offset += chunk.len() as u64;
    }
    Ok(None)
}
