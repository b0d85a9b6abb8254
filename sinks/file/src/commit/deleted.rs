//! Counts what a plan deletes. Rows are counted only while that costs little beside writing their replacements.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::{fs, io};

use fanfold::Result;
use fanfold::output::Deleted;
use fanfold::store::Store;
use futures::{StreamExt, stream};
use parquet::file::metadata::ParquetMetaDataReader;

use super::footer::read_footer;
use crate::names::{PartName, folder_of, has_rows, partition_columns};
use crate::read::decompressed;
use crate::target::{AT_ONCE, Entry, Target};
use crate::{Compression, Format};

const MOST_FILES_READ: usize = 2000;
const MOST_TEXT_BYTES: u64 = 8 << 20;
/// About how much text a compressed byte holds.
const COMPRESSION_RATIO: u64 = 4;
/// Fewer would not pay for handing them to a thread.
const FILES_PER_THREAD: usize = 64;

pub(super) async fn count(target: &dyn Target, doomed: &[Entry]) -> Result<Deleted> {
    let files: Vec<_> = doomed.iter().filter(|file| has_rows(&file.key)).collect();
    let mut folders: BTreeSet<_> = files.iter().map(|file| folder_of(&file.key)).collect();
    folders.retain(|folder| partition_columns(folder).is_some_and(|columns| !columns.is_empty()));

    let mut deleted = Deleted::new().files(files.len() as u64);
    deleted.partitions = (!folders.is_empty()).then_some(folders.len() as u64);
    if files.len() <= MOST_FILES_READ && files.iter().all(|file| is_countable(&file.key)) {
        let files = target.stat(files.into_iter().cloned().collect()).await?;
        if files.iter().map(text_bytes).sum::<u64>() <= MOST_TEXT_BYTES {
            deleted.rows = rows_in(target.store(), files).await;
        }
    }
    Ok(deleted)
}

/// Someone else's text may have no header, or other quotes.
fn is_countable(key: &str) -> bool {
    PartName::parse(key).is_some() || Format::of_file(key) == Some((Format::Parquet, Compression::None))
}

fn text_bytes(file: &Entry) -> u64 {
    match Format::of_file(&file.key) {
        Some((Format::Parquet, _)) => 0,
        Some((_, Compression::None)) => file.size,
        _ => file.size * COMPRESSION_RATIO,
    }
}

/// A file that cannot be read can still be deleted, so it only makes the count unknown.
async fn rows_in(store: &Store, files: Vec<Entry>) -> Option<u64> {
    let counts: Vec<Option<u64>> = match store.local_path() {
        Some(root) => {
            let shares: Vec<_> = files.chunks(FILES_PER_THREAD).map(<[_]>::to_vec).collect();
            let count = |share: Vec<Entry>| {
                let root = root.clone();
                tokio::task::spawn_blocking(move || share.iter().map(|file| rows_on_disk(&root, file)).sum())
            };
            stream::iter(shares).map(count).buffer_unordered(AT_ONCE).map(|rows| rows.ok().flatten()).collect().await
        }
        None => stream::iter(files).map(|file| rows_on_s3(store, file)).buffer_unordered(AT_ONCE).collect().await,
    };
    counts.into_iter().sum()
}

fn rows_on_disk(root: &Path, file: &Entry) -> Option<u64> {
    let path = root.join(&file.key);
    // Opening a pipe would wait for its writer, and the rows behind a link stay.
    fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file)?;
    let open = File::open(path).ok()?;
    match Format::of_file(&file.key)? {
        (Format::Parquet, _) => {
            ParquetMetaDataReader::new().parse_and_finish(&open).ok()?.file_metadata().num_rows().try_into().ok()
        }
        (format, compression) => rows_in_text(open, format, compression).ok(),
    }
}

async fn rows_on_s3(store: &Store, file: Entry) -> Option<u64> {
    match Format::of_file(&file.key)? {
        (Format::Parquet, _) => {
            let footer = read_footer(store, &file.key, &file.stamp, file.size).await.ok()??;
            ParquetMetaDataReader::decode_metadata(&footer).ok()?.file_metadata().num_rows().try_into().ok()
        }
        (format, compression) => {
            let stored = store.get_range(&file.key, &file.stamp, 0..file.size).await.ok()?;
            tokio::task::spawn_blocking(move || rows_in_text(&*stored, format, compression)).await.ok()?.ok()
        }
    }
}

fn rows_in_text(stored: impl Read + Send, format: Format, compression: Compression) -> io::Result<u64> {
    let mut lines = LineCounter { has_quotes: format == Format::Csv, is_quoted: false, count: 0 };
    io::copy(&mut decompressed(stored, compression)?, &mut lines)?;
    Ok(lines.count.saturating_sub(u64::from(format == Format::Csv)))
}

/// Counts the line ends that lie outside a CSV cell's quotes.
struct LineCounter {
    has_quotes: bool,
    is_quoted: bool,
    count: u64,
}

impl io::Write for LineCounter {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        for &byte in text {
            self.is_quoted ^= self.has_quotes & (byte == b'"');
            self.count += u64::from(!self.is_quoted & (byte == b'\n'));
        }
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
