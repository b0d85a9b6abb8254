//! Moves what it can of a plan into the tasks that produce each input, so that less crosses the exchange.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, TableScan};
use fanfold::arrow::datatypes::{Schema, SchemaRef};
use fanfold::dag::{Blueprint, OriginsKept};

use super::InputTable;
use super::arrange::arrange;
use super::fragment::Fragment;
use super::output::OutputShape;
use super::steps::{Discard, KeepOrigins, Steps, has_subquery, row_by_row};
use crate::dialect::Planner;

/// The aggregates whose result is the same however their rows are ordered or divided.
const ORDER_FREE: [&str; 11] =
    ["avg", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "count", "max", "median", "min", "sum"];

pub(super) struct Cut {
    /// For each input.
    pub(super) combiners: Vec<Combiner>,
    /// Reads what the combiners emit.
    pub(super) rest: LogicalPlan,
}

/// What runs in the tasks that produce one input.
pub(super) enum Combiner {
    RowByRow(Steps),
    Other(Box<Blueprint>),
}

impl Combiner {
    pub(super) fn is_row_by_row(&self) -> bool {
        matches!(self, Self::RowByRow(_))
    }

    /// `gives_origins` tells whether the query's rows take their origins from this input.
    pub(super) fn into_blueprint(self, gives_origins: bool) -> Blueprint {
        match self {
            Self::RowByRow(steps) => {
                let (keep, kept) = match gives_origins {
                    true => (KeepOrigins::IfNeeded, OriginsKept::All),
                    false => (KeepOrigins::Never, OriginsKept::None),
                };
                steps.keeping_origins(keep).into_blueprint().keeps_origins(kept)
            }
            Self::Other(blueprint) => blueprint.keeps_origins(OriginsKept::None),
        }
    }
}

pub(super) async fn cut(plan: LogicalPlan, planner: &Planner, inputs: usize) -> Result<Cut> {
    let mut rest = break_ties(plan)?;
    let mut combiners = Vec::new();
    for input in 0..inputs {
        let scans: Vec<_> = scans(&rest).into_iter().filter(|(of, _)| *of == input).map(|(_, scan)| scan).collect();
        let combiner;
        (combiner, rest) = match &scans[..] {
            [] => (Combiner::Other(Box::new(Blueprint::new(Discard).emits(Arc::new(Schema::empty())))), rest),
            [scan] => match arrange(&rest, input, scan)? {
                Some((branch, arranged)) => {
                    let shape = OutputShape::exchanged(branch.schema().as_arrow());
                    (Combiner::RowByRow(Steps::compile(&branch, &planner.state, shape)?), arranged)
                }
                None => cut_branch(rest, input, scan, planner).await?,
            },
            _ => drop_unused_columns(rest, input, &scans, planner)?,
        };
        combiners.push(combiner);
    }
    Ok(Cut { combiners, rest })
}

/// Every scan of an input, with the input's number.
pub(super) fn scans(plan: &LogicalPlan) -> Vec<(usize, TableScan)> {
    let mut scans = Vec::new();
    any_node(plan, |node| {
        if let LogicalPlan::TableScan(scan) = node {
            scans.extend(InputTable::of(scan).map(|table| (table.input, scan.clone())));
        }
        false
    });
    scans
}

/// Looks from the top down, into subqueries too, and stops at the first match.
pub(crate) fn any_node(plan: &LogicalPlan, mut matches: impl FnMut(&LogicalPlan) -> bool) -> bool {
    let visit =
        |node: &LogicalPlan| Ok(if matches(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    matches!(plan.apply_with_subqueries(visit), Ok(TreeNodeRecursion::Stop))
}

/// Which rows an `order by … limit` keeps among equals must not depend on the order in which they came.
fn break_ties(plan: LogicalPlan) -> Result<LogicalPlan> {
    let broken = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Sort(mut sort) if sort.fetch.is_some() => {
            let schema = sort.input.schema().clone();
            for (column, field) in schema.columns().into_iter().zip(schema.fields()) {
                let column = Expr::Column(column);
                if !field.data_type().is_nested() && sort.expr.iter().all(|key| key.expr != column) {
                    sort.expr.push(column.sort(true, false));
                }
            }
            Ok(Transformed::yes(LogicalPlan::Sort(sort)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(broken?.data)
}

/// Whether the groups, and their values, are the same however the rows are ordered.
pub(super) fn is_order_free(aggregate: &Aggregate) -> bool {
    let is_free = |expr: &Expr| match expr.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => ORDER_FREE.contains(&call.func.name()) && call.params.order_by.is_empty(),
        _ => false,
    };
    aggregate.aggr_expr.iter().all(is_free)
        && !aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_)))
}

/// The input of a branch that can start in the producing tasks.
fn movable(node: &LogicalPlan) -> Option<usize> {
    match node {
        _ if has_subquery(node) => None,
        LogicalPlan::Aggregate(aggregate) if is_order_free(aggregate) && has_small_state(aggregate) => {
            row_by_row(&aggregate.input)
        }
        LogicalPlan::Sort(sort) if sort.fetch.is_some() && !node.expressions().iter().any(Expr::is_volatile) => {
            row_by_row(&sort.input).filter(|_| !has_nested_columns(node))
        }
        _ => row_by_row(node),
    }
}

/// Such columns break no ties.
pub(super) fn has_nested_columns(plan: &LogicalPlan) -> bool {
    plan.schema().fields().iter().any(|field| field.data_type().is_nested())
}

/// The state of a median or of a distinct aggregate is its rows, so nothing is saved by starting it early.
pub(super) fn has_small_state(aggregate: &Aggregate) -> bool {
    aggregate.aggr_expr.iter().all(|expr| match expr.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => !call.params.distinct && call.func.name() != "median",
        _ => false,
    })
}

/// For an input that is scanned once: cuts off the largest branch that can move.
async fn cut_branch(
    plan: LogicalPlan,
    input: usize,
    scan: &TableScan,
    planner: &Planner,
) -> Result<(Combiner, LogicalPlan)> {
    let mut branch = LogicalPlan::TableScan(scan.clone());
    any_node(&plan, |node| {
        let found = movable(node) == Some(input);
        if found {
            branch = node.clone();
        }
        found
    });
    let mut table = InputTable::new(input, branch.schema().inner().clone());
    let combiner = if row_by_row(&branch).is_some() {
        let shape = OutputShape::exchanged(branch.schema().as_arrow());
        Combiner::RowByRow(Steps::compile(&branch, &planner.state, shape)?)
    } else {
        let used = used_columns(scan);
        let (narrow, _) = reading_only(branch.clone(), input, &used, planner)?;
        let fragment;
        (fragment, table.partial) = Fragment::before_exchange(narrow, input).await?;
        let schema = fragment.schema();
        Combiner::Other(Box::new(Blueprint::new(fragment).emits(schema).holds_rows().reading_only(used)))
    };

    let mut received = table.standing_for(&branch, scan);
    if let LogicalPlan::Sort(sort) = &branch {
        // Each task sends its own first rows, and the first of those are the first of all.
        let mut sort = sort.clone();
        sort.input = Arc::new(received);
        received = LogicalPlan::Sort(sort);
    }
    let rest = plan.transform_down_with_subqueries(|node| {
        Ok(match movable(&node) == Some(input) {
            true => Transformed::new(received.clone(), true, TreeNodeRecursion::Jump),
            false => Transformed::no(node),
        })
    })?;
    Ok((combiner, rest.data))
}

/// For an input that is scanned several times: sends the columns that any scan needs.
fn drop_unused_columns(
    plan: LogicalPlan,
    input: usize,
    scans: &[TableScan],
    planner: &Planner,
) -> Result<(Combiner, LogicalPlan)> {
    let used = Vec::from_iter(scans.iter().flat_map(used_columns).collect::<BTreeSet<_>>());
    let (rest, schema) = reading_only(plan, input, &used, planner)?;
    Ok((Combiner::RowByRow(Steps::select(used, OutputShape::exchanged(&schema))), rest))
}

fn used_columns(scan: &TableScan) -> Vec<usize> {
    scan.projection.clone().unwrap_or_else(|| (0..scan.source.schema().fields().len()).collect())
}

/// The plan for an input that has only the `used` columns, and their schema.
fn reading_only(
    plan: LogicalPlan,
    input: usize,
    used: &[usize],
    planner: &Planner,
) -> Result<(LogicalPlan, SchemaRef)> {
    let schema = Arc::new(planner.names.folded_schema(input).project(used)?);
    let source = InputTable::new(input, schema.clone()).into_source();
    let rest = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::TableScan(mut scan) if InputTable::of(&scan).is_some_and(|table| table.input == input) => {
            let moved = used_columns(&scan).into_iter().flat_map(|column| used.iter().position(|at| *at == column));
            (scan.projection, scan.source) = (Some(moved.collect()), source.clone());
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok((rest.data, schema))
}
