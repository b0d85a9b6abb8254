//! The names and types under which rows leave a query.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::error::Result;
use fanfold::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::arrow::datatypes::TimeUnit::{Microsecond, Nanosecond};
use fanfold::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Field, Fields, Schema, SchemaRef};

#[derive(Debug, Clone)]
pub(crate) struct OutputShape {
    schema: SchemaRef,
    is_result: bool,
}

impl OutputShape {
    /// The query's own columns, in the plain types.
    pub(crate) fn result(planned: &DFSchema, names: Vec<String>, inputs: &[&SchemaRef]) -> Self {
        let given =
            Vec::from_iter(inputs.iter().flat_map(|schema| schema.flattened_fields()).map(|field| field.data_type()));
        let fields = planned.fields().iter().zip(names);
        let fields =
            fields.map(|(field, name)| Field::new(name, plain_type(field.data_type(), &given), field.is_nullable()));
        Self { schema: Arc::new(Schema::new(fields.collect::<Fields>())), is_result: true }
    }

    /// Columns on their way through an exchange, named by position since a plan's names may repeat.
    pub(super) fn exchanged(planned: &Schema) -> Self {
        let fields = planned.fields().iter().enumerate();
        let fields = fields.map(|(index, field)| Field::new(exchanged_name(index), field.data_type().clone(), true));
        Self { schema: Arc::new(Schema::new(fields.collect::<Fields>())), is_result: false }
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub(crate) fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let convert = |(column, field): (&ArrayRef, &Arc<Field>)| -> Result<ArrayRef> {
            // Decimal arithmetic widens its type up to this precision, and past it checks only the 128 bits.
            if self.is_result && matches!(column.data_type(), DataType::Decimal128(DECIMAL128_MAX_PRECISION, _)) {
                column.as_primitive::<Decimal128Type>().validate_decimal_precision(DECIMAL128_MAX_PRECISION)?;
            }
            if column.data_type() == field.data_type() {
                return Ok(column.clone());
            }
            Ok(cast_with_options(column, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })?)
        };
        let columns = batch.columns().iter().zip(self.schema.fields()).map(convert).collect::<Result<_>>()?;
        with_columns(&self.schema, columns, batch.num_rows())
    }
}

pub(crate) fn exchanged_name(index: usize) -> String {
    format!("column_{index}")
}

/// A batch may have rows but no columns, as for `count(*)`.
pub(crate) fn with_columns(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Where no `given` column is unsigned or in nanoseconds, such a type only comes from a function, and holds no more.
fn plain_type(data_type: &DataType, given: &[&DataType]) -> DataType {
    let is_in_nanos =
        |own: &&DataType| matches!(own, DataType::Timestamp(Nanosecond, _) | DataType::Time64(Nanosecond));
    let unit = |own| if own == Nanosecond && !given.iter().any(is_in_nanos) { Microsecond } else { own };
    match data_type {
        DataType::Null | DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Dictionary(_, values) => plain_type(values, given),
        DataType::UInt64 if !given.contains(&data_type) => DataType::Int64,
        DataType::Timestamp(own, Some(zone)) if &**zone == "+00:00" => {
            DataType::Timestamp(unit(*own), Some("UTC".into()))
        }
        DataType::Timestamp(own, zone) => DataType::Timestamp(unit(*own), zone.clone()),
        DataType::Time64(own) => DataType::Time64(unit(*own)),
        other => other.clone(),
    }
}
