//! INT96 timestamps, as Spark, Hive and Impala write them.
//!
//! No Arrow unit holds them all: nanoseconds wrap around after the year 2262, and microseconds drop three digits.
//! They are read in microseconds, and a second reading in nanoseconds shows which values lost digits.

use std::sync::Arc;

use fanfold::arrow::array::ArrayData;
use fanfold::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type;

/// The file's schema with its INT96 columns in microseconds, if it has any.
pub(super) fn schema_in_microseconds(native: &ArrowReaderMetadata) -> Option<SchemaRef> {
    let mut leaves = native.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
    let fields: Fields = native.schema().fields().iter().map(|field| in_microseconds(field, &mut leaves)).collect();
    (fields != *native.schema().fields()).then(|| Arc::new(Schema::new(fields)))
}

/// `leaves` gives the physical types in the order that the fields' leaves come.
fn in_microseconds(field: &FieldRef, leaves: &mut impl Iterator<Item = Type>) -> FieldRef {
    use DataType as T;
    let data_type = match field.data_type() {
        T::Struct(fields) => T::Struct(fields.iter().map(|field| in_microseconds(field, leaves)).collect()),
        T::List(item) => T::List(in_microseconds(item, leaves)),
        T::LargeList(item) => T::LargeList(in_microseconds(item, leaves)),
        T::ListView(item) => T::ListView(in_microseconds(item, leaves)),
        T::LargeListView(item) => T::LargeListView(in_microseconds(item, leaves)),
        T::FixedSizeList(item, size) => T::FixedSizeList(in_microseconds(item, leaves), *size),
        T::Map(entries, is_sorted) => T::Map(in_microseconds(entries, leaves), *is_sorted),
        leaf => match (leaves.next(), leaf) {
            (Some(Type::INT96), T::Timestamp(TimeUnit::Nanosecond, zone)) => {
                T::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            _ => leaf.clone(),
        },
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
