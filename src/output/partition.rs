//! Names the partitions of an output, in a form that the state can keep.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt64Array, new_null_array};
use arrow::compute::{CastOptions, can_cast_types, cast_with_options, filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::error::damaged;
use crate::names::known_names;
use crate::{Error, Output, Result};

/// The partitions that a run replaces even if it has no rows for them, by output.
pub(crate) type Replaced = BTreeMap<String, BTreeSet<PartitionKey>>;

pub(crate) fn merge_replaced(replaced: &mut Replaced, more: Replaced) {
    for (output, keys) in more {
        replaced.entry(output).or_default().extend(keys);
    }
}

/// The value of each partition column as text, with instants in UTC. It does not depend on how the values were held
/// in memory. The state stores it, so the spelling may never change.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct PartitionKey(pub(crate) Vec<Option<String>>);

impl PartitionKey {
    /// The number of values, then each one's length plus one (zero for null) and text. Numbers are 32 bits,
    /// little-endian. No key's bytes start with another's.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_u32_le(self.0.len() as u32);
        for value in &self.0 {
            bytes.put_u32_le(value.as_ref().map_or(0, |text| text.len() as u32 + 1));
            bytes.put_slice(value.as_deref().unwrap_or_default().as_bytes());
        }
        bytes
    }

    pub(crate) fn from_bytes(mut bytes: &[u8]) -> Result<Self> {
        let key = Self::read(&mut bytes)?;
        if bytes.is_empty() { Ok(key) } else { Err(malformed()) }
    }

    /// Takes one key off the front.
    pub(crate) fn read(bytes: &mut &[u8]) -> Result<Self> {
        let count = bytes.try_get_u32_le().map_err(|_| malformed())?;
        let value = |_| {
            let Some(length) = bytes.try_get_u32_le().ok()?.checked_sub(1) else { return Some(None) };
            String::from_utf8(bytes.split_off(..length as usize)?.to_vec()).ok().map(Some)
        };
        (0..count).map(value).collect::<Option<_>>().map(Self).ok_or_else(malformed)
    }
}

fn malformed() -> Error {
    damaged("a partition's key in the state is malformed".to_owned())
}

impl fmt::Display for PartitionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values: Vec<_> = self.0.iter().map(|value| value.as_deref().unwrap_or("null")).collect();
        f.write_str(&values.join("/"))
    }
}

/// Turns the partition columns of rows into keys, and keys back into values.
#[derive(Debug, Clone)]
pub(crate) struct Partitioning {
    columns: SchemaRef,
}

impl Partitioning {
    pub(crate) fn of(output: &Output, schema: &Schema) -> Result<Self> {
        Self::new(output.format.partition_columns(), schema).map_err(|error| error.at(output.place()))
    }

    pub(crate) fn new(columns: &[String], schema: &Schema) -> Result<Self> {
        let field = |name: &String| {
            let Some((_, field)) = schema.column_with_name(name) else {
                let known = known_names(name, "columns", schema.fields().iter().map(|field| field.name()));
                return Err(Error::invalid(format!("there is no column `{name}` to partition by")).with_help(known));
            };
            let plain = unpacked(field.data_type());
            let has_text = !plain.is_nested() && !plain.is_binary() && can_cast_types(&DataType::Utf8, plain);
            if !has_text && !plain.is_null() {
                return Err(Error::invalid(format!("the column `{name}`, of type {plain}, cannot name a partition"))
                    .with_help("partition by text, numbers, dates, times or booleans"));
            }
            Ok(Field::new(name, plain.clone(), true))
        };
        let fields = match columns {
            [] => Err(Error::invalid("it names no partition columns, so its partitions cannot be rebuilt one by one")),
            columns => columns.iter().map(field).collect::<Result<Vec<_>>>(),
        };
        Ok(Self { columns: Arc::new(Schema::new(fields.map_err(|error| error.with_setting("partition_by"))?)) })
    }

    /// The distinct keys of the rows, and each row's index among them. Columns are found by name.
    pub(crate) fn split(&self, batch: &RecordBatch) -> Result<(Vec<PartitionKey>, Vec<usize>)> {
        let column = |field: &Arc<Field>| strictly(batch.column(batch.schema_ref().index_of(field.name())?), field);
        let columns = self.columns.fields().iter().map(column).collect::<Result<Vec<_>>>()?;
        let sorts = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        let rows = RowConverter::new(sorts.collect())?.convert_columns(&columns)?;

        let (mut numbers, mut firsts, mut previous) = (HashMap::new(), Vec::new(), None);
        let number = |(index, row)| {
            let number = match previous {
                Some((same, number)) if same == row => number,
                _ => *numbers.entry(row).or_insert_with(|| {
                    firsts.push(index as u64);
                    firsts.len() - 1
                }),
            };
            previous = Some((row, number));
            number
        };
        let of_rows = rows.iter().enumerate().map(number).collect();

        let firsts = UInt64Array::from(firsts);
        let mut keys = vec![PartitionKey(Vec::new()); firsts.len()];
        for column in &columns {
            for (key, text) in keys.iter_mut().zip(spell(take(column, &firsts, None)?)?) {
                key.0.push(text);
            }
        }
        // A key that cannot be read back would fail a later run instead.
        self.values(&keys)?;
        Ok((keys, of_rows))
    }

    /// The rows of the chosen partitions.
    pub(crate) fn filter(&self, batch: &RecordBatch, chosen: impl FnMut(&PartitionKey) -> bool) -> Result<RecordBatch> {
        let (keys, of_rows) = self.split(batch)?;
        let chosen: Vec<bool> = keys.iter().map(chosen).collect();
        let mask = BooleanArray::from(of_rows.into_iter().map(|key| chosen[key]).collect::<Vec<_>>());
        Ok(filter_record_batch(batch, &mask)?)
    }

    /// One row of the partition columns for each key.
    pub(crate) fn values<'a>(&self, keys: impl IntoIterator<Item = &'a PartitionKey>) -> Result<RecordBatch> {
        let (keys, fields): (Vec<_>, _) = (keys.into_iter().collect(), self.columns.fields());
        if let Some(key) = keys.iter().find(|key| key.0.len() != fields.len()) {
            return Err(Error::data(format!("the partition {key} does not have one value for each partition column")));
        }
        let column = |(at, field): (usize, &Arc<Field>)| {
            if keys.iter().all(|key| key.0[at].is_none()) {
                return Ok(new_null_array(field.data_type(), keys.len()));
            }
            let texts: StringArray = keys.iter().map(|key| key.0[at].as_deref()).collect();
            strictly(&(Arc::new(texts) as ArrayRef), field)
        };
        let columns = fields.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.columns.clone(), columns)?)
    }
}

fn unpacked(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => unpacked(values),
        DataType::RunEndEncoded(_, values) => unpacked(values.data_type()),
        other => other,
    }
}

fn strictly(column: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(column, field.data_type(), &options).map_err(|cause| {
        let (name, data_type) = (field.name(), field.data_type());
        Error::data(format!("a partition's value does not fit the column `{name}`, of type {data_type}")).because(cause)
    })
}

fn spell(mut column: ArrayRef) -> Result<Vec<Option<String>>> {
    if let DataType::Timestamp(unit, Some(_)) = column.data_type() {
        column = arrow::compute::cast(&column, &DataType::Timestamp(*unit, Some("+00:00".into())))?;
    }
    let (options, nulls) = (FormatOptions::new().with_display_error(false), column.logical_nulls());
    let formatter = ArrayFormatter::try_new(&column, &options)?;
    let text = |row| {
        let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_valid.then(|| formatter.value(row).try_to_string()).transpose()
    };
    Ok((0..column.len()).map(text).collect::<Result<_, _>>()?)
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit;

    use super::*;

    #[test]
    fn keys_keep_their_spelling_and_give_the_values_back() {
        let packed = DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8));
        let cases = [
            (DataType::Utf8View, "a/b"),
            (packed, ""),
            (DataType::Boolean, "true"),
            (DataType::UInt64, "18446744073709551615"),
            (DataType::Float64, "0.1"),
            (DataType::Decimal128(9, 2), "-1.50"),
            (DataType::Date32, "2024-02-29"),
            (DataType::Time64(TimeUnit::Microsecond), "23:59:59.000001"),
            (DataType::Timestamp(TimeUnit::Second, None), "2024-02-29T12:00:00"),
            (DataType::Timestamp(TimeUnit::Microsecond, Some("Asia/Kolkata".into())), "1890-01-01T00:00:00.250Z"),
        ];
        for (data_type, text) in cases {
            let texts = StringArray::from(vec![Some(text), None, Some(text)]);
            let batch = RecordBatch::try_from_iter([("p", arrow::compute::cast(&texts, &data_type).unwrap())]).unwrap();
            let partitioning = Partitioning::new(&["p".to_owned()], batch.schema_ref()).unwrap();
            let (keys, of_rows) = partitioning.split(&batch).unwrap();
            assert_eq!(keys, [PartitionKey(vec![Some(text.to_owned())]), PartitionKey(vec![None])]);
            assert_eq!(of_rows, [0, 1, 0]);
            let plain = arrow::compute::cast(&batch.column(0).slice(0, 2), unpacked(&data_type)).unwrap();
            assert_eq!(partitioning.values(&keys).unwrap().column(0), &plain);
            assert_eq!(partitioning.filter(&batch, |key| *key == keys[1]).unwrap().column(0).logical_null_count(), 1);
        }
    }

    #[test]
    fn stored_keys_keep_their_bytes_and_damage_is_an_error() {
        let key = PartitionKey(vec![Some("ab".to_owned()), None, Some(String::new())]);
        let bytes = key.to_bytes();
        assert_eq!(bytes, b"\x03\0\0\0\x03\0\0\0ab\0\0\0\0\x01\0\0\0");
        assert_eq!(PartitionKey::from_bytes(&bytes).unwrap(), key);
        assert!((0..bytes.len()).all(|length| PartitionKey::from_bytes(&bytes[..length]).is_err()));
    }
}
