//! Reading a file's stored bytes in order, and its fingerprint.
//!
//! The fingerprint is the wrapping sum of the XXH3-128 hashes of the file's 64 KiB blocks, each seeded with its
//! number from 0. Journals store it, so it may never change. A range answers for the blocks that start in it, which
//! makes the sum the same however the file is cut.

use std::ops::Range;

use bytes::Bytes;
use fanfold::{Error, Result};
use tokio_util::task::AbortOnDropHandle;
use twox_hash::XxHash3_128;

use super::InputFile;
use super::local::OpenFile;

const BLOCK: u64 = 64 << 10;
const FIRST_FETCH: u64 = 16 * BLOCK;
const LOCAL_FETCH: u64 = 4 * BLOCK;
const REMOTE_FETCH: u64 = 128 * BLOCK;

/// Gives a range of a file in chunks. From a server it fetches the next while the last is being used. For a local
/// file it blocks, and the system reads ahead.
pub(crate) struct RawReader {
    file: InputFile,
    range: Range<u64>,
    /// Where the next fetch starts: a multiple of `BLOCK`, or `fetch_end`.
    position: u64,
    fetch_end: u64,
    ahead: Option<AbortOnDropHandle<Result<Bytes>>>,
    local: Option<OpenFile>,
    fingerprint: Option<u128>,
}

/// The fingerprint of a file's first `length` bytes.
pub(crate) async fn fingerprint(file: InputFile, length: u64) -> Result<u128> {
    let mut reader = RawReader { fetch_end: length, ..RawReader::fingerprinting(&file, 0..length) };
    while reader.next().await?.is_some() {}
    Ok(reader.fingerprint())
}

impl RawReader {
    pub(crate) fn new(file: &InputFile, range: Range<u64>) -> Self {
        let position = range.start - range.start % BLOCK;
        Self { file: file.clone(), position, fetch_end: range.end, range, ahead: None, local: None, fingerprint: None }
    }

    /// Also sums the range's part of the fingerprint.
    pub(crate) fn fingerprinting(file: &InputFile, range: Range<u64>) -> Self {
        let fetch_end = range.end.next_multiple_of(BLOCK).min(file.size());
        Self { fetch_end, fingerprint: Some(0), ..Self::new(file, range) }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.position >= self.fetch_end {
            return Ok(None);
        }
        let fetched = self.next_fetch();
        let bytes = match self.ahead.take() {
            Some(ahead) => {
                ahead.await.map_err(|cause| Error::transient(format!("cannot read {}", self.file)).because(cause))??
            }
            None => self.fetch(fetched.clone()).await?,
        };
        self.position = fetched.end;
        // Many readers want only the first chunk.
        if self.local.is_none() && fetched.start > self.range.start && self.position < self.fetch_end {
            let (file, range) = (self.file.clone(), self.next_fetch());
            self.ahead = Some(AbortOnDropHandle::new(tokio::spawn(async move { file.get_range(range).await })));
        }
        self.add_to_fingerprint(fetched.start, &bytes);
        let within = |offset: u64| (offset.clamp(fetched.start, fetched.end) - fetched.start) as usize;
        Ok(Some(bytes.slice(within(self.range.start)..within(self.range.end))))
    }

    /// Appends what [`Self::next`] would give and says so, if it can be read straight from an open file.
    pub(super) fn append_next(&mut self, bytes: &mut Vec<u8>) -> bool {
        let (fetched, before) = (self.next_fetch(), bytes.len());
        let is_inner = self.range.contains(&fetched.start) && fetched.end <= self.range.end && self.ahead.is_none();
        let is_read = is_inner
            && !fetched.is_empty()
            && self.local.as_mut().is_some_and(|file| file.append(fetched.clone(), bytes));
        if is_read {
            self.position = fetched.end;
            self.add_to_fingerprint(fetched.start, &bytes[before..]);
        }
        is_read
    }

    /// How many bytes of the range have been given.
    pub(crate) fn progress(&self) -> u64 {
        self.position.clamp(self.range.start, self.range.end) - self.range.start
    }

    /// The range's part of the fingerprint, once it has been read to its end.
    pub(crate) fn fingerprint(&self) -> u128 {
        self.fingerprint.unwrap_or_default()
    }

    fn add_to_fingerprint(&mut self, start: u64, bytes: &[u8]) {
        let Some(sum) = &mut self.fingerprint else { return };
        let blocks = (start / BLOCK..).zip(bytes.chunks(BLOCK as usize));
        for (number, block) in blocks.filter(|(number, _)| self.range.contains(&(number * BLOCK))) {
            *sum = sum.wrapping_add(XxHash3_128::oneshot_with_seed(number, block));
        }
    }

    async fn fetch(&mut self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = Vec::new();
        if self.local.as_mut().is_some_and(|file| file.append(range.clone(), &mut bytes)) {
            return Ok(bytes.into());
        }
        // Opened first, so that the store's check of the stamp holds for the open file too.
        let path = self.file.local_path().filter(|_| range.end < self.fetch_end);
        self.local = path.and_then(|path| OpenFile::open(&path));
        self.file.get_range(range).await
    }

    fn next_fetch(&self) -> Range<u64> {
        let size = match self.local {
            Some(_) => LOCAL_FETCH,
            None if self.position <= self.range.start => FIRST_FETCH,
            None => REMOTE_FETCH,
        };
        self.position..self.fetch_end.min(self.position + size)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;

    use fanfold::source::SourceInput;
    use fanfold::store::Store;

    use super::*;

    #[tokio::test]
    async fn a_file_that_is_cut_rewritten_or_replaced_midway_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let (store, path) = (Store::local(folder.path()).unwrap(), folder.path().join("a"));
        for (written, size) in [("a", 1), ("a", 2 << 20), ("b", 2 << 20)] {
            fs::write(&path, vec![1; 2 << 20]).unwrap();
            let found = store.head("a").await.unwrap().unwrap();
            let file = InputFile::new(store.clone(), "a".to_owned(), SourceInput::new("a", found.size, found.stamp));
            let mut reader = RawReader::new(&file, 0..file.size());
            reader.next().await.unwrap();
            assert_eq!(reader.next().await.unwrap().unwrap(), vec![1; LOCAL_FETCH as usize]);

            // A file's times move only with the system's ticks.
            std::thread::sleep(std::time::Duration::from_millis(20));
            fs::write(path.with_file_name(written), vec![2; size]).unwrap();
            fs::rename(path.with_file_name(written), &path).unwrap();
            let error = reader.next().await.unwrap_err();
            assert!(error.message().contains("changed while it was being read"), "{error}");
        }
    }
}
