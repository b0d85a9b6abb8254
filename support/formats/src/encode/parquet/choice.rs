//! How each column is stored in Parquet.

use std::collections::HashSet;

use fanfold::Result;
use fanfold::arrow::array::{ArrayRef, RecordBatch};
use fanfold::arrow::datatypes::{DataType, FieldRef, Schema};
use fanfold::arrow::row::{RowConverter, SortField};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::Encoding;
use parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder};
use parquet::schema::types::ColumnPath;

pub(super) const SAMPLE_ROWS: usize = 4096;
/// Fewer rows say little about a column, and make a small dictionary anyway.
pub(super) const ENOUGH_ROWS: usize = 1024;
/// In a full sample, this share of distinct values points to some 20,000 of them, or more.
const MOSTLY_DISTINCT: f64 = 0.9;
/// Nobody filters by the range of values that are longer than this on average.
const PROSE_BYTES: usize = 64;
/// The crate's dictionary takes 40 KiB before its first value, so a wider table has them for text alone.
const MOST_DICTIONARIES: usize = 500;

pub(in crate::encode) fn can_store(field: &FieldRef) -> bool {
    survives(field.data_type()) && ArrowSchemaConverter::new().convert(&Schema::new([field.clone()])).is_ok()
}

fn survives(data_type: &DataType) -> bool {
    match data_type {
        // Parquet's intervals have no sign and no nanoseconds.
        DataType::Interval(_) | DataType::Union(..) => false,
        DataType::List(inner) | DataType::FixedSizeList(inner, _) | DataType::Map(inner, _) => {
            survives(inner.data_type())
        }
        DataType::Struct(fields) => fields.iter().all(|field| survives(field.data_type())),
        _ => true,
    }
}

/// Turns the dictionary off where it would be hashed and then outgrown. Whole numbers then get the delta encoding.
pub(super) fn choose_encodings(
    mut properties: WriterPropertiesBuilder,
    sample: &RecordBatch,
) -> Result<WriterPropertiesBuilder> {
    let sample = sample.slice(0, sample.num_rows().min(SAMPLE_ROWS));
    for (field, column) in sample.schema_ref().fields().iter().zip(sample.columns()) {
        let is_one_of_many = sample.num_columns() > MOST_DICTIONARIES && field.data_type().is_primitive();
        if field.data_type().is_nested() || !(is_one_of_many || is_mostly_distinct(column)?) {
            continue;
        }
        let path = ColumnPath::new(vec![field.name().clone()]);
        properties = properties.set_column_dictionary_enabled(path.clone(), false);
        if is_stored_as_integer(field.data_type()) {
            properties = properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
        } else if column.to_data().get_slice_memory_size()? / column.len().max(1) > PROSE_BYTES {
            properties = properties.set_column_statistics_enabled(path, EnabledStatistics::None);
        }
    }
    Ok(properties)
}

fn is_mostly_distinct(column: &ArrayRef) -> Result<bool> {
    if column.len() < ENOUGH_ROWS {
        return Ok(false);
    }
    let values = column.len() - column.logical_null_count();
    let converter = RowConverter::new(vec![SortField::new(column.data_type().clone())])?;
    let rows = converter.convert_columns(std::slice::from_ref(column))?;
    let distinct = rows.iter().collect::<HashSet<_>>().len();
    Ok(values >= ENOUGH_ROWS / 2 && distinct as f64 > values as f64 * MOSTLY_DISTINCT)
}

/// Unsigned and narrow types are left out, since not every reader takes them in the delta encoding.
fn is_stored_as_integer(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Int32 | Int64 | Date32 | Timestamp(..) | Time64(_) | Decimal128(..=18, _))
}
