//! The part of a plan that looks at one row at a time. It is compiled once, and needs no planning in a task.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, internal_err};
use datafusion::error::Result as DfResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::dag::{Blueprint, Processor};
use fanfold::runtime::{Collector, Inputs, Rows};
use fanfold::{Error, Result, async_trait};

use super::InputTable;
use super::output::{OutputShape, with_columns};
use crate::condition::{evaluate_condition, row_error};
use crate::errors::{external, plain_message};

/// The input that a plan reads, if it only filters and projects it.
pub(super) fn row_by_row(plan: &LogicalPlan) -> Option<usize> {
    match plan {
        LogicalPlan::TableScan(scan) => InputTable::of(scan).map(|table| table.input),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) if !has_subquery(plan) => {
            row_by_row(plan.inputs()[0])
        }
        _ => None,
    }
}

/// Whether this node's own expressions read other rows.
pub(super) fn has_subquery(node: &LogicalPlan) -> bool {
    let is_subquery = |expr: &Expr| {
        Ok(matches!(expr, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_)))
    };
    node.expressions().iter().any(|expr| expr.exists(is_subquery).unwrap_or(true))
}

pub(super) struct Steps {
    steps: Vec<Step>,
    shape: OutputShape,
    keep: KeepOrigins,
}

#[derive(Clone, Copy)]
pub(super) enum KeepOrigins {
    Never,
    /// Before an exchange, where they cost something.
    IfNeeded,
    Always,
}

enum Step {
    Select(Vec<usize>),
    Filter(Arc<dyn PhysicalExpr>),
    Compute(Vec<Arc<dyn PhysicalExpr>>, SchemaRef),
}

impl Steps {
    /// For a plan that is [`row_by_row`].
    pub(super) fn compile(plan: &LogicalPlan, state: &SessionState, shape: OutputShape) -> DfResult<Self> {
        let mut steps = Vec::new();
        let mut next = Some(plan);
        while let Some(node) = next {
            next = node.inputs().first().copied();
            let compile = |expr: &Expr, schema: &DFSchema| state.create_physical_expr(expr.clone(), schema);
            match node {
                LogicalPlan::TableScan(scan) => steps.extend(scan.projection.clone().map(Step::Select)),
                LogicalPlan::Filter(filter) => {
                    steps.push(Step::Filter(compile(&filter.predicate, filter.input.schema())?));
                }
                LogicalPlan::Projection(projection) => {
                    let exprs = projection.expr.iter().map(|expr| compile(expr, projection.input.schema()));
                    let schema = OutputShape::exchanged(projection.schema.as_arrow()).schema();
                    steps.push(Step::Compute(exprs.collect::<DfResult<_>>()?, schema));
                }
                LogicalPlan::SubqueryAlias(_) => {}
                other => return internal_err!("{} is not row by row", other.display()),
            }
        }
        steps.reverse();
        Ok(Self { steps, shape, keep: KeepOrigins::Never })
    }

    /// Passes on only these columns.
    pub(super) fn select(columns: Vec<usize>, shape: OutputShape) -> Self {
        Self { steps: vec![Step::Select(columns)], shape, keep: KeepOrigins::Never }
    }

    pub(super) fn keeping_origins(self, keep: KeepOrigins) -> Self {
        Self { keep, ..self }
    }

    fn schema(&self) -> SchemaRef {
        self.shape.schema()
    }

    /// It says which of its input's columns it looks at.
    pub(super) fn into_blueprint(self) -> Blueprint {
        let (schema, columns) = (self.schema(), self.looked_at().map(<[usize]>::to_vec));
        columns.into_iter().fold(Blueprint::new(self).emits(schema), Blueprint::looking_at)
    }

    fn looked_at(&self) -> Option<&[usize]> {
        if let Some(Step::Select(columns)) = self.steps.first() { Some(columns) } else { None }
    }

    fn apply(&self, mut rows: Rows) -> DfResult<Rows> {
        for step in &self.steps {
            let batch = rows.batch();
            let next = match step {
                Step::Select(columns) => rows.with_batch(batch.project(columns)?),
                Step::Filter(condition) => rows.filter(&evaluate_condition(condition.as_ref(), batch)?),
                Step::Compute(exprs, schema) => {
                    let columns = exprs.iter().map(|expr| expr.evaluate(batch)?.into_array(rows.len()));
                    rows.with_batch(with_columns(schema, columns.collect::<DfResult<_>>()?, rows.len())?)
                }
            };
            rows = next.map_err(external)?;
        }
        rows.with_batch(self.shape.apply(rows.batch())?).map_err(external)
    }

    /// Halves the batch until it finds the first row that fails.
    fn blame(&self, rows: &Rows, mut cause: String, out: &Collector) -> Error {
        let (mut start, mut end) = (0, rows.len());
        while end - start > 1 {
            let middle = start.midpoint(end);
            match self.apply(rows.batch().slice(start, middle - start).into()) {
                Ok(_) => start = middle,
                Err(_) => end = middle,
            }
        }
        if let Err(error) = self.apply(rows.batch().slice(start, 1).into()) {
            cause = plain_message(&error);
        }
        let real = self.looked_at().filter(|_| out.may_lack_values());
        let real = real.and_then(|columns| rows.with_batch(rows.batch().project(columns).ok()?).ok());
        row_error(&format!("the query failed: {cause}"), real.as_ref().unwrap_or(rows), start)
    }
}

#[async_trait]
impl Processor for Steps {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        let mut input = inputs.merged()?;
        let keeps_origins = match self.keep {
            KeepOrigins::Never => false,
            KeepOrigins::IfNeeded => out.needs_origins(),
            KeepOrigins::Always => true,
        };
        while let Some(rows) = input.next_rows().await? {
            let given = if keeps_origins { rows.clone() } else { rows.batch().clone().into() };
            out.emit(self.apply(given).map_err(|error| self.blame(&rows, plain_message(&error), &out))?).await?;
        }
        Ok(())
    }
}

/// For an input that the query does not use.
pub(super) struct Discard;

#[async_trait]
impl Processor for Discard {
    async fn run(&self, inputs: Inputs, _: Collector) -> Result<()> {
        let mut input = inputs.merged()?;
        while input.next_rows().await?.is_some() {}
        Ok(())
    }
}
