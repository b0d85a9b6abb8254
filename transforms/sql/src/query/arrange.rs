//! Leaves to an input's edge what the runtime does in parallel, stably and within its memory: sorting, and keeping the first
//! row of each group.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Projection, Sort, SortExpr,
    TableScan, Window, lit,
};
use fanfold::arrow::compute::SortOptions;
use fanfold::arrow::datatypes::DataType;
use fanfold::dag::Edge;

use super::InputTable;
use super::output::exchanged_name;
use super::spread::is_hashable;
use super::steps::{has_subquery, row_by_row};

/// Up to this `limit`, each task keeps a heap of its first rows.
const HEAP_ROWS: usize = 100_000;

/// What runs before the edge, and what replaces a node or the plan after it.
type Halves = (LogicalPlan, LogicalPlan);

/// For an input that is scanned once. `None` if its edge can do nothing for the plan.
pub(super) fn arrange(plan: &LogicalPlan, input: usize, scan: &TableScan) -> Result<Option<Halves>> {
    let (arranger, mut branch) = (Arranger { input, scan }, None);
    let rest = plan.clone().transform_down_with_subqueries(|node| {
        let halves = match &node {
            _ if has_subquery(&node) => None,
            LogicalPlan::Sort(sort) if is_result_of(plan, &node) => arranger.sort(sort)?,
            LogicalPlan::Filter(filter) => arranger.first_row_number(filter)?,
            LogicalPlan::Aggregate(aggregate) => arranger.first_values(aggregate)?,
            LogicalPlan::Window(window) => arranger.window(window)?,
            _ => None,
        };
        let Some((before, after)) = halves else { return Ok(Transformed::no(node)) };
        branch = Some(before);
        Ok(Transformed::new(after, true, TreeNodeRecursion::Stop))
    })?;
    Ok(branch.map(|branch| (branch, rest.data)))
}

/// Whether the plan passes on the node's rows one by one, and so in their order.
fn is_result_of(plan: &LogicalPlan, node: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) => {
            !has_subquery(plan) && is_result_of(plan.inputs()[0], node)
        }
        _ => plan == node,
    }
}

struct Arranger<'a> {
    input: usize,
    scan: &'a TableScan,
}

/// A plan with a column for each of some expressions.
struct Keyed {
    plan: LogicalPlan,
    places: Vec<usize>,
}

impl Keyed {
    fn data_type(&self, place: usize) -> &DataType {
        self.plan.schema().field(place).data_type()
    }

    fn column(&self, place: usize) -> Expr {
        Expr::Column(self.plan.schema().qualified_field(place).into())
    }
}

impl Arranger<'_> {
    fn sort(&self, sort: &Sort) -> Result<Option<Halves>> {
        if sort.fetch.is_some_and(|rows| rows <= HEAP_ROWS) {
            return Ok(None);
        }
        let Some(keyed) = self.keyed(&sort.input, &[], &sort.expr)? else { return Ok(None) };
        let edge = sorted(Edge::ranges(), &keyed.places, &sort.expr);
        let own = (0..sort.input.schema().fields().len()).map(|place| keyed.column(place)).collect();
        let rows = self.received(&keyed, edge, &[], Vec::new());
        let rows = LogicalPlan::Projection(Projection::try_new_with_schema(own, rows, sort.input.schema().clone())?);
        let rows =
            if sort.fetch.is_some() { LogicalPlanBuilder::from(rows).limit(0, sort.fetch)?.build()? } else { rows };
        Ok(Some((keyed.plan, rows)))
    }

    /// `row_number() over (partition by …) = 1`.
    fn first_row_number(&self, filter: &Filter) -> Result<Option<Halves>> {
        let LogicalPlan::Window(window) = &*filter.input else { return Ok(None) };
        let ([call], width) = (&calls_of(window)[..], window.input.schema().fields().len()) else { return Ok(None) };
        let (qualifier, field) = window.schema.qualified_field(width);
        let number = Expr::Column((qualifier, field).into());
        if call.fun.name() != "row_number"
            || has_subquery(&filter.input)
            || !split_conjunction(&filter.predicate).iter().any(|term| keeps_only_one(term, &number))
        {
            return Ok(None);
        }
        let Some((keyed, rows)) = self.firsts(&window.input, &call.params.partition_by, &call.params.order_by)? else {
            return Ok(None);
        };
        let one = lit(ScalarValue::new_one(field.data_type())?).alias_qualified(qualifier.cloned(), field.name());
        let columns = (0..width).map(|place| keyed.column(place)).chain([one]).collect();
        let numbered = LogicalPlan::Projection(Projection::try_new_with_schema(columns, rows, window.schema.clone())?);
        Ok(Some((keyed.plan, LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), Arc::new(numbered))?))))
    }

    /// `distinct on`, which the optimizer has turned into `first_value` of each column.
    fn first_values(&self, aggregate: &Aggregate) -> Result<Option<Halves>> {
        let (mut values, mut order) = (Vec::new(), None);
        for expr in &aggregate.aggr_expr {
            let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else { return Ok(None) };
            let is_plain =
                call.params.filter.is_none() && call.params.null_treatment.is_none() && !call.params.distinct;
            let has_same_order = *order.get_or_insert_with(|| call.params.order_by.clone()) == call.params.order_by;
            match &call.params.args[..] {
                [value] if call.func.name() == "first_value" && is_plain && has_same_order => {
                    values.push(value.clone())
                }
                _ => return Ok(None),
            }
        }
        let is_plain = aggregate.group_expr.iter().all(|key| !matches!(key, Expr::GroupingSet(_)));
        let Some(order) = order.filter(|_| is_plain) else { return Ok(None) };
        let Some((keyed, rows)) = self.firsts(&aggregate.input, &aggregate.group_expr, &order)? else {
            return Ok(None);
        };
        let keys = keyed.places[..aggregate.group_expr.len()].iter().map(|place| keyed.column(*place));
        let columns = keys.chain(values).zip(aggregate.schema.iter());
        let columns =
            columns.map(|(value, (qualifier, field))| value.alias_qualified(qualifier.cloned(), field.name()));
        let firsts = Projection::try_new_with_schema(columns.collect(), rows, aggregate.schema.clone())?;
        Ok(Some((keyed.plan, LogicalPlan::Projection(firsts))))
    }

    /// Each partition goes to one task, in its order. The sort is stable, so ties fall alike at any parallelism.
    fn window(&self, window: &Window) -> Result<Option<Halves>> {
        let calls = calls_of(window);
        let Some((key, order)) = calls.first().map(|call| (&call.params.partition_by, &call.params.order_by)) else {
            return Ok(None);
        };
        let is_column = |expr: &Expr| matches!(expr, Expr::Column(_));
        if key.is_empty()
            || calls.iter().any(|call| call.params.partition_by != *key || call.params.order_by != *order)
            || !key.iter().chain(order.iter().map(|key| &key.expr)).all(is_column)
        {
            return Ok(None);
        }
        let keyed = self.keyed(&window.input, key, order)?;
        let Some(keyed) = keyed.filter(|keyed| keyed.places.iter().all(|place| is_hashable(keyed.data_type(*place))))
        else {
            return Ok(None);
        };
        let (hashed, ordered) = keyed.places.split_at(key.len());
        let edge = sorted(Edge::grouped(hashed.iter().copied().map(exchanged_name)), ordered, order);
        let directions =
            key.iter().map(|_| SortOptions { descending: false, nulls_first: false }).chain(order.iter().map(options));
        let input = self.received(&keyed, edge, hashed, keyed.places.iter().copied().zip(directions).collect());
        Ok(Some((keyed.plan, LogicalPlan::Window(Window { input, ..window.clone() }))))
    }

    fn firsts(
        &self,
        rows: &LogicalPlan,
        key: &[Expr],
        order: &[SortExpr],
    ) -> Result<Option<(Keyed, Arc<LogicalPlan>)>> {
        let Some(keyed) = self.keyed(rows, key, order)?.filter(|_| !key.is_empty()) else { return Ok(None) };
        let (hashed, ordered) = keyed.places.split_at(key.len());
        let edge = sorted(Edge::grouped(hashed.iter().copied().map(exchanged_name)), ordered, order);
        let rows = self.received(&keyed, edge.first_of_each_group(), hashed, Vec::new());
        Ok(Some((keyed, rows)))
    }

    /// `None` unless the rows are this input's one by one, and an edge compares the keys as SQL does.
    fn keyed(&self, rows: &LogicalPlan, key: &[Expr], order: &[SortExpr]) -> Result<Option<Keyed>> {
        if row_by_row(rows) != Some(self.input) {
            return Ok(None);
        }
        let (mut columns, mut places) =
            (Vec::from_iter(rows.schema().columns().into_iter().map(Expr::Column)), Vec::new());
        for expr in key.iter().chain(order.iter().map(|key| &key.expr)) {
            let own = expr.try_as_col().and_then(|column| rows.schema().maybe_index_of_column(column));
            places.push(own.unwrap_or(columns.len()));
            columns.extend(own.is_none().then(|| expr.clone().alias(format!("\0key {}", places.len()))));
        }
        let plan = match columns.len() > rows.schema().fields().len() {
            true => LogicalPlan::Projection(Projection::try_new(columns, Arc::new(rows.clone()))?),
            false => rows.clone(),
        };
        let keyed = Keyed { plan, places };
        let is_flat = |place: &usize| !keyed.data_type(*place).is_nested() && !keyed.data_type(*place).is_null();
        Ok((!keyed.places.is_empty() && keyed.places.iter().all(is_flat)).then_some(keyed))
    }

    /// The rows as they come off the edge.
    fn received(
        &self,
        keyed: &Keyed,
        edge: Edge,
        hashed_by: &[usize],
        order: Vec<(usize, SortOptions)>,
    ) -> Arc<LogicalPlan> {
        let mut table = InputTable::new(self.input, keyed.plan.schema().inner().clone());
        (table.edge, table.hashed_by, table.order) = (Some(edge), hashed_by.to_vec(), order);
        let mut scan = self.scan.clone();
        (scan.source, scan.projection) = (table.into_source(), None);
        (scan.projected_schema, scan.fetch) = (keyed.plan.schema().clone(), None);
        Arc::new(LogicalPlan::TableScan(scan))
    }
}

/// None at all, if any of its expressions is something else.
fn calls_of(window: &Window) -> Vec<WindowFunction> {
    let call = |expr: &Expr| {
        if let Expr::WindowFunction(call) = expr.clone().unalias_nested().data { Some(*call) } else { None }
    };
    window.window_expr.iter().map(call).collect::<Option<_>>().unwrap_or_default()
}

/// Whether a term is false for every row number but 1.
fn keeps_only_one(term: &Expr, number: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { return false };
    let is_number = |expr: &Expr| match expr {
        Expr::Cast(cast) => {
            *cast.expr == *number && (cast.field.data_type().is_integer() || cast.field.data_type().is_decimal())
        }
        other => other == number,
    };
    let (op, bound) = match (&**left, &**right) {
        (left, Expr::Literal(bound, _)) if is_number(left) => (Some(*op), bound),
        (Expr::Literal(bound, _), right) if is_number(right) => (op.swap(), bound),
        _ => return false,
    };
    let is =
        |value: f64| bound.cast_to(&DataType::Float64).is_ok_and(|bound| bound == ScalarValue::Float64(Some(value)));
    match op {
        Some(Operator::Eq | Operator::LtEq) => is(1.0),
        Some(Operator::Lt) => is(2.0),
        _ => false,
    }
}

fn sorted(edge: Edge, places: &[usize], order: &[SortExpr]) -> Edge {
    places.iter().zip(order).fold(edge, |edge, (place, key)| edge.sorted_with(exchanged_name(*place), options(key)))
}

fn options(key: &SortExpr) -> SortOptions {
    SortOptions { descending: !key.asc, nulls_first: key.nulls_first }
}
