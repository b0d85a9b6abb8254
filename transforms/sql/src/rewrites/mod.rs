//! Rewrites of whole plans, where DataFusion would give other rows than PostgreSQL, or none.

pub(crate) mod guards;
pub(crate) mod optimizer;
pub(crate) mod ordering;
pub(crate) mod sets;
pub(crate) mod subqueries;

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, SortExpr, Window, WindowFrame};

fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

fn project(plan: impl Into<Arc<LogicalPlan>>, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, plan.into()).map(LogicalPlan::Projection)
}

/// The plan with one more column, which counts the rows of each partition from 1.
fn with_row_number(
    plan: Arc<LogicalPlan>,
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
    name: &str,
) -> Result<LogicalPlan> {
    let mut call = WindowFunction::new(row_number_udwf(), Vec::new());
    call.params.window_frame = WindowFrame::new((!order.is_empty()).then_some(false));
    (call.params.partition_by, call.params.order_by) = (partition, order);
    Window::try_new(vec![Expr::from(call).alias(name)], plan).map(LogicalPlan::Window)
}
