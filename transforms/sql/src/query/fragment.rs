//! Runs part of a plan in one task. The logical plan is optimized once; a task only chooses the operators.

use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use datafusion::common::internal_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DfResult;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::dag::Processor;
use fanfold::runtime::{Collector, Inputs, Rows};
use fanfold::{Result, async_trait};
use futures::{StreamExt, TryStreamExt, stream};

use super::cut::{any_node, scans};
use super::distinct::Distinct;
use super::feed::{Feed, Feeds, lock, measure};
use super::grouping::Grouping;
use super::joins::ArrangeJoins;
use super::memory::Budget;
use super::merging::Merging;
use super::origins::WithOrigins;
use super::output::OutputShape;
use super::partitions::Partitionwise;
use super::spread::{self, Edges};
use crate::dialect::session_config;
use crate::errors::{external, run_error};

/// How many spill files are merged at once. Each costs a batch of memory.
const MERGE_WIDTH: usize = 16;

pub(super) type Plan = Arc<dyn ExecutionPlan>;

/// Operators that a plan runs without listing them as its children. Their spills count too.
#[derive(Debug, Default)]
pub(super) struct HiddenOperators {
    plans: Mutex<Vec<Plan>>,
    /// By operators that are not DataFusion's.
    pub(super) spilled_bytes: AtomicUsize,
}

impl HiddenOperators {
    pub(super) fn add(&self, plan: Plan) {
        lock(&self.plans).push(plan);
    }

    fn all_spilled_bytes(&self) -> usize {
        self.spilled_bytes.load(Relaxed) + lock(&self.plans).iter().map(spilled_bytes).sum::<usize>()
    }
}

/// Where operators that are not DataFusion's spill. They find it in the session.
pub(super) struct SpillFolder(pub(super) PathBuf);

pub(super) struct Fragment {
    plan: LogicalPlan,
    /// Runs in place of `plan` if a later vertex needs the rows' origins.
    with_origins: Option<WithOrigins>,
    shape: OutputShape,
    place: Place,
    /// Whether the plan is an aggregate that stops at its partial states.
    is_partial: bool,
}

enum Place {
    /// In the tasks that produce this input.
    BeforeExchange { input: usize },
    AfterExchange {
        /// For each input, whether the plan may read it more than once.
        rescanned: Vec<bool>,
        /// Whether the result may depend on where batches end.
        needs_even_batches: bool,
        /// The input that is not stored, of a join whose others are broadcast.
        streamed: Option<usize>,
    },
}

impl Place {
    /// With no `edges`, the plan runs as one task.
    fn after_exchange(plan: &LogicalPlan, inputs: usize, edges: Option<&Edges>) -> Self {
        // A recursion runs its body many times, and a join without keys starts again if it runs out of memory.
        let repeats = any_node(plan, |node| match node {
            LogicalPlan::Join(join) => join.on.is_empty() && join.filter.is_some(),
            other => matches!(other, LogicalPlan::RecursiveQuery(_)),
        });
        let scans = scans(plan);
        let rescanned = (0..inputs).map(|input| repeats || scans.iter().filter(|(of, _)| *of == input).count() > 1);
        Self::AfterExchange {
            rescanned: rescanned.collect(),
            needs_even_batches: edges.is_none() || any_node(plan, |node| matches!(node, LogicalPlan::Window(_))),
            streamed: edges.and_then(spread::streamed),
        }
    }
}

impl Fragment {
    /// Also gives the partial aggregate, if that is what the plan is.
    pub(super) async fn before_exchange(
        plan: LogicalPlan,
        input: usize,
    ) -> DfResult<(Self, Option<Arc<AggregateExec>>)> {
        Self::feeding_exchange(plan, Place::BeforeExchange { input }).await
    }

    /// The same for a plan that reads an exchange too.
    pub(super) async fn between_exchanges(
        plan: LogicalPlan,
        edges: &Edges,
    ) -> DfResult<(Self, Option<Arc<AggregateExec>>)> {
        let place = Place::after_exchange(&plan, edges.len(), Some(edges));
        Self::feeding_exchange(plan, place).await
    }

    async fn feeding_exchange(plan: LogicalPlan, place: Place) -> DfResult<(Self, Option<Arc<AggregateExec>>)> {
        let shape = OutputShape::exchanged(plan.schema().as_arrow());
        let is_partial = matches!(plan, LogicalPlan::Aggregate(_));
        let mut fragment = Self { plan, with_origins: None, shape, place, is_partial };
        let operators = fragment.try_planning().await?;
        fragment.shape = OutputShape::exchanged(&operators.schema());
        let partial = operators.downcast_ref::<AggregateExec>().filter(|_| is_partial);
        Ok((fragment, partial.cloned().map(Arc::new)))
    }

    pub(super) async fn after_exchange(
        plan: LogicalPlan,
        with_origins: Option<WithOrigins>,
        shape: OutputShape,
        (inputs, edges): (usize, Option<&Edges>),
    ) -> DfResult<Self> {
        let place = Place::after_exchange(&plan, inputs, edges);
        let fragment = Self { plan, with_origins, shape, place, is_partial: false };
        fragment.try_planning().await?;
        Ok(fragment)
    }

    pub(super) fn schema(&self) -> SchemaRef {
        self.shape.schema()
    }

    /// Finds what DataFusion cannot run, before any row is read.
    async fn try_planning(&self) -> DfResult<Plan> {
        self.operators(&self.plan, &self.session(Vec::new(), usize::MAX, None)?).await
    }

    fn session(&self, feeds: Vec<Feed>, memory: usize, spill_folder: Option<PathBuf>) -> DfResult<SessionState> {
        let budget = Arc::new(Budget::new(memory));
        let mut config = session_config().map_err(external)?;
        let mode = spill_folder.map_or(DiskManagerMode::Disabled, |path| {
            config.set_extension(Arc::new(SpillFolder(path.clone())));
            DiskManagerMode::Directories(vec![path])
        });
        let disk = DiskManagerBuilder::default().with_mode(mode).with_max_spill_merge_fan_in(MERGE_WIDTH);
        let disk = if feeds.is_empty() { disk } else { disk.with_max_temp_directory_size(u64::MAX) };
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(budget.clone()).with_disk_manager_builder(disk);

        let first_input = if let Place::BeforeExchange { input } = self.place { input } else { 0 };
        let feeds = Arc::new(Feeds::new(feeds, first_input, budget));
        config.set_extension(feeds.clone());
        let reserved = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *reserved = (*reserved).min(memory / 8);
        let mut rules = PhysicalOptimizer::new().rules;
        rules.insert(0, Arc::new(ArrangeJoins { feeds, memory: memory / 3 }));
        let builder = SessionStateBuilder::new().with_config(config).with_physical_optimizer_rules(rules);
        Ok(builder.with_runtime_env(runtime.build_arc()?).build())
    }

    async fn operators(&self, plan: &LogicalPlan, session: &SessionState) -> DfResult<Plan> {
        let plan = session.query_planner().create_physical_plan(plan, session).await?;
        if self.is_partial { partial_half(&plan) } else { Ok(plan) }
    }

    fn with_own_operators(&self, plan: Plan, unlisted: &Arc<HiddenOperators>) -> DfResult<Plan> {
        // A recursion must be able to find the operators of its body.
        if any_node(&self.plan, |node| matches!(node, LogicalPlan::RecursiveQuery(_))) {
            return Ok(plan);
        }
        let replaced = plan.transform_up(|node| {
            let own: Arc<dyn PartitionStream> = if let Some(merge) = node.downcast_ref::<CoalescePartitionsExec>() {
                unlisted.add(merge.input().clone());
                Arc::new(Sequential::new(merge.input().clone()))
            } else if let Some(grouping) = Grouping::replacing(&node, unlisted) {
                Arc::new(grouping)
            } else if let Some(distinct) = Distinct::replacing(&node, unlisted) {
                Arc::new(distinct)
            } else if let Some(merging) = Merging::replacing(&node, unlisted) {
                Arc::new(merging)
            } else if let Some(window) = Partitionwise::replacing(&node, unlisted) {
                Arc::new(window)
            } else {
                return Ok(Transformed::no(node));
            };
            let rows = StreamingTableExec::try_new(node.schema(), vec![own], None, [], false, node.fetch())?;
            Ok(Transformed::yes(Arc::new(rows) as Plan))
        });
        Ok(replaced?.data)
    }

    async fn feeds(&self, inputs: Inputs, with_origins: Option<&WithOrigins>, out: &Collector) -> Result<Vec<Feed>> {
        let feeds = inputs.into_iter().enumerate().map(|(index, input)| {
            let gives_origins = with_origins.is_some_and(|with_origins| with_origins.inputs.contains(&index));
            if gives_origins { Feed::with_origins(input) } else { Feed::new(input) }
        });
        let Place::AfterExchange { rescanned, needs_even_batches, streamed } = &self.place else {
            return Ok(feeds.collect());
        };
        let mut feeds: Vec<_> = feeds.map(|feed| if *needs_even_batches { feed.evenly() } else { feed }).collect();
        for (feed, _) in feeds.iter_mut().zip(rescanned).filter(|(_, rescanned)| **rescanned) {
            count_spilled(out, feed.store(out.memory() / 4 / rescanned.len(), &out.spill_folder()?).await?);
        }
        if any_node(&self.plan, |node| matches!(node, LogicalPlan::Join(_))) {
            measure(&mut feeds, *streamed, out.memory() / 2).await?;
        }
        Ok(feeds)
    }

    /// Any columns beyond the result's are the origins.
    fn rows(&self, batch: &RecordBatch) -> Result<Rows> {
        let result = self.shape.apply(batch).map_err(run_error)?;
        match &batch.columns()[result.num_columns()..] {
            [source, line] => Rows::from_origin_columns(result, [source.clone(), line.clone()]),
            _ => Ok(result.into()),
        }
    }
}

#[async_trait]
impl Processor for Fragment {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        let with_origins = self.with_origins.as_ref().filter(|_| out.needs_origins());
        let plan = with_origins.map_or(&self.plan, |with_origins| &with_origins.plan);
        let feeds = self.feeds(inputs, with_origins, &out).await?;
        let session = self.session(feeds, out.memory(), Some(out.spill_folder()?)).map_err(run_error)?;
        let operators = self.operators(plan, &session).await.map_err(run_error)?;
        let unlisted = Arc::default();
        let operators = self.with_own_operators(operators, &unlisted).map_err(run_error)?;
        let mut batches = Sequential::new(operators.clone()).execute(session.task_ctx());
        while let Some(batch) = batches.next().await {
            out.emit(self.rows(&batch.map_err(run_error)?)?).await?;
        }
        count_spilled(&out, spilled_bytes(&operators) + unlisted.all_spilled_bytes());
        Ok(())
    }
}

fn count_spilled(out: &Collector, bytes: usize) {
    if bytes > 0 {
        out.count("spilled_bytes", bytes as u64);
    }
}

fn spilled_bytes(plan: &Plan) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.spilled_bytes()).unwrap_or(0);
    own + plan.children().into_iter().map(spilled_bytes).sum::<usize>()
}

/// The first half of the topmost aggregate. Short of memory, it emits its states early and needs no disk.
fn partial_half(plan: &Plan) -> DfResult<Plan> {
    match (plan.downcast_ref::<AggregateExec>(), &plan.children()[..]) {
        (Some(whole), _) if matches!(whole.mode(), AggregateMode::Single | AggregateMode::Partial) => {
            Ok(Arc::new(AggregateExec::try_new(
                AggregateMode::Partial,
                whole.group_expr().clone(),
                whole.aggr_expr().to_vec(),
                whole.filter_expr().to_vec(),
                whole.input().clone(),
                whole.input_schema(),
            )?))
        }
        (_, [only]) => partial_half(only),
        _ => internal_err!("the plan has no aggregate to split"),
    }
}

/// A plan's partitions, such as the arms of a union, one after another. DataFusion would run them at once, on the
/// threads that do I/O, and mix their rows by chance.
#[derive(Debug)]
struct Sequential {
    plan: Plan,
    schema: SchemaRef,
}

impl Sequential {
    fn new(plan: Plan) -> Self {
        Self { schema: plan.schema(), plan }
    }
}

impl PartitionStream for Sequential {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let plan = self.plan.clone();
        let partitions = stream::iter(0..plan.output_partitioning().partition_count());
        let batches = partitions.map(move |partition| plan.execute(partition, context.clone())).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
