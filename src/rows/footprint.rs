//! How much memory a batch really keeps alive, and how to make that no more than its rows need.

use std::collections::HashSet;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, OffsetSizeTrait, RecordBatch, RecordBatchOptions, UInt32Array, make_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;

use crate::Result;

/// About what an array costs besides its buffers, which is most of what a tiny batch costs.
const ARRAY_OVERHEAD: usize = 256;
const VIEW_BYTES: usize = 16;

/// The bytes that these arrays keep alive. A shared allocation counts once, and whole.
pub(super) fn footprint<'a>(arrays: impl IntoIterator<Item = &'a ArrayRef>) -> usize {
    fn visit(data: &ArrayData, seen: &mut HashSet<usize>) -> usize {
        let buffers = data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer()));
        let unseen = buffers.filter(|buffer| seen.insert(buffer.data_ptr().addr().get()));
        let own: usize = unseen.map(|buffer| buffer.capacity().max(buffer.len())).sum();
        ARRAY_OVERHEAD + own + data.child_data().iter().map(|child| visit(child, seen)).sum::<usize>()
    }
    let mut seen = HashSet::new();
    arrays.into_iter().map(|array| visit(&array.to_data(), &mut seen)).sum()
}

/// Copies a batch's rows out of buffers that are much larger than they are, as those of a small slice are.
pub(super) fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    if !is_wasteful(batch.columns()) {
        return Ok(batch.clone());
    }
    let all = UInt32Array::from_iter_values(0..batch.num_rows() as u32);
    let columns = batch.columns().iter().map(|column| unshare(take(column, &all, None)?)).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}

/// About how many bytes each row takes.
pub(crate) fn row_sizes(batch: &RecordBatch) -> Vec<u32> {
    let mut sizes = vec![0_u32; batch.num_rows()];
    let mut add = |lengths: &mut dyn Iterator<Item = usize>| {
        for (size, length) in sizes.iter_mut().zip(lengths) {
            *size = size.saturating_add(u32::try_from(length).unwrap_or(u32::MAX));
        }
    };
    let mut even = 1;
    for column in batch.columns() {
        match column.data_type() {
            DataType::Utf8 => add(&mut column.as_string::<i32>().offsets().lengths()),
            DataType::LargeUtf8 => add(&mut column.as_string::<i64>().offsets().lengths()),
            DataType::Binary => add(&mut column.as_binary::<i32>().offsets().lengths()),
            DataType::LargeBinary => add(&mut column.as_binary::<i64>().offsets().lengths()),
            DataType::Utf8View => add(&mut column.as_string_view().lengths().map(|length| length as usize)),
            DataType::BinaryView => add(&mut column.as_binary_view().lengths().map(|length| length as usize)),
            _ => {
                even += used(column) / batch.num_rows().max(1);
                continue;
            }
        }
        even += VIEW_BYTES / 2;
    }
    add(&mut std::iter::repeat(even));
    sizes
}

fn is_wasteful(arrays: &[ArrayRef]) -> bool {
    // Builders double their buffers, so up to twice the need is ordinary.
    footprint(arrays) > arrays.iter().map(|array| 2 * used(array) + 4 * ARRAY_OVERHEAD).sum()
}

/// The bytes that a tight copy would take.
fn used(array: &dyn Array) -> usize {
    fn listed<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>, values: &dyn Array) -> usize {
        let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
        size_of_val(&offsets[..]) + used(&values.slice(start, end - start))
    }
    match array.data_type() {
        DataType::Utf8View => array.len() * VIEW_BYTES + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => array.len() * VIEW_BYTES + array.as_binary_view().total_buffer_bytes_used(),
        DataType::List(_) => listed(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        DataType::LargeList(_) => listed(array.as_list::<i64>().offsets(), array.as_list::<i64>().values()),
        DataType::Map(..) => listed(array.as_map().offsets(), array.as_map().entries()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| used(column)).sum(),
        DataType::Dictionary(..) => {
            let (keys, values) = (array.as_any_dictionary().keys(), array.as_any_dictionary().values());
            used(keys) + used(values) * keys.len().min(values.len()) / values.len().max(1)
        }
        _ => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

/// Frees an array from what `take` leaves shared with its input: the text behind views, and dictionaries.
fn unshare(array: ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => std::sync::Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => std::sync::Arc::new(array.as_binary_view().gc()),
        DataType::Dictionary(_, values) if is_wasteful(std::slice::from_ref(&array)) => {
            // Not every type of value can be packed again, and the array is still right as it is.
            cast(&array, values).and_then(|plain| cast(&plain, array.data_type())).unwrap_or(array)
        }
        DataType::List(_)
        | DataType::LargeList(_)
        | DataType::FixedSizeList(..)
        | DataType::Map(..)
        | DataType::Struct(_) => {
            let data = array.to_data();
            let children = data.child_data().iter().map(|child| Ok(unshare(make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{DictionaryArray, Int64Array, ListArray, StringArray, StringViewArray};
    use arrow::datatypes::{Field, Int32Type};

    use super::*;

    #[test]
    fn small_slice_of_any_layout_is_copied_out_of_its_big_buffers() {
        let texts: Vec<_> = (0..20_000).map(|number| format!("some text longer than a view {number}")).collect();
        let views: ArrayRef = Arc::new(StringViewArray::from_iter_values(&texts));
        let item = Arc::new(Field::new_list_field(DataType::Utf8View, true));
        let columns: [ArrayRef; 5] = [
            Arc::new(Int64Array::from_iter_values(0..20_000)),
            Arc::new(StringArray::from_iter_values(&texts)),
            Arc::new(texts.iter().map(String::as_str).collect::<DictionaryArray<Int32Type>>()),
            Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([2; 10_000]), views.clone(), None)),
            views,
        ];
        for column in columns {
            let slice = RecordBatch::try_from_iter([("column", column.slice(700, 3))]).unwrap();
            assert!(footprint(slice.columns()) > 100_000);
            let copy = compact(&slice).unwrap();
            assert_eq!(copy, slice);
            assert!(footprint(copy.columns()) < 20_000, "{}", column.data_type());
        }
    }
}
