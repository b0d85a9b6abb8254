//! Matching columns by name, where rows from several ports meet.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema, SchemaRef};

use crate::names::quoted;
use crate::schema::text_form;
use crate::{Error, Result};

/// The schema of a union by column name, in the first input's order. All inputs must have the same columns, since a
/// misspelt name would otherwise pass as nulls.
pub(crate) fn union_schema<'a>(inputs: impl IntoIterator<Item = (&'a str, &'a SchemaRef)>) -> Result<SchemaRef> {
    let mut inputs = inputs.into_iter();
    let Some((first, first_schema)) = inputs.next() else {
        return Err(Error::invalid("it has no inputs").with_setting("inputs"));
    };
    let mut fields: Vec<Field> = first_schema.fields().iter().map(|field| field.as_ref().clone()).collect();
    let mut mistakes = Vec::new();
    for (input, schema) in inputs {
        for (having, lacking, missing) in
            [(first, input, missing_from(schema, first_schema)), (input, first, missing_from(first_schema, schema))]
        {
            if !missing.is_empty() {
                mistakes.push(format!("`{lacking}` lacks the columns {} of `{having}`", quoted(missing)));
            }
        }
        for field in &mut fields {
            let Ok(other) = schema.field_with_name(field.name()) else { continue };
            field.set_nullable(field.is_nullable() || other.is_nullable());
            if text_form(field) != text_form(other) {
                field.set_metadata(std::collections::HashMap::<String, String>::new());
            }
            match common_type(field.data_type(), other.data_type()) {
                Some(common) => field.set_data_type(common),
                None => mistakes.push(format!(
                    "column `{}` is {} in `{first}` but {} in `{input}`",
                    field.name(),
                    field.data_type(),
                    other.data_type()
                )),
            }
        }
    }
    Error::all(mistakes.into_iter().map(|mistake| {
        Error::invalid(format!("its inputs have mismatched schemas: {mistake}"))
            .with_help("several inputs are a union by column name; make them alike in a `sql` transform")
            .with_setting("inputs")
    }))?;
    Ok(Arc::new(Schema::new(fields)))
}

/// Refuses a schema in which a name does not pick one column.
pub(crate) fn check_distinct(schema: &Schema) -> Result<()> {
    let mut seen = HashSet::new();
    Error::all(schema.fields().iter().filter(|field| !seen.insert(field.name())).map(|field| {
        Error::invalid(format!("two of its columns are named `{}`", field.name())).with_help("rename one of them")
    }))
}

/// Gives a batch exactly this schema, reordering its columns by name and widening them where nothing is lost.
pub(crate) fn align_columns(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let given = batch.schema_ref();
    if Arc::ptr_eq(given, schema) || given == schema {
        return Ok(batch.clone());
    }
    let mismatch = || Error::invalid(format!("got rows of ({}) where ({}) was declared", list(given), list(schema)));
    if given.fields().len() != schema.fields().len() {
        return Err(mismatch());
    }
    let align = |field: &Arc<Field>| -> Result<ArrayRef> {
        let column = batch.column_by_name(field.name()).ok_or_else(mismatch)?;
        if common_type(field.data_type(), column.data_type()).as_ref() != Some(field.data_type()) {
            return Err(mismatch());
        }
        Ok(cast_with_options(column, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })?)
    };
    let columns = schema.fields().iter().map(align).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

fn missing_from<'a>(schema: &Schema, wanted: &'a Schema) -> Vec<&'a String> {
    wanted.fields().iter().map(|field| field.name()).filter(|name| schema.index_of(name).is_err()).collect()
}

fn list(schema: &Schema) -> String {
    schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).collect::<Vec<_>>().join(", ")
}

/// A type that holds every value of both.
pub(crate) fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    let wider = || if a.primitive_width() >= b.primitive_width() { a.clone() } else { b.clone() };
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (DataType::Null, other) | (other, DataType::Null) => Some(other.clone()),
        (DataType::Dictionary(_, values), other) | (other, DataType::Dictionary(_, values)) => {
            common_type(other, values)
        }
        _ if a.is_string() && b.is_string() => Some(a.clone()),
        (
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView,
        ) => Some(a.clone()),
        // Writers name a list's items differently, and the name means nothing.
        (DataType::List(a), DataType::List(b)) => {
            let item = a.as_ref().clone().with_data_type(common_type(a.data_type(), b.data_type())?);
            Some(DataType::List(Arc::new(item.with_nullable(a.is_nullable() || b.is_nullable()))))
        }
        _ if a.is_signed_integer() && b.is_signed_integer() => Some(wider()),
        _ if a.is_unsigned_integer() && b.is_unsigned_integer() => Some(wider()),
        _ if a.is_floating() && b.is_floating() => Some(wider()),
        (&DataType::Decimal128(a_digits, a_scale), &DataType::Decimal128(b_digits, b_scale)) => {
            let whole = |digits: u8, scale: i8| i16::from(digits) - i16::from(scale);
            let scale = a_scale.max(b_scale);
            let digits =
                u8::try_from(whole(a_digits, a_scale).max(whole(b_digits, b_scale)) + i16::from(scale)).ok()?;
            (digits <= DECIMAL128_MAX_PRECISION).then_some(DataType::Decimal128(digits, scale))
        }
        _ => None,
    }
}
