//! A window's `aggregates`, as calls of aggregate functions and the expressions around them.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::logical_expr::{Expr, ExprSchemable, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use fanfold::arrow::array::{ArrayRef, RecordBatch};
use fanfold::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use fanfold::dag::{InputSchemas, VolatileCall};
use fanfold::keyed::Codec;
use fanfold::{Error, Result};

use super::call::{Call, CallState};
use super::text::replace_calls;
use crate::dialect::Planner;
pub(super) use crate::errors::mistake;
use crate::errors::{ROW_HELP, all_or_mistakes, in_setting, plain_message};
use crate::query::{OutputShape, exchanged_name, with_columns};
use crate::volatility::VolatileColumns;

pub(super) struct Aggregates {
    pub(super) calls: Vec<Call>,
    /// For the partial states of all the calls that have them, one after another.
    pub(super) partials: Codec,
    /// All that gives the stored bytes their meaning. The expressions around the calls do not, so that one that fails
    /// for an open window can be fixed.
    pub(super) definition: String,
    pub(super) shape: OutputShape,
    /// The columns that depend on the time or on chance, by name.
    pub(super) volatile: Vec<(String, VolatileCall)>,
    /// The calls' results, which `columns` read.
    results: SchemaRef,
    columns: Vec<Arc<dyn PhysicalExpr>>,
}

/// An accumulator for each call that has partial states.
pub(super) struct Partials<'a>(pub(super) Vec<(&'a Call, Box<dyn GroupsAccumulator>)>);

impl Aggregates {
    pub(super) fn compile(named: &[(String, String)], input: &SchemaRef, inputs: &InputSchemas) -> Result<Self> {
        if named.is_empty() {
            return Err(Error::invalid("it has no aggregates")
                .with_help("add one, such as `rows = \"count(*)\"`")
                .with_setting("aggregates"));
        }
        let planner = Planner::new([("", input)], inputs.now())?;
        let rows = Arc::new(DFSchema::try_from(planner.names.folded_schema(0)).map_err(mistake)?);
        let mut calls = Vec::new();
        let in_aggregate = |name: &str, error| in_setting(error, &format!("aggregates.{name}"));
        let outers = all_or_mistakes(named.iter().map(|(name, sql)| {
            take_calls(sql, &planner, &rows, &mut calls).map_err(|error| in_aggregate(name, error))
        }))?;

        let result =
            |(index, call): (usize, &Call)| call.function.field().as_ref().clone().with_name(exchanged_name(index));
        let results = Arc::new(Schema::new(calls.iter().enumerate().map(result).collect::<Fields>()));
        let planned = Arc::new(DFSchema::try_from(results.clone()).map_err(mistake)?);
        let plan =
            |outer: &str| planner.optimize_expression(planner.expression(outer, &planned)?, &planned).map_err(mistake);
        let columns =
            outers.iter().zip(named).map(|(outer, (name, _))| plan(outer).map_err(|error| in_aggregate(name, error)));
        let columns = all_or_mistakes(columns)?;
        let field = |(index, column): (usize, &Expr)| {
            Ok(Field::new(exchanged_name(index), column.get_type(&*planned)?, column.nullable(&*planned)?))
        };
        let fields = columns.iter().enumerate().map(field).collect::<DfResult<Fields>>();
        let fields = fields.and_then(|fields| DFSchema::try_from(Schema::new(fields))).map_err(mistake)?;
        let columns = columns.into_iter().map(|column| planner.state.create_physical_expr(column, &planned));

        let volatile_columns = VolatileColumns::new(input, inputs);
        let volatile = named.iter().filter_map(|(name, sql)| {
            Some((name.clone(), volatile_columns.call_in(&planner.expression(sql, &rows).ok()?, &rows)?))
        });
        let texts: Vec<_> = calls.iter().map(|call| call.sql.as_str()).collect();
        let stored: Vec<_> = calls.iter().map(Call::describe).collect();
        Ok(Self {
            partials: Codec::new(calls.iter().flat_map(Call::partial_types))?,
            definition: format!("{}; kept as {}", texts.join(", "), stored.join(", ")),
            shape: OutputShape::result(&fields, named.iter().map(|(name, _)| name.clone()).collect(), &[input]),
            columns: columns.collect::<DfResult<_>>().map_err(mistake)?,
            volatile: volatile.collect(),
            results,
            calls,
        })
    }

    pub(super) fn new_partials(&self) -> Result<Partials<'_>> {
        let calls = self.calls.iter().filter(|call| matches!(call.keeps, CallState::Partial(_)));
        calls.map(|call| Ok((call, call.groups_accumulator().map_err(failure)?))).collect::<Result<_>>().map(Partials)
    }

    /// The named columns, from each call's results.
    pub(super) fn finish(&self, results: Vec<ArrayRef>, windows: usize) -> DfResult<RecordBatch> {
        let results = with_columns(&self.results, results, windows)?;
        let columns = self.columns.iter().map(|column| column.evaluate(&results)?.into_array(windows));
        let columns = columns.collect::<DfResult<Vec<_>>>()?;
        let named = columns.into_iter().enumerate().map(|(index, column)| (exchanged_name(index), column));
        self.shape.apply(&RecordBatch::try_from_iter(named)?)
    }
}

impl Partials<'_> {
    /// Merges in decoded partial states, each row into the group at its place in `groups`.
    pub(super) fn merge(&mut self, mut states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        for (call, accumulator) in &mut self.0 {
            let own;
            (own, states) = states.split_at(call.partial_types().len());
            accumulator.merge_batch(own, groups, group_count).map_err(failure)?;
        }
        Ok(())
    }
}

/// Moves an expression's aggregate calls to `calls`, and leaves columns that stand for their results.
fn take_calls(sql: &str, planner: &Planner, rows: &Arc<DFSchema>, calls: &mut Vec<Call>) -> Result<String> {
    let expr = planner.expression(sql, rows)?;
    let has = |is: fn(&Expr) -> bool| expr.exists(|part| Ok(is(part))).map_err(mistake);
    if !has(|part| matches!(part, Expr::AggregateFunction(_)))? || has(|part| matches!(part, Expr::WindowFunction(_)))?
    {
        return Err(Error::invalid(format!("`{sql}` is not an aggregate")).with_help(
            "write one such as `count(*)` or `sum(amount)`, with no `over`; columns to group by go in `key`",
        ));
    }
    let mut stray = None;
    let find_stray = |part: &Expr| {
        if let Expr::Column(column) = part {
            stray = Some(column.name.clone());
        }
        Ok(if matches!(part, Expr::AggregateFunction(_)) {
            TreeNodeRecursion::Jump
        } else {
            TreeNodeRecursion::Continue
        })
    };
    expr.apply(find_stray).map_err(mistake)?;
    if let Some(column) = stray {
        return Err(Error::invalid(format!("`{column}` is outside every aggregate in `{sql}`"))
            .with_help("put it inside one, or compute with the result in a `sql` transform"));
    }
    let is_aggregate = |name: &str| planner.state.aggregate_functions().contains_key(name);
    replace_calls(sql, is_aggregate, |call| {
        calls.push(Call::compile(call, planner, rows)?);
        Ok(exchanged_name(calls.len() - 1))
    })
}

pub(super) fn failure(error: DataFusionError) -> Error {
    Error::data(format!("an aggregate failed: {}", plain_message(&error))).with_help(ROW_HELP)
}
