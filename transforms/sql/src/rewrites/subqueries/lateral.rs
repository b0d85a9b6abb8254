//! Joins whose right side reads the left side's columns.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan};

use super::domain::Domain;
use super::{NameGenerator, any_expr, is_subquery, outer_columns};
use crate::rewrites::{columns, project};

/// The right side without the node that marks it as lateral.
fn unmarked(join: &Join) -> Result<Option<LogicalPlan>> {
    fn unmark(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Subquery(marked) => Ok(Transformed::yes(Arc::unwrap_or_clone(marked.subquery))),
            LogicalPlan::SubqueryAlias(_) => plan.map_children(unmark),
            other => Ok(Transformed::no(other)),
        }
    }
    let right = unmark((*join.right).clone())?;
    Ok(right.transformed.then_some(right.data))
}

fn reads_no_table(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Unnest(_) => reads_no_table(plan.inputs()[0]),
        _ => false,
    }
}

/// Each row passes through the right side's steps, and so keeps its origin and needs no exchange.
pub(super) fn inline(node: LogicalPlan, fresh: &NameGenerator) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join @ Join { join_type: JoinType::Inner, .. }) = &node else {
        return Ok(Transformed::no(node));
    };
    let Some(right) = unmarked(join)?.filter(|right| reads_no_table(right) && !any_expr(right, is_subquery)) else {
        return Ok(Transformed::no(node));
    };
    let (rows, carried) = Domain::every_row(&join.left, fresh).compute(&right)?;
    let named =
        |(value, column): (Expr, datafusion::common::Column)| value.alias_qualified(column.relation, column.name);
    let left = carried.into_iter().zip(join.left.schema().columns()).map(named);
    let joined = project(rows, left.chain(columns(right.schema())).collect())?;
    Ok(Transformed::yes(match join.filter.clone() {
        Some(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(joined))?),
        None => joined,
    }))
}

pub(super) fn unnest(node: LogicalPlan, fresh: &NameGenerator) -> Result<LogicalPlan> {
    let LogicalPlan::Join(join) = &node else { return Ok(node) };
    let Some(right) = unmarked(join)? else { return Ok(node) };
    let mut read = outer_columns(&right);
    read.retain(|column| join.left.schema().has_column(column));
    if !read.is_empty() && !matches!(join.join_type, JoinType::Inner | JoinType::Left) {
        return not_impl_err!("a lateral subquery in a right or full join");
    }
    let domain = Domain::distinct(&join.left, read, fresh)?;
    let (rows, keys) = domain.compute(&right)?;
    let joined = domain.join_back((*join.left).clone(), rows, keys, join.join_type, join.filter.clone())?;
    project(super::in_node(joined, fresh)?, columns(&join.schema))
}
