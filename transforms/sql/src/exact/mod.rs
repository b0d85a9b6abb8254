//! Rewrites that make arithmetic give the right value or an error, where DataFusion would wrap or round.

mod arithmetic;
mod sum;
mod totals;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, WindowFunctionDefinition, cast};
use fanfold::arrow::datatypes::{DataType, TimeUnit};

use self::arithmetic::Checked;
use self::sum::ExactSum;

/// The functions that give one of their arguments, all of which are first brought to one type.
const CHOOSERS: [&str; 6] = ["coalesce", "greatest", "least", "nullif", "nvl", "nvl2"];

/// Applies a rewrite to every expression of a plan, keeping the names of its columns.
pub(crate) fn rewrite_plan(
    plan: LogicalPlan,
    rewrite: fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        let names = NamePreserver::new(&node);
        let node = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(rewrite(expr, &schema)?.update_data(|expr| name.restore(expr)))
        })?;
        match node.data {
            // A union takes its types from all of its inputs, which is the analyzer's work.
            LogicalPlan::Union(_) => Ok(node),
            _ => node.map_data(LogicalPlan::recompute_schema),
        }
    });
    Ok(rewritten?.data)
}

/// Chooses the common type of mixed operands, where DataFusion's choice would not hold them all.
///
/// A decimal, such as the literal `0.5`, that meets a float becomes a float: the other way round would round small
/// floats and fail on large ones. A date that meets a timestamp takes its unit, since nanoseconds end in 2262.
pub(crate) fn before_coercion(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        let compares = match &expr {
            Expr::BinaryExpr(binary) if binary.op == Operator::BitwiseXor => {
                return plan_err!("`^` means a power in some databases and exclusive or in others; use power(x, y)");
            }
            Expr::ScalarFunction(call) if call.name() == "to_char" && lacks_placeholders(call.args.get(1)) => {
                return plan_err!(
                    "to_char takes a pattern such as '%Y-%m-%d %H:%M:%S', and would give this one back as it is"
                );
            }
            Expr::BinaryExpr(binary) => {
                use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
                matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq)
            }
            Expr::Between(_) | Expr::InList(_) => true,
            Expr::Case(_) => false,
            Expr::ScalarFunction(call) if CHOOSERS.contains(&call.name()) => false,
            Expr::ScalarFunction(call) if call.name() == "now" => {
                let timestamptz = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
                return Ok(Transformed::yes(cast(expr, timestamptz)));
            }
            _ => return Ok(Transformed::no(expr)),
        };
        let mut types = Vec::new();
        expr.apply_children(|child| {
            types.extend(child.get_type(schema).ok());
            Ok(TreeNodeRecursion::Continue)
        })?;
        let float = types.iter().filter(|other| other.is_floating()).max_by_key(|float| float.primitive_width());
        let timestamp = types.iter().find(|other| matches!(other, DataType::Timestamp(TimeUnit::Microsecond, _)));
        let meets_decimal = compares && types.iter().any(DataType::is_decimal);
        expr.map_children(|child| {
            if let Some(own) = quoted_decimal_type(&child).filter(|_| meets_decimal) {
                return Ok(Transformed::yes(cast(child, own)));
            }
            let is_literal = matches!(child, Expr::Literal(..));
            let common = match child.get_type(schema) {
                Ok(own) if own.is_decimal() && is_literal => float,
                Ok(own) if own.is_decimal() => float.and(Some(&DataType::Float64)),
                Ok(DataType::Date32) => timestamp,
                Ok(DataType::Utf8) if is_literal && compares => timestamp,
                _ => None,
            };
            Ok(match common {
                Some(common) => Transformed::yes(cast(child, common.clone())),
                None => Transformed::no(child),
            })
        })
    })
}

fn text_literal(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn lacks_placeholders(pattern: Option<&Expr>) -> bool {
    pattern.and_then(text_literal).is_some_and(|pattern| !pattern.contains('%'))
}

/// The type that holds a literal such as `'10.504'`, which would otherwise be rounded to the other side's scale.
fn quoted_decimal_type(expr: &Expr) -> Option<DataType> {
    let (whole, fraction) = text_literal(expr)?.trim().trim_start_matches(['+', '-']).split_once('.')?;
    let digits = u8::try_from(whole.len() + fraction.len()).ok().filter(|digits| (1..=38).contains(digits))?;
    let is_number = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    is_number.then_some(DataType::Decimal128(digits, fraction.len() as i8))
}

/// Swaps in the checked operators and the exact sums.
pub(crate) fn after_coercion(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut expr| {
        let function = match &mut expr {
            Expr::AggregateFunction(call) => &mut call.func,
            Expr::WindowFunction(call) => match &mut call.fun {
                WindowFunctionDefinition::AggregateUDF(function) => function,
                WindowFunctionDefinition::WindowUDF(_) => return Ok(Transformed::no(expr)),
            },
            _ => return Ok(Checked::replace(expr, schema)),
        };
        let Some(exact) = ExactSum::replacing(function) else { return Ok(Transformed::no(expr)) };
        *function = Arc::new(exact);
        Ok(Transformed::yes(expr))
    })
}
