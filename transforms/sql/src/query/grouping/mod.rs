//! Groups by one column of whole numbers, such as an id, with DataFusion's accumulators and a table of its own.
//!
//! DataFusion's table waits for two cache misses on each row, one row after another, which with a million groups is
//! most of a query's time. The groups, their order and their values are the same either way, but with DataFusion's
//! the benchmark `shuffle` takes 29% longer.

mod keys;

use std::sync::{Arc, Weak};

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, aggregate_expressions};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use fanfold::arrow::array::{ArrayRef, AsArray, RecordBatch};
use fanfold::arrow::compute::cast;
use fanfold::arrow::datatypes::{DataType, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};

use self::keys::Keys;
use super::fragment::{HiddenOperators, Plan};
use super::merging::{Batches, Merging, is_plain_group_by};

/// Enough that an exchange need not join the shares of a few tasks again.
const BATCH_ROWS: usize = 16 << 10;
/// After this many rows, a partial aggregate in which few keys have repeated passes the rest on one by one.
const PROBED_ROWS: usize = 1_000_000;

/// Stands in for one half of an aggregate.
#[derive(Debug, Clone)]
pub(super) struct Grouping {
    aggregate: Arc<AggregateExec>,
    schema: SchemaRef,
    /// Weak, since it may list an operator above this one.
    unlisted: Weak<HiddenOperators>,
}

impl Grouping {
    pub(super) fn replacing(node: &Plan, unlisted: &Arc<HiddenOperators>) -> Option<Self> {
        let aggregate = node.downcast_ref::<AggregateExec>()?;
        let ([(key, _)], schema) = (aggregate.group_expr().expr(), node.schema()) else { return None };
        let is_half = match aggregate.mode() {
            AggregateMode::Partial => true,
            AggregateMode::Final => key.downcast_ref::<Column>().is_some_and(|column| column.index() == 0),
            _ => false,
        };
        let key_type = schema.field(0).data_type();
        let suits = is_half
            && (key_type.is_signed_integer() || matches!(key_type, DataType::Date32 | DataType::Timestamp(..)))
            && is_plain_group_by(aggregate)
            && aggregate.filter_expr().iter().all(Option::is_none)
            && aggregate
                .aggr_expr()
                .iter()
                .all(|call| call.groups_accumulator_supported() && call.order_bys().is_empty());
        suits.then(|| {
            unlisted.add(aggregate.input().clone());
            Self { aggregate: Arc::new(aggregate.clone()), schema, unlisted: Arc::downgrade(unlisted) }
        })
    }

    fn is_partial(&self) -> bool {
        *self.aggregate.mode() == AggregateMode::Partial
    }

    fn start(&self, context: Arc<TaskContext>) -> Result<Batches> {
        let run = Run {
            input: Some(self.aggregate.input().execute(0, context.clone())?),
            arguments: aggregate_expressions(self.aggregate.aggr_expr(), self.aggregate.mode(), 1)?,
            groups: Groups::new(&self.aggregate)?,
            memory: Some(MemoryConsumer::new("group by").with_can_spill(true).register(context.memory_pool())),
            keys_repeat: true,
            of: self.clone(),
            context,
        };
        let next = |mut run: Run| async { Ok::<_, DataFusionError>(run.next().await?.map(|rows| (rows, run))) };
        Ok(stream::try_unfold(run, next).try_flatten().boxed())
    }
}

impl PartitionStream for Grouping {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), stream::iter([self.start(context)]).try_flatten()))
    }
}

struct Run {
    of: Grouping,
    context: Arc<TaskContext>,
    /// `None` once it has ended or been handed over.
    input: Option<SendableRecordBatchStream>,
    /// For each accumulator.
    arguments: Vec<Vec<Arc<dyn PhysicalExpr>>>,
    groups: Groups,
    memory: Option<MemoryReservation>,
    keys_repeat: bool,
}

struct Groups {
    keys: Keys,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    rows: usize,
}

impl Groups {
    fn new(aggregate: &AggregateExec) -> Result<Self> {
        let accumulators = aggregate.aggr_expr().iter().map(|call| call.create_groups_accumulator());
        Ok(Self { keys: Keys::new(), accumulators: accumulators.collect::<Result<_>>()?, rows: 0 })
    }

    fn bytes(&self) -> usize {
        self.keys.bytes() + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
    }
}

impl Run {
    /// Reads until there is something to emit.
    async fn next(&mut self) -> Result<Option<Batches>> {
        let is_partial = self.of.is_partial();
        while let Some(input) = &mut self.input {
            let Some(batch) = input.try_next().await? else {
                self.input = None;
                return self.take_groups(self.of.schema.clone(), is_partial).map(Some);
            };
            if !self.keys_repeat {
                return self.states_of_rows(&batch).map(Some);
            }
            self.add(&batch)?;
            let Groups { keys, rows, .. } = &self.groups;
            self.keys_repeat = !is_partial || *rows < PROBED_ROWS || keys.len() < rows / 5 * 4;
            // Groups that are handed over stay in memory while they are spilled.
            let needed = self.groups.bytes() * if is_partial { 1 } else { 2 };
            let fits = self.memory.as_ref().is_some_and(|memory| memory.try_resize(needed).is_ok());
            if !(fits && self.keys_repeat && keys.len() < Keys::MOST) {
                return if is_partial { self.take_groups(self.of.schema.clone(), true) } else { self.hand_over() }
                    .map(Some);
            }
        }
        Ok(None)
    }

    /// The key, and each accumulator's arguments.
    fn evaluate(&self, batch: &RecordBatch) -> Result<(ArrayRef, Vec<Vec<ArrayRef>>)> {
        let evaluate = |expr: &Arc<dyn PhysicalExpr>| expr.evaluate(batch)?.into_array_of_size(batch.num_rows());
        let arguments = self.arguments.iter().map(|exprs| exprs.iter().map(evaluate).collect());
        Ok((evaluate(&self.of.aggregate.group_expr().expr()[0].0)?, arguments.collect::<Result<_>>()?))
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let (key, arguments) = self.evaluate(batch)?;
        let Groups { keys, accumulators, rows } = &mut self.groups;
        let numbers = keys.number(cast(&key, &DataType::Int64)?.as_primitive());
        *rows += numbers.len();
        accumulators.iter_mut().zip(arguments).try_for_each(|(accumulator, values)| match self.of.is_partial() {
            true => accumulator.update_batch(&values, &numbers, None, keys.len()),
            false => accumulator.merge_batch(&values, &numbers, keys.len()),
        })
    }

    fn states_of_rows(&self, batch: &RecordBatch) -> Result<Batches> {
        let (key, arguments) = self.evaluate(batch)?;
        let mut columns = vec![key];
        for (accumulator, values) in self.groups.accumulators.iter().zip(arguments) {
            columns.extend(accumulator.convert_to_state(&values, None)?);
        }
        Ok(in_slices(RecordBatch::try_new(self.of.schema.clone(), columns)?))
    }

    /// Gives the groups' states or their results, and starts afresh.
    fn take_groups(&mut self, schema: SchemaRef, as_states: bool) -> Result<Batches> {
        let Groups { keys, accumulators, .. } = std::mem::replace(&mut self.groups, Groups::new(&self.of.aggregate)?);
        if keys.len() == 0 {
            return Ok(stream::empty().boxed());
        }
        let mut columns = vec![cast(&keys.into_column(), schema.field(0).data_type())?];
        for mut accumulator in accumulators {
            match as_states {
                true => columns.extend(accumulator.state(EmitTo::All)?),
                false => columns.push(accumulator.evaluate(EmitTo::All)?),
            }
        }
        Ok(in_slices(RecordBatch::try_new(schema, columns)?))
    }

    /// Leaves the states so far, and the unread ones, to an operator that can spill.
    fn hand_over(&mut self) -> Result<Batches> {
        let aggregate = self.of.aggregate.clone();
        let states = self.take_groups(aggregate.input().schema(), true)?;
        let states = states.chain(stream::iter(self.input.take()).flatten()).boxed();
        self.memory = None;
        Ok(Merging::new(aggregate, self.of.unlisted.clone()).merge(states, self.context.clone()))
    }
}

pub(super) fn in_slices(all: RecordBatch) -> Batches {
    let starts = stream::iter((0..all.num_rows()).step_by(BATCH_ROWS));
    starts.map(move |start| Ok(all.slice(start, BATCH_ROWS.min(all.num_rows() - start)))).boxed()
}
