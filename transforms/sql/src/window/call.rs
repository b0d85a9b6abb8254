//! One call of an aggregate function, and what an open window keeps for it.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, GroupsAccumulator};
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregate, LoweredAggregateBuilder};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use fanfold::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use fanfold::arrow::compute::{SortColumn, SortOptions, cast, lexsort_to_indices, take_arrays};
use fanfold::arrow::datatypes::{DataType, Float64Type};
use fanfold::keyed::Codec;
use fanfold::runtime::Rows;
use fanfold::{Error, Result};

use super::aggregates::{failure, mistake};
use crate::condition::{evaluate_condition, row_error};
use crate::dialect::Planner;
use crate::errors::plain_message;
use crate::functions::numbers::interpolate;

/// Their partial states are small and plain, and merge to the very same result in any order. Those of `stddev` and its
/// kin would differ in the last digits with the cut into epochs.
const MERGING: [&str; 10] =
    ["avg", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "count", "max", "min", "sum"];

pub(super) struct Call {
    pub(super) function: Arc<AggregateFunctionExpr>,
    pub(super) keeps: CallState,
    pub(super) sql: String,
    /// Its arguments, and then what it is ordered by.
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    filter: Option<Arc<dyn PhysicalExpr>>,
}

pub(super) enum CallState {
    Partial(Vec<DataType>),
    Arguments(KeptArguments, Codec),
}

/// Unless they are distinct, kept rows start with their event time, which orders them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum KeptArguments {
    Distinct,
    All,
    First,
    Last,
}

impl Call {
    pub(super) fn compile(sql: String, planner: &Planner, rows: &Arc<DFSchema>) -> Result<Self> {
        let call = planner.expression(&sql, rows)?.unalias_nested().data;
        let call = &planner.optimize_expression(call, rows).map_err(mistake)?;
        let is_aggregate = |part: &Expr| Ok(!std::ptr::eq(part, call) && matches!(part, Expr::AggregateFunction(_)));
        if call.exists(is_aggregate).map_err(mistake)? {
            return Err(Error::invalid(format!("`{sql}` has one aggregate inside another"))
                .with_help("aggregate the windows again in a second transform"));
        }
        let (properties, context) = (planner.state.execution_props(), PhysicalPlanningContext::default());
        let lowered = LoweredAggregateBuilder::new(call, rows, rows.as_arrow(), properties, &context).build();
        let LoweredAggregate { aggregate: function, filter, .. } = lowered.map_err(mistake)?;
        let arguments: Vec<_> =
            function.expressions().into_iter().chain(function.order_bys().iter().map(|by| by.expr.clone())).collect();
        let types = arguments.iter().map(|argument| argument.data_type(rows.as_arrow()));
        let keeps = CallState::choose(&function, &types.collect::<DfResult<Vec<_>>>().map_err(mistake)?)?;
        let call = Self { function, keeps, sql, arguments, filter };
        call.function.create_accumulator().map_err(mistake)?;
        call.try_evaluate(&RecordBatch::new_empty(rows.inner().clone())).map_err(mistake)?;
        Ok(call)
    }

    pub(super) fn partial_types(&self) -> &[DataType] {
        match &self.keeps {
            CallState::Partial(types) => types,
            CallState::Arguments(..) => &[],
        }
    }

    /// Part of the stored definition, so it may never change.
    pub(super) fn describe(&self) -> String {
        let (what, types) = match &self.keeps {
            CallState::Partial(types) => {
                ("partial", Codec::new(types).map(|codec| codec.describe()).unwrap_or_default())
            }
            CallState::Arguments(KeptArguments::Distinct, codec) => ("distinct", codec.describe()),
            CallState::Arguments(KeptArguments::All, codec) => ("all", codec.describe()),
            CallState::Arguments(KeptArguments::First, codec) => ("first", codec.describe()),
            CallState::Arguments(KeptArguments::Last, codec) => ("last", codec.describe()),
        };
        format!("{what} ({types})")
    }

    pub(super) fn groups_accumulator(&self) -> DfResult<Box<dyn GroupsAccumulator>> {
        if self.function.groups_accumulator_supported() {
            return self.function.create_groups_accumulator();
        }
        let function = self.function.clone();
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
    }

    /// Its arguments for some rows, and which of the rows count. An error shows the first row that fails.
    pub(super) fn evaluate(&self, rows: &Rows) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        self.try_evaluate(rows.batch()).map_err(|error| {
            let alone = |row| Some((row, self.try_evaluate(&rows.batch().slice(row, 1)).err()?));
            match (0..rows.len()).find_map(alone) {
                Some((row, cause)) => {
                    row_error(&format!("`{}` failed: {}", self.sql, plain_message(&cause)), rows, row)
                }
                None => failure(error),
            }
        })
    }

    fn try_evaluate(&self, batch: &RecordBatch) -> DfResult<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let filter = self.filter.as_ref().map(|filter| evaluate_condition(filter.as_ref(), batch)).transpose()?;
        let filter = filter.map(|filter| match filter.into_parts() {
            (values, Some(nulls)) => BooleanArray::new(&values & nulls.inner(), None),
            (values, None) => BooleanArray::new(values, None),
        });
        let arguments = self.arguments.iter().map(|argument| {
            match &filter {
                Some(filter) => argument.evaluate_selection(batch, filter)?,
                None => argument.evaluate(batch)?,
            }
            .into_array(batch.num_rows())
        });
        Ok((arguments.collect::<DfResult<_>>()?, filter))
    }

    /// Sorts kept rows, each with its group, in a way that owes nothing to the order of their arrival: by group, by the
    /// call's `order by`, and then by their bytes. Gives their arguments in that order.
    pub(super) fn sort(
        &self,
        which: KeptArguments,
        codec: &Codec,
        rows: &mut Vec<(usize, &[u8])>,
    ) -> Result<Vec<ArrayRef>> {
        rows.sort_unstable();
        if which == KeptArguments::Distinct {
            rows.dedup();
        }
        let mut columns = codec.decode(rows.iter().map(|(_, row)| *row))?;
        columns.drain(..columns.len() - self.arguments.len());
        let order = self.function.order_bys();
        if order.is_empty() {
            return Ok(columns);
        }
        let numbers = |numbers: Vec<u32>| SortColumn {
            values: Arc::new(UInt32Array::from(numbers)),
            options: Some(SortOptions::default()),
        };
        let mut keys = vec![numbers(rows.iter().map(|(group, _)| *group as u32).collect())];
        let ordered = columns[columns.len() - order.len()..].iter().zip(order);
        keys.extend(ordered.map(|(values, by)| SortColumn { values: values.clone(), options: Some(by.options) }));
        keys.push(numbers((0..rows.len() as u32).collect()));
        let indices = lexsort_to_indices(&keys, None)?;
        *rows = indices.values().iter().map(|&index| rows[index as usize]).collect();
        Ok(take_arrays(&columns, &indices, None)?)
    }

    /// Its result for one window's sorted arguments.
    pub(super) fn result(&self, arguments: &[ArrayRef], start: usize, rows: usize) -> DfResult<ScalarValue> {
        if self.function.fun().name() == "percentile_cont" && rows > 0 {
            return self.percentile(&arguments[0].slice(start, rows), &arguments[1].slice(start, 1));
        }
        let mut accumulator = self.function.create_accumulator()?;
        if rows > 0 {
            accumulator.update_batch(&Vec::from_iter(arguments.iter().map(|column| column.slice(start, rows))))?;
        }
        accumulator.evaluate()
    }

    /// DataFusion's own interpolates in steps of a millionth.
    fn percentile(&self, values: &ArrayRef, fraction: &ArrayRef) -> DfResult<ScalarValue> {
        let (values, fraction) = (cast(values, &DataType::Float64)?, cast(fraction, &DataType::Float64)?);
        let mut sorted = Vec::from_iter(values.as_primitive::<Float64Type>().iter().flatten());
        sorted.sort_by(f64::total_cmp);
        if self.function.order_bys().first().is_some_and(|by| by.options.descending) {
            sorted.reverse();
        }
        let value = interpolate(&sorted, fraction.as_primitive::<Float64Type>().value(0))?;
        ScalarValue::Float64(value).cast_to(self.function.field().data_type())
    }
}

impl CallState {
    fn choose(function: &AggregateFunctionExpr, arguments: &[DataType]) -> Result<Self> {
        let name = function.fun().name();
        if MERGING.contains(&name) && !function.is_distinct() {
            let fields = function.state_fields().map_err(mistake)?;
            let types: Vec<_> = fields.iter().map(|field| field.data_type().clone()).collect();
            if Codec::new(&types).is_ok() {
                return Ok(Self::Partial(types));
            }
        }
        let which = match name {
            _ if function.is_distinct() => KeptArguments::Distinct,
            "approx_distinct" => KeptArguments::Distinct,
            "first_value" if !function.ignore_nulls() => KeptArguments::First,
            "last_value" if !function.ignore_nulls() => KeptArguments::Last,
            _ => KeptArguments::All,
        };
        let time = (which != KeptArguments::Distinct).then_some(&DataType::Int64);
        let codec = Codec::new(time.into_iter().chain(arguments));
        Ok(Self::Arguments(which, codec.map_err(|error| error.with_help("aggregate columns with single values"))?))
    }
}
