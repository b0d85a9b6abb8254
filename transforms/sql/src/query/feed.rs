//! One task's rows on their way into DataFusion.

use std::fmt;
use std::io::{BufReader, BufWriter};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::compute::BatchCoalescer;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::arrow::ipc::reader::StreamReader;
use fanfold::arrow::ipc::writer::StreamWriter;
use fanfold::runtime::Input;
use fanfold::{Error, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tempfile::NamedTempFile;

use super::memory::{Budget, bytes_in};
use super::origins::widened;
use super::output::with_columns;
use crate::errors::external;

const BATCH_ROWS: usize = 8192;
/// Rows this large stay in the batches in which they came, which are limited in bytes.
const WIDE_ROW_BYTES: usize = 1 << 10;
/// How far a join's streamed input is read ahead, to learn whether it is even smaller than the broadcast ones.
const STREAM_AHEAD_BYTES: usize = 2 << 20;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// An input of which a task may have read the start, or all.
pub(super) struct Feed {
    schema: SchemaRef,
    held: Vec<RecordBatch>,
    spilled: Option<NamedTempFile>,
    /// `None` once it has been read to its end.
    unread: Option<Batches>,
    bytes: usize,
    /// Whether more than one scan may read it.
    is_stored: bool,
}

impl Feed {
    pub(super) fn new(input: Input) -> Self {
        let schema = input.schema().clone();
        let batches =
            stream::try_unfold(input, |mut input| async { Ok(input.next_batch().await?.map(|batch| (batch, input))) });
        Self::of(schema, batches.boxed())
    }

    /// The rows with their origins as further columns, which only some scans ask for.
    pub(super) fn with_origins(input: Input) -> Self {
        let schema = Arc::new(widened(input.schema()));
        let batches = stream::try_unfold((input, schema.clone()), |(mut input, schema)| async {
            let Some(rows) = input.next_rows().await? else { return Ok(None) };
            let columns = [rows.batch().columns(), &rows.origin_columns()].concat();
            Ok(Some((RecordBatch::try_new(schema.clone(), columns)?, (input, schema))))
        });
        Self::of(schema, batches.boxed())
    }

    fn of(schema: SchemaRef, batches: Batches) -> Self {
        Self { schema, held: Vec::new(), spilled: None, unread: Some(batches), bytes: 0, is_stored: false }
    }

    /// Regroups the rows into batches of one size, so that how producers cut them has no effect on the result.
    pub(super) fn evenly(mut self) -> Self {
        let coalescer = BatchCoalescer::new(self.schema.clone(), BATCH_ROWS);
        let next = |(mut batches, mut coalescer): (stream::Fuse<Batches>, BatchCoalescer)| async {
            while !coalescer.has_completed_batch() && !batches.is_done() {
                match batches.try_next().await? {
                    Some(batch) => {
                        let is_wide = bytes_in(&batch) > batch.num_rows() * WIDE_ROW_BYTES;
                        coalescer.push_batch(batch)?;
                        if is_wide {
                            coalescer.finish_buffered_batch()?;
                        }
                    }
                    None => coalescer.finish_buffered_batch()?,
                }
            }
            Ok(coalescer.next_completed_batch().map(|batch| (batch, (batches, coalescer))))
        };
        self.unread = self.unread.map(|batches| stream::try_unfold((batches.fuse(), coalescer), next).boxed());
        self
    }

    async fn read(&mut self) -> Result<Option<RecordBatch>> {
        let Some(unread) = &mut self.unread else { return Ok(None) };
        let batch = unread.try_next().await?;
        match &batch {
            Some(batch) => self.bytes += bytes_in(batch) + batch.num_rows(),
            None => self.unread = None,
        }
        Ok(batch)
    }

    /// Reads all rows, so that they can be scanned again and again. Gives the bytes that it spilled.
    pub(super) async fn store(&mut self, memory: usize, folder: &Path) -> Result<usize> {
        self.is_stored = true;
        while self.bytes <= memory {
            let Some(batch) = self.read().await? else { return Ok(0) };
            self.held.push(batch);
        }
        let held = self.bytes;
        let file = NamedTempFile::new_in(folder).map_err(|cause| Error::io("the query cannot spill to disk", cause))?;
        let mut writer = StreamWriter::try_new(BufWriter::new(file.as_file()), &self.schema)?;
        while let Some(batch) = self.read().await? {
            writer.write(&batch)?;
        }
        writer.finish()?;
        drop(writer);
        self.spilled = Some(file);
        Ok(self.bytes - held)
    }

    fn batches(&mut self) -> Result<Batches> {
        let held = if self.is_stored { self.held.clone() } else { std::mem::take(&mut self.held) };
        let rest = match &self.spilled {
            Some(file) => {
                let file = file.reopen().map_err(|cause| Error::io("the query cannot read its spill file", cause))?;
                Some(stream::iter(StreamReader::try_new(BufReader::new(file), None)?).err_into().boxed())
            }
            None => self.unread.take(),
        };
        Ok(stream::iter(held).map(Ok).chain(stream::iter(rest).flatten()).boxed())
    }
}

/// Reads ahead until all inputs but the largest have ended, or `memory` is used, to learn which are small.
pub(super) async fn measure(feeds: &mut [Feed], streamed: Option<usize>, memory: usize) -> Result<()> {
    while let Some(index) = next_to_measure(feeds, streamed, memory) {
        let batch = feeds[index].read().await?;
        feeds[index].held.extend(batch);
    }
    Ok(())
}

fn next_to_measure(feeds: &[Feed], streamed: Option<usize>, memory: usize) -> Option<usize> {
    let open = || feeds.iter().enumerate().filter(|(_, feed)| feed.unread.is_some());
    let wanted = open().filter(|(index, feed)| Some(*index) != streamed || feed.bytes < STREAM_AHEAD_BYTES);
    let (index, smallest) = wanted.min_by_key(|(_, feed)| feed.bytes)?;
    let is_largest = open().count() == 1 && smallest.bytes > 0 && feeds.iter().all(|feed| feed.bytes <= smallest.bytes);
    let read_ahead: usize = feeds.iter().filter(|feed| !feed.is_stored).map(|feed| feed.bytes).sum();
    (!is_largest && read_ahead <= memory).then_some(index)
}

/// A task's feeds by the number of their input, and the scans that its plan has made of them.
pub(super) struct Feeds {
    feeds: Vec<Arc<Mutex<Option<Feed>>>>,
    first_input: usize,
    budget: Arc<Budget>,
    scans: Mutex<Vec<Arc<Scan>>>,
}

impl Feeds {
    /// With no feeds, a plan can be made but not run.
    pub(super) fn new(feeds: Vec<Feed>, first_input: usize, budget: Arc<Budget>) -> Self {
        let feeds = feeds.into_iter().map(|feed| Arc::new(Mutex::new(Some(feed)))).collect();
        Self { feeds, first_input, budget, scans: Mutex::default() }
    }

    pub(super) fn scan(&self, input: usize, schema: SchemaRef) -> Arc<dyn PartitionStream> {
        let feed = self.feeds.get(input - self.first_input).cloned().unwrap_or_default();
        let scan = Arc::new(Scan { feed, schema, budget: self.budget.clone() });
        lock(&self.scans).push(scan.clone());
        scan
    }

    /// The size of a scan's rows, if all of them have been seen.
    pub(super) fn bytes(&self, stream: &Arc<dyn PartitionStream>) -> Option<usize> {
        let scans = lock(&self.scans);
        let scan = scans.iter().find(|scan| std::ptr::addr_eq(Arc::as_ptr(scan), Arc::as_ptr(stream)))?;
        lock(&scan.feed).as_ref().filter(|feed| feed.unread.is_none()).map(|feed| feed.bytes)
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Scan {
    /// Empty once a feed that can be read only once has been taken.
    feed: Arc<Mutex<Option<Feed>>>,
    schema: SchemaRef,
    budget: Arc<Budget>,
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").finish_non_exhaustive()
    }
}

impl Scan {
    fn open(&self) -> DfResult<Batches> {
        let mut slot = lock(&self.feed);
        let feed = slot.as_mut().ok_or_else(|| internal_datafusion_err!("the plan reads a stream twice"))?;
        let batches = feed.batches().map_err(external);
        slot.take_if(|feed| !feed.is_stored);
        batches
    }
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, budget) = (self.schema.clone(), self.budget.clone());
        let rename = move |batch: DfResult<RecordBatch>| {
            let batch = batch?;
            budget.note_batch(bytes_in(&batch));
            let columns = batch.columns().iter().take(schema.fields().len());
            with_columns(&schema, columns.cloned().collect(), batch.num_rows())
        };
        let batches = stream::iter([self.open().map(|batches| batches.map_err(external))]).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map(rename)))
    }
}
