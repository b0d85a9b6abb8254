//! A hash of rows that depends neither on their order nor on how a library lays them out.

use fanfold::Result;
use fanfold::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use fanfold::arrow::compute::cast;
use fanfold::arrow::datatypes::DataType;
use fanfold::arrow::util::display::{ArrayFormatter, FormatOptions};
use twox_hash::XxHash3_64;

use crate::columnar::types::{plain, widen};

pub(super) fn sum_of_rows(batch: &RecordBatch) -> Result<u64> {
    let mut hashes = vec![0; batch.num_rows()];
    batch.columns().iter().try_for_each(|column| add_column(&mut hashes, column))?;
    Ok(hashes.into_iter().fold(0, u64::wrapping_add))
}

fn add_column(hashes: &mut [u64], column: &ArrayRef) -> Result<()> {
    match (column.data_type(), column.data_type().primitive_width()) {
        (DataType::Utf8, _) => add(hashes, column.as_string::<i32>().iter()),
        (DataType::LargeUtf8, _) => add(hashes, column.as_string::<i64>().iter()),
        (DataType::Utf8View, _) => add(hashes, column.as_string_view().iter()),
        (DataType::Binary, _) => add(hashes, column.as_binary::<i32>().iter()),
        (DataType::Boolean, _) => add_column(hashes, &cast(column, &DataType::UInt8)?)?,
        (given, _) if plain(given) != *given => add_column(hashes, &widen(column, &plain(given))?)?,
        (_, Some(width)) => {
            let data = column.to_data();
            let values = data.buffers()[0][data.offset() * width..].chunks_exact(width);
            add(hashes, values.zip(0..data.len()).map(|(value, row)| data.is_valid(row).then_some(value)));
        }
        (_, None) => {
            let texts = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("\0"))?;
            add(hashes, (0..column.len()).map(|row| Some(texts.value(row).to_string())));
        }
    }
    Ok(())
}

fn add(hashes: &mut [u64], values: impl Iterator<Item = Option<impl AsRef<[u8]>>>) {
    for (hash, value) in hashes.iter_mut().zip(values) {
        *hash = match value {
            Some(value) => XxHash3_64::oneshot_with_seed(*hash, value.as_ref()),
            None => XxHash3_64::oneshot_with_seed(!*hash, &[]),
        };
    }
}
