//! Swaps in our own operators, casts and aggregates, once every operand has its type.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    AggregateUDF, Cast, Expr, ExprSchemable, LogicalPlan, SortExpr, TryCast, WindowFunctionDefinition, cast, lit,
};
use fanfold::arrow::datatypes::DataType;

use super::arithmetic::Checked;
use super::coercion::text_literal;
use super::finite::Finite;
use super::operations::compares;
use super::over_window::OverWindow;
use super::sum::ExactSum;
use crate::functions::call;
use crate::functions::casts::Convert;

pub(crate) fn after_coercion(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut expr| {
        let is_try = matches!(expr, Expr::TryCast(_));
        match &mut expr {
            Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) => {
                match Convert::replacing(&type_of(value, schema), field.data_type(), is_try) {
                    Some(convert) => expr = convert.call(vec![std::mem::take(&mut **value)]),
                    None => return Ok(Transformed::no(expr)),
                }
            }
            Expr::BinaryExpr(test) if compares(test.op) => {
                return expr.map_children(|operand| comparable(operand, schema));
            }
            Expr::Between(_) | Expr::InList(_) => return expr.map_children(|operand| comparable(operand, schema)),
            Expr::ScalarFunction(own) if let Some(arguments) = plain_replacement(own, schema) => {
                expr = call("replace_matches", arguments)?;
            }
            Expr::ScalarFunction(call) => {
                refuse_intervals(call.func.name(), &call.args, schema)?;
                call.func = Finite::replacing(&call.func);
            }
            Expr::AggregateFunction(call) => {
                aggregate(&mut call.func, &mut call.params.args, call.params.distinct, schema)?;
                order(&mut call.params.order_by, schema)?;
            }
            Expr::WindowFunction(call) => {
                if let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun {
                    aggregate(function, &mut call.params.args, call.params.distinct, schema)?;
                    *function = OverWindow::replacing(function);
                }
                call.params.partition_by.iter_mut().try_for_each(|key| one_zero(key, schema))?;
                order(&mut call.params.order_by, schema)?;
            }
            _ => return Ok(Checked::replace(expr, schema)),
        }
        Ok(Transformed::yes(expr))
    })
}

pub(super) fn in_node(mut node: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Sort(sort) = &mut node {
        order(&mut sort.expr, sort.input.schema())?;
    }
    Ok(node)
}

fn type_of(expr: &Expr, schema: &DFSchema) -> DataType {
    expr.get_type(schema).unwrap_or(DataType::Null)
}

fn plain_replacement(call: &ScalarFunction, schema: &DFSchema) -> Option<Vec<Expr>> {
    let [text, pattern, replacement, flags @ ..] = &call.args[..] else { return None };
    let flags = flags.first().map_or(Some(""), text_literal)?;
    let is_plain = call.func.name() == "regexp_replace"
        && type_of(text, schema) == DataType::Utf8
        && matches!(flags, "" | "g")
        && !text_literal(replacement)?.contains(['$', '\\'])
        && regex::Regex::new(text_literal(pattern)?).is_ok();
    is_plain.then(|| vec![text.clone(), pattern.clone(), replacement.clone(), lit(flags)])
}

/// Arrow compares intervals field by field, so that 25 hours would be less than a day.
fn comparable(value: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match type_of(&value, schema) {
        DataType::Interval(_) => call("interval_length", vec![value]).map(Transformed::yes),
        _ => Ok(Transformed::no(value)),
    }
}

/// For a value that is told from others by its bits.
fn one_zero(value: &mut Expr, schema: &DFSchema) -> Result<()> {
    let own = type_of(value, schema);
    if own.is_floating() {
        *value = cast(call("without_negative_zero", vec![std::mem::take(value)])?, own);
    }
    Ok(())
}

fn order(keys: &mut [SortExpr], schema: &DFSchema) -> Result<()> {
    for key in keys {
        key.expr = comparable(std::mem::take(&mut key.expr), schema)?.data;
    }
    Ok(())
}

fn refuse_intervals(function: &str, arguments: &[Expr], schema: &DFSchema) -> Result<()> {
    if matches!(function, "greatest" | "least" | "max" | "min")
        && arguments.iter().any(|argument| matches!(type_of(argument, schema), DataType::Interval(_)))
    {
        return plan_err!("not supported: {function} of intervals; use it on extract(epoch from …)");
    }
    Ok(())
}

fn aggregate(
    function: &mut Arc<AggregateUDF>,
    arguments: &mut [Expr],
    is_distinct: bool,
    schema: &DFSchema,
) -> Result<()> {
    refuse_intervals(function.name(), arguments, schema)?;
    match (function.name(), arguments) {
        ("string_agg", [_, separator]) if separator.any_column_refs() => {
            return plan_err!("not supported: a separator of string_agg that is not a constant");
        }
        ("count", [value]) if is_distinct => one_zero(value, schema)?,
        _ => {}
    }
    if let Some(exact) = ExactSum::replacing(function) {
        *function = Arc::new(exact);
    }
    Ok(())
}
