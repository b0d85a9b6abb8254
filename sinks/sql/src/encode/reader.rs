//! Reads values from an Arrow array of any type.

use std::sync::Arc;

use fanfold::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, LargeBinaryArray, LargeStringArray, StringArray,
    StringViewArray,
};
use fanfold::arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Field, Float32Type, Float64Type, Int32Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit, UInt64Type,
};
use fanfold::arrow::error::ArrowError;

use super::json;
use super::value::{NANOS_PER_SECOND, SECONDS_PER_DAY, Value};
use crate::types::{ColumnType, list_element, plain};

/// An array, with its type settled.
pub(super) struct Reader {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Null,
    Boolean(BooleanArray),
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    UInt64(ScalarBuffer<u64>),
    Decimal(ScalarBuffer<i128>, i8),
    Digits(StringArray),
    Real(ScalarBuffer<f32>),
    Double(ScalarBuffer<f64>),
    Text(StringArray),
    LargeText(LargeStringArray),
    TextView(StringViewArray),
    Bytes(BinaryArray),
    LargeBytes(LargeBinaryArray),
    Days(ScalarBuffer<i32>),
    /// Milliseconds, which should make whole days.
    Date64(ScalarBuffer<i64>),
    Time(ScalarBuffer<i64>, TimeUnit),
    Timestamp(ScalarBuffer<i64>, TimeUnit, bool),
    Duration(ScalarBuffer<i64>, TimeUnit),
    Interval(ScalarBuffer<IntervalMonthDayNano>),
    List(OffsetBuffer<i64>, Box<Reader>),
}

impl Reader {
    /// A list bound for an array column keeps its elements. Anything else that is nested becomes JSON.
    pub(super) fn new(array: &ArrayRef, column: &ColumnType) -> Result<Self, ArrowError> {
        use DataType as T;
        let array = &cast(array, plain(array.data_type()))?;
        let values = match array.data_type() {
            T::Null => Values::Null,
            T::Boolean => Values::Boolean(array.as_boolean().clone()),
            T::Int8 | T::Int16 | T::Int32 | T::UInt8 | T::UInt16 => Values::Int32(numbers::<Int32Type>(array)?),
            T::Int64 | T::UInt32 => Values::Int64(numbers::<Int64Type>(array)?),
            T::UInt64 => Values::UInt64(numbers::<UInt64Type>(array)?),
            T::Decimal32(precision, scale) | T::Decimal64(precision, scale) | T::Decimal128(precision, scale) => {
                let wide = cast(array, &T::Decimal128(*precision, *scale))?;
                Values::Decimal(wide.as_primitive::<Decimal128Type>().values().clone(), *scale)
            }
            T::Decimal256(..) => Values::Digits(cast(array, &T::Utf8)?.as_string().clone()),
            T::Float16 | T::Float32 => Values::Real(numbers::<Float32Type>(array)?),
            T::Float64 => Values::Double(numbers::<Float64Type>(array)?),
            T::Utf8 => Values::Text(array.as_string().clone()),
            T::LargeUtf8 => Values::LargeText(array.as_string().clone()),
            T::Utf8View => Values::TextView(array.as_string_view().clone()),
            T::Binary => Values::Bytes(array.as_binary().clone()),
            T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => {
                Values::LargeBytes(cast(array, &T::LargeBinary)?.as_binary().clone())
            }
            T::Date32 => Values::Days(numbers::<Date32Type>(array)?),
            T::Date64 => Values::Date64(numbers::<Int64Type>(array)?),
            T::Time32(unit) => Values::Time(numbers::<Int64Type>(&cast(array, &T::Int32)?)?, *unit),
            T::Time64(unit) => Values::Time(numbers::<Int64Type>(array)?, *unit),
            T::Timestamp(unit, zone) => Values::Timestamp(numbers::<Int64Type>(array)?, *unit, zone.is_some()),
            T::Duration(unit) => Values::Duration(numbers::<Int64Type>(array)?, *unit),
            T::Interval(_) => Values::Interval(numbers::<IntervalMonthDayNanoType>(array)?),
            nested => match (column, list_element(nested)) {
                (ColumnType::Array { element, .. }, Some(item)) => {
                    let lists = cast(array, &T::LargeList(Arc::new(Field::new_list_field(item.clone(), true))))?;
                    let lists = lists.as_list::<i64>();
                    Values::List(lists.offsets().clone(), Box::new(Self::new(lists.values(), element)?))
                }
                _ => Values::LargeText(json::render(array)?),
            },
        };
        Ok(Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(), values })
    }

    #[inline(always)]
    pub(super) fn get(&self, row: usize) -> Value<'_> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Value::Null;
        }
        match &self.values {
            Values::Null => Value::Null,
            Values::Boolean(values) => Value::Boolean(values.value(row)),
            Values::Int32(values) => Value::Integer(values[row].into()),
            Values::Int64(values) => Value::Integer(values[row]),
            Values::UInt64(values) => {
                i64::try_from(values[row]).map_or(Value::Decimal(values[row].into(), 0), Value::Integer)
            }
            Values::Decimal(values, scale) => Value::Decimal(values[row], *scale),
            Values::Digits(values) => Value::Digits(values.value(row)),
            Values::Real(values) => Value::Real(values[row]),
            Values::Double(values) => Value::Double(values[row]),
            Values::Text(values) => Value::Text(values.value(row)),
            Values::LargeText(values) => Value::Text(values.value(row)),
            Values::TextView(values) => Value::Text(values.value(row)),
            Values::Bytes(values) => Value::Bytes(values.value(row)),
            Values::LargeBytes(values) => Value::Bytes(values.value(row)),
            Values::Days(values) => Value::Date(values[row]),
            Values::Date64(values) => {
                let (seconds, nanos) = split(values[row], TimeUnit::Millisecond);
                whole_days(seconds, nanos).map_or(Value::Timestamp { seconds, nanos, is_instant: false }, Value::Date)
            }
            Values::Time(values, unit) => {
                let (seconds, nanos) = split(values[row], *unit);
                Value::Time(seconds.saturating_mul(NANOS_PER_SECOND).saturating_add(nanos.into()))
            }
            Values::Timestamp(values, unit, is_instant) => {
                let (seconds, nanos) = split(values[row], *unit);
                Value::Timestamp { seconds, nanos, is_instant: *is_instant }
            }
            Values::Duration(values, unit) => {
                let (seconds, nanos) = split(values[row], *unit);
                Value::Interval { months: 0, days: 0, seconds, nanos: nanos as i32 }
            }
            Values::Interval(values) => {
                let IntervalMonthDayNano { months, days, nanoseconds } = values[row];
                let (seconds, nanos) = split(nanoseconds, TimeUnit::Nanosecond);
                Value::Interval { months, days, seconds, nanos: nanos as i32 }
            }
            Values::List(offsets, elements) => {
                Value::List { elements, start: offsets[row] as usize, end: offsets[row + 1] as usize }
            }
        }
    }
}

/// The date of a timestamp that falls on midnight.
pub(super) fn whole_days(seconds: i64, nanos: u32) -> Option<i32> {
    i32::try_from(seconds / SECONDS_PER_DAY).ok().filter(|_| nanos == 0 && seconds % SECONDS_PER_DAY == 0)
}

/// Seconds and nanoseconds. Each unit has its own arm, so that it divides by a constant.
#[inline]
fn split(value: i64, unit: TimeUnit) -> (i64, u32) {
    let by = |units: i64| (value.div_euclid(units), (value.rem_euclid(units) * (NANOS_PER_SECOND / units)) as u32);
    match unit {
        TimeUnit::Second => (value, 0),
        TimeUnit::Millisecond => by(1_000),
        TimeUnit::Microsecond => by(1_000_000),
        TimeUnit::Nanosecond => by(NANOS_PER_SECOND),
    }
}

fn numbers<T: ArrowPrimitiveType>(array: &ArrayRef) -> Result<ScalarBuffer<T::Native>, ArrowError> {
    Ok(cast(array, &T::DATA_TYPE)?.as_primitive::<T>().values().clone())
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}
