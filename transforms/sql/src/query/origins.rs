//! Carries each row's file and line through the part of a plan that follows the exchange.
//!
//! They go as two more columns. These are added to the finished plan, so `*`, `using` and `distinct` never see them,
//! and the query is cut and shared out in the same way with them and without.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::{Column, DFSchema, JoinType, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScan, Union};
use fanfold::arrow::datatypes::{Field, FieldRef, Schema};
use fanfold::dag::OriginsKept;
use fanfold::runtime::Rows;

use super::InputTable;
use super::cut::scans;

/// No input's column is likely to be named so.
const NAMES: [&str; 2] = ["\0source", "\0line"];

/// A plan that gives the origin's columns after its own.
pub(super) struct WithOrigins {
    pub(super) plan: LogicalPlan,
    /// The inputs that must bring those columns after theirs.
    pub(super) inputs: BTreeSet<usize>,
    pub(super) kept: OriginsKept,
}

/// What is known of one input.
pub(super) struct Arrival {
    pub(super) is_lookup: bool,
    /// Whether its rows cross the exchange one by one, so that they can still have origins.
    pub(super) is_row_by_row: bool,
}

/// `None` if no row of the result comes from just one row of an input that is not a lookup.
pub(super) fn carry(plan: &LogicalPlan, arrivals: &[Arrival]) -> Result<Option<WithOrigins>> {
    let mut carrier = Carrier { arrivals, inputs: BTreeSet::new(), kept: OriginsKept::All };
    let Some(carried) = carrier.carry(plan)? else { return Ok(None) };
    Ok(Some(WithOrigins { plan: in_order(plan, Some(carried))?, inputs: carrier.inputs, kept: carrier.kept }))
}

/// A schema with the origin's columns at its end.
pub(super) fn widened(schema: &Schema) -> Schema {
    Schema::new(schema.fields().iter().cloned().chain(origin_fields()).collect::<Vec<_>>())
}

fn origin_fields() -> impl Iterator<Item = FieldRef> {
    NAMES.into_iter().zip(Rows::origin_types()).map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)))
}

fn origin_columns(plan: &LogicalPlan) -> impl Iterator<Item = Expr> {
    plan.schema().columns().into_iter().filter(is_origin).map(Expr::Column)
}

fn is_origin(column: &Column) -> bool {
    NAMES.contains(&column.name.as_str())
}

struct Carrier<'a> {
    arrivals: &'a [Arrival],
    inputs: BTreeSet<usize>,
    kept: OriginsKept,
}

impl Carrier<'_> {
    /// The plan with the origin's columns somewhere among its own, which keep their order.
    fn carry(&mut self, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let mut changed = plan.clone();
        let input = match &mut changed {
            LogicalPlan::TableScan(scan) => return self.scan(scan),
            LogicalPlan::Union(union) => return self.unite(union),
            LogicalPlan::Projection(node) => &mut node.input,
            LogicalPlan::Filter(node) => &mut node.input,
            LogicalPlan::SubqueryAlias(node) => &mut node.input,
            LogicalPlan::Sort(node) => &mut node.input,
            LogicalPlan::Limit(node) => &mut node.input,
            LogicalPlan::Window(node) => &mut node.input,
            LogicalPlan::Unnest(node) => &mut node.input,
            LogicalPlan::AsOfJoin(join) if self.is_of_lookups(&join.right) => &mut join.left,
            LogicalPlan::Join(join) => {
                use JoinType::{
                    Full, Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi,
                };
                let (side, keeps_lookup_rows) =
                    match (self.is_of_lookups(&join.left), self.is_of_lookups(&join.right), join.join_type) {
                        (false, true, Inner | Left | LeftSemi | LeftAnti | LeftMark) => (&mut join.left, false),
                        (true, false, Inner | Right | RightSemi | RightAnti | RightMark) => (&mut join.right, false),
                        (false, true, Right | Full) => (&mut join.left, true),
                        (true, false, Left | Full) => (&mut join.right, true),
                        _ => return Ok(None),
                    };
                if keeps_lookup_rows {
                    self.kept = OriginsKept::Some;
                }
                side
            }
            _ => return Ok(None),
        };
        let Some(carried) = self.carry(input)? else { return Ok(None) };
        *input = Arc::new(carried);
        if let LogicalPlan::Projection(projection) = &mut changed {
            projection.expr.extend(origin_columns(&projection.input));
        }
        changed.recompute_schema().map(Some)
    }

    fn is_of_lookups(&self, plan: &LogicalPlan) -> bool {
        scans(plan).iter().all(|(input, _)| self.arrivals[*input].is_lookup)
    }

    fn scan(&mut self, scan: &TableScan) -> Result<Option<LogicalPlan>> {
        let has_origins = |input: usize| self.arrivals[input].is_row_by_row && !self.arrivals[input].is_lookup;
        let Some(table) = InputTable::of(scan).filter(|table| has_origins(table.input)) else { return Ok(None) };
        self.inputs.insert(table.input);
        let (mut scan, schema) = (scan.clone(), scan.source.schema());
        let width = schema.fields().len();
        scan.source = table.widened(Arc::new(widened(&schema))).into_source();
        scan.projection.iter_mut().for_each(|columns| columns.extend(width..width + NAMES.len()));
        scan.projected_schema = with_origin_fields(&scan.projected_schema)?;
        Ok(Some(LogicalPlan::TableScan(scan)))
    }

    fn unite(&mut self, union: &Union) -> Result<Option<LogicalPlan>> {
        let carried = union.inputs.iter().map(|branch| self.carry(branch)).collect::<Result<Vec<_>>>()?;
        if carried.iter().all(Option::is_none) {
            return Ok(None);
        }
        if carried.iter().any(Option::is_none) {
            self.kept = OriginsKept::Some;
        }
        let branches =
            union.inputs.iter().zip(carried).map(|(branch, carried)| in_order(branch, carried).map(Arc::new));
        let (inputs, schema) = (branches.collect::<Result<_>>()?, with_origin_fields(&union.schema)?);
        Ok(Some(LogicalPlan::Union(Union { inputs, schema })))
    }
}

fn with_origin_fields(schema: &DFSchema) -> Result<Arc<DFSchema>> {
    let own = schema.iter().map(|(table, field)| (table.cloned(), field.clone()));
    let fields = own.chain(origin_fields().map(|field| (None, field))).collect();
    DFSchema::new_with_metadata(fields, schema.metadata().clone()).map(Arc::new)
}

/// The plan's own columns, and then the origin's, which are null if it has not been `carried`.
fn in_order(plan: &LogicalPlan, carried: Option<LogicalPlan>) -> Result<LogicalPlan> {
    let origins: Vec<Expr> = match &carried {
        Some(carried) => origin_columns(carried).collect(),
        None => {
            let null = |field: FieldRef| {
                Ok(Expr::Literal(ScalarValue::try_from(field.data_type())?, None).alias(field.name()))
            };
            origin_fields().map(null).collect::<Result<_>>()?
        }
    };
    let input = carried.unwrap_or_else(|| plan.clone());
    let own = input.schema().columns().into_iter().filter(|column| !is_origin(column)).map(Expr::Column);
    Projection::try_new(own.chain(origins).collect(), Arc::new(input)).map(LogicalPlan::Projection)
}
