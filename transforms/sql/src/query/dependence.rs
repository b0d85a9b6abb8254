//! Works out how a query's rows depend on the inputs that change between incremental runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Window};
use fanfold::Error;
use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::datatypes::Schema;
use fanfold::dag::{Dependence, InputSchemas};

use super::InputTable;
use super::cut::scans;
use super::output::{OutputShape, exchanged_name};
use super::steps::{has_subquery, row_by_row};
use crate::errors::plain_message;

/// For each changing input, an expression over its columns. A row of the plan depends only on the input rows for
/// which that gives the row's own value.
type Key = BTreeMap<usize, Expr>;

struct Lineage {
    /// Why the rows made from part of the input are not simply part of the result.
    needs_everything: Option<&'static str>,
    /// One for each column.
    keys: Vec<Option<Key>>,
}

pub(super) fn of_query(plan: &LogicalPlan, result: &Schema, inputs: &InputSchemas, state: &SessionState) -> Dependence {
    let names: Vec<&str> = inputs.iter().map(|(name, _)| name).collect();
    let tracer = Tracer { is_lookup: names.iter().map(|name| inputs.is_lookup(name)).collect() };
    let lineage = tracer.trace(plan).unwrap_or_else(|| opaque(plan, "it gives the rows of lookups in every run"));
    let mut dependence = match lineage.needs_everything {
        Some(reason) => Dependence::whole_input(reason),
        None if names.len() == 1 && row_by_row(plan).is_some() => Dependence::row_by_row(),
        None => Dependence::row_by_row_unordered(),
    };
    for (field, key) in result.fields().iter().zip(lineage.keys) {
        for (expr, (input, schema)) in
            key.into_iter().flatten().filter_map(|(at, expr)| Some((expr, inputs.iter().nth(at)?)))
        {
            let is_used = |index: &usize| expr.column_refs().iter().any(|column| column.name == exchanged_name(*index));
            let used: Vec<usize> = (0..schema.fields().len()).filter(is_used).collect();
            let given = OutputShape::exchanged(schema)
                .schema()
                .project(&used)
                .ok()
                .and_then(|given| DFSchema::try_from(given).ok());
            let Some(compiled) = given.and_then(|given| state.create_physical_expr(expr, &given).ok()) else {
                continue;
            };
            let from = used.iter().map(|&index| schema.field(index).name().clone()).collect();
            dependence = dependence.deriving(field.name(), input, from, move |batch: &RecordBatch| {
                let values = compiled.evaluate(batch).and_then(|values| values.into_array(batch.num_rows()));
                values.map_err(|error| Error::data(plain_message(&error)))
            });
        }
    }
    dependence
}

fn opaque(plan: &LogicalPlan, reason: &'static str) -> Lineage {
    Lineage { needs_everything: Some(reason), keys: vec![None; plan.schema().fields().len()] }
}

struct Tracer {
    is_lookup: Vec<bool>,
}

impl Tracer {
    fn changing_inputs(&self, plan: &LogicalPlan) -> BTreeSet<usize> {
        scans(plan).into_iter().map(|(input, _)| input).filter(|&input| !self.is_lookup[input]).collect()
    }

    /// `None` for a plan that reads lookups alone.
    fn trace(&self, plan: &LogicalPlan) -> Option<Lineage> {
        let changing = self.changing_inputs(plan);
        if changing.is_empty() {
            return None;
        }
        let mut reads_other_rows = false;
        let _ = plan.apply_subqueries(|subquery| {
            reads_other_rows |= !self.changing_inputs(subquery).is_empty();
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        });
        if has_subquery(plan) && reads_other_rows {
            return Some(opaque(plan, "it has a subquery over rows that change"));
        }
        let input = || self.trace(plan.inputs().first()?);
        let computed = |exprs: &[Expr], below: &Lineage| -> Vec<Option<Key>> {
            exprs.iter().map(|expr| substitute(expr, plan.inputs()[0].schema(), below, &changing)).collect()
        };
        let mut lineage = match plan {
            LogicalPlan::TableScan(scan) => {
                let input = InputTable::of(scan)?.input;
                let columns = scan.projection.clone().unwrap_or_else(|| (0..plan.schema().fields().len()).collect());
                let key =
                    |index| Some(Key::from([(input, Expr::Column(Column::new_unqualified(exchanged_name(index))))]));
                match scan.fetch {
                    Some(_) => opaque(plan, LIMITS),
                    None => Lineage { needs_everything: None, keys: columns.into_iter().map(key).collect() },
                }
            }
            LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => input()?,
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => input()?,
            LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => opaque(plan, LIMITS),
            LogicalPlan::Projection(projection) => {
                let below = input()?;
                Lineage { keys: computed(&projection.expr, &below), ..below }
            }
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                opaque(plan, "it totals all its rows")
            }
            LogicalPlan::Aggregate(aggregate)
                if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) =>
            {
                opaque(plan, "it totals its rows in several ways")
            }
            LogicalPlan::Aggregate(aggregate) => Lineage {
                needs_everything: Some("it groups its rows"),
                keys: computed(&aggregate.group_expr, &input()?),
            },
            LogicalPlan::Window(window) => within_partitions(window, input()?),
            LogicalPlan::Unnest(unnest) => {
                let (below, schema) = (input()?, unnest.input.schema());
                let kept = |column: Column| below.keys[schema.maybe_index_of_column(&column)?].clone();
                let is_plain = |index: &usize| !schema.field(unnest.dependency_indices[*index]).data_type().is_nested();
                let columns = plan.schema().columns().into_iter().enumerate();
                let keys = columns.map(|(index, column)| kept(column).filter(|_| is_plain(&index))).collect();
                Lineage { keys, needs_everything: below.needs_everything }
            }
            LogicalPlan::Union(union) => self.unite(plan, &union.inputs),
            LogicalPlan::Join(join) => self.join(plan, join),
            _ => opaque(plan, "its query needs all its rows at once"),
        };
        lineage.keys.resize(plan.schema().fields().len(), None);
        Some(lineage)
    }

    fn unite(&self, plan: &LogicalPlan, branches: &[Arc<LogicalPlan>]) -> Lineage {
        let mut united = Lineage { needs_everything: None, keys: vec![Some(Key::new()); plan.schema().fields().len()] };
        for branch in branches {
            let Some(Lineage { needs_everything, keys }) = self.trace(branch) else {
                united.needs_everything.get_or_insert("it gives the rows of lookups in every run");
                continue;
            };
            united.needs_everything = united.needs_everything.or(needs_everything);
            united.keys.iter_mut().zip(keys).for_each(|(own, other)| *own = agree(own.take(), other));
        }
        united
    }

    fn join(&self, plan: &LogicalPlan, join: &Join) -> Lineage {
        use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi};
        let (left, right) = (self.trace(&join.left), self.trace(&join.right));
        let follows_left = matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark);
        let follows_right = matches!(join.join_type, Inner | Right | RightSemi | RightAnti | RightMark);
        let widths = [&join.left, &join.right].map(|side| side.schema().fields().len());
        // Both sides' columns, of which the join may give only one side's.
        let mut keys = vec![None; widths[0] + widths[1]];
        let needs_everything = match (&left, &right) {
            (Some(left), None) if follows_left => {
                keys[..widths[0]].clone_from_slice(&left.keys);
                left.needs_everything
            }
            (None, Some(right)) if follows_right => {
                keys[widths[0]..].clone_from_slice(&right.keys);
                right.needs_everything
            }
            (Some(_), Some(_)) if !join.null_aware => Some("it joins two inputs that both change"),
            _ => return opaque(plan, "its join gives rows for what the changing input lacks"),
        };
        let side_key = |lineage: &Option<Lineage>, side: &LogicalPlan, expr: &Expr| match lineage {
            Some(lineage) => substitute(expr, side.schema(), lineage, &self.changing_inputs(side)),
            None => Some(Key::new()),
        };
        for (a, b) in &join.on {
            let shared = agree(side_key(&left, &join.left, a), side_key(&right, &join.right, b));
            let of_left = column_index(a, join.left.schema()).filter(|_| follows_left);
            let of_right =
                column_index(b, join.right.schema()).filter(|_| follows_right).map(|index| widths[0] + index);
            for index in of_left.into_iter().chain(of_right) {
                keys[index] = keys[index].take().or(shared.clone());
            }
        }
        match join.join_type {
            LeftSemi | LeftAnti | LeftMark => keys.truncate(widths[0]),
            RightSemi | RightAnti | RightMark => drop(keys.drain(..widths[0])),
            _ => {}
        }
        Lineage { needs_everything, keys }
    }
}

const LIMITS: &str = "it keeps only some of its rows, by `limit`";

/// A column stays a key only if every window function is partitioned by it.
fn within_partitions(window: &Window, below: Lineage) -> Lineage {
    let is_shared = |index: usize| {
        window.window_expr.iter().all(|expr| match expr.clone().unalias_nested().data {
            Expr::WindowFunction(call) => {
                call.params.partition_by.iter().any(|by| column_index(by, window.input.schema()) == Some(index))
            }
            _ => false,
        })
    };
    let keys = below.keys.into_iter().enumerate().map(|(index, key)| key.filter(|_| is_shared(index)));
    Lineage { needs_everything: Some("it has a window function"), keys: keys.collect() }
}

/// An input that is scanned twice must give the value in the same way both times.
fn agree(a: Option<Key>, b: Option<Key>) -> Option<Key> {
    let (mut a, b) = (a?, b?);
    let is_same = b.into_iter().all(|(input, expr)| *a.entry(input).or_insert_with(|| expr.clone()) == expr);
    is_same.then_some(a)
}

/// The key of an expression whose columns are all keys.
fn substitute(expr: &Expr, schema: &DFSchema, below: &Lineage, changing: &BTreeSet<usize>) -> Option<Key> {
    let for_input = |&input: &usize| {
        let mut is_known = !expr.is_volatile();
        let replaced = expr.clone().unalias_nested().data.transform_up(|node| {
            let replacement = match &node {
                Expr::Column(column) => {
                    schema.maybe_index_of_column(column).and_then(|at| below.keys[at].as_ref()?.get(&input))
                }
                Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_) => None,
                _ => return Ok(Transformed::no(node)),
            };
            is_known &= replacement.is_some();
            Ok(Transformed::yes(replacement.cloned().unwrap_or(node)))
        });
        Some((input, replaced.ok().filter(|_| is_known)?.data))
    };
    changing.iter().map(for_input).collect()
}

fn column_index(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => column_index(&alias.expr, schema),
        Expr::Column(column) => schema.maybe_index_of_column(column),
        _ => None,
    }
}
