//! Values that the Parquet crate can give only in part, and that are therefore read twice.
//!
//! No Arrow unit holds every INT96 timestamp of Spark, Hive and Impala: nanoseconds wrap around after the year 2262,
//! and microseconds drop three digits. They are read in microseconds, and the second reading shows which lost digits.
//! An interval's first reading has its days and time, and the second its months.

use std::sync::Arc;

use fanfold::arrow::array::{Array, ArrayData, IntervalDayTimeArray, IntervalMonthDayNanoArray};
use fanfold::arrow::datatypes::{DataType, FieldRef, Fields, IntervalMonthDayNano, IntervalUnit, TimeUnit};
use fanfold::arrow::error::ArrowError;
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type;

use super::footer::footer_value;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    First,
    Second,
    /// What the two give together.
    Joined,
}

/// The file's columns, as one of the readings has them.
pub(super) fn fields_of(native: &ArrowReaderMetadata, reading: Reading) -> Fields {
    // Arrow's writers fill only the part that their schema names.
    let has_whole_intervals = footer_value(native.metadata(), ARROW_SCHEMA_META_KEY).is_none();
    let mut leaves = native.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
    let mut leaf_type = |own: &DataType| match (leaves.next(), own, reading) {
        (Some(Type::INT96), DataType::Timestamp(TimeUnit::Nanosecond, zone), Reading::First | Reading::Joined) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        (_, DataType::Interval(_), Reading::Second) if has_whole_intervals => {
            DataType::Interval(IntervalUnit::YearMonth)
        }
        (_, DataType::Interval(_), Reading::Joined) if has_whole_intervals => {
            DataType::Interval(IntervalUnit::MonthDayNano)
        }
        _ => own.clone(),
    };
    native.schema().fields().iter().map(|field| with_leaves(field, &mut leaf_type)).collect()
}

fn with_leaves(field: &FieldRef, leaf_type: &mut impl FnMut(&DataType) -> DataType) -> FieldRef {
    use DataType as T;
    let data_type = match field.data_type() {
        T::Struct(fields) => T::Struct(fields.iter().map(|field| with_leaves(field, leaf_type)).collect()),
        T::List(item) => T::List(with_leaves(item, leaf_type)),
        T::LargeList(item) => T::LargeList(with_leaves(item, leaf_type)),
        T::ListView(item) => T::ListView(with_leaves(item, leaf_type)),
        T::LargeListView(item) => T::LargeListView(with_leaves(item, leaf_type)),
        T::FixedSizeList(item, size) => T::FixedSizeList(with_leaves(item, leaf_type), *size),
        T::Map(entries, is_sorted) => T::Map(with_leaves(entries, leaf_type), *is_sorted),
        leaf => leaf_type(leaf),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// The timestamps, at any depth, that differ between the two readings, by their indices in their own arrays.
pub(super) fn rounded(micros: &ArrayData, nanos: &ArrayData) -> Vec<usize> {
    if micros.data_type() == nanos.data_type() {
        return Vec::new();
    }
    if !matches!(micros.data_type(), DataType::Timestamp(..)) {
        return micros.child_data().iter().zip(nanos.child_data()).flat_map(|(a, b)| rounded(a, b)).collect();
    }
    let (coarse, fine) = (micros.buffer::<i64>(0), nanos.buffer::<i64>(0));
    (0..micros.len())
        .filter(|&index| micros.is_valid(index) && coarse[index].wrapping_mul(1000) != fine[index])
        .collect()
}

/// The first reading, with the months of the second in its intervals. The result has the type `joined`.
pub(super) fn join(first: &ArrayData, second: &ArrayData, joined: &DataType) -> Result<ArrayData, ArrowError> {
    let children = match joined {
        _ if first.data_type() == joined => return Ok(first.clone()),
        DataType::Struct(fields) => fields.as_ref(),
        DataType::List(item) | DataType::Map(item, _) => std::slice::from_ref(item),
        _ => {
            let (rest, months) = (IntervalDayTimeArray::from(first.clone()), second.buffer::<i32>(0));
            let whole = rest.values().iter().zip(months).map(|(rest, &months)| {
                IntervalMonthDayNano::new(months, rest.days, i64::from(rest.milliseconds.cast_unsigned()) * 1_000_000)
            });
            return Ok(IntervalMonthDayNanoArray::try_new(whole.collect(), rest.nulls().cloned())?.into_data());
        }
    };
    let pairs = first.child_data().iter().zip(second.child_data()).zip(children);
    let children = pairs.map(|((first, second), field)| join(first, second, field.data_type()));
    first.clone().into_builder().data_type(joined.clone()).child_data(children.collect::<Result<_, _>>()?).build()
}
