//! Rewrites that make arithmetic give the right value or an error, where DataFusion would wrap or round.

mod arithmetic;
mod sum;
mod totals;

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition, cast};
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

/// Where a float meets a decimal, such as the literal `0.5`, the decimal becomes a float. The other way round
/// would round small floats and fail on large ones.
pub(crate) fn before_coercion(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        match &expr {
            Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_) | Expr::Case(_) => {}
            Expr::ScalarFunction(call) if CHOOSERS.contains(&call.name()) => {}
            Expr::ScalarFunction(call) if call.name() == "now" => {
                return Ok(Transformed::yes(cast(
                    expr,
                    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
                )));
            }
            _ => return Ok(Transformed::no(expr)),
        }
        let mut floats = Vec::new();
        expr.apply_children(|child| {
            floats.extend(child.get_type(schema).ok().filter(DataType::is_floating));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let Some(widest) = floats.into_iter().max_by_key(DataType::primitive_width) else {
            return Ok(Transformed::no(expr));
        };
        expr.map_children(|child| {
            Ok(match child {
                _ if !child.get_type(schema).is_ok_and(|data_type| data_type.is_decimal()) => Transformed::no(child),
                Expr::Literal(..) => Transformed::yes(cast(child, widest.clone())),
                _ => Transformed::yes(cast(child, DataType::Float64)),
            })
        })
    })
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
