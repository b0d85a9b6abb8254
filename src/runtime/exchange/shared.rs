//! Exchanges between processes: a file for each producing attempt, in the run's staging.
//!
//! A file holds each consumer's batches in turn, each as its length and an Arrow IPC stream. It ends with the offset
//! at which each consumer's share starts, and that at which the last ends. Numbers are 64 bits, little-endian.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::{Chunk, Produced};
use crate::fail_point::fail_point;
use crate::input::{decode_rows, encode_rows};
use crate::output::RunContext;
use crate::rows::Rows;
use crate::store::Store;
use crate::{Error, Result};

/// An empty object that exists for as long as the driver accepts attempts.
const OPEN: &str = "open";
const NUMBER_BYTES: usize = 8;
const BLOCK_BYTES: usize = 4 << 20;
const BLOCKS_AT_ONCE: usize = 4;
const LOOKUPS_AT_ONCE: usize = 16;

/// The folder through which a run's tasks reach each other.
#[derive(Clone)]
pub(in crate::runtime) struct SharedFolder(Store);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::runtime) struct SharedFile {
    key: String,
    stamp: String,
    /// Where the offsets start.
    index: u64,
}

impl SharedFolder {
    pub(in crate::runtime) fn of(run: &RunContext) -> Self {
        Self(run.staging().child("exchanges"))
    }

    pub(in crate::runtime) async fn open(&self) -> Result<()> {
        self.0.put(OPEN, Bytes::new()).await
    }

    pub(in crate::runtime) async fn close(&self) -> Result<()> {
        self.0.delete(OPEN).await
    }

    pub(in crate::runtime) async fn is_open(&self) -> Result<bool> {
        Ok(self.0.head(OPEN).await?.is_some())
    }

    /// Gives `None` if there are no rows, and so no file.
    pub(super) async fn write(&self, key: String, Produced { partitions, .. }: Produced) -> Result<Option<SharedFile>> {
        if partitions.iter().all(Vec::is_empty) {
            return Ok(None);
        }
        let mut file = self.0.create(&key).await?;
        let (mut block, mut offsets, mut size) = (Vec::new(), vec![0], 0);
        for chunks in partitions {
            for chunk in chunks {
                let batch = match chunk {
                    Chunk::Held { rows, .. } => encode_rows(&rows)?,
                    Chunk::Spilled(spilled) => spilled.bytes()?,
                };
                size += (NUMBER_BYTES + batch.len()) as u64;
                block.put_u64_le(batch.len() as u64);
                block.put_slice(&batch);
                if block.len() >= BLOCK_BYTES {
                    file.write(std::mem::take(&mut block).into()).await?;
                }
            }
            offsets.push(size);
        }
        offsets.into_iter().for_each(|offset| block.put_u64_le(offset));
        file.write(block.into()).await?;
        file.finish().await?;
        fail_point("exchange.written");
        let written = self.0.head(&key).await?.ok_or_else(Error::stopped)?;
        Ok(Some(SharedFile { key, stamp: written.stamp, index: size }))
    }

    /// One consumer's share of each file in turn.
    pub(super) fn read(
        &self,
        files: Vec<Arc<SharedFile>>,
        partition: usize,
        schema: SchemaRef,
    ) -> BoxStream<'static, Result<Rows>> {
        let (lookups, reads) = (self.0.clone(), self.0.clone());
        let blocks = stream::iter(files)
            .map(move |file| blocks_of(lookups.clone(), file, partition))
            .buffered(LOOKUPS_AT_ONCE)
            .map_ok(|blocks| stream::iter(blocks).map(Ok::<_, Error>))
            .try_flatten()
            .map_ok(move |(file, range)| fetch(reads.clone(), file, range))
            .try_buffered(BLOCKS_AT_ONCE);
        let reader = BatchReader { blocks: blocks.boxed(), unread: BytesMut::new(), schema };
        stream::try_unfold(reader, BatchReader::next).boxed()
    }
}

async fn blocks_of(
    store: Store,
    file: Arc<SharedFile>,
    partition: usize,
) -> Result<Vec<(Arc<SharedFile>, Range<u64>)>> {
    let entry = file.index + (partition * NUMBER_BYTES) as u64;
    let mut bounds = fetch(store, file.clone(), entry..entry + 2 * NUMBER_BYTES as u64).await?;
    let (start, end) = (bounds.get_u64_le(), bounds.get_u64_le());
    if start > end || end > file.index {
        return Err(damaged());
    }
    Ok((start..end).step_by(BLOCK_BYTES).map(|at| (file.clone(), at..end.min(at + BLOCK_BYTES as u64))).collect())
}

async fn fetch(store: Store, file: Arc<SharedFile>, range: Range<u64>) -> Result<Bytes> {
    store.get_range(&file.key, &file.stamp, range).await
}

struct BatchReader {
    blocks: BoxStream<'static, Result<Bytes>>,
    unread: BytesMut,
    schema: SchemaRef,
}

impl BatchReader {
    async fn next(mut self) -> Result<Option<(Rows, Self)>> {
        loop {
            if let Some((length, rest)) = self.unread.split_first_chunk::<NUMBER_BYTES>()
                && let Some(batch) = rest.get(..u64::from_le_bytes(*length) as usize)
            {
                // The copy aligns the batch, and keeps it from holding on to a whole block.
                let (rows, size) = (decode_rows(batch.to_vec(), &self.schema)?, NUMBER_BYTES + batch.len());
                self.unread.advance(size);
                return Ok(Some((rows, self)));
            }
            match self.blocks.try_next().await? {
                Some(block) => self.unread.extend_from_slice(&block),
                None if self.unread.is_empty() => return Ok(None),
                None => return Err(damaged()),
            }
        }
    }
}

fn damaged() -> Error {
    Error::refused("a file of rows between two stages is damaged")
        .with_help("run the job again, and let nothing else touch the journal's `staging` folder")
}
