//! The names and types under which rows leave a query.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::error::Result;
use fanfold::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Field, Fields, Schema, SchemaRef};

#[derive(Debug, Clone)]
pub(crate) struct OutputShape {
    schema: SchemaRef,
    is_result: bool,
}

impl OutputShape {
    /// The query's own columns, in the plain types.
    pub(crate) fn result(planned: &DFSchema, names: Vec<String>, inputs: &[&SchemaRef]) -> Self {
        // Without an unsigned input, only counting functions such as `row_number` give unsigned values.
        let mut input_fields = inputs.iter().flat_map(|schema| schema.flattened_fields());
        let keeps_unsigned = input_fields.any(|field| *field.data_type() == DataType::UInt64);
        let fields =
            planned.fields().iter().zip(names).map(|(field, name)| {
                Field::new(name, plain_type(field.data_type(), keeps_unsigned), field.is_nullable())
            });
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

fn plain_type(data_type: &DataType, keeps_unsigned: bool) -> DataType {
    match data_type {
        DataType::Null | DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Dictionary(_, values) => plain_type(values, keeps_unsigned),
        DataType::UInt64 if !keeps_unsigned => DataType::Int64,
        DataType::Timestamp(unit, Some(zone)) if &**zone == "+00:00" => DataType::Timestamp(*unit, Some("UTC".into())),
        other => other.clone(),
    }
}
