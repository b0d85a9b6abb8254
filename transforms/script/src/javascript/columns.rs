//! Arrow columns as plain cells, and back.

use std::sync::Arc;

use fanfold::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, RecordBatch,
    RecordBatchOptions, StringArray, UInt64Array,
};
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::arrow::datatypes::{
    DataType, Decimal128Type, Field, Float64Type, Int64Type, SchemaRef, TimeUnit, UInt64Type,
};
use fanfold::{Error, Result};

/// The types that a script can tell apart. Times are counted in units of `10^-digits` seconds.
#[derive(Debug, Clone, Copy)]
pub(super) enum Kind {
    Boolean,
    Integer { least: i128, most: i128 },
    Float { is_single: bool },
    Decimal { precision: u8, scale: u8 },
    Text,
    Bytes,
    Date,
    Time { digits: u8 },
    Timestamp { digits: u8, has_zone: bool },
}

/// A value that is known to fit its column. Decimals, dates and times are whole numbers of their unit.
#[derive(Debug)]
pub(super) enum Cell {
    Null,
    Boolean(bool),
    Whole(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
}

pub(super) struct Columns {
    pub(super) schema: SchemaRef,
    pub(super) kinds: Vec<Kind>,
}

impl Columns {
    pub(super) fn of(schema: &SchemaRef) -> Result<Self> {
        let kind = |field: &Arc<Field>| {
            Kind::of(field.data_type()).ok_or_else(|| {
                Error::invalid(format!(
                    "a script cannot take column `{}`, which is {}",
                    field.name(),
                    field.data_type()
                ))
                .with_help("leave it out or cast it to text in a `sql` transform, or use a `command`")
            })
        };
        Ok(Self { schema: schema.clone(), kinds: schema.fields().iter().map(kind).collect::<Result<_>>()? })
    }

    /// `cells` holds whole rows, one after another.
    pub(super) fn build(&self, cells: &[Cell], rows: usize) -> Result<RecordBatch> {
        let columns = self.schema.fields().iter().zip(&self.kinds).enumerate().map(|(index, (field, kind))| {
            build_column(cells.iter().skip(index).step_by(self.kinds.len()), *kind, field.data_type())
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_>>()?, &options)?)
    }
}

impl Kind {
    fn of(data_type: &DataType) -> Option<Self> {
        let digits = |unit: &TimeUnit| match unit {
            TimeUnit::Second => 0,
            TimeUnit::Millisecond => 3,
            TimeUnit::Microsecond => 6,
            TimeUnit::Nanosecond => 9,
        };
        let bits = 8 * data_type.primitive_width().unwrap_or(0);
        Some(match data_type {
            DataType::Dictionary(_, values) => Self::of(values)?,
            DataType::Boolean => Self::Boolean,
            _ if data_type.is_signed_integer() => {
                Self::Integer { least: -1 << (bits - 1), most: (1 << (bits - 1)) - 1 }
            }
            _ if data_type.is_unsigned_integer() => Self::Integer { least: 0, most: (1 << bits) - 1 },
            DataType::Float32 | DataType::Float64 => Self::Float { is_single: bits == 32 },
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale) => {
                Self::Decimal { precision: *precision, scale: u8::try_from(*scale).ok()? }
            }
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::Text,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Self::Bytes,
            DataType::Date32 => Self::Date,
            DataType::Time32(unit) | DataType::Time64(unit) => Self::Time { digits: digits(unit) },
            DataType::Timestamp(unit, zone) => Self::Timestamp { digits: digits(unit), has_zone: zone.is_some() },
            _ => return None,
        })
    }

    /// The type in which this kind's values are read and built.
    fn storage(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer { least: 0, .. } => DataType::UInt64,
            Self::Integer { .. } | Self::Date | Self::Time { .. } | Self::Timestamp { .. } => DataType::Int64,
            Self::Float { .. } => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale.cast_signed()),
            Self::Text => DataType::Utf8,
            Self::Bytes => DataType::Binary,
        }
    }

    pub(super) fn to_storage(self, column: &ArrayRef) -> Result<ArrayRef> {
        convert(column, &self.storage())
    }
}

fn convert(column: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Reads one value of a column that is in its kind's storage type.
pub(super) fn cell(column: &ArrayRef, row: usize) -> Cell {
    match column.data_type() {
        _ if column.is_null(row) => Cell::Null,
        DataType::Boolean => Cell::Boolean(column.as_boolean().value(row)),
        DataType::Int64 => Cell::Whole(column.as_primitive::<Int64Type>().value(row).into()),
        DataType::UInt64 => Cell::Whole(column.as_primitive::<UInt64Type>().value(row).into()),
        DataType::Float64 => Cell::Float(column.as_primitive::<Float64Type>().value(row)),
        DataType::Utf8 => Cell::Text(column.as_string::<i32>().value(row).to_owned()),
        DataType::Binary => Cell::Bytes(column.as_binary::<i32>().value(row).to_owned()),
        _ => Cell::Whole(column.as_primitive::<Decimal128Type>().value(row)),
    }
}

fn build_column<'a>(cells: impl Iterator<Item = &'a Cell>, kind: Kind, data_type: &DataType) -> Result<ArrayRef> {
    macro_rules! collect {
        ($array:ty, $variant:ident($value:ident) => $native:expr) => {
            cells.map(|cell| if let Cell::$variant($value) = cell { Some($native) } else { None }).collect::<$array>()
        };
    }
    let stored: ArrayRef = match kind.storage() {
        DataType::Boolean => Arc::new(collect!(BooleanArray, Boolean(value) => *value)),
        DataType::Int64 => Arc::new(collect!(Int64Array, Whole(value) => *value as i64)),
        DataType::UInt64 => Arc::new(collect!(UInt64Array, Whole(value) => *value as u64)),
        DataType::Float64 => Arc::new(collect!(Float64Array, Float(value) => *value)),
        DataType::Utf8 => Arc::new(collect!(StringArray, Text(value) => value)),
        DataType::Binary => Arc::new(collect!(BinaryArray, Bytes(value) => value)),
        decimal => Arc::new(collect!(Decimal128Array, Whole(value) => *value).with_data_type(decimal)),
    };
    match data_type {
        DataType::Time32(_) => convert(&convert(&stored, &DataType::Int32)?, data_type),
        _ => convert(&stored, data_type),
    }
}
