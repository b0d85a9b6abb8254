//! The second half of an aggregate, for more groups than fit in memory.
//!
//! DataFusion spills sorted runs and merges a few at a time, so it writes each state again for each round. Here they
//! are written once, into shards that have no group in common, and DataFusion gets one shard at a time.

mod shards;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::compute::concat_batches;
use fanfold::arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use self::shards::Shards;
use super::feed::lock;
use super::fragment::{HiddenOperators, Plan, SpillFolder};
use super::memory::bytes_in;

/// At most about this much is dealt out to the shards at once.
const DEALT_BYTES: usize = 8 << 20;

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug, Clone)]
pub(super) struct Merging {
    aggregate: Arc<AggregateExec>,
    schema: SchemaRef,
    /// Weak, since it may list an operator above this one.
    unlisted: Weak<HiddenOperators>,
}

impl Merging {
    pub(super) fn new(aggregate: Arc<AggregateExec>, unlisted: Weak<HiddenOperators>) -> Self {
        Self { schema: aggregate.schema(), aggregate, unlisted }
    }

    pub(super) fn replacing(node: &Plan, unlisted: &Arc<HiddenOperators>) -> Option<Self> {
        let aggregate = node.downcast_ref::<AggregateExec>()?;
        (*aggregate.mode() == AggregateMode::Final && is_plain_group_by(aggregate)).then(|| {
            unlisted.add(aggregate.input().clone());
            Self::new(Arc::new(aggregate.clone()), Arc::downgrade(unlisted))
        })
    }

    pub(super) fn merge(self, states: Batches, context: Arc<TaskContext>) -> Batches {
        stream::once(self.start(states, context)).try_flatten().boxed()
    }

    async fn start(self, states: Batches, context: Arc<TaskContext>) -> Result<Batches> {
        let schema = self.aggregate.input().schema();
        let can_shard = schema.fields().iter().all(|field| Shards::can_hold(field.data_type()));
        let Some(folder) = context.session_config().get_extension::<SpillFolder>().filter(|_| can_shard) else {
            return self.merge_at_once(states, context);
        };
        let mut states = states.fuse();
        let memory = MemoryConsumer::new("group by").with_can_spill(true).register(context.memory_pool());
        let (held, bytes) = read_while(&mut states, |bytes| memory.try_resize(2 * bytes).is_ok()).await?;
        let held = stream::iter(held).map(Ok);
        if states.is_done() {
            drop(memory);
            return self.merge_at_once(held.boxed(), context);
        }

        let mut shards = Shards::new(&schema, self.aggregate.group_expr().input_exprs(), &folder.0)?;
        let mut states = held.chain(states).fuse();
        while !states.is_done() {
            let (batches, _) = read_while(&mut states, |read| read < DEALT_BYTES.min(bytes / 2)).await?;
            let rows = concat_batches(&schema, &batches)?;
            drop(batches);
            shards.add(rows)?;
        }
        if let Some(unlisted) = self.unlisted.upgrade() {
            unlisted.spilled_bytes.fetch_add(shards.bytes(), Relaxed);
        }
        let merge = move |shard| self.merge_at_once(stream::iter(shard).boxed(), context.clone());
        Ok(stream::iter(shards.read()).map(merge).try_flatten().boxed())
    }

    /// With DataFusion's operator, which spills if even these are too many.
    pub(super) fn merge_at_once(&self, states: Batches, context: Arc<TaskContext>) -> Result<Batches> {
        let schema = self.aggregate.input().schema();
        let states = Arc::new(ReadOnce { schema: schema.clone(), batches: Mutex::new(Some(states)) });
        let input = Arc::new(StreamingTableExec::try_new(schema, vec![states], None, [], false, None)?);
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        let operator = self.aggregate.clone().replace_children(vec![input], options)?;
        if let Some(unlisted) = self.unlisted.upgrade() {
            unlisted.add(operator.clone());
        }
        Ok(operator.execute(0, context)?.boxed())
    }
}

/// Whether it has keys, reads one stream to its end, and may give its groups in any order.
pub(super) fn is_plain_group_by(aggregate: &AggregateExec) -> bool {
    !aggregate.group_expr().expr().is_empty()
        && aggregate.group_expr().is_single()
        && aggregate.limit_options().is_none()
        && aggregate.input().output_partitioning().partition_count() == 1
        && aggregate.properties().output_ordering().is_none()
}

/// Reads a batch, and more while there is room after their bytes so far. Also gives those bytes.
async fn read_while(
    states: &mut (impl futures::Stream<Item = Result<RecordBatch>> + Unpin),
    has_room: impl Fn(usize) -> bool,
) -> Result<(Vec<RecordBatch>, usize)> {
    let (mut batches, mut bytes) = (Vec::new(), 0);
    while let Some(batch) = states.try_next().await? {
        bytes += bytes_in(&batch);
        batches.push(batch);
        if !has_room(bytes) {
            break;
        }
    }
    Ok((batches, bytes))
}

impl PartitionStream for Merging {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let states = stream::iter([self.aggregate.input().execute(0, context.clone())]).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), self.clone().merge(states.boxed(), context)))
    }
}

struct ReadOnce {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl std::fmt::Debug for ReadOnce {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ReadOnce").finish_non_exhaustive()
    }
}

impl PartitionStream for ReadOnce {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches =
            lock(&self.batches).take().ok_or_else(|| internal_datafusion_err!("the plan reads a stream twice"));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), stream::iter([batches]).try_flatten()))
    }
}
