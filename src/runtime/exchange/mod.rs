//! Rows on their way between stages: held in memory within a budget, and spilled beyond it.

mod shared;
mod writer;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};

use self::shared::SharedFile;
pub(super) use self::shared::SharedFolder;
pub(super) use self::writer::ExchangeWriter;
use super::Rows;
use crate::edge::{Edge, OrderPurpose, Routing};
use crate::fail_point::fail_point;
use crate::host::lock;
use crate::input::{BlockStart, SortSpace, SortedRun, SpillFolder, Spilled, merged_range};
use crate::output::RunContext;
use crate::{Error, Result};

/// One input of one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ExchangeId {
    pub(super) consumer: usize,
    pub(super) input: usize,
}

/// Names what one attempt wrote to one exchange.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ExchangeHandle(ExchangeLocation);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ExchangeLocation {
    ThisProcess(u64),
    File(Arc<SharedFile>),
}

/// The exchanges of one run in this process.
pub(super) struct Exchanges {
    free_memory: Arc<AtomicUsize>,
    /// The part of it that only sorted runs may take. The tasks that make and merge them leave half of their share unused.
    run_memory: usize,
    /// What each writer may hold back, to join tiny batches.
    writer_memory: usize,
    pub(super) spill_folder: Arc<SpillFolder>,
    kept: Mutex<HashMap<u64, Arc<Produced>>>,
    next_handle: AtomicU64,
    /// On an executor, where the rows go, and the random id in their files' names.
    shared: Option<(SharedFolder, String)>,
}

pub(super) struct Produced {
    /// For each consuming task, its batches. A broadcast has one partition that all read.
    partitions: Vec<Vec<Chunk>>,
    /// In their place, where the producers sort.
    runs: Vec<(Vec<Chunk>, Vec<BlockStart>)>,
}

enum Chunk {
    Held { rows: Rows, _memory: Reservation },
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
    pub(super) fn new(memory: usize, parallelism: usize, run: &RunContext) -> Self {
        Self::spilling_to(SpillFolder::new(run.spill_folder()), memory, parallelism)
    }

    /// For the one attempt of an executor.
    pub(super) fn shared(memory: usize, run: &RunContext, id: &str) -> Self {
        let shared = Some((SharedFolder::of(run), id.to_owned()));
        Self { shared, ..Self::spilling_to(SpillFolder::for_attempt(id), memory, 1) }
    }

    fn spilling_to(folder: SpillFolder, memory: usize, parallelism: usize) -> Self {
        Self {
            free_memory: Arc::new((memory / 4 * 3 + memory).into()),
            run_memory: memory,
            writer_memory: memory / 4 / parallelism,
            spill_folder: Arc::new(folder),
            kept: Mutex::default(),
            next_handle: AtomicU64::default(),
            shared: None,
        }
    }

    /// Keeps a successful attempt's rows until they are released.
    pub(super) async fn keep(&self, all: Vec<(ExchangeId, Produced)>) -> Result<Vec<(ExchangeId, ExchangeHandle)>> {
        let mut handles = Vec::new();
        for (exchange, produced) in all {
            let number = self.next_handle.fetch_add(1, Ordering::Relaxed);
            let whereabouts = match &self.shared {
                Some((folder, id)) => folder
                    .write(format!("{id}-{number}.rows"), produced)
                    .await?
                    .map(Arc::new)
                    .map(ExchangeLocation::File),
                None => {
                    lock(&self.kept).insert(number, Arc::new(produced));
                    Some(ExchangeLocation::ThisProcess(number))
                }
            };
            handles.extend(whereabouts.map(|whereabouts| (exchange, ExchangeHandle(whereabouts))));
        }
        // The attempt has written all it will. If the driver still waits, its cleanup comes later and misses nothing.
        if let Some((folder, _)) = &self.shared {
            if !folder.is_open().await? {
                return Err(Error::stopped());
            }
            fail_point("exchange.confirmed");
        }
        Ok(handles)
    }

    pub(super) fn release(&self, handle: ExchangeHandle) {
        if let ExchangeLocation::ThisProcess(number) = handle.0 {
            lock(&self.kept).remove(&number);
        }
    }

    /// One task's share of an exchange, in the order of its producers.
    pub(super) fn read(
        &self,
        handles: &[ExchangeHandle],
        edge: &Edge,
        (task, tasks): (usize, usize),
        (schema, space): (&SchemaRef, SortSpace),
    ) -> Result<BoxStream<'static, Result<Rows>>> {
        let partition = if matches!(edge.routing, Routing::Broadcast) { 0 } else { task };
        if let Some((folder, _)) = &self.shared {
            let files = handles.iter().map(|handle| match &handle.0 {
                ExchangeLocation::File(file) => Ok(file.clone()),
                ExchangeLocation::ThisProcess(_) => Err(Error::stopped()),
            });
            return Ok(folder.read(files.collect::<Result<_>>()?, partition, schema.clone()));
        }
        let kept = lock(&self.kept);
        let producers = handles.iter().map(|handle| match &handle.0 {
            ExchangeLocation::ThisProcess(number) => kept.get(number).cloned().ok_or_else(Error::stopped),
            ExchangeLocation::File(_) => Err(Error::stopped()),
        });
        let producers = producers.collect::<Result<Vec<_>>>()?;
        if self.merges(edge) {
            let runs =
                producers.iter().flat_map(|produced| (0..produced.runs.len()).map(move |run| (produced.clone(), run)));
            let runs = runs.map(|(produced, run)| {
                let (starts, schema) = (produced.runs[run].1.clone(), schema.clone());
                SortedRun { starts, load: Box::new(move |block| produced.runs[run].0[block].load(&schema)) }
            });
            let space = SortSpace { memory: space.memory / 2, ..space };
            return Ok(merged_range(runs.collect(), (task, tasks), schema.clone(), edge.order.columns.clone(), space));
        }
        let chunks = producers.into_iter().flat_map(move |produced| {
            (0..produced.partitions[partition].len()).map(move |chunk| (produced.clone(), chunk))
        });
        let schema = schema.clone();
        let rows = stream::iter(chunks).then(move |(produced, chunk)| {
            let rows = produced.partitions[partition][chunk].load(&schema);
            // These rows are always ready, so without this a task that sorts them could not be stopped.
            tokio::task::consume_budget().map(|()| rows)
        });
        Ok(rows.boxed())
    }

    /// Whether the rows arrive sorted. Between processes, the first task gets them all and sorts them itself.
    pub(super) fn merges(&self, edge: &Edge) -> bool {
        edge.order.purpose == OrderPurpose::Ranges && self.shared.is_none()
    }

    /// The size to which a writer with this many partitions joins tiny batches.
    fn chunk_size(&self, partitions: usize) -> usize {
        (self.writer_memory / partitions).min(256 << 10)
    }

    fn reserve(&self, bytes: usize, is_of_run: bool) -> Option<Reservation> {
        let left = |free: usize| free.checked_sub(bytes).filter(|left| is_of_run || *left >= self.run_memory);
        self.free_memory.fetch_update(Ordering::Relaxed, Ordering::Relaxed, left).ok()?;
        Some(Reservation { free_memory: self.free_memory.clone(), bytes })
    }
}

impl Chunk {
    fn load(&self, schema: &SchemaRef) -> Result<Rows> {
        match self {
            Self::Held { rows, .. } => Ok(rows.clone()),
            Self::Spilled(spilled) => spilled.load(schema),
        }
    }
}
