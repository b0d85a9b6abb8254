//! Copies picked rows into new columns.
//!
//! Arrow's kernels branch on each text's length, so the cache misses of one value wait for those of the last. Here a short
//! value is copied with what follows it, which the next one overwrites.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute;
use arrow::error::ArrowError;

use crate::{Error, Result};

const SHORT: usize = 32;

/// The picked rows of some batches of one schema. A pick is a batch and a row in it.
///
/// # Panics
///
/// If a pick is out of range.
pub fn interleave_batches(batches: &[&RecordBatch], picks: &[(usize, usize)]) -> Result<RecordBatch> {
    let schema = batches.first().ok_or_else(|| Error::invalid("there are no batches to pick rows from"))?.schema();
    let column = |index| interleave(&Vec::from_iter(batches.iter().map(|batch| &**batch.column(index))), picks);
    let columns = (0..schema.fields().len()).map(column).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(picks.len()));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

pub(super) fn interleave(arrays: &[&dyn Array], picks: &[(usize, usize)]) -> Result<ArrayRef, ArrowError> {
    let texts: Option<Vec<_>> = arrays.iter().map(|array| array.as_string_opt()).collect();
    let gathered = texts.and_then(|texts| gather_texts(&texts, picks.len(), |row| picks[row]));
    gathered.map_or_else(|| compute::interleave(arrays, picks), Ok)
}

pub(super) fn take(array: &dyn Array, indices: &UInt32Array) -> Result<ArrayRef, ArrowError> {
    let (text, rows) = (array.as_string_opt().filter(|_| indices.null_count() == 0), &indices.values()[..]);
    let gathered = text.and_then(|text| gather_texts(&[text], rows.len(), |row| (0, rows[row] as usize)));
    gathered.map_or_else(|| compute::take(array, indices, None), Ok)
}

/// `None` if the text is too long for one array.
fn gather_texts(arrays: &[&StringArray], rows: usize, pick: impl Fn(usize) -> (usize, usize)) -> Option<ArrayRef> {
    let parts = Vec::from_iter(arrays.iter().map(|array| (array.value_offsets(), array.value_data())));
    let values = Vec::from_iter((0..rows).map(&pick).map(|(array, row)| {
        let (offsets, text) = parts[array];
        (&text[offsets[row] as usize..], (offsets[row + 1] - offsets[row]) as usize)
    }));
    let total = values.iter().map(|(_, length)| length).sum::<usize>();
    i32::try_from(total).ok()?;

    let (mut offsets, mut bytes, mut end) = (vec![0; rows + 1], vec![0; total + SHORT], 0);
    for (&(from, length), offset) in values.iter().zip(&mut offsets[1..]) {
        match (from.first_chunk::<SHORT>(), bytes[end..].first_chunk_mut()) {
            (Some(from), Some(to)) if length <= SHORT => *to = *from,
            _ => copy_exactly(&from[..length], &mut bytes[end..]),
        }
        end += length;
        *offset = end as i32;
    }
    bytes.truncate(total);
    let is_valid = |row| Some(pick(row)).is_some_and(|(array, row)| arrays[array].is_valid(row));
    let has_nulls = arrays.iter().any(|array| array.null_count() > 0);
    let nulls = has_nulls.then(|| NullBuffer::new(BooleanBuffer::collect_bool(rows, is_valid)));
    // SAFETY: there is an offset and a validity for each row, the offsets rise to the length of the bytes, and each row's
    // bytes are a whole value of a `StringArray`.
    #[expect(unsafe_code, reason = "checking the UTF-8 again would cost more than the copy")]
    let array = unsafe { StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets.into()), bytes.into(), nulls) };
    Some(Arc::new(array))
}

#[inline(never)]
fn copy_exactly(value: &[u8], to: &mut [u8]) {
    to[..value.len()].copy_from_slice(value);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_of_any_length_are_picked_as_arrow_picks_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut array = |has_nulls: bool| {
            let text = |_| {
                (!has_nulls || random.bool()).then(|| "é".repeat(random.usize(..20)) + &"x".repeat(random.usize(..2)))
            };
            StringArray::from_iter((0..60).map(text)).slice(3, 57)
        };
        let arrays: [&dyn Array; 2] = [&array(false), &array(true)];
        let picks = Vec::from_iter((0..500).map(|_| (random.usize(..2), random.usize(..57))));
        let own = interleave(&arrays, &picks).unwrap();
        own.to_data().validate_full().unwrap();
        assert_eq!(&own, &compute::interleave(&arrays, &picks).unwrap());
        for indices in [picks.iter().map(|(_, row)| *row as u32).collect(), UInt32Array::from(vec![None, Some(56)])] {
            assert_eq!(&take(arrays[1], &indices).unwrap(), &compute::take(arrays[1], &indices, None).unwrap());
        }
    }
}
