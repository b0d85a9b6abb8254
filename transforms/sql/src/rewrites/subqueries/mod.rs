//! Turns any subquery into joins, for those that DataFusion cannot run.
//!
//! The subquery is computed once for each distinct set of the outer values that it reads, and joined back to the rows
//! that have them. The method is from Neumann and Kemper, "Unnesting Arbitrary Queries" (2015).

mod domain;
mod expressions;
mod lateral;

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};

use self::expressions::Attacher;
use super::{columns, project};
use crate::query::any_node;

/// Names for the columns that the rewrite adds.
#[derive(Default)]
pub(crate) struct NameGenerator(Cell<usize>);

impl NameGenerator {
    fn name(&self) -> String {
        format!("__subquery_{}", self.0.replace(self.0.get() + 1))
    }
}

fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_))
}

fn holds(expr: &Expr, is: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(is(part))).unwrap_or(true)
}

fn any_expr(plan: &LogicalPlan, is: impl Fn(&Expr) -> bool) -> bool {
    any_node(plan, |node| node.expressions().iter().any(|expr| holds(expr, &is)))
}

pub(crate) fn has_any(plan: &LogicalPlan) -> bool {
    any_expr(plan, |expr| is_subquery(expr) || matches!(expr, Expr::OuterReferenceColumn(..)))
}

/// DataFusion can bind a name to the wrong table in a subquery that is in `on`, or that skips a level.
pub(crate) fn suit_datafusion(plan: &LogicalPlan) -> bool {
    !any_node(plan, |node| match node {
        LogicalPlan::Join(join) => join.filter.iter().any(|on| holds(on, is_subquery)),
        LogicalPlan::Subquery(outer) => any_node(&outer.subquery, |inner| match inner {
            LogicalPlan::Subquery(inner) => !outer_columns(&inner.subquery).is_empty(),
            _ => false,
        }),
        _ => false,
    })
}

/// Whether the optimizer has left nothing that DataFusion cannot run.
pub(crate) fn can_run(optimized: &LogicalPlan) -> bool {
    !any_node(optimized, |node| {
        let (inputs, exprs) = (node.inputs(), node.expressions());
        let is_left = |part: &Expr| match part {
            Expr::Column(column) => !inputs.iter().any(|input| input.schema().has_column(column)),
            Expr::ScalarSubquery(_) => false,
            other => is_subquery(other) || matches!(other, Expr::OuterReferenceColumn(..)),
        };
        inputs.iter().any(|input| matches!(input, LogicalPlan::Subquery(_)))
            || exprs.iter().any(|expr| holds(expr, is_left))
    })
}

/// Joins the lateral subqueries that read no table, such as `unnest(tags)`, to their rows in passing.
pub(crate) fn inline_table_functions(plan: LogicalPlan, fresh: &NameGenerator) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(|node| lateral::inline(node, fresh))?.data)
}

/// From the innermost out, so that a subquery holds no other when its turn comes.
pub(crate) fn unnest(plan: LogicalPlan, fresh: &NameGenerator) -> Result<LogicalPlan> {
    let unnested = plan.transform_up_with_subqueries(|node| {
        let node = lateral::unnest(node, fresh)?;
        Ok(Transformed::yes(in_node(node, fresh)?))
    });
    let unnested = unnested?.data;
    match outer_columns(&unnested).first() {
        Some(column) => not_impl_err!(
            "a subquery that reads `{column}` in this place; put it in the select list, and use its alias here"
        ),
        None => Ok(unnested),
    }
}

fn in_node(node: LogicalPlan, fresh: &NameGenerator) -> Result<LogicalPlan> {
    if !node.expressions().iter().any(|expr| holds(expr, is_subquery)) {
        return Ok(node);
    }
    let own = columns(node.schema());
    let node = match node {
        LogicalPlan::Join(mut join) if join.join_type == JoinType::Inner && join.filter.is_some() => {
            let predicate = join.filter.take().unwrap_or_default();
            return in_node(LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(LogicalPlan::Join(join)))?), fresh);
        }
        // The other terms come first, as they may keep the subquery from failing.
        LogicalPlan::Filter(filter) => {
            let terms = split_conjunction_owned(filter.predicate).into_iter();
            let (late, early): (Vec<_>, Vec<_>) = terms.partition(|term| holds(term, is_subquery));
            let mut plan = filter.input;
            for predicate in [early, late].into_iter().filter_map(conjunction) {
                plan = Arc::new(LogicalPlan::Filter(Filter::try_new(predicate, plan)?));
            }
            Arc::unwrap_or_clone(plan)
        }
        LogicalPlan::Values(_) => return Ok(node),
        other => other,
    };
    let (mut attacher, names) = (Attacher::new(node.inputs(), fresh), NamePreserver::new(&node));
    let replace = |expr: Expr| {
        let name = names.save(&expr);
        Ok(name.restore(expr.transform_up(|part| attacher.replace(part))?.data))
    };
    let exprs = node.expressions().into_iter().map(replace).collect::<Result<_>>()?;
    let node = node.with_new_exprs(exprs, attacher.into_inputs())?;
    if node.schema().fields().len() == own.len() { Ok(node) } else { project(node, own) }
}

/// The outer columns that a plan reads.
fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let mut found = Vec::new();
    any_node(plan, |node| {
        for expr in node.expressions() {
            let _ = expr.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part
                    && !found.contains(column)
                {
                    found.push(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            });
        }
        false
    });
    found
}

/// PostgreSQL takes an aggregate of outer columns alone for one of the outer query.
pub(crate) fn refuse_outer_aggregates(plan: &LogicalPlan) -> Result<()> {
    let is_outer = |call: &Expr| {
        matches!(call, Expr::AggregateFunction(_))
            && !call.any_column_refs()
            && holds(call, |part| matches!(part, Expr::OuterReferenceColumn(..)))
    };
    match any_expr(plan, is_outer) {
        true => not_impl_err!("an aggregate in a subquery that reads only the outer query's columns"),
        false => Ok(()),
    }
}
