//! Either half of a `distinct`, or of the inner aggregate of a `count(distinct …)`.
//!
//! DataFusion copies every new row into a table that doubles as it grows. After the exchange the rows are in memory already, so
//! here a table of the right size only points at them.

use std::hint::black_box;
use std::sync::{Arc, Weak};

use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use fanfold::arrow::array::{ArrayData, BooleanArray, BooleanBufferBuilder, RecordBatch};
use fanfold::arrow::compute::filter_record_batch;
use fanfold::arrow::datatypes::{DataType, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};

use super::fragment::{HiddenOperators, Plan};
use super::memory::bytes_in;
use super::merging::{Batches, Merging, is_plain_group_by};
use super::output::with_columns;

/// So many rows' slots are fetched before any is used, so that their cache misses overlap.
const LOOKAHEAD: usize = 128;
const SLOT_BYTES_PER_ROW: usize = 12;
/// If not one in a hundred of so many rows is a repeat, there are millions of keys, and the first half would save little.
const PROBED_ROWS: usize = 100_000;

#[derive(Debug, Clone)]
pub(super) struct Distinct {
    aggregate: Arc<AggregateExec>,
    schema: SchemaRef,
    /// Weak, since it may list an operator above this one.
    unlisted: Weak<HiddenOperators>,
}

impl Distinct {
    pub(super) fn replacing(node: &Plan, unlisted: &Arc<HiddenOperators>) -> Option<Self> {
        let (aggregate, schema) = (node.downcast_ref::<AggregateExec>()?, node.schema());
        let suits = matches!(aggregate.mode(), AggregateMode::Partial | AggregateMode::Final)
            && aggregate.aggr_expr().is_empty()
            && is_plain_group_by(aggregate)
            && aggregate.group_expr().expr().iter().all(|(key, _)| key.downcast_ref::<Column>().is_some())
            && schema.fields().iter().all(|field| is_told_by_bytes(field.data_type()));
        suits.then(|| {
            unlisted.add(aggregate.input().clone());
            Self { aggregate: Arc::new(aggregate.clone()), schema, unlisted: Arc::downgrade(unlisted) }
        })
    }

    async fn start(self, context: Arc<TaskContext>) -> Result<Batches> {
        let is_partial = *self.aggregate.mode() == AggregateMode::Partial;
        let mut input = self.aggregate.input().execute(0, context.clone())?.fuse();
        let memory = MemoryConsumer::new("distinct").with_can_spill(true).register(context.memory_pool());
        let (mut held, mut rows) = (Vec::new(), 0);
        while let Some(batch) = input.try_next().await? {
            rows += batch.num_rows();
            let fits = memory.try_grow(bytes_in(&batch) + batch.num_rows() * SLOT_BYTES_PER_ROW).is_ok();
            held.push(batch);
            if !fits || rows >= if is_partial { PROBED_ROWS } else { u32::MAX as usize / 2 } {
                break;
            }
        }
        if input.is_done() {
            let mut seen = Seen::with_room(rows);
            let firsts = held.into_iter().map(move |batch| {
                let (keys, _until_the_end) = (self.keys(&batch)?, &memory);
                Ok(filter_record_batch(&keys, &seen.add(&keys)?)?)
            });
            return Ok(stream::iter(firsts).boxed());
        }
        let is_futile = is_partial && rows >= PROBED_ROWS && self.repeats_in(&held, rows)? < rows / 100;
        let all = stream::iter(held).map(Ok).chain(input).boxed();
        let merging = Merging::new(self.aggregate.clone(), self.unlisted.clone());
        match is_partial {
            true if is_futile => Ok(all.map(move |batch| self.keys(&batch?)).boxed()),
            true => merging.merge_at_once(all, context),
            false => Ok(merging.merge(all, context)),
        }
    }

    fn keys(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let keys =
            self.aggregate.group_expr().expr().iter().map(|(key, _)| key.evaluate(batch)?.into_array(batch.num_rows()));
        with_columns(&self.schema, keys.collect::<Result<_>>()?, batch.num_rows())
    }

    fn repeats_in(&self, batches: &[RecordBatch], rows: usize) -> Result<usize> {
        let mut seen = Seen::with_room(rows);
        batches.iter().map(|batch| Ok(seen.add(&self.keys(batch)?)?.false_count())).sum()
    }
}

impl PartitionStream for Distinct {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = stream::once(self.clone().start(context)).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows))
    }
}

fn is_told_by_bytes(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::Binary) || (data_type.is_primitive() && !data_type.is_floating())
}

/// The rows so far, numbered from 1 across their batches.
struct Seen {
    /// The low half of a row's hash, and its number. Zero is empty.
    slots: Vec<[u32; 2]>,
    /// Each batch's first number, and its columns.
    firsts: Vec<u32>,
    batches: Vec<Vec<ArrayData>>,
    next: u32,
}

impl Seen {
    fn with_room(rows: usize) -> Self {
        let slots = vec![[0; 2]; 1 + rows * SLOT_BYTES_PER_ROW / size_of::<[u32; 2]>()];
        Self { slots, firsts: Vec::new(), batches: Vec::new(), next: 1 }
    }

    /// Tells for each row whether it is new.
    fn add(&mut self, batch: &RecordBatch) -> Result<BooleanArray> {
        let (mut hashes, mut is_new) = (vec![0; batch.num_rows()], BooleanBufferBuilder::new(batch.num_rows()));
        create_hashes(batch.columns(), &RandomState::default(), &mut hashes)?;
        // DataFusion's hashes of neighbouring numbers are not spread evenly.
        hashes.iter_mut().for_each(|hash| *hash = (*hash ^ *hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        self.firsts.push(self.next);
        self.batches.push(batch.columns().iter().map(|column| column.to_data()).collect());
        for hashes in hashes.chunks(LOOKAHEAD) {
            black_box(hashes.iter().fold(0, |all, hash| all ^ self.slots[self.home(*hash)][1]));
            hashes.iter().for_each(|hash| is_new.append(self.add_next(*hash)));
        }
        Ok(is_new.finish().into())
    }

    fn home(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize
    }

    #[inline]
    fn add_next(&mut self, hash: u64) -> bool {
        let (mut at, own) = (self.home(hash), self.next);
        self.next += 1;
        while let [tag, other @ (1..)] = self.slots[at] {
            if tag == hash as u32 && self.cells(own).eq(self.cells(other)) {
                return false;
            }
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        self.slots[at] = [hash as u32, own];
        true
    }

    fn cells(&self, number: u32) -> impl Iterator<Item = Option<&[u8]>> {
        let batch = self.firsts.partition_point(|first| *first <= number) - 1;
        let row = (number - self.firsts[batch]) as usize;
        self.batches[batch].iter().map(move |column| {
            column.is_valid(row).then(|| match column.data_type().primitive_width() {
                Some(width) => &column.buffers()[0][(column.offset() + row) * width..][..width],
                None => {
                    let offsets = column.buffer::<i32>(0);
                    &column.buffers()[1][offsets[row] as usize..offsets[row + 1] as usize]
                }
            })
        })
    }
}
