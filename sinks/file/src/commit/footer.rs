//! Fetches a Parquet file's footer.

use bytes::Bytes;
use fanfold::Result;
use fanfold::store::Store;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::FooterTail;

/// Most footers fit, and so take one request.
const FIRST_READ_BYTES: u64 = 32 << 10;
const MOST_FOOTER_BYTES: u64 = 64 << 20;

/// Gives `None` if the file does not end as Parquet does.
pub(super) async fn read_footer(store: &Store, key: &str, stamp: &str, size: u64) -> Result<Option<Bytes>> {
    let last = store.get_range(key, stamp, size.saturating_sub(FIRST_READ_BYTES)..size).await?;
    let Some((before, tail)) = last.split_last_chunk::<FOOTER_SIZE>() else { return Ok(None) };
    let Ok(length) = FooterTail::try_new(tail).map(|tail| tail.metadata_length()) else { return Ok(None) };
    if let Some(start) = before.len().checked_sub(length) {
        return Ok(Some(last.slice(start..before.len())));
    }
    let (end, length) = (size - FOOTER_SIZE as u64, length as u64);
    if length > end.min(MOST_FOOTER_BYTES) {
        return Ok(None);
    }
    store.get_range(key, stamp, end - length..end).await.map(Some)
}
