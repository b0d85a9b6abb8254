//! Chooses how each join runs, from the sizes that a task has measured.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};
use datafusion::physical_plan::streaming::StreamingTableExec;
use fanfold::arrow::compute::SortOptions;

use super::feed::Feeds;

type Plan = Arc<dyn ExecutionPlan>;

/// A hash join holds its left side in memory and cannot spill. So the smaller side goes left, and if that is too
/// large as well, both are sorted and merged.
pub(super) struct ArrangeJoins {
    pub(super) feeds: Arc<Feeds>,
    /// The most that a hash join's left side may take.
    pub(super) memory: usize,
}

impl ArrangeJoins {
    /// An estimate, which is the largest number if an input has not been seen to its end.
    fn bytes(&self, plan: &Plan) -> usize {
        if let Some(scan) = plan.downcast_ref::<StreamingTableExec>() {
            return scan.partitions().first().and_then(|stream| self.feeds.bytes(stream)).unwrap_or(usize::MAX);
        }
        if plan.downcast_ref::<AggregateExec>().is_some_and(|aggregate| aggregate.group_expr().is_empty()) {
            return 0;
        }
        plan.children().into_iter().map(|child| self.bytes(child)).fold(0, usize::saturating_add)
    }

    fn arrange(&self, plan: &Plan) -> Result<Option<Plan>> {
        let [left, right] = plan.children()[..] else { return Ok(None) };
        let (left_bytes, right_bytes) = (self.bytes(left), self.bytes(right));
        if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
            if left_bytes.min(right_bytes) > self.memory {
                let merge = SortMergeJoinExec::try_new(
                    left.clone(),
                    right.clone(),
                    join.on.clone(),
                    join.filter.clone(),
                    join.join_type,
                    vec![SortOptions::default(); join.on.len()],
                    join.null_equality,
                )?;
                return Ok(Some(Arc::new(merge)));
            }
            if right_bytes < left_bytes && join.join_type.supports_swap() {
                return join.swap_inputs(PartitionMode::CollectLeft).map(Some);
            }
        }
        if right_bytes >= left_bytes {
            return Ok(None);
        }
        if let Some(join) = plan.downcast_ref::<CrossJoinExec>() {
            return join.swap_inputs().map(Some);
        }
        let join = plan.downcast_ref::<NestedLoopJoinExec>().filter(|join| join.join_type().supports_swap());
        join.map(NestedLoopJoinExec::swap_inputs).transpose()
    }
}

impl PhysicalOptimizerRule for ArrangeJoins {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let arranged =
            plan.transform_up(|node| Ok(self.arrange(&node)?.map_or(Transformed::no(node), Transformed::yes)));
        Ok(arranged?.data)
    }

    fn name(&self) -> &str {
        "arrange_joins"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

impl fmt::Debug for ArrangeJoins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
