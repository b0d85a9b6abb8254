//! DataFusion's optimizer, with some rules kept away from the plans whose rows they would change.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

use crate::query::any_node;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

pub(crate) fn rules() -> Vec<Rule> {
    let limited = |rule: Rule| -> Rule {
        match rule.name() {
            "push_down_filter" => Arc::new(Limited { rule, skips: is_total }),
            "eliminate_cross_join" => Arc::new(Limited { rule, skips: joins_nulls }),
            "extract_equijoin_predicate" => Arc::new(Limited { rule, skips: has_keys_that_match_nulls }),
            _ => rule,
        }
    };
    Optimizer::new().rules.into_iter().map(limited).collect()
}

/// Such an aggregate gives a row even for no input. A condition that names no column would be moved below it, and
/// could then no longer remove that row.
fn is_total(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(filter) => is_total(&filter.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.iter().all(|key| matches!(key, Expr::GroupingSet(_))),
        _ => false,
    }
}

/// Inner joins that are rearranged together would all treat nulls as the topmost does.
fn joins_nulls(plan: &LogicalPlan) -> bool {
    any_node(plan, |node| {
        matches!(
            node,
            LogicalPlan::Join(Join { join_type: JoinType::Inner, null_equality: NullEquality::NullEqualsNull, .. })
        )
    })
}

/// A further key from `=` would match nulls too.
fn has_keys_that_match_nulls(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(Join { null_equality: NullEquality::NullEqualsNull, on, .. }) if !on.is_empty())
}

#[derive(Debug)]
struct Limited {
    rule: Rule,
    skips: fn(&LogicalPlan) -> bool,
}

impl OptimizerRule for Limited {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if (self.skips)(&plan) { Ok(Transformed::no(plan)) } else { self.rule.rewrite(plan, config) }
    }
}
