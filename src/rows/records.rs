//! Turns the JSON `record` of rejected rows back into rows, exactly or not at all.

use std::collections::BTreeMap;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray, new_null_array,
};
use arrow::compute::{cast, concat, filter};
use arrow::datatypes::{Field, SchemaRef};

use super::rejection::Rejection;
use super::text::{members, text_of, texts, write_canonical};
use crate::Result;
use crate::names::printable;
use crate::schema::column_type;

/// The rows of the records that fit the schema, and for each record why it does not, if so.
pub(crate) fn from_records(schema: &SchemaRef, records: &[&str]) -> Result<(RecordBatch, Vec<Option<Rejection>>)> {
    let objects = Vec::from_iter(records.iter().map(|record| members(record)));
    let shape_fault = |object: &Option<BTreeMap<String, _>>| {
        let Some(object) = object else {
            return Some(Rejection::new("invalid_json", "the record is not a JSON object"));
        };
        let lacked = schema.fields().iter().find(|field| !object.contains_key(field.name()))?;
        let unknown = object.keys().find(|key| schema.index_of(key).is_err())?;
        let message = format!(
            "the record lacks `{}`, and has `{}`, which may be its old name",
            lacked.name(),
            printable(unknown)
        );
        Some(Rejection::new("unknown_key", message).column(lacked.name()))
    };
    let mut faults = Vec::from_iter(objects.iter().map(shape_fault));
    let mut columns = Vec::new();
    for field in schema.fields() {
        let given: StringArray = objects.iter().map(|object| text_of(object.as_ref()?.get(field.name())?)).collect();
        let column = parse(&given, field)?;
        let canonical = |text: &str| {
            let mut canonical = String::new();
            write_canonical(text, field.data_type(), &mut canonical);
            canonical
        };
        for ((given, parsed), fault) in given.iter().zip(&texts(&column)?).zip(&mut faults) {
            let why = match given {
                None if !field.is_nullable() => {
                    Rejection::new("missing_value", "the value is missing, and the column is `not null`")
                }
                Some(given) if parsed.map(canonical) != Some(canonical(given)) => Rejection::new(
                    "invalid_value",
                    format!("`{:.60}` is not exactly a {}", printable(given), column_type(field)),
                ),
                _ => continue,
            };
            fault.get_or_insert(why.column(field.name()));
        }
        columns.push(column);
    }
    let is_good: BooleanArray = faults.iter().map(|fault| Some(fault.is_none())).collect();
    let columns = columns.iter().map(|column| filter(column, &is_good)).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(is_good.true_count()));
    Ok((RecordBatch::try_new_with_options(schema.clone(), columns, &options)?, faults))
}

/// What does not parse is null, and the caller looks for what was rounded.
fn parse(given: &StringArray, field: &Field) -> Result<ArrayRef> {
    let data_type = field.data_type();
    if data_type.is_binary() {
        let bytes = |text: &str| {
            let (pairs, []) = text.trim_start_matches("\\x").as_bytes().as_chunks::<2>() else { return None };
            pairs
                .iter()
                .map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok())
                .collect::<Option<Vec<u8>>>()
        };
        return Ok(cast(&given.iter().map(|text| bytes(text?)).collect::<BinaryArray>(), data_type)?);
    }
    if !data_type.is_nested() || given.is_empty() {
        return Ok(cast(given, data_type).unwrap_or_else(|_| new_null_array(data_type, given.len())));
    }
    let one = |text: Option<&str>| {
        let mut decoder =
            arrow::json::ReaderBuilder::new_with_field(field.clone().with_nullable(true)).build_decoder().ok()?;
        decoder.decode(text?.as_bytes()).ok()?;
        Some(decoder.flush().ok()??.column(0).clone())
    };
    let values = Vec::from_iter(given.iter().map(|text| one(text).unwrap_or_else(|| new_null_array(data_type, 1))));
    Ok(concat(&Vec::from_iter(values.iter().map(AsRef::as_ref)))?)
}
