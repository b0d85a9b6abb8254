//! Rows as JSON that every Python can read without a library, and without losing a digit.
//!
//! Dates and times cross as counts of their unit, and decimals as text. `fanfold_values.py` is the other end.

use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, AsArray, RecordBatch};
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use fanfold::arrow::json::{ReaderBuilder, StructMode};
use fanfold::output::json_lines;
use fanfold::schema::{TextForm, column_type, text_form};
use fanfold::{Error, Result};
use serde_json::{Value, json};

pub(super) struct Wire {
    schema: SchemaRef,
    sent: SchemaRef,
    /// What the Python side needs to know of each column.
    pub(super) columns: Vec<Value>,
}

impl Wire {
    pub(super) fn of(schema: &SchemaRef) -> Result<Self> {
        let column = |field: &FieldRef| {
            on_wire(field).ok_or_else(|| {
                Error::invalid(format!(
                    "Python has no type for column `{}`, which is {}",
                    field.name(),
                    column_type(field)
                ))
                .with_help("leave it out or cast it to text in a `sql` transform, or set `batches = true`")
            })
        };
        let (sent, columns): (Vec<_>, _) = schema.fields().iter().map(column).collect::<Result<_>>()?;
        Ok(Self { schema: schema.clone(), sent: Arc::new(Schema::new(sent)), columns })
    }

    /// An object on each line.
    pub(super) fn encode(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        json_lines(&convert(batch.columns().iter(), &self.sent)?)
    }

    /// Reads a list of columns, whose values have been checked.
    pub(super) fn decode(&self, json: &str) -> Result<RecordBatch> {
        let lists = self.sent.fields().iter().map(|field| Field::new_list(field.name(), field.clone(), true));
        let reader = ReaderBuilder::new(Arc::new(Schema::new(Fields::from_iter(lists))));
        let mut decoder = reader.with_struct_mode(StructMode::ListOnly).build_decoder()?;
        decoder.decode(json.as_bytes())?;
        let lists = decoder.flush()?.ok_or_else(|| Error::data("the function's rows are missing"))?;
        convert(lists.columns().iter().map(|list| list.as_list::<i32>().values()), &self.schema)
    }
}

/// The JSON of the columns and that of the rows, from which `fanfold_values.read_rows` makes Python's values.
#[cfg(feature = "internal-api")]
pub fn as_json(batch: &RecordBatch) -> Result<(String, Vec<u8>)> {
    let wire = Wire::of(batch.schema_ref())?;
    Ok((json!(wire.columns).to_string(), wire.encode(batch)?))
}

fn convert<'a>(columns: impl Iterator<Item = &'a ArrayRef>, schema: &SchemaRef) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns =
        columns.zip(schema.fields()).map(|(column, field)| cast_with_options(column, field.data_type(), &strict));
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
}

/// The field as it crosses, and its description.
fn on_wire(field: &Field) -> Option<(Field, Value)> {
    use DataType as T;
    let counted = |sent, kind, unit: &TimeUnit| {
        let nanoseconds = match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        };
        (sent, json!({ "kind": kind, "unit": nanoseconds }))
    };
    let own = field.data_type();
    let bits = 8 * own.primitive_width().unwrap_or(0);
    let (sent, mut description) = match own {
        T::Dictionary(_, values) => return on_wire(&field.clone().with_data_type(DataType::clone(values))),
        T::Null => (T::Null, json!({ "kind": "null" })),
        T::Boolean => (T::Boolean, json!({ "kind": "boolean" })),
        _ if own.is_integer() => {
            (own.clone(), json!({ "kind": "integer", "bits": bits, "signed": own.is_signed_integer() }))
        }
        T::Float32 | T::Float64 => (own.clone(), json!({ "kind": "float", "bits": bits })),
        T::Decimal32(digits, scale)
        | T::Decimal64(digits, scale)
        | T::Decimal128(digits, scale)
        | T::Decimal256(digits, scale)
            if *scale >= 0 =>
        {
            (T::Utf8, json!({ "kind": "decimal", "digits": digits, "scale": scale }))
        }
        T::Utf8 | T::LargeUtf8 | T::Utf8View => {
            let kind = match text_form(field) {
                Some(TextForm::Uuid) => "uuid",
                Some(TextForm::Json) => "json",
                _ => "text",
            };
            (T::Utf8, json!({ "kind": kind }))
        }
        T::Binary | T::LargeBinary | T::BinaryView => (T::Binary, json!({ "kind": "bytes" })),
        T::Date32 => (T::Int32, json!({ "kind": "date" })),
        T::Time32(unit) => counted(T::Int32, "time", unit),
        T::Time64(unit) => counted(T::Int64, "time", unit),
        T::Timestamp(unit, None) => counted(T::Int64, "timestamp", unit),
        T::Timestamp(unit, Some(_)) => counted(T::Int64, "timestamptz", unit),
        T::Duration(unit) => counted(T::Int64, "duration", unit),
        T::List(item) | T::LargeList(item) => {
            let (item, description) = on_wire(item)?;
            (T::List(item.into()), json!({ "kind": "list", "item": description }))
        }
        T::Struct(fields) => {
            let (fields, descriptions): (Vec<_>, Vec<_>) =
                fields.iter().map(|field| on_wire(field)).collect::<Option<_>>()?;
            (T::Struct(fields.into()), json!({ "kind": "struct", "fields": descriptions }))
        }
        T::Map(entries, is_sorted) => {
            let T::Struct(pair) = entries.data_type() else { return None };
            let (key, (value, description)) =
                (pair.first().filter(|key| *key.data_type() == T::Utf8)?, on_wire(pair.get(1)?)?);
            let entries = Field::new_struct(entries.name(), vec![key.clone(), value.into()], false);
            (T::Map(entries.into(), *is_sorted), json!({ "kind": "map", "item": description }))
        }
        _ => return None,
    };
    description["name"] = field.name().as_str().into();
    description["type"] = column_type(field).into();
    description["nullable"] = field.is_nullable().into();
    Some((Field::new(field.name(), sent, true), description))
}
