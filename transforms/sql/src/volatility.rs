//! Follows `now()`, `random()` and their kin through SQL. It reads what was written, since the optimizer turns the
//! time into a constant.

use std::collections::BTreeMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, JoinType};
use datafusion::logical_expr::{
    Distinct, Expr, Join, LogicalPlan, MaterializedCteId, MaterializedCtePlan, {self as logical},
};
use fanfold::arrow::datatypes::Schema;
use fanfold::dag::{InputSchemas, VolatileCall, Volatility};

use crate::query::InputTable;

type Call = Option<VolatileCall>;

/// For a plan that is not optimized, whose columns `result` names.
pub(crate) fn of_query(plan: &LogicalPlan, result: &Schema, inputs: &InputSchemas) -> Volatility {
    let of_input = |(name, schema): (&str, &std::sync::Arc<Schema>)| {
        schema.fields().iter().map(|field| inputs.volatile_call(name, field.name()).cloned()).collect()
    };
    let Trace { columns, rows, .. } =
        Tracer { inputs: inputs.iter().map(of_input).collect(), ..Tracer::default() }.plan(plan);
    let columns = result.fields().iter().zip(columns).filter_map(|(field, call)| Some((field.name().clone(), call?)));
    Volatility { columns: columns.collect(), drops_by: rows, routes_by: None }
}

/// The volatile columns of a vertex's merged input, for expressions over its rows.
pub(crate) struct VolatileColumns(Vec<Call>);

impl VolatileColumns {
    pub(crate) fn new(merged: &Schema, inputs: &InputSchemas) -> Self {
        let mut columns = inputs.volatility().columns;
        Self(merged.fields().iter().map(|field| columns.remove(field.name())).collect())
    }

    /// The first call that an expression depends on. `schema` is the merged input's, as SQL sees it.
    pub(crate) fn call_in(&self, expr: &Expr, schema: &DFSchemaRef) -> Call {
        Tracer::default().exprs([expr], &[(schema.clone(), self.0.clone())])
    }
}

/// The call, if any, that each aspect of a plan's result depends on.
#[derive(Clone, Default)]
struct Trace {
    columns: Vec<Call>,
    /// Which rows there are.
    rows: Call,
    order: Call,
}

/// Columns that an expression can name.
type Scope = (DFSchemaRef, Vec<Call>);

#[derive(Default)]
struct Tracer {
    inputs: Vec<Vec<Call>>,
    /// Those of the queries around a subquery, the nearest last.
    outer: Vec<Scope>,
    materialized: BTreeMap<MaterializedCteId, Trace>,
}

impl Tracer {
    fn plan(&mut self, plan: &LogicalPlan) -> Trace {
        if let LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(cte)) = plan {
            let body = self.plan(&cte.cte);
            self.materialized.insert(cte.id, body);
            return self.plan(&cte.continuation);
        }
        let (mut below, mut scopes) = (Vec::new(), Vec::new());
        for input in plan.inputs() {
            // The right side of a lateral join can name the left one's columns.
            let trace = self.within(input, &scopes);
            scopes.push((input.schema().clone(), trace.columns.clone()));
            below.push(trace);
        }
        let mut trace = Trace {
            columns: below.iter().flat_map(|input| input.columns.clone()).collect(),
            rows: below.iter().find_map(|input| input.rows.clone()),
            order: below.iter().find_map(|input| input.order.clone()),
        };
        let width = plan.schema().fields().len();
        match plan {
            LogicalPlan::TableScan(scan) => {
                trace.columns = InputTable::of(scan).map(|table| self.inputs[table.input].clone()).unwrap_or_default();
            }
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(scan)) => {
                trace = self.materialized.get(&scan.id).cloned().unwrap_or_default();
            }
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Distinct(Distinct::All(_)) => {}
            LogicalPlan::Subquery(subquery) => trace = self.plan(&subquery.subquery),
            LogicalPlan::Projection(projection) => trace.columns = self.each(&projection.expr, &scopes),
            LogicalPlan::Window(window) => trace.columns.extend(self.each(&window.window_expr, &scopes)),
            LogicalPlan::Filter(filter) => trace.rows = trace.rows.or(self.exprs([&filter.predicate], &scopes)),
            LogicalPlan::Sort(_) => trace.order = self.exprs(&plan.expressions(), &scopes),
            LogicalPlan::Limit(_) => {
                trace.rows = trace.rows.or(trace.order.clone()).or(self.exprs(&plan.expressions(), &scopes));
            }
            LogicalPlan::Aggregate(aggregate) => {
                let groups = logical::utils::grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
                trace.columns = self.each(groups, &scopes);
                // Grouping sets add a column of their own before the aggregates.
                trace.columns.resize(width.saturating_sub(aggregate.aggr_expr.len()), None);
                trace.columns.extend(self.each(&aggregate.aggr_expr, &scopes));
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                let order = distinct.sort_expr.iter().flatten().map(|sort| &sort.expr);
                trace.rows = trace.rows.or(self.exprs(distinct.on_expr.iter().chain(order), &scopes));
                trace.columns = self.each(&distinct.select_expr, &scopes);
            }
            LogicalPlan::Union(_) => {
                let in_any = |index| below.iter().find_map(|branch| branch.columns.get(index).cloned().flatten());
                trace.columns = (0..width).map(in_any).collect();
            }
            LogicalPlan::Unnest(unnest) => {
                trace.rows = trace.rows.or(self.exprs(&plan.expressions(), &scopes));
                let copied = |index: &usize| trace.columns.get(*index).cloned().flatten();
                trace.columns = unnest.dependency_indices.iter().map(copied).collect();
            }
            LogicalPlan::Values(values) => {
                let in_any = |index| self.exprs(values.values.iter().filter_map(|row| row.get(index)), &scopes);
                trace.columns = (0..width).map(in_any).collect();
            }
            LogicalPlan::Join(_) | LogicalPlan::AsOfJoin(_) => {
                let join_type =
                    if let LogicalPlan::Join(Join { join_type, .. }) = plan { *join_type } else { JoinType::Left };
                if let [left, right] = &below[..] {
                    trace = joined(join_type, left, right, self.exprs(&plan.expressions(), &scopes));
                }
            }
            // In a recursion, for one, any column may end up deciding any other, and when to stop.
            _ => {
                let any = trace.columns.into_iter().flatten().next().or(self.exprs(&plan.expressions(), &scopes));
                trace = Trace { columns: vec![any.clone(); width], rows: trace.rows.or(any), order: None };
            }
        }
        trace.columns.resize(width, None);
        trace
    }

    fn within(&mut self, plan: &LogicalPlan, scopes: &[Scope]) -> Trace {
        let depth = self.outer.len();
        self.outer.extend_from_slice(scopes);
        let trace = self.plan(plan);
        self.outer.truncate(depth);
        trace
    }

    fn each<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>, scopes: &[Scope]) -> Vec<Call> {
        exprs.into_iter().map(|expr| self.exprs([expr], scopes)).collect()
    }

    /// The first call that any of the expressions depends on.
    fn exprs<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>, scopes: &[Scope]) -> Call {
        exprs.into_iter().find_map(|expr| {
            let mut found = None;
            let _ = expr.apply(|node| {
                found = self.node(node, scopes);
                Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
            });
            found
        })
    }

    fn node(&mut self, node: &Expr, scopes: &[Scope]) -> Call {
        let (subquery, reads_values) = match node {
            Expr::ScalarFunction(call) if call.func.signature().volatility != logical::Volatility::Immutable => {
                let parentheses = if call.name().starts_with("current_") { "" } else { "()" };
                return Some(VolatileCall::new(format!("{}{parentheses}", call.name())));
            }
            Expr::Column(column) => return find(column, scopes),
            Expr::OuterReferenceColumn(_, column) => return find(column, &self.outer),
            Expr::ScalarSubquery(subquery) => (subquery, true),
            Expr::InSubquery(test) => (&test.subquery, true),
            Expr::SetComparison(test) => (&test.subquery, true),
            Expr::Exists(test) => (&test.subquery, false),
            _ => return None,
        };
        let Trace { columns, rows, .. } = self.within(&subquery.subquery, scopes);
        rows.or(columns.into_iter().flatten().find(|_| reads_values))
    }
}

fn find(column: &Column, scopes: &[Scope]) -> Call {
    let in_scope = |(schema, calls): &Scope| calls.get(DFSchema::maybe_index_of_column(schema, column)?).cloned();
    scopes.iter().rev().find_map(in_scope).flatten()
}

/// An outer join keeps its rows whatever they match, so there a volatile `condition` only decides values.
fn joined(join_type: JoinType, left: &Trace, right: &Trace, condition: Call) -> Trace {
    let optional = |side: &Trace| -> Vec<Call> {
        side.columns.iter().map(|call| call.clone().or(side.rows.clone()).or(condition.clone())).collect()
    };
    let any_rows = left.rows.clone().or(right.rows.clone());
    let (columns, rows) = match join_type {
        JoinType::Left => ([left.columns.clone(), optional(right)].concat(), left.rows.clone()),
        JoinType::Right => ([optional(left), right.columns.clone()].concat(), right.rows.clone()),
        JoinType::Full => ([optional(left), optional(right)].concat(), any_rows),
        JoinType::Inner => ([left.columns.clone(), right.columns.clone()].concat(), any_rows.or(condition)),
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => (left.columns.clone(), any_rows.or(condition)),
        _ => (right.columns.clone(), any_rows.or(condition)),
    };
    Trace { columns, rows, order: None }
}
