//! The stored bytes of some columns of a row group: all at once, or for a large group a window of each column at a time.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use fanfold::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::input::InputFile;

/// Neighbouring columns are fetched in one request, across a gap of up to `GAP_BYTES`, until it has `FETCH_BYTES`.
const GAP_BYTES: u64 = 256 << 10;
const FETCH_BYTES: u64 = 16 << 20;
const FETCHES_AT_ONCE: usize = 4;

/// About the most that is held of one row group.
const HELD_BYTES: u64 = 24 << 20;
const WINDOW_BYTES: std::ops::RangeInclusive<u64> = (16 << 10)..=(4 << 20);

#[derive(Clone)]
pub(super) struct Fetched(Arc<Shared>);

struct Shared {
    file: InputFile,
    /// In order.
    stretches: Vec<Stretch>,
    window_bytes: u64,
    /// The decoder would report a lost connection as damage.
    failure: OnceLock<Error>,
}

struct Stretch {
    range: Range<u64>,
    /// What is at hand of it, and the offset of that.
    window: Mutex<(u64, Bytes)>,
}

impl Fetched {
    pub(super) async fn fetch(file: &InputFile, mut chunks: Vec<Range<u64>>) -> Result<Self> {
        let is_small = chunks.iter().map(|chunk| chunk.end - chunk.start).sum::<u64>() <= HELD_BYTES;
        let window_bytes = (HELD_BYTES / chunks.len().max(1) as u64).clamp(*WINDOW_BYTES.start(), *WINDOW_BYTES.end());
        chunks.sort_by_key(|chunk| chunk.start);
        chunks.dedup_by(|next, last| {
            let has_room = is_small && next.start <= last.end + GAP_BYTES && last.end - last.start < FETCH_BYTES;
            let joins = has_room || next.start < last.end;
            if joins {
                last.end = last.end.max(next.end);
            }
            joins
        });
        let fetch = |range: Range<u64>| async move {
            let end = if is_small { range.end } else { range.end.min(range.start + window_bytes) };
            let bytes = file.get_range(range.start..end).await?;
            Result::<_>::Ok(Stretch { window: Mutex::new((range.start, bytes)), range })
        };
        let stretches = stream::iter(chunks).map(fetch).buffered(FETCHES_AT_ONCE).try_collect().await?;
        Ok(Self(Arc::new(Shared { file: file.clone(), stretches, window_bytes, failure: OnceLock::new() })))
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.0.failure.get().cloned()
    }

    /// At least `length` bytes from an offset. It may block, as a task's own thread can afford to.
    fn starting_at(&self, offset: u64, length: usize) -> Result<Bytes, ParquetError> {
        let Shared { file, stretches, window_bytes, failure } = &*self.0;
        let end = offset.saturating_add(length as u64);
        let stretch = stretches[..stretches.partition_point(|stretch| stretch.range.start <= offset)].last();
        let stretch = stretch.filter(|stretch| end <= stretch.range.end);
        let stretch = stretch.ok_or_else(|| ParquetError::EOF("a page lies outside its column".to_owned()))?;
        let (start, bytes) = &mut *stretch.window.lock().unwrap_or_else(PoisonError::into_inner);
        if offset < *start || end > *start + bytes.len() as u64 {
            *bytes = Bytes::new();
            let range = offset..end.max(stretch.range.end.min(offset + window_bytes));
            let fetched = futures::executor::block_on(tokio::task::unconstrained(file.get_range(range)));
            let failed = |error: Error| ParquetError::General(failure.get_or_init(|| error).message().to_owned());
            (*start, *bytes) = (offset, fetched.map_err(failed)?);
        }
        Ok(bytes.slice((offset - *start) as usize..))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.stretches.last().map_or(0, |stretch| stretch.range.end)
    }
}

impl ChunkReader for Fetched {
    type T = HeaderReader;

    fn get_read(&self, offset: u64) -> Result<HeaderReader, ParquetError> {
        Ok(HeaderReader { fetched: self.clone(), offset, ahead: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.starting_at(start, length).map(|rest| rest.slice(..length))
    }
}

/// Reads a page's header, whose length is not known beforehand.
pub(super) struct HeaderReader {
    fetched: Fetched,
    offset: u64,
    ahead: Bytes,
}

impl Read for HeaderReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() && !into.is_empty() {
            self.ahead = self.fetched.starting_at(self.offset, 1).map_err(io::Error::other)?;
        }
        let length = into.len().min(self.ahead.len());
        bytes::Buf::copy_to_slice(&mut self.ahead, &mut into[..length]);
        self.offset += length as u64;
        Ok(length)
    }
}
