//! A hash of rows that depends neither on the order of rows and columns, nor on how a library lays the values out.

use std::sync::Arc;

use fanfold::Result;
use fanfold::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use fanfold::arrow::compute::cast;
use fanfold::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit, UInt64Type, i256};
use fanfold::arrow::util::display::{ArrayFormatter, FormatOptions};
use twox_hash::XxHash3_64;

use crate::columnar::types::{plain, widen};

pub(super) fn sum_of_rows(batch: &RecordBatch) -> Result<u64> {
    let mut columns = Vec::from_iter(batch.schema_ref().fields().iter().map(|field| field.name()).zip(batch.columns()));
    columns.sort_by_key(|(name, _)| *name);
    let names = Vec::from_iter(columns.iter().map(|(name, _)| name.as_str())).join("\0");
    let mut hashes = vec![XxHash3_64::oneshot(names.as_bytes()); batch.num_rows()];
    columns.into_iter().try_for_each(|(_, column)| add_column(&mut hashes, column))?;
    Ok(hashes.into_iter().fold(0, u64::wrapping_add))
}

fn add_column(hashes: &mut [u64], column: &ArrayRef) -> Result<()> {
    use DataType as T;
    // A count of its unit, as one of the finest unit.
    let mut add_counts = |kind: &str, factor: i128| {
        let counts = cast(column, &T::Int64)?;
        let counts = counts.as_primitive::<Int64Type>().iter();
        add(hashes, kind, counts.map(|count| Some((i128::from(count?) * factor).to_le_bytes())));
        Ok(())
    };
    match column.data_type() {
        T::Utf8 => add(hashes, "text", column.as_string::<i32>().iter()),
        T::LargeUtf8 => add(hashes, "text", column.as_string::<i64>().iter()),
        T::Utf8View => add(hashes, "text", column.as_string_view().iter()),
        T::Binary => add(hashes, "bytes", column.as_binary::<i32>().iter()),
        T::Null => add(hashes, "", std::iter::repeat(None::<&str>)),
        T::Boolean => return add_counts("boolean", 1),
        T::Date32 => return add_counts("date", 1),
        T::Timestamp(unit, None) => return add_counts("timestamp", nanoseconds(unit)),
        T::Timestamp(unit, Some(_)) => return add_counts("timestamptz", nanoseconds(unit)),
        T::Time32(unit) | T::Time64(unit) => return add_counts("time", nanoseconds(unit)),
        T::Duration(unit) => return add_counts("duration", nanoseconds(unit)),
        T::UInt64 => {
            let numbers = column.as_primitive::<UInt64Type>().iter();
            add(hashes, "integer", numbers.map(|number| Some(i128::from(number?).to_le_bytes())));
        }
        integer if integer.is_integer() => return add_counts("integer", 1),
        T::Float32 | T::Float64 => {
            let numbers = cast(column, &T::Float64)?;
            add(
                hashes,
                "float",
                numbers.as_primitive::<Float64Type>().iter().map(|number| Some(number?.to_le_bytes())),
            );
        }
        T::Decimal128(_, scale) => {
            let numbers = column.as_primitive::<Decimal128Type>().iter();
            // At the finest scale, since pandas takes a column's scale from its values.
            let factor = i256::from_i128(10).wrapping_pow((38 - i32::from(*scale)).unsigned_abs());
            add(
                hashes,
                "decimal",
                numbers.map(|number| Some(i256::from_i128(number?).wrapping_mul(factor).to_le_bytes())),
            );
        }
        given if plain(given) != *given => add_column(hashes, &widen(column, &plain(given))?)?,
        T::List(_) => add_items(hashes, column, column.as_list::<i32>().values(), column.as_list::<i32>().offsets())?,
        T::Map(..) => {
            let entries: ArrayRef = Arc::new(column.as_map().entries().clone());
            add_items(hashes, column, &entries, column.as_map().offsets())?;
        }
        T::Struct(fields) => {
            let mut own = vec![0; column.len()];
            column.as_struct().columns().iter().try_for_each(|child| add_column(&mut own, child))?;
            let names = Vec::from_iter(fields.iter().map(|field| field.name().as_str())).join("\0");
            add(
                hashes,
                &names,
                own.iter().enumerate().map(|(row, hash)| column.is_valid(row).then(|| hash.to_le_bytes())),
            );
        }
        _ => {
            let texts = ArrayFormatter::try_new(column, &FormatOptions::new())?;
            add(
                hashes,
                "other",
                (0..column.len()).map(|row| column.is_valid(row).then(|| texts.value(row).to_string())),
            );
        }
    }
    Ok(())
}

fn add_items(hashes: &mut [u64], lists: &ArrayRef, items: &ArrayRef, offsets: &[i32]) -> Result<()> {
    let mut of_items = vec![0; items.len()];
    add_column(&mut of_items, items)?;
    let bytes = Vec::from_iter(of_items.into_iter().flat_map(u64::to_le_bytes));
    let list =
        |row: usize| lists.is_valid(row).then(|| &bytes[offsets[row] as usize * 8..offsets[row + 1] as usize * 8]);
    add(hashes, "list", (0..lists.len()).map(list));
    Ok(())
}

fn add(hashes: &mut [u64], kind: &str, values: impl Iterator<Item = Option<impl AsRef<[u8]>>>) {
    let kind = XxHash3_64::oneshot(kind.as_bytes());
    for (hash, value) in hashes.iter_mut().zip(values) {
        *hash = match value {
            Some(value) => XxHash3_64::oneshot_with_seed(*hash ^ kind, value.as_ref()),
            None => XxHash3_64::oneshot_with_seed(*hash, &[]),
        };
    }
}

fn nanoseconds(unit: &TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}
