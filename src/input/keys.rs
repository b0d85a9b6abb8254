//! A row's key as bytes, which hash and compare as the key does.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, SortOptions, cast_with_options};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Schema};
use arrow::row::{OwnedRow, RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use twox_hash::XxHash3_128;

use crate::Result;
use crate::edge::SortColumn;

pub(super) type Keys = arrow::row::Rows;

pub(crate) struct KeyEncoder {
    /// Each column's index, and the type in which it is compared.
    columns: Vec<(usize, DataType)>,
    converter: RowConverter,
}

impl KeyEncoder {
    pub(crate) fn for_hashing(columns: Vec<(usize, DataType)>) -> Result<Self> {
        let converter = RowConverter::new(columns.iter().map(|(_, kind)| SortField::new(kind.clone())).collect())?;
        Ok(Self { columns, converter })
    }

    pub(super) fn for_sorting(schema: &Schema, order: &[SortColumn]) -> Result<Self> {
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for column in order {
            let index = schema.index_of(&column.name)?;
            let kind = schema.field(index).data_type();
            let options = SortOptions { descending: column.descending, nulls_first: column.nulls_first };
            fields.push(SortField::new_with_options(kind.clone(), options));
            columns.push((index, kind.clone()));
        }
        Ok(Self { columns, converter: RowConverter::new(fields)? })
    }

    pub(crate) fn encode(&self, batch: &RecordBatch) -> Result<Keys> {
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        let column =
            |(index, kind): &(usize, DataType)| Ok(canonical(cast_with_options(batch.column(*index), kind, &exact)?));
        Ok(self.converter.convert_columns(&self.columns.iter().map(column).collect::<Result<Vec<_>>>()?)?)
    }
}

/// A hash of each row's values, or `None` where one is null. It hashes their text, since the state keeps the result and
/// Arrow's own encodings may change.
pub(crate) fn hash_keys(columns: &[ArrayRef]) -> Result<Vec<Option<u128>>> {
    let columns = Vec::from_iter(columns.iter().cloned().map(canonical));
    let nulls =
        columns.iter().fold(None, |all, column| NullBuffer::union(all.as_ref(), column.logical_nulls().as_ref()));
    let options = FormatOptions::new().with_null("\u{1}");
    let formatters =
        columns.iter().map(|column| ArrayFormatter::try_new(column, &options)).collect::<Result<Vec<_>, _>>()?;
    let (mut bytes, mut text, mut hashes) = (Vec::new(), String::new(), Vec::new());
    for row in 0..columns.first().map_or(0, |column| column.len()) {
        bytes.clear();
        for formatter in &formatters {
            text.clear();
            formatter.value(row).write(&mut text)?;
            bytes.extend_from_slice(text.as_bytes());
            // No text has this byte.
            bytes.push(0xff);
        }
        hashes.push(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| XxHash3_128::oneshot(&bytes)));
    }
    Ok(hashes)
}

/// Both zeros are one key, and so are all NaNs, though their bits differ.
fn canonical(column: ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => {
            let floats = column.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|value| if value.is_nan() { f32::NAN } else { value + 0.0 }))
        }
        DataType::Float64 => {
            let floats = column.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|value| if value.is_nan() { f64::NAN } else { value + 0.0 }))
        }
        _ => column,
    }
}

/// Finds where the key changes in a run of sorted batches.
pub(crate) struct GroupCutter {
    encoder: KeyEncoder,
    last: Option<OwnedRow>,
}

impl GroupCutter {
    pub(super) fn new(schema: &Schema, key: &[SortColumn]) -> Result<Self> {
        Ok(Self { encoder: KeyEncoder::for_sorting(schema, key)?, last: None })
    }

    /// The rows of the next batch whose key differs from the row before. The very first row is not among them.
    pub(crate) fn cuts(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let keys = self.encoder.encode(batch)?;
        let mut before = self.last.as_ref().map(OwnedRow::row);
        let mut cuts = Vec::new();
        for (index, key) in keys.iter().enumerate() {
            if before.replace(key).is_some_and(|before| before != key) {
                cuts.push(index);
            }
        }
        self.last = before.map(|key| key.owned());
        Ok(cuts)
    }

    pub(super) fn key_of(&self, batch: &RecordBatch, row: usize) -> Result<RecordBatch> {
        Ok(batch.project(&self.encoder.columns.iter().map(|(index, _)| *index).collect::<Vec<_>>())?.slice(row, 1))
    }
}
