//! A task's memory, as DataFusion's operators see it.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use fanfold::arrow::array::RecordBatch;

/// An operator needs room for a few batches even to spill and merge.
const LEAST_BATCHES: usize = 8;
const LEAST_BYTES: usize = 2 << 20;

/// Those of its own rows, where it is a slice.
pub(super) fn bytes_in(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

/// Makes the operators that can spill do so, and never refuses one that cannot: the query would only fail.
#[derive(Debug, Default)]
pub(super) struct Budget {
    limit: usize,
    largest_batch: AtomicUsize,
    spillers: AtomicUsize,
    spillable: AtomicUsize,
    unspillable: AtomicUsize,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn note_batch(&self, bytes: usize) {
        self.largest_batch.fetch_max(bytes, Relaxed);
    }

    fn counter(&self, reservation: &MemoryReservation) -> &AtomicUsize {
        if reservation.consumer().can_spill() { &self.spillable } else { &self.unspillable }
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a budget of {} bytes", self.limit)
    }
}

impl MemoryPool for Budget {
    fn name(&self) -> &str {
        "budget"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.spillers.fetch_add(consumer.can_spill().into(), Relaxed);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.spillers.fetch_sub(consumer.can_spill().into(), Relaxed);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.counter(reservation).fetch_add(additional, Relaxed);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.counter(reservation).fetch_sub(shrink, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let share = self.limit.saturating_sub(self.unspillable.load(Relaxed)) / self.spillers.load(Relaxed).max(1);
        let share = share.max(LEAST_BYTES).max(LEAST_BATCHES * self.largest_batch.load(Relaxed));
        if reservation.consumer().can_spill() && reservation.size() + additional > share {
            return resources_err!("{} needs more than {share} bytes", reservation.consumer().name());
        }
        self.grow(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.spillable.load(Relaxed) + self.unspillable.load(Relaxed)
    }
}
