//! A subquery's `order by` reaches the aggregates and windows that read its rows in order.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};

use super::with_row_number;

const PLACE: &str = "__place";

const IN_ORDER: [&str; 10] = [
    "any_value",
    "array_agg",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "nth_value",
    "ntile",
    "row_number",
    "string_agg",
];

/// Gives such calls the order as their own, and drops the sorts whose order nothing can see.
pub(crate) fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    let settled = plan.transform_down_with_subqueries(|node| match &node {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) => {
            Ok(Transformed::no(node))
        }
        LogicalPlan::Subquery(_) | LogicalPlan::MaterializedCte(_) => Ok(Transformed::no(node)),
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)
            if node.expressions().iter_mut().any(|expr| missing_order(expr).is_some()) =>
        {
            let Some(input) = with_places(node.inputs()[0])? else { return Ok(Transformed::no(node)) };
            let (place, names) = (place(&input), NamePreserver::new(&node));
            let node =
                node.map_children(|_| Ok(Transformed::yes(input.clone())))?.data.map_expressions(|mut expr| {
                    let name = names.save(&expr);
                    missing_order(&mut expr).into_iter().for_each(|order| order.extend(place.clone()));
                    Ok(Transformed::yes(name.restore(expr)))
                })?;
            node.map_data(LogicalPlan::recompute_schema)
        }
        _ => node.map_children(unsorted),
    });
    Ok(settled?.data)
}

/// The empty `order by` of a call whose result depends on the order.
fn missing_order(expr: &mut Expr) -> Option<&mut Vec<SortExpr>> {
    let order = match expr {
        Expr::Alias(alias) => return missing_order(&mut alias.expr),
        Expr::AggregateFunction(call) if IN_ORDER.contains(&call.func.name()) && !call.params.distinct => {
            &mut call.params.order_by
        }
        Expr::WindowFunction(call) => {
            let frame = &call.params.window_frame;
            let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
            let counts_rows = frame.units == datafusion::logical_expr::WindowFrameUnits::Rows;
            let is_rank = call.fun.name().contains("rank") || call.fun.name() == "cume_dist";
            (counts_rows && !is_rank && (IN_ORDER.contains(&call.fun.name()) || !is_whole))
                .then_some(&mut call.params.order_by)?
        }
        _ => return None,
    };
    order.is_empty().then_some(order)
}

/// The order of a plan that [`with_places`] gave.
pub(super) fn place(plan: &LogicalPlan) -> Option<SortExpr> {
    column(plan).map(|column| Expr::Column(column).sort(true, false))
}

fn column(plan: &LogicalPlan) -> Option<Column> {
    plan.schema().columns().into_iter().find(|column| column.name == PLACE)
}

/// The plan with a column for each row's place, if its rows come from a sort.
pub(super) fn with_places(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if column(plan).is_some() {
        return Ok(Some(plan.clone()));
    }
    let mut changed = plan.clone();
    let input = match &mut changed {
        LogicalPlan::Sort(sort) => {
            return with_row_number(sort.input.clone(), Vec::new(), sort.expr.clone(), PLACE).map(Some);
        }
        LogicalPlan::Projection(node) => &mut node.input,
        LogicalPlan::Filter(node) => &mut node.input,
        LogicalPlan::SubqueryAlias(node) => &mut node.input,
        LogicalPlan::Window(node) => &mut node.input,
        LogicalPlan::Limit(node) => &mut node.input,
        _ => return Ok(None),
    };
    let Some(mut placed) = with_places(input)? else { return Ok(None) };
    if let LogicalPlan::Limit(_) = plan {
        let expr = Vec::from_iter(place(&placed));
        placed = LogicalPlan::Sort(datafusion::logical_expr::Sort { expr, input: Arc::new(placed), fetch: None });
    }
    *input = Arc::new(placed);
    if let LogicalPlan::Projection(projection) = &mut changed {
        projection.expr.extend(column(&projection.input).map(Expr::Column));
    }
    changed.recompute_schema().map(Some)
}

fn unsorted(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => Ok(Transformed::yes(Arc::unwrap_or_clone(sort.input))),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            plan.map_children(unsorted)
        }
        other => Ok(Transformed::no(other)),
    }
}
