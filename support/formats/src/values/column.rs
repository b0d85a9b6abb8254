//! Turning one column's texts into an Arrow array, in one tight loop for each type.

use std::sync::Arc;

use fanfold::arrow::array::{
    ArrayRef, BinaryBuilder, BooleanArray, NullBufferBuilder, PrimitiveArray, StringArray, StringBuilder,
};
use fanfold::arrow::buffer::NullBuffer;
use fanfold::arrow::datatypes as types;
use fanfold::arrow::datatypes::{ArrowPrimitiveType, DataType, Field, Schema, TimeUnit};
use fanfold::schema::{TextForm, text_form};
use fanfold::{Error, Result};
use serde::de::IgnoredAny;
use uuid::Uuid;

use super::{Fault, Spelling, number, time};
use crate::json::nested_column;

/// Builds a column with a row for each cell. A cell that does not fit gets a placeholder, and its index goes to
/// `faults`: the caller must leave that row out.
pub fn build_column<'t>(
    field: &Field,
    spelling: &Spelling<'_>,
    cells: impl ExactSizeIterator<Item = Option<&'t str>> + Clone,
    faults: &mut Vec<(usize, Fault)>,
) -> Result<ArrayRef> {
    let column = Column { field, cells, faults };
    Ok(match field.data_type() {
        DataType::Utf8 => match text_form(field) {
            Some(TextForm::Uuid) => column.checked_text(|text| Some(Uuid::try_parse(text.trim()).ok()?.to_string())),
            Some(_) => {
                column.checked_text(|text| serde_json::from_str::<IgnoredAny>(text).ok().map(|_| text.to_owned()))
            }
            None => column.text(),
        },
        DataType::List(_) | DataType::Struct(_) => {
            nested_column(field, spelling, &Vec::from_iter(column.cells), column.faults)?
        }
        DataType::Binary => column.binary(),
        DataType::Boolean => {
            let (values, nulls) = column.values(|text| boolean(text, spelling));
            Arc::new(BooleanArray::new(values.into(), nulls))
        }
        DataType::Int16 => column.primitive::<types::Int16Type>(|text| number::integer(text, spelling)),
        DataType::Int32 => column.primitive::<types::Int32Type>(|text| number::integer(text, spelling)),
        DataType::Int64 => column.primitive::<types::Int64Type>(|text| number::integer(text, spelling)),
        DataType::Float32 => column.primitive::<types::Float32Type>(|text| number::float(text, spelling)),
        DataType::Float64 => column.primitive::<types::Float64Type>(|text| number::float(text, spelling)),
        &DataType::Decimal128(precision, scale) => {
            let decimal = number::Decimal::new(precision, scale, spelling);
            column.primitive::<types::Decimal128Type>(|text| decimal.read(text))
        }
        DataType::Date32 => column.primitive::<types::Date32Type>(|text| time::date(text, spelling)),
        DataType::Time64(TimeUnit::Microsecond) => column.primitive::<types::Time64MicrosecondType>(time::time),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            column.primitive::<types::TimestampMicrosecondType>(|text| time::timestamp(text, zone.is_some(), spelling))
        }
        other => {
            return Err(Error::invalid(format!("column `{}` is {other}, which text is not read as", field.name()))
                .with_help("use the types that `fanfold::schema::parse` gives")
                .with_setting("schema"));
        }
    })
}

/// Refuses the columns that [`build_column`] cannot build.
pub fn check_types(schema: &Schema) -> Result<()> {
    let build = |field: &Field| build_column(field, &Spelling::default(), [].into_iter(), &mut vec![]);
    Error::all(schema.fields().iter().filter_map(|field| build(field).err()))
}

/// Whether a text has the form of the column's type, even if it is ambiguous.
pub fn fits(field: &Field, spelling: &Spelling<'_>, text: &str) -> bool {
    let mut faults = vec![];
    build_column(field, spelling, [Some(text)].into_iter(), &mut faults).is_ok()
        && faults.iter().all(|(_, fault)| *fault != Fault::Invalid)
}

pub(super) fn boolean(text: &str, spelling: &Spelling<'_>) -> Result<bool, Fault> {
    const PAIRS: [[&str; 2]; 6] = [["false", "true"], ["0", "1"], ["f", "t"], ["no", "yes"], ["n", "y"], ["off", "on"]];
    let text = text.trim();
    let pairs = if spelling.is_inferred { &PAIRS[..1] } else { &PAIRS };
    let found = pairs.iter().find_map(|pair| pair.iter().position(|word| word.eq_ignore_ascii_case(text)));
    found.map(|index| index == 1).ok_or(Fault::Invalid)
}

struct Column<'a, Cells> {
    field: &'a Field,
    cells: Cells,
    faults: &'a mut Vec<(usize, Fault)>,
}

impl<'t, Cells: ExactSizeIterator<Item = Option<&'t str>> + Clone> Column<'_, Cells> {
    fn primitive<T: ArrowPrimitiveType>(self, read: impl Fn(&str) -> Result<T::Native, Fault>) -> ArrayRef {
        let data_type = self.field.data_type().clone();
        let (values, nulls) = self.values(read);
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type))
    }

    /// A text of spaces alone is null, since it can be no value of a type other than text.
    fn values<T: Default + Clone>(self, read: impl Fn(&str) -> Result<T, Fault>) -> (Vec<T>, Option<NullBuffer>) {
        let mut values = vec![T::default(); self.cells.len()];
        let mut nulls = NullBufferBuilder::new(values.len());
        for (row, (cell, value)) in self.cells.zip(&mut values).enumerate() {
            match cell.map(|text| (text, read(text))) {
                Some((_, Ok(read))) => *value = read,
                Some((text, Err(fault))) if !text.trim().is_empty() => self.faults.push((row, fault)),
                _ if !self.field.is_nullable() => self.faults.push((row, Fault::Missing)),
                _ => {
                    nulls.append_n_non_nulls(row - nulls.len());
                    nulls.append_null();
                }
            }
        }
        nulls.append_n_non_nulls(values.len() - nulls.len());
        (values, nulls.finish())
    }

    fn checked_text(self, read: fn(&str) -> Option<String>) -> ArrayRef {
        let (values, nulls) = self.values(|text| read(text).ok_or(Fault::Invalid));
        let (offsets, bytes, _) = StringArray::from_iter_values(values).into_parts();
        Arc::new(StringArray::new(offsets, bytes, nulls))
    }

    fn text(self) -> ArrayRef {
        // A few cells are enough to size the buffer so that it seldom grows.
        let rows = self.cells.len();
        let sampled: usize = self.cells.clone().take(32).map(|cell| cell.map_or(0, str::len).min(1024)).sum();
        let mut builder = StringBuilder::with_capacity(rows, (sampled * rows / 28).min(1 << 20));
        for (row, cell) in self.cells.enumerate() {
            match cell {
                Some(text) => builder.append_value(text),
                None if self.field.is_nullable() => builder.append_null(),
                None => {
                    self.faults.push((row, Fault::Missing));
                    builder.append_value("");
                }
            }
        }
        Arc::new(builder.finish())
    }

    fn binary(self) -> ArrayRef {
        let mut builder = BinaryBuilder::with_capacity(self.cells.len(), 0);
        for (row, cell) in self.cells.enumerate() {
            match cell.map_or(Err(Fault::Missing), bytes) {
                Ok(bytes) => builder.append_value(bytes),
                Err(Fault::Missing) if self.field.is_nullable() => builder.append_null(),
                Err(fault) => {
                    self.faults.push((row, fault));
                    builder.append_value([]);
                }
            }
        }
        Arc::new(builder.finish())
    }
}

/// Hexadecimal digits, perhaps after `\x` or `0x`.
fn bytes(text: &str) -> Result<Vec<u8>, Fault> {
    let digits = text.strip_prefix("\\x").or_else(|| text.strip_prefix("0x")).unwrap_or(text);
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else { return Err(Fault::Invalid) };
    let digit = |byte: u8| char::from(byte).to_digit(16).ok_or(Fault::Invalid);
    pairs.iter().map(|&[high, low]| Ok((digit(high)? * 16 + digit(low)?) as u8)).collect()
}
