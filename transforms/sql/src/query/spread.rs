//! Finds edges under which every task can run the whole plan on its share of the rows.

use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use fanfold::arrow::datatypes::DataType;
use fanfold::dag::Edge;

use super::InputTable;
use super::cut::{any_node, is_order_free, scans};
use super::output::exchanged_name;
use super::steps::has_subquery;

/// A side of a join is sent to every task if the files behind it are no larger than this.
const BROADCAST_BYTES: u64 = 16 << 20;

pub(super) type Edges = Vec<(usize, Edge)>;

/// The edge for each input that the plan reads, or `None` if it must run as one task.
pub(super) fn edges(plan: &LogicalPlan, source_bytes: &[Option<u64>]) -> Option<Edges> {
    let edges = Spread { source_bytes }.by(plan, &[])?;
    let is_first =
        |(index, (input, _)): (usize, &(usize, Edge))| edges[..index].iter().all(|(other, _)| other != input);
    // An input has one edge, so it cannot be shared out in one way for each of several scans.
    (edges.iter().enumerate().all(is_first) && edges.len() == source_bytes.len()).then_some(edges)
}

/// The input whose rows stay in the tasks that made them, if all others are broadcast.
pub(super) fn streamed(edges: &Edges) -> Option<usize> {
    let mut shared = edges.iter().filter(|(_, edge)| *edge != Edge::broadcast());
    shared.next().filter(|(_, edge)| *edge == Edge::one_to_one() && shared.next().is_none()).map(|(input, _)| *input)
}

struct Spread<'a> {
    source_bytes: &'a [Option<u64>],
}

impl Spread<'_> {
    /// Shares out a plan so that its rows are hashed by the `key` columns, or in any way if there are none.
    fn by(&self, plan: &LogicalPlan, key: &[usize]) -> Option<Edges> {
        if has_subquery(plan) {
            return None;
        }
        match plan {
            LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => self.by(plan.inputs()[0], key),
            LogicalPlan::Projection(projection) => {
                self.by(&projection.input, &trace(key, &projection.expr, projection.input.schema())?)
            }
            LogicalPlan::Aggregate(aggregate) if is_order_free(aggregate) => {
                let (groups, schema) = (&aggregate.group_expr, aggregate.input.schema());
                let key = match key {
                    [] => groups.iter().filter_map(|group| hashable_column(group, schema)).collect(),
                    _ => trace(key, groups, schema)?,
                };
                if key.is_empty() { None } else { self.by(&aggregate.input, &key) }
            }
            LogicalPlan::Window(window) if is_arranged(&window.input) => self.by(&window.input, key),
            LogicalPlan::Union(union) if key.is_empty() => {
                Some(union.inputs.iter().map(|input| self.by(input, key)).collect::<Option<Vec<_>>>()?.concat())
            }
            LogicalPlan::Join(join) => self.broadcast_join(join, key).or_else(|| self.partitioned_join(join, key)),
            LogicalPlan::TableScan(scan) if scan.projection.is_none() => {
                let table = InputTable::of(scan)?;
                if let Some(edge) = &table.edge {
                    return (key.is_empty() || key == table.hashed_by).then(|| vec![(table.input, edge.clone())]);
                }
                let mut key = key.to_vec();
                if let Some(partial) = &table.partial {
                    let groups = 0..partial.group_expr().expr().len();
                    if key.is_empty() {
                        key.extend(groups.clone().filter(|&group| is_hashable(plan.schema().field(group).data_type())));
                    }
                    if key.is_empty() || !key.iter().all(|column| groups.contains(column)) {
                        return None;
                    }
                }
                let edge = match key.is_empty() {
                    true => Edge::one_to_one(),
                    false => Edge::scatter_gather(key.into_iter().map(exchanged_name)),
                };
                Some(vec![(table.input, edge)])
            }
            _ => None,
        }
    }

    /// A side may go to every task unless the join emits that side's rows for themselves, which each task would do.
    fn broadcast_join(&self, join: &Join, key: &[usize]) -> Option<Edges> {
        use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi};
        let left_columns = join.left.schema().fields().len();
        let to_right = || {
            let fits = matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark)
                && key.iter().all(|column| *column < left_columns);
            self.broadcast(&join.right, fits.then(|| self.by(&join.left, key))??)
        };
        let to_left = || {
            let offset = match join.join_type {
                Inner | Right => left_columns,
                RightSemi | RightAnti | RightMark if key.is_empty() => 0,
                _ => return None,
            };
            let key = key.iter().map(|column| column.checked_sub(offset)).collect::<Option<Vec<_>>>()?;
            self.broadcast(&join.left, self.by(&join.right, &key)?)
        };
        // Sharing out the smaller side would only make every task read the larger one.
        match (self.bytes(&join.left), self.bytes(&join.right)) {
            (Some(left), Some(right)) if left < right => to_left(),
            (Some(_), None) => to_left(),
            _ => to_right(),
        }
    }

    fn bytes(&self, side: &LogicalPlan) -> Option<u64> {
        scans(side).iter().map(|(input, _)| self.source_bytes[*input]).sum()
    }

    fn broadcast(&self, side: &LogicalPlan, mut edges: Edges) -> Option<Edges> {
        // Every task must compute the same rows for this side.
        let may_differ = |node: &LogicalPlan| match node {
            _ if node.expressions().iter().any(Expr::is_volatile) => true,
            LogicalPlan::TableScan(scan) => InputTable::of(scan).is_some_and(|table| table.edge.is_some()),
            LogicalPlan::Aggregate(aggregate) => !is_order_free(aggregate),
            LogicalPlan::Limit(_) | LogicalPlan::Window(_) => true,
            _ => false,
        };
        if self.bytes(side)? > BROADCAST_BYTES || any_node(side, may_differ) {
            return None;
        }
        edges.extend(scans(side).into_iter().map(|(input, _)| (input, Edge::broadcast())));
        Some(edges)
    }

    fn partitioned_join(&self, join: &Join, key: &[usize]) -> Option<Edges> {
        let (left, right) = (join.left.schema(), join.right.schema());
        let pairs = join.on.iter().filter_map(|(a, b)| Some((hashable_column(a, left)?, hashable_column(b, right)?)));
        let pairs = pairs.filter(|(a, b)| left.field(*a).data_type() == right.field(*b).data_type());
        let (left_key, right_key): (Vec<_>, Vec<_>) = pairs.unzip();
        let keeps_left_key = matches!(join.join_type, JoinType::Inner | JoinType::Left) && key == left_key;
        // One null on the far side of a `not in` decides every row.
        if left_key.is_empty() || join.null_aware || !(key.is_empty() || keeps_left_key) {
            return None;
        }
        Some([self.by(&join.left, &left_key)?, self.by(&join.right, &right_key)?].concat())
    }
}

/// Whether it is the scan of an edge that was chosen for the window above it.
fn is_arranged(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::TableScan(scan) if InputTable::of(scan).is_some_and(|table| !table.order.is_empty()))
}

/// The input's columns that the `key` columns are copies of.
fn trace(key: &[usize], exprs: &[Expr], input: &DFSchema) -> Option<Vec<usize>> {
    key.iter().map(|column| hashable_column(exprs.get(*column)?, input)).collect()
}

fn hashable_column(expr: &Expr, input: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => hashable_column(&alias.expr, input),
        Expr::Column(column) => {
            input.maybe_index_of_column(column).filter(|index| is_hashable(input.field(*index).data_type()))
        }
        _ => None,
    }
}

/// Edges hash bytes, and equal floats such as 0 and -0 can differ in those.
pub(super) fn is_hashable(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_hashable(values),
        _ => !data_type.is_floating() && !data_type.is_nested(),
    }
}
