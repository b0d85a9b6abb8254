//! Rows on their way between stages: held in memory within a budget, and spilled beyond it.

mod spill;
mod writer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};

use self::spill::{SpillFolder, Spilled};
pub(super) use self::writer::ExchangeWriter;
use super::Rows;
use crate::dag::{Edge, Routing};
use crate::host::lock;
use crate::output::RunContext;
use crate::{Error, Result};

/// One input of one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ExchangeId {
    pub(super) consumer: usize,
    pub(super) input: usize,
}

/// Names what one attempt wrote to one exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct ExchangeHandle(u64);

/// The exchanges of one run in this process.
pub(super) struct Exchanges {
    free_memory: Arc<AtomicUsize>,
    spill_folder: SpillFolder,
    kept: Mutex<HashMap<ExchangeHandle, Arc<Produced>>>,
    next_handle: AtomicU64,
}

/// For each consuming task, its batches. A broadcast has one partition that all read.
pub(super) struct Produced(Vec<Vec<Chunk>>);

enum Chunk {
    Held { batch: RecordBatch, _memory: Reservation },
    Spilled(Spilled),
}

struct Reservation {
    free_memory: Arc<AtomicUsize>,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.free_memory.fetch_add(self.bytes, Ordering::Relaxed);
    }
}

impl Exchanges {
    pub(super) fn new(memory: usize, run: &RunContext) -> Self {
        let (kept, next_handle) = Default::default();
        Self { free_memory: Arc::new(memory.into()), spill_folder: SpillFolder::new(run), kept, next_handle }
    }

    pub(super) fn spill_folder(&self) -> Result<PathBuf> {
        self.spill_folder.path()
    }

    /// Keeps a successful attempt's rows until they are released.
    pub(super) fn keep(&self, produced: Produced) -> ExchangeHandle {
        let handle = ExchangeHandle(self.next_handle.fetch_add(1, Ordering::Relaxed));
        lock(&self.kept).insert(handle, Arc::new(produced));
        handle
    }

    pub(super) fn release(&self, handle: ExchangeHandle) {
        lock(&self.kept).remove(&handle);
    }

    /// One task's share of an exchange, in the order of its producers.
    pub(super) fn read(
        &self,
        handles: &[ExchangeHandle],
        edge: &Edge,
        task: usize,
        schema: &SchemaRef,
    ) -> Result<BoxStream<'static, Result<Rows>>> {
        let partition = if matches!(edge.routing, Routing::Broadcast) { 0 } else { task };
        let kept = lock(&self.kept);
        let producers = handles.iter().map(|handle| kept.get(handle).cloned().ok_or_else(Error::stopped));
        let batches = producers.collect::<Result<Vec<_>>>()?.into_iter().flat_map(move |produced| {
            (0..produced.0[partition].len()).map(move |chunk| produced.0[partition][chunk].load())
        });
        let schema = schema.clone();
        let rows = stream::iter(batches).then(move |batch| {
            let rows = batch.and_then(|batch| Rows::unpack(&batch, &schema));
            // These rows are always ready, so without this a task that only reads could not be stopped.
            tokio::task::consume_budget().map(|()| rows)
        });
        Ok(rows.boxed())
    }

    fn reserve(&self, bytes: usize) -> Option<Reservation> {
        self.free_memory.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| free.checked_sub(bytes)).ok()?;
        Some(Reservation { free_memory: self.free_memory.clone(), bytes })
    }
}

impl Chunk {
    fn load(&self) -> Result<RecordBatch> {
        match self {
            Self::Held { batch, .. } => Ok(batch.clone()),
            Self::Spilled(spilled) => spilled.load(),
        }
    }
}
