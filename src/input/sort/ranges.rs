//! A sort in which every task takes part. Producers sort runs, and note where each block starts. From those notes all
//! consumers choose the same bounds, and each merges its range of every run.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::buffer::Buffer;
use super::{Blocks, Sort, SortSpace};
use crate::Result;
use crate::edge::SortColumn;
use crate::rows::{Coalescer, Rows};

/// Rows are picked from a small run faster, since more of it is in the cache.
const FIRST_RUN_BYTES: usize = 32 << 20;
/// Runs double in size after so many, to keep the merge narrow.
const RUNS_PER_SIZE: usize = 8;
/// A smaller result stays in one task, and so in one file.
const LEAST_RANGE_BYTES: usize = 64 << 20;
/// Cutting a key short changes no comparison with a bound, which is no longer.
const NOTED_KEY_BYTES: usize = 64;

pub(crate) struct RunSorter {
    sort: Sort,
    coalescer: Coalescer,
    buffer: Buffer,
    runs: usize,
}

#[derive(Clone)]
pub(crate) struct BlockStart {
    key: Box<[u8]>,
    bytes: usize,
}

/// What a producer has stored of one run.
pub(crate) struct SortedRun {
    pub(crate) starts: Vec<BlockStart>,
    /// Loads a block by its number.
    pub(crate) load: Box<dyn Fn(usize) -> Result<Rows> + Send>,
}

impl RunSorter {
    pub(crate) fn new(schema: SchemaRef, order: &[SortColumn], space: SortSpace) -> Result<Self> {
        let sort = Sort::new(schema, order, space)?;
        Ok(Self { coalescer: sort.coalescer(), sort, buffer: Buffer::default(), runs: 0 })
    }

    /// Gives a run once there is one.
    pub(crate) fn push(&mut self, rows: &Rows) -> Result<Option<Blocks>> {
        self.coalescer.push(rows)?.iter().try_for_each(|rows| self.sort.add(&mut self.buffer, rows))?;
        let size = FIRST_RUN_BYTES.saturating_mul(1 << (self.runs / RUNS_PER_SIZE).min(16));
        (self.buffer.bytes() >= size.min(self.sort.capacity())).then(|| self.end_run()).transpose()
    }

    pub(crate) fn end_run(&mut self) -> Result<Blocks> {
        self.coalescer.finish().iter().try_for_each(|rows| self.sort.add(&mut self.buffer, rows))?;
        self.runs += 1;
        Ok(std::mem::take(&mut self.buffer).sort(self.sort.block_bytes))
    }

    pub(crate) fn start_of(&self, block: &Rows) -> Result<BlockStart> {
        let keys = self.sort.encoder.encode(&block.batch().slice(0, 1))?;
        let key = keys.row(0).data();
        Ok(BlockStart { key: key[..key.len().min(NOTED_KEY_BYTES)].into(), bytes: block.footprint() })
    }
}

/// One task's rows in order. Reads nothing until it is polled.
pub(crate) fn merged_range(
    runs: Vec<SortedRun>,
    (task, tasks): (usize, usize),
    schema: SchemaRef,
    order: Vec<SortColumn>,
    space: SortSpace,
) -> BoxStream<'static, Result<Rows>> {
    let blocks = async move {
        let mut sort = Sort::new(schema, &order, space)?;
        let mut starts = Vec::from_iter(runs.iter().flat_map(|run| &run.starts));
        // The producers' blocks may be larger than this task's, and a row larger than either.
        sort.block_bytes = starts.iter().map(|start| start.bytes).fold(sort.block_bytes, usize::max);
        let Some(range) = range_of(&mut starts, task, tasks) else {
            return Ok(stream::iter(Box::new(std::iter::empty()) as Blocks));
        };
        let sort = Arc::new(sort);
        let runs = runs.into_iter().map(|run| within(run, range.clone(), sort.clone())).collect();
        sort.merge(runs).await.map(stream::iter)
    };
    stream::once(blocks).try_flatten().boxed()
}

/// An end that is `None` is open.
type KeyRange = Range<Option<Box<[u8]>>>;

/// `None` for a task that gets no rows.
fn range_of(starts: &mut [&BlockStart], task: usize, tasks: usize) -> Option<KeyRange> {
    let total: usize = starts.iter().map(|start| start.bytes).sum();
    let ranges = (total / LEAST_RANGE_BYTES).clamp(1, tasks);
    starts.sort_unstable_by_key(|start| &start.key);
    let bound = |range: usize| {
        let mut before = 0;
        let reached = starts.iter().find(|start| {
            before += start.bytes;
            before > total / ranges * range
        });
        reached.filter(|_| 0 < range && range < ranges).map(|start| start.key.clone())
    };
    (task < ranges).then(|| bound(task)..bound(task + 1))
}

/// Only the first and the last block that a range touches can have rows outside it.
fn within(SortedRun { starts, load }: SortedRun, range: KeyRange, sort: Arc<Sort>) -> Blocks {
    let before = |bound: &[u8]| starts.partition_point(|start| *start.key < *bound);
    let first = range.start.as_deref().map_or(0, |bound| before(bound).saturating_sub(1));
    let end = range.end.as_deref().map_or(starts.len(), before);
    let blocks = (first..end).map(move |block| {
        let rows = load(block)?;
        if first < block && block + 1 < end {
            return Ok(rows);
        }
        let keys = sort.encoder.encode(rows.batch())?;
        let before = |bound: &[u8]| keys.iter().take_while(|key| key.data() < bound).count();
        Ok(rows.slice(range.start.as_deref().map_or(0, before), range.end.as_deref().map_or(rows.len(), before)))
    });
    Box::new(blocks.filter(|rows| !rows.as_ref().is_ok_and(Rows::is_empty)))
}
