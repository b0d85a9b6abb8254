//! A stable sort within a memory budget: sorted runs go to disk, and are merged a bounded number at a time.
//!
//! The task that reads a sorted edge does the sorting, so that exchanges store nothing but batches. Only for `ranges` do
//! the producers sort.

mod buffer;
mod merge;
mod ranges;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::task::consume_budget;

use self::buffer::{Buffer, PIECE_ROWS};
use self::merge::Merge;
pub(crate) use self::ranges::{BlockStart, RunSorter, SortedRun, merged_range};
use super::keys::{KeyEncoder, Keys};
use super::spill::{SpillFile, SpillFolder};
use crate::Result;
use crate::edge::SortColumn;
use crate::rows::{Coalescer, Rows, row_sizes};

const MAX_FAN_IN: usize = 64;
const MAX_BLOCK_ROWS: usize = 8192;
/// What a run costs a merge, in blocks: the one being read, its keys, and the one before, until its rows are copied.
const BLOCKS_PER_RUN: usize = 4;

/// What a sort may use.
#[derive(Clone)]
pub(crate) struct SortSpace {
    pub(crate) memory: usize,
    pub(crate) folder: Arc<SpillFolder>,
}

/// Batches of rows, none of them empty.
pub(crate) type Blocks = Box<dyn Iterator<Item = Result<Rows>> + Send>;

pub(super) fn each_or_error(blocks: Result<Vec<Rows>>) -> Vec<Result<Rows>> {
    blocks.map_or_else(|error| vec![Err(error)], |all| all.into_iter().map(Ok).collect())
}

struct Sort {
    schema: SchemaRef,
    encoder: KeyEncoder,
    space: SortSpace,
    block_bytes: usize,
}

/// What a sort needs to know of each row of a batch.
struct Measures {
    keys: Keys,
    sizes: Vec<u32>,
}

impl Measures {
    fn prefix(&self, row: usize) -> u128 {
        let key = self.keys.row(row).data();
        u128::from_be_bytes(
            key.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| key.get(at).copied().unwrap_or(0))),
        )
    }
}

/// Reads nothing until it is polled.
pub(super) fn sorted(
    rows: BoxStream<'static, Result<Rows>>,
    schema: SchemaRef,
    order: Vec<SortColumn>,
    space: SortSpace,
) -> BoxStream<'static, Result<Rows>> {
    let blocks = async move { Arc::new(Sort::new(schema, &order, space)?).run(rows).await.map(stream::iter) };
    stream::once(blocks).try_flatten().boxed()
}

impl Sort {
    fn new(schema: SchemaRef, order: &[SortColumn], space: SortSpace) -> Result<Self> {
        let block_bytes = (space.memory / (BLOCKS_PER_RUN * MAX_FAN_IN)).clamp(16 << 10, 1 << 20);
        Ok(Self { encoder: KeyEncoder::for_sorting(&schema, order)?, schema, space, block_bytes })
    }

    /// The rest is for the batches in flight, and for what the allocator cannot reuse.
    fn capacity(&self) -> usize {
        self.space.memory / 4 * 3
    }

    fn coalescer(&self) -> Coalescer {
        Coalescer::new((self.capacity() / 8).min(256 << 10))
    }

    fn add(&self, buffer: &mut Buffer, rows: &Rows) -> Result<()> {
        for start in (0..rows.len()).step_by(PIECE_ROWS) {
            let piece = rows.slice(start, rows.len().min(start + PIECE_ROWS));
            buffer.push(self.measure(&piece)?, piece);
        }
        Ok(())
    }

    async fn run(self: Arc<Self>, mut input: BoxStream<'static, Result<Rows>>) -> Result<Blocks> {
        let (mut coalescer, mut buffer, mut runs, mut file) = (self.coalescer(), Buffer::default(), Vec::new(), None);
        while let Some(rows) = input.try_next().await? {
            for rows in coalescer.push(&rows)? {
                self.add(&mut buffer, &rows)?;
                if buffer.bytes() >= self.capacity() {
                    runs.push(self.spill(std::mem::take(&mut buffer).sort(self.block_bytes), &mut file).await?);
                }
            }
        }
        coalescer.finish().iter().try_for_each(|rows| self.add(&mut buffer, rows))?;
        let rest = buffer.sort(self.block_bytes);
        if runs.is_empty() {
            return Ok(rest);
        }
        runs.push(self.spill(rest, &mut file).await?);
        drop(file);
        self.merge(runs).await
    }

    async fn merge(self: Arc<Self>, mut runs: Vec<Blocks>) -> Result<Blocks> {
        let fan_in = (self.space.memory / (BLOCKS_PER_RUN * self.block_bytes)).clamp(2, MAX_FAN_IN);
        while runs.len() > fan_in {
            runs = self.merge_pass(runs, fan_in).await?;
        }
        Ok(Box::new(Merge::new(self, runs)?))
    }

    /// Merges neighbours, which keeps the sort stable, and no more of them than the last merge needs.
    async fn merge_pass(self: &Arc<Self>, runs: Vec<Blocks>, fan_in: usize) -> Result<Vec<Blocks>> {
        let (mut rest, mut merged, mut file) = (runs.into_iter(), Vec::new(), None);
        while rest.len() > 1 && merged.len() + rest.len() > fan_in {
            let excess = merged.len() + rest.len() - fan_in;
            let merge = Merge::new(self.clone(), rest.by_ref().take(fan_in.min(excess + 1)).collect())?;
            merged.push(self.spill(Box::new(merge), &mut file).await?);
        }
        merged.extend(rest);
        Ok(merged)
    }

    /// The runs of one pass share a file, which goes when the last of them has been read.
    async fn spill(&self, blocks: Blocks, file: &mut Option<SpillFile>) -> Result<Blocks> {
        let file = match file {
            Some(file) => file,
            None => file.insert(self.space.folder.file()?),
        };
        let mut run = Vec::new();
        for block in blocks {
            run.push(file.append(&block?)?);
            // Lets the task be stopped.
            consume_budget().await;
        }
        let schema = self.schema.clone();
        Ok(Box::new(run.into_iter().map(move |block| block.load(&schema))))
    }

    fn measure(&self, rows: &Rows) -> Result<Measures> {
        Ok(Measures { keys: self.encoder.encode(rows.batch())?, sizes: row_sizes(rows.batch()) })
    }
}

/// The rows chosen for the next block, each a piece and a row in it.
#[derive(Default)]
struct Picks {
    rows: Vec<(usize, usize)>,
    bytes: usize,
}

impl Picks {
    fn add(&mut self, piece: usize, row: usize, bytes: u32) {
        /// A row's origin.
        const EXTRA: usize = 20;
        self.rows.push((piece, row));
        self.bytes += bytes as usize + EXTRA;
    }

    fn is_full(&self, block_bytes: usize) -> bool {
        self.bytes >= block_bytes || self.rows.len() >= MAX_BLOCK_ROWS
    }
}
