//! Rewrites that make an expression give the right value or an error, where DataFusion would wrap, cut or round.

mod arithmetic;
mod chain;
mod coercion;
mod finite;
mod operations;
mod over_window;
mod sum;
mod swaps;
mod totals;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub(crate) use self::chain::Chain;
pub(crate) use self::coercion::{CHOOSERS, align, before_coercion, timestamptz};
pub(crate) use self::operations::{operation, operator};
pub(crate) use self::swaps::after_coercion;

/// Brings operands to the types in which DataFusion's analyzer then leaves them.
pub(crate) fn plan_before_coercion(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_plan(plan, before_coercion, coercion::align_inputs)
}

pub(crate) fn plan_after_coercion(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_plan(plan, after_coercion, swaps::in_node)
}

/// Rewrites each node's expressions, keeping the names of its columns, and then the node itself.
fn rewrite_plan(
    plan: LogicalPlan,
    rewrite: fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
    finish: fn(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        let names = NamePreserver::new(&node);
        let node = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(rewrite(expr, &schema)?.update_data(|expr| name.restore(expr)))
        })?;
        Ok(Transformed::yes(match finish(node.data)? {
            // A union takes its types from all of its inputs.
            union @ LogicalPlan::Union(_) => union,
            other => other.recompute_schema()?,
        }))
    });
    Ok(rewritten?.data)
}
