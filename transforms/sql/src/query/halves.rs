//! Cuts a plan a second time, at an aggregate that follows a join, so that the join runs in many tasks.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use fanfold::dag::{Blueprint, Edge, OriginsKept};

use super::InputTable;
use super::cut::{has_nested_columns, has_small_state, is_order_free, scans};
use super::fragment::Fragment;
use super::output::OutputShape;
use super::spread::{self, Edges};
use super::steps::has_subquery;

pub(super) struct Halves {
    /// Emits the aggregate's partial states.
    pub(super) first: Blueprint,
    pub(super) second: Blueprint,
    pub(super) between: Edge,
}

/// The topmost aggregate whose input can be shared out, with the edges for that. What lies above it must give the same
/// rows in whatever order the groups come.
pub(super) fn cut_point<'a>(plan: &'a LogicalPlan, sizes: &[Option<u64>]) -> Option<(&'a LogicalPlan, Edges)> {
    match plan {
        _ if has_subquery(plan) => None,
        LogicalPlan::Aggregate(aggregate) if is_order_free(aggregate) => {
            let edges = spread::edges(&aggregate.input, sizes).filter(|_| has_small_state(aggregate));
            edges.map(|edges| (plan, edges)).or_else(|| cut_point(&aggregate.input, sizes))
        }
        LogicalPlan::Limit(limit) if has_no_ties(&limit.input) => cut_point(&limit.input, sizes),
        LogicalPlan::Sort(sort) if sort.fetch.is_none() || has_no_ties(plan) => cut_point(&sort.input, sizes),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            cut_point(plan.inputs()[0], sizes)
        }
        _ => None,
    }
}

/// A sort that keeps its first rows has been given every column as a key.
fn has_no_ties(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(sort) => sort.fetch.is_some() && !has_nested_columns(plan),
        LogicalPlan::Projection(projection) => has_no_ties(&projection.input),
        _ => false,
    }
}

/// `None` if DataFusion does not run the aggregate in two halves.
pub(super) async fn halves(
    plan: &LogicalPlan,
    (aggregate, edges): (&LogicalPlan, &Edges),
    shape: OutputShape,
) -> Result<Option<Halves>> {
    let (first, partial) = Fragment::between_exchanges(aggregate.clone(), edges).await?;
    let (Some(partial), Some((_, scan))) = (partial, scans(aggregate).pop()) else { return Ok(None) };
    let mut states = InputTable::new(0, aggregate.schema().inner().clone());
    states.partial = Some(partial);
    let received = states.standing_for(aggregate, &scan);
    let rest = plan.clone().transform_down(|node| {
        Ok(match node == *aggregate {
            true => Transformed::new(received.clone(), true, TreeNodeRecursion::Jump),
            false => Transformed::no(node),
        })
    });
    let rest = rest?.data;
    let spread = spread::edges(&rest, &[None]);
    let second = Fragment::after_exchange(rest, None, shape.clone(), (1, spread.as_ref())).await?;
    let second = Blueprint::new(second).emits(shape.schema()).holds_rows();
    let (second, between) = match spread.into_iter().flatten().next() {
        Some((_, edge)) => (second, edge),
        None => (second.single_task(), Edge::one_to_one()),
    };
    let schema = first.schema();
    let first = Blueprint::new(first).emits(schema).holds_rows().keeps_origins(OriginsKept::None);
    Ok(Some(Halves { first, second, between }))
}
