//! What fanfold's sinks stage: files of encoded rows in the journal's store.
//!
//! A file is a series of frames. Each has a 12-byte header, little-endian: the length of its payload (4 bytes),
//! and the payload's XXH3 hash (8), seeded with the previous frame's. The payload is whole rows
//! in the destination's own form. It has no stable API.

#![expect(missing_docs, reason = "only fanfold's own crates use it, so comments are for what names cannot say")]

mod cells;

use bytes::{Buf, Bytes, BytesMut};
use fanfold::output::JobContext;
use fanfold::store::{ObjectWriter, Store};
use fanfold::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use twox_hash::XxHash3_64;

pub use crate::cells::{put_cell, take_cell};

const HEADER_BYTES: usize = 12;
const LOCAL_BLOCK_BYTES: u64 = 1 << 20;
const REMOTE_BLOCK_BYTES: u64 = 4 << 20;
const BLOCKS_IN_FLIGHT: usize = 3;
const FRAMES_AHEAD: usize = 4;
const CONCURRENT_HEADS: usize = 16;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StagedFile {
    /// Relative to the output's scratch folder.
    key: String,
    bytes: u64,
    /// The last frame's hash.
    checksum: u64,
}

pub struct FrameWriter {
    object: Box<dyn ObjectWriter>,
    file: StagedFile,
    frame_bytes: usize,
    /// Room for the header, then the rows so far.
    buffer: Vec<u8>,
}

impl FrameWriter {
    pub async fn create(store: &Store, key: String, frame_bytes: usize) -> Result<Self> {
        let object = store.create(&key).await?;
        let file = StagedFile { key, bytes: 0, checksum: 0 };
        Ok(Self { object, file, frame_bytes, buffer: vec![0; HEADER_BYTES] })
    }

    /// Where the next row is to be appended, whole.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Whether it is time to [`Self::flush`].
    pub fn is_full(&self) -> bool {
        self.buffer.len() >= self.frame_bytes
    }

    pub async fn flush(&mut self) -> Result<()> {
        let mut next = Vec::with_capacity(self.frame_bytes + self.frame_bytes / 16);
        next.resize(HEADER_BYTES, 0);
        let frame = std::mem::replace(&mut self.buffer, next);
        self.write(frame).await
    }

    pub async fn finish(mut self) -> Result<StagedFile> {
        if self.buffer.len() > HEADER_BYTES {
            let frame = std::mem::take(&mut self.buffer);
            self.write(frame).await?;
        }
        self.object.finish().await?;
        Ok(self.file)
    }

    async fn write(&mut self, mut frame: Vec<u8>) -> Result<()> {
        let (header, payload) = frame.split_at_mut(HEADER_BYTES);
        let length = u32::try_from(payload.len()).map_err(|_| Error::data("a row is over the limit of 4 GiB"))?;
        self.file.checksum = XxHash3_64::oneshot_with_seed(self.file.checksum, payload);
        header[..4].copy_from_slice(&length.to_le_bytes());
        header[4..].copy_from_slice(&self.file.checksum.to_le_bytes());
        self.file.bytes += frame.len() as u64;
        self.object.write(frame.into()).await
    }
}

/// The checked frames of several files, in order. A task of its own reads ahead, so the destination never waits.
pub struct Frames {
    /// `Ok(None)` marks the end, so that a reader that died is never taken for one that finished.
    receiver: mpsc::Receiver<Result<Option<Bytes>>>,
    has_ended: bool,
    /// Is told the size of each frame that is taken.
    meter: Option<Box<dyn FnMut(u64) + Send + Sync>>,
    _reader: Option<AbortOnDropHandle<()>>,
}

impl Frames {
    pub fn read(store: Store, files: Vec<StagedFile>) -> Self {
        let (sender, receiver) = mpsc::channel(FRAMES_AHEAD);
        let reader = tokio::spawn(async move {
            let result = send_frames(&store, files, &sender).await;
            let _ = sender.send(result.map(|()| None)).await;
        });
        Self { receiver, has_ended: false, meter: None, _reader: Some(AbortOnDropHandle::new(reader)) }
    }

    /// Reports the progress of an output that has staged these.
    pub fn reporting(self, job: &JobContext, output: &str, files: &[StagedFile]) -> Self {
        let (job, output, size, mut done) =
            (job.clone(), output.to_owned(), files.iter().map(|file| file.bytes).sum(), 0);
        let meter = move |bytes| {
            done += bytes;
            job.report_progress(&output, Some((done, size)));
        };
        Self { meter: Some(Box::new(meter)), ..self }
    }

    /// Frames that are sent as they are made.
    pub fn channel() -> (mpsc::Sender<Result<Option<Bytes>>>, Self) {
        let (sender, receiver) = mpsc::channel(FRAMES_AHEAD);
        (sender, Self { receiver, has_ended: false, meter: None, _reader: None })
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.has_ended {
            return Ok(None);
        }
        let frame =
            self.receiver.recv().await.ok_or_else(|| Error::transient("the reader of the staged rows stopped"))??;
        self.has_ended = frame.is_none();
        if let Some((meter, frame)) = self.meter.as_mut().zip(frame.as_ref()) {
            meter((HEADER_BYTES + frame.len()) as u64);
        }
        Ok(frame)
    }
}

async fn send_frames(
    store: &Store,
    files: Vec<StagedFile>,
    sender: &mpsc::Sender<Result<Option<Bytes>>>,
) -> Result<()> {
    let stamping = stream::iter(files.clone()).map(|file| async move { stamp(store, &file).await });
    let stamps: Vec<String> = stamping.buffered(CONCURRENT_HEADS).try_collect().await?;
    let block_bytes = if store.local_path().is_some() { LOCAL_BLOCK_BYTES } else { REMOTE_BLOCK_BYTES };
    let mut ranges = Vec::new();
    for (file, stamp) in files.iter().zip(&stamps) {
        let starts = (0..file.bytes.div_ceil(block_bytes)).map(|block| block * block_bytes);
        ranges
            .extend(starts.map(|start| (file.key.clone(), stamp.clone(), start..file.bytes.min(start + block_bytes))));
    }
    let mut blocks = stream::iter(ranges)
        .map(|(key, stamp, range)| async move { store.get_range(&key, &stamp, range).await })
        .buffered(BLOCKS_IN_FLIGHT);
    for file in &files {
        let mut pending = BytesMut::new();
        let mut checksum = 0;
        for _ in 0..file.bytes.div_ceil(block_bytes) {
            pending.extend_from_slice(&blocks.try_next().await?.unwrap_or_default());
            while let Some((frame, recorded)) = split_frame(&mut pending) {
                checksum = XxHash3_64::oneshot_with_seed(checksum, &frame);
                if checksum != recorded {
                    return Err(lost(store, file, "has been altered"));
                }
                if sender.send(Ok(Some(frame))).await.is_err() {
                    return Ok(());
                }
            }
        }
        if !pending.is_empty() || checksum != file.checksum {
            return Err(lost(store, file, "has been altered"));
        }
    }
    Ok(())
}

fn split_frame(pending: &mut BytesMut) -> Option<(Bytes, u64)> {
    let mut header = pending.get(..HEADER_BYTES)?;
    let (length, checksum) = (header.get_u32_le() as usize, header.get_u64_le());
    if pending.len() - HEADER_BYTES < length {
        return None;
    }
    pending.advance(HEADER_BYTES);
    Some((pending.split_to(length).freeze(), checksum))
}

pub async fn check_present(store: &Store, files: &[StagedFile]) -> Result<()> {
    for file in files {
        stamp(store, file).await?;
    }
    Ok(())
}

async fn stamp(store: &Store, file: &StagedFile) -> Result<String> {
    match store.head(&file.key).await? {
        Some(found) if found.size == file.bytes => Ok(found.stamp),
        Some(found) => Err(lost(store, file, &format!("has {} bytes in place of {}", found.size, file.bytes))),
        None => Err(lost(store, file, "is missing")),
    }
}

fn lost(store: &Store, file: &StagedFile, how: &str) -> Error {
    Error::refused(format!("the staged file {}/{} {how}", store.location(), file.key))
        .with_help("make sure that nothing else changes or cleans the journal's folder")
}
