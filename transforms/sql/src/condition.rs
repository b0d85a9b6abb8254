//! A SQL condition on one row at a time.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::PhysicalExpr;
use fanfold::arrow::array::{AsArray, BooleanArray, BooleanBuilder, RecordBatch};
use fanfold::arrow::compute::cast;
use fanfold::arrow::datatypes::{DataType, SchemaRef};
use fanfold::arrow::json::LineDelimitedWriter;
use fanfold::dag::{Dependence, InputSchemas, VolatileCall};
use fanfold::runtime::Rows;
use fanfold::schema::type_name;
use fanfold::{Error, Result};

use crate::dialect::Planner;
use crate::errors::{ROW_HELP, in_setting, mistake, plain_message};
use crate::volatility::VolatileColumns;

/// How much of a row an error message shows.
const SHOWN_CHARS: usize = 300;

/// Compiles conditions on the rows of one schema.
pub(crate) struct Conditions {
    planner: Planner,
    schema: SchemaRef,
    volatile_columns: VolatileColumns,
}

pub(crate) struct Condition {
    pub(crate) sql: String,
    /// The one column that it names, if it names only one.
    pub(crate) column: Option<String>,
    /// Set if it depends on the time or on chance.
    pub(crate) volatile_call: Option<VolatileCall>,
    expr: Arc<dyn PhysicalExpr>,
}

/// A condition's value for each row. It is null for the rows that raised an error.
pub(crate) struct Verdicts {
    pub(crate) values: BooleanArray,
    /// By row, in order.
    pub(crate) errors: Vec<(usize, String)>,
}

impl Conditions {
    pub(crate) fn new(schema: &SchemaRef, inputs: &InputSchemas) -> Result<Self> {
        let (planner, volatile_columns) =
            (Planner::new([("", schema)], inputs.now())?, VolatileColumns::new(schema, inputs));
        Ok(Self { planner, schema: schema.clone(), volatile_columns })
    }

    pub(crate) fn compile(&self, sql: &str, setting: &str) -> Result<Condition> {
        self.try_compile(sql).map_err(|error| in_setting(error, setting))
    }

    fn try_compile(&self, sql: &str) -> Result<Condition> {
        let schema = Arc::new(DFSchema::try_from(self.planner.names.folded_schema(0)).map_err(mistake)?);
        let expr = self.planner.expression(sql, &schema)?;
        let spans_rows = |expr: &Expr| Ok(matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_)));
        if expr.exists(spans_rows).map_err(mistake)? {
            return Err(Error::invalid("a condition looks at one row, so it cannot hold an aggregate or a window")
                .with_help("use a `sql` transform"));
        }
        let column = match Vec::from_iter(expr.column_refs())[..] {
            [only] => schema.maybe_index_of_column(only).map(|index| self.schema.field(index).name().clone()),
            _ => None,
        };
        let volatile_call = self.volatile_columns.call_in(&expr, &schema);
        let expr = self.planner.optimize_expression(expr, &schema).map_err(mistake)?;
        let data_type = expr.get_type(&schema).map_err(mistake)?;
        if !matches!(data_type, DataType::Boolean | DataType::Null) {
            return Err(Error::invalid(format!(
                "`{sql}` is not a condition: it gives {}, not true or false",
                type_name(&data_type)
            ))
            .with_help("compare it with something, as in `amount > 0` or `email is not null`"));
        }
        let expr = self.planner.state.create_physical_expr(expr, &schema).map_err(mistake)?;
        let condition = Condition { sql: sql.trim().to_owned(), column, volatile_call, expr };
        // What fails with no rows, such as a bad pattern or `1 / 0`, would fail for every row.
        condition.evaluate(&RecordBatch::new_empty(self.schema.clone())).map_err(mistake)?;
        Ok(condition)
    }
}

impl Condition {
    fn evaluate(&self, batch: &RecordBatch) -> DfResult<BooleanArray> {
        evaluate_condition(self.expr.as_ref(), batch)
    }

    pub(crate) fn judge(&self, batch: &RecordBatch) -> Verdicts {
        if let Ok(values) = self.evaluate(batch) {
            return Verdicts { values, errors: Vec::new() };
        }
        let (mut values, mut errors) = (BooleanBuilder::new(), Vec::new());
        let mut ranges = vec![(0, batch.num_rows())];
        // An error does not say which row raised it, so a range that fails is halved.
        while let Some((start, length)) = ranges.pop() {
            match self.evaluate(&batch.slice(start, length)) {
                Ok(part) => values.append_array(&part),
                Err(_) if length > 1 => ranges.extend([(start + length / 2, length - length / 2), (start, length / 2)]),
                Err(error) => {
                    values.append_null();
                    errors.push((start, plain_message(&error)));
                }
            }
        }
        Verdicts { values: values.finish(), errors }
    }

    /// True where the condition is, and never null. For a vertex that cannot reject a row, an error is final.
    pub(crate) fn matches(&self, rows: &Rows) -> Result<BooleanArray> {
        let Verdicts { values, errors } = self.judge(rows.batch());
        if let Some((row, cause)) = errors.first() {
            return Err(row_error(&format!("`{}` failed: {cause}", self.sql), rows, *row));
        }
        Ok(match values.into_parts() {
            (values, Some(nulls)) => BooleanArray::new(&values & nulls.inner(), None),
            (values, None) => BooleanArray::new(values, None),
        })
    }
}

pub(crate) fn evaluate_condition(expr: &dyn PhysicalExpr, batch: &RecordBatch) -> DfResult<BooleanArray> {
    let values = expr.evaluate(batch)?.into_array(batch.num_rows())?;
    Ok(cast(&values, &DataType::Boolean)?.as_boolean().clone())
}

/// An error that shows the row and where it came from.
pub(crate) fn row_error(message: &str, rows: &Rows, row: usize) -> Error {
    let mut writer = LineDelimitedWriter::new(Vec::new());
    // The cause matters more than a row that JSON cannot show.
    let _ = writer.write(&rows.batch().slice(row, 1));
    let record: String = String::from_utf8_lossy(&writer.into_inner()).trim_end().chars().take(SHOWN_CHARS).collect();
    let place = rows.origin(row).map(|origin| format!("{}, line {}: ", origin.source, origin.line));
    Error::data(format!("{message}\n  {}{record}", place.unwrap_or_default())).with_help(ROW_HELP)
}

/// For a transform that passes on each row with these columns as they came.
pub(crate) fn passing_on(columns: &fanfold::arrow::datatypes::Schema) -> Dependence {
    Dependence::row_by_row().keeping(columns.fields().iter().map(|field| field.name()))
}

/// The text of named conditions, by which an incremental job knows them.
pub(crate) fn definition(conditions: &[(String, String)]) -> String {
    conditions.iter().map(|(name, sql)| format!("{name}\0{sql}\0")).collect()
}
