//! Rows as bytes, in a form that owes nothing to Arrow's version and may never change.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Decimal256Array, Float64Array, Int64Array,
    UInt64Array, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, TimeUnit, UInt64Type, i256};

use super::layout::{from_sortable, malformed, sortable};
use crate::schema::type_name;
use crate::{Error, Result};

const ONE_NAN: u64 = 0x7ff8 << 48;

/// Turns rows of flat columns into bytes that every later version can read.
///
/// Equal rows give equal bytes: both zeros are one value, as are all NaNs, and an integer's width does not matter.
#[derive(Debug, Clone)]
pub struct Codec {
    columns: Vec<(DataType, Form)>,
}

/// What a [`Codec`] made of some rows.
#[derive(Debug)]
pub struct EncodedRows {
    bytes: Vec<u8>,
    /// Where each row starts, and where the last ends.
    bounds: Vec<usize>,
}

/// How a value that is not null is written.
#[derive(Debug, Clone, Copy)]
enum Form {
    Boolean,
    Signed,
    Unsigned,
    Float,
    Decimal(i8),
    WideDecimal(i8),
    Bytes,
}

impl Codec {
    /// Refuses lists, structs, maps and intervals.
    pub fn new<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<Self> {
        let column = |data_type: &DataType| {
            let plain = match data_type {
                DataType::Dictionary(_, values) => values,
                plain => plain,
            };
            let refusal = || Error::invalid(format!("{} cannot be kept in the state", type_name(data_type)));
            Ok((plain.clone(), Form::of(plain).ok_or_else(refusal)?))
        };
        Ok(Self { columns: types.into_iter().map(column).collect::<Result<_>>()? })
    }

    /// Names the encoding. Codecs with one description read each other's bytes.
    pub fn describe(&self) -> String {
        let unit = |unit: &TimeUnit| match unit {
            TimeUnit::Second => "s",
            TimeUnit::Millisecond => "ms",
            TimeUnit::Microsecond => "us",
            TimeUnit::Nanosecond => "ns",
        };
        let describe = |(data_type, form): &(DataType, Form)| match (data_type, form) {
            (DataType::Timestamp(of, _), _) => format!("timestamp in {}", unit(of)),
            (DataType::Time32(of) | DataType::Time64(of), _) => format!("time in {}", unit(of)),
            (DataType::Duration(of), _) => format!("duration in {}", unit(of)),
            (DataType::Date32, _) => "date".to_owned(),
            (DataType::Date64, _) => "date in ms".to_owned(),
            (_, Form::Boolean) => "boolean".to_owned(),
            (_, Form::Signed) => "integer".to_owned(),
            (_, Form::Unsigned) => "unsigned".to_owned(),
            (_, Form::Float) => "float".to_owned(),
            (_, Form::Decimal(scale)) => format!("decimal of scale {scale}"),
            (_, Form::WideDecimal(scale)) => format!("wide decimal of scale {scale}"),
            (text, Form::Bytes) if text.is_string() || text.is_null() => "text".to_owned(),
            (_, Form::Bytes) => "bytes".to_owned(),
        };
        self.columns.iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    /// Encodes one column for each of the codec's types. The count is given since there may be no columns.
    pub fn encode(&self, columns: &[ArrayRef], rows: usize) -> Result<EncodedRows> {
        if columns.len() != self.columns.len() || columns.iter().any(|column| column.len() != rows) {
            return Err(Error::invalid(format!("expected {} columns of {rows} rows", self.columns.len())));
        }
        let widen = |(column, (data_type, form)): (&ArrayRef, &(DataType, Form))| {
            Ok((convert(&convert(column, data_type)?, &form.data_type())?, *form))
        };
        let columns = columns.iter().zip(&self.columns).map(widen).collect::<Result<Vec<_>>>()?;
        let mut encoded = EncodedRows { bytes: Vec::new(), bounds: Vec::with_capacity(rows + 1) };
        encoded.bounds.push(0);
        for row in 0..rows {
            columns.iter().for_each(|(column, form)| form.write(column, row, &mut encoded.bytes));
            encoded.bounds.push(encoded.bytes.len());
        }
        Ok(encoded)
    }

    /// The columns that some rows were made from. A dictionary comes back as its values.
    pub fn decode<'a>(&self, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let mut rows: Vec<&[u8]> = rows.into_iter().collect();
        let mut columns = Vec::new();
        for (data_type, form) in &self.columns {
            let column = form.read(&mut rows).ok_or_else(malformed)?;
            columns.push(match data_type {
                DataType::Null => new_null_array(data_type, rows.len()),
                DataType::Time32(_) => convert(&convert(&column, &DataType::Int32)?, data_type)?,
                _ => convert(&column, data_type)?,
            });
        }
        if rows.iter().all(|rest| rest.is_empty()) { Ok(columns) } else { Err(malformed()) }
    }
}

impl EncodedRows {
    /// Each row's bytes.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.bounds.windows(2).map(|bounds| &self.bytes[bounds[0]..bounds[1]])
    }
}

fn convert(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if column.data_type() == to {
        return Ok(column.clone());
    }
    Ok(cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

impl Form {
    fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Boolean => Self::Boolean,
            UInt64 => Self::Unsigned,
            Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Duration(_) => Self::Signed,
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => Self::Decimal(*scale),
            Decimal256(_, scale) => Self::WideDecimal(*scale),
            Null | Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Bytes,
            _ if data_type.is_integer() => Self::Signed,
            _ if data_type.is_floating() => Self::Float,
            _ => return None,
        })
    }

    fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Signed => DataType::Int64,
            Self::Unsigned => DataType::UInt64,
            Self::Float => DataType::Float64,
            Self::Decimal(scale) => DataType::Decimal128(38, scale),
            Self::WideDecimal(scale) => DataType::Decimal256(76, scale),
            Self::Bytes => DataType::Binary,
        }
    }

    fn write(self, column: &ArrayRef, row: usize, out: &mut Vec<u8>) {
        if column.is_null(row) {
            return out.push(0);
        }
        out.push(1);
        match self {
            Self::Boolean => out.push(column.as_boolean().value(row).into()),
            Self::Signed => out.extend(sortable(column.as_primitive::<Int64Type>().value(row))),
            Self::Unsigned => out.extend(column.as_primitive::<UInt64Type>().value(row).to_be_bytes()),
            Self::Float => {
                let value = column.as_primitive::<Float64Type>().value(row);
                out.extend(if value.is_nan() { ONE_NAN } else { (value + 0.0).to_bits() }.to_be_bytes());
            }
            Self::Decimal(_) => out.extend(column.as_primitive::<Decimal128Type>().value(row).to_be_bytes()),
            Self::WideDecimal(_) => out.extend(column.as_primitive::<Decimal256Type>().value(row).to_be_bytes()),
            Self::Bytes => {
                let value = column.as_binary::<i32>().value(row);
                out.extend((value.len() as u32).to_be_bytes());
                out.extend_from_slice(value);
            }
        }
    }

    /// Takes one value off the front of each row.
    fn read(self, rows: &mut [&[u8]]) -> Option<ArrayRef> {
        Some(match self {
            Self::Boolean => Arc::new(read_each::<_, BooleanArray>(rows, |row| take(row).map(|[byte]| byte != 0))?),
            Self::Signed => Arc::new(read_each::<_, Int64Array>(rows, |row| take(row).map(from_sortable))?),
            Self::Unsigned => Arc::new(read_each::<_, UInt64Array>(rows, |row| take(row).map(u64::from_be_bytes))?),
            Self::Float => Arc::new(read_each::<_, Float64Array>(rows, |row| take(row).map(f64::from_be_bytes))?),
            Self::Decimal(_) => {
                let values: Decimal128Array = read_each(rows, |row| take(row).map(i128::from_be_bytes))?;
                Arc::new(values.with_data_type(self.data_type()))
            }
            Self::WideDecimal(_) => {
                let values: Decimal256Array = read_each(rows, |row| take(row).map(i256::from_be_bytes))?;
                Arc::new(values.with_data_type(self.data_type()))
            }
            Self::Bytes => Arc::new(read_each::<_, BinaryArray>(rows, |row| {
                let length = u32::from_be_bytes(take(row)?);
                row.split_off(..length as usize)
            })?),
        })
    }
}

fn read_each<'a, T, A: FromIterator<Option<T>>>(
    rows: &mut [&'a [u8]],
    read: impl Fn(&mut &'a [u8]) -> Option<T>,
) -> Option<A> {
    let value = |row: &mut &'a [u8]| match take(row)? {
        [0] => Some(None),
        _ => read(row).map(Some),
    };
    // Arrow's builders want an iterator that knows its length.
    Some(rows.iter_mut().map(value).collect::<Option<Vec<_>>>()?.into_iter().collect())
}

fn take<const N: usize>(row: &mut &[u8]) -> Option<[u8; N]> {
    row.split_off(..N)?.try_into().ok()
}
