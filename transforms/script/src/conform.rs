//! Gives the batches that a user's code has made the transform's schema.

use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use fanfold::{Error, Result};

/// Matches columns by name. Libraries infer their own types, so any that converts without loss will do.
pub(crate) fn conform(batch: &RecordBatch, schema: &SchemaRef, who_gave: &str) -> Result<RecordBatch> {
    let mismatch = |problem: String| {
        Error::data(format!("{who_gave} {problem}"))
            .with_help("make those columns and the transform's `schema` agree")
            .with_setting("schema")
    };
    let other_columns =
        || mismatch(format!("the columns ({}) where ({}) were declared", names(batch.schema_ref()), names(schema)));
    if batch.num_columns() != schema.fields().len() {
        return Err(other_columns());
    }
    let convert = |field: &Arc<Field>| {
        let (name, declared) = (field.name(), field.data_type());
        let column = batch.column_by_name(name).ok_or_else(other_columns)?;
        if !field.is_nullable() && column.logical_null_count() > 0 {
            return Err(mismatch(format!("a null in column `{name}`, which is `not null`")));
        }
        convert_exactly(column, declared).ok_or_else(|| {
            mismatch(format!("column `{name}` as {}, with values that {declared} cannot hold", column.data_type()))
        })
    };
    let columns = schema.fields().iter().map(convert).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

fn convert_exactly(column: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let convert = |column: &ArrayRef, to: &DataType| {
        cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() }).ok()
    };
    match column.data_type() {
        from if from == to => Some(column.clone()),
        DataType::Null => convert(column, to),
        DataType::Dictionary(_, values) => convert_exactly(&convert(column, values)?, to),
        // Arrow would take a plain number for a count of days or microseconds.
        from if from.is_numeric() && to.is_temporal() || from.is_temporal() && to.is_numeric() => None,
        from => convert(column, to).filter(|converted| convert(converted, from).is_some_and(|back| &back == column)),
    }
}

fn names(schema: &Schema) -> String {
    schema.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(", ")
}
