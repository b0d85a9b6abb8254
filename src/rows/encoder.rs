//! From serde structs to batches.

use std::any::type_name;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_arrow::ArrayBuilder;
use serde_arrow::schema::{SchemaLike, TracingOptions};

use crate::names::known_names;
use crate::{Error, Result};

const BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_ROWS: usize = 8192;
/// The size of a row is not known until there has been a batch.
const FIRST_BATCH_ROWS: usize = 64;

/// The schema of a struct: a column for each field, which is nullable if the field is an `Option`.
///
/// Strings, and enums without data, are text. A type that parses its value from text, as dates do, implies no
/// column; give such a struct's schema with [`Function::emits`](crate::function::Function::emits).
pub fn schema_of<T: DeserializeOwned>() -> Result<SchemaRef> {
    let options = TracingOptions::default()
        .strings_as_large_utf8(false)
        .bytes_as_large_binary(false)
        .sequence_as_large_list(false)
        .map_as_struct(false)
        .enums_without_data_as_strings(true)
        .from_type_budget(10_000);
    let fields = Vec::<FieldRef>::from_type::<T>(options).map_err(|cause| {
        Error::invalid(format!("cannot tell the columns of `{}`: {}", type_name::<T>(), cause.message()))
            .with_help("use a struct with named fields of plain types, or give the schema with `emits`")
    })?;
    let plain = |field: &FieldRef| as_text_if(field, matches!(field.data_type(), DataType::Dictionary(..)));
    Ok(Arc::new(Schema::new(fields.iter().map(plain).collect::<Vec<_>>())))
}

/// Structs as one batch, whose schema is [`schema_of`] them.
pub fn to_batch<T: Serialize + DeserializeOwned>(rows: &[T]) -> Result<RecordBatch> {
    let mut encoder = Encoder::new(&schema_of::<T>()?)?;
    rows.iter().try_for_each(|row| encoder.push(row))?;
    encoder.finish()
}

/// Gathers rows into batches of about a megabyte. After an error it is of no more use.
pub(crate) struct Encoder {
    schema: SchemaRef,
    builder: ArrayBuilder,
    rows: usize,
    full_at: usize,
}

impl Encoder {
    pub(crate) fn new(schema: &SchemaRef) -> Result<Self> {
        // The builder would cut off a decimal's extra places, so those are built as text.
        let built = |field: &FieldRef| as_text_if(field, matches!(field.data_type(), DataType::Decimal128(..)));
        let builder = ArrayBuilder::from_arrow(&schema.fields().iter().map(built).collect::<Vec<_>>())
            .map_err(|cause| Error::invalid("cannot make rows of this schema from structs").because(cause))?;
        Ok(Self { schema: schema.clone(), builder, rows: 0, full_at: FIRST_BATCH_ROWS })
    }

    pub(crate) fn push<T: Serialize>(&mut self, row: &T) -> Result<()> {
        if self.rows == 0 {
            self.check_fields(row)?;
        }
        self.rows += 1;
        self.builder.push(row).map_err(|cause| misfit::<T>().because(cause))
    }

    pub(crate) fn len(&self) -> usize {
        self.rows
    }

    pub(crate) fn is_full(&self) -> bool {
        self.rows >= self.full_at
    }

    pub(crate) fn finish(&mut self) -> Result<RecordBatch> {
        let columns = self.builder.to_arrow().map_err(|cause| Error::data("cannot build a batch").because(cause))?;
        let columns = columns.into_iter().zip(self.schema.fields()).map(|(column, field)| match field.data_type() {
            DataType::Decimal128(_, scale) => parse_decimals(&column, field, *scale),
            _ => Ok(column),
        });
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?;
        let rows = std::mem::take(&mut self.rows);
        self.full_at =
            (BATCH_BYTES.saturating_mul(rows) / batch.get_array_memory_size().max(1)).clamp(1, MAX_BATCH_ROWS);
        Ok(batch)
    }

    /// The builder would drop a field that has no column.
    fn check_fields<T: Serialize>(&self, row: &T) -> Result<()> {
        let Ok(serde_json::Value::Object(fields)) = serde_json::to_value(row) else { return Ok(()) };
        let Some(extra) = fields.keys().find(|name| self.schema.index_of(name).is_err()) else { return Ok(()) };
        let help = known_names(extra, "columns", self.schema.fields().iter().map(|field| field.name()));
        Err(Error::invalid(format!("{}: there is no column for its field `{extra}`", misfit::<T>())).with_help(help))
    }
}

fn misfit<T>() -> Error {
    Error::data(format!("a `{}` does not fit the declared columns", type_name::<T>().trim_start_matches('&')))
}

fn as_text_if(field: &FieldRef, is_text: bool) -> FieldRef {
    if is_text { Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8)) } else { field.clone() }
}

fn parse_decimals(texts: &ArrayRef, field: &FieldRef, scale: i8) -> Result<ArrayRef> {
    let is_exact = |text: &str| {
        let places = text.split_once('.').map_or(0, |(_, places)| places.trim_end_matches('0').len());
        places <= usize::try_from(scale).unwrap_or(0) && !text.contains(['e', 'E'])
    };
    if !texts.as_string::<i32>().iter().flatten().all(is_exact) {
        let message = format!("column `{}` holds {scale} decimal places, and was given more", field.name());
        return Err(Error::data(message).with_help("round the value in the function, and write it as plain digits"));
    }
    cast_with_options(texts, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(|cause| Error::data(format!("a value does not fit column `{}`", field.name())).because(cause))
}
