//! Columns whose values PostgreSQL takes as they are, which one look at the whole batch shows.

use fanfold::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use fanfold::arrow::buffer::ScalarBuffer;
use fanfold::arrow::datatypes::{DataType, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType};

use super::postgres::{EPOCH_DAYS, FIRST_DAY, MAX_FIELD_BYTES, fixed};
use super::value::SECONDS_PER_DAY;
use crate::target::Column;
use crate::types::ColumnType;

const MICROS_PER_DAY: i64 = SECONDS_PER_DAY * 1_000_000;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;
const FIRST_MICROS: i64 = EPOCH_MICROS + FIRST_DAY as i64 * MICROS_PER_DAY;
/// A text up to this long is copied with what follows it and then cut, which needs no call.
const SHORT: usize = 32;

pub(super) enum Unchanged {
    Int32(ScalarBuffer<i32>),
    /// With what to subtract from each.
    Int64(ScalarBuffer<i64>, i64),
    Text(StringArray),
}

impl Unchanged {
    /// `None` leaves each value to be checked by itself.
    pub(super) fn of(array: &ArrayRef, column: &Column) -> Option<Self> {
        let has_nulls = array.null_count() > 0;
        match (array.data_type(), &column.holds) {
            (DataType::Utf8, ColumnType::Text { max_chars: None, max_bytes: None, trims_spaces: false }) => {
                let texts = array.as_string::<i32>();
                let offsets = texts.value_offsets();
                let bytes = &texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize];
                let has_nul = bytes.iter().fold(false, |found, &byte| found | (byte == 0));
                let fits = !has_nul && bytes.len() <= MAX_FIELD_BYTES && (column.nullable || !has_nulls);
                fits.then(|| Self::Text(texts.clone()))
            }
            _ if has_nulls => None,
            (DataType::Int32, ColumnType::Integer { min: -0x8000_0000, max: 0x7fff_ffff }) => {
                Some(Self::Int32(array.as_primitive::<Int32Type>().values().clone()))
            }
            (DataType::Int64, ColumnType::Integer { min: i64::MIN, max: 0x7fff_ffff_ffff_ffff }) => {
                Some(Self::Int64(array.as_primitive::<Int64Type>().values().clone(), 0))
            }
            (DataType::Timestamp(TimeUnit::Microsecond, _), ColumnType::Timestamp { digits: 6, .. }) => {
                let micros = array.as_primitive::<TimestampMicrosecondType>().values();
                micros.iter().all(|&micros| micros >= FIRST_MICROS).then(|| Self::Int64(micros.clone(), EPOCH_MICROS))
            }
            _ => None,
        }
    }

    /// Appends a value's length and bytes.
    #[inline(always)]
    pub(super) fn put(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Int32(values) => fixed(values[row].to_be_bytes(), out),
            Self::Int64(values, origin) => fixed((values[row] - origin).to_be_bytes(), out),
            Self::Text(texts) if texts.is_null(row) => out.extend_from_slice(&(-1_i32).to_be_bytes()),
            Self::Text(texts) => {
                let offsets = texts.value_offsets();
                let (from, length) = (&texts.value_data()[offsets[row] as usize..], offsets[row + 1] - offsets[row]);
                out.extend_from_slice(&length.to_be_bytes());
                let (length, start) = (length as usize, out.len());
                match from.first_chunk::<SHORT>() {
                    Some(from) if length <= SHORT => out.extend_from_slice(from),
                    _ => out.extend_from_slice(&from[..length]),
                }
                out.truncate(start + length);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fanfold::arrow::array::{Int32Array, Int64Array, TimestampMicrosecondArray};

    use super::super::fit::Scratch;
    use super::super::postgres;
    use super::super::reader::Reader;
    use super::*;
    use crate::types::Zone;

    #[test]
    fn only_columns_that_need_no_check_are_taken_and_give_the_usual_bytes() {
        let text = ColumnType::Text { max_chars: None, max_bytes: None, trims_spaces: false };
        let int = ColumnType::Integer { min: i32::MIN.into(), max: i32::MAX as u64 };
        let bigint = ColumnType::Integer { min: i64::MIN, max: i64::MAX as u64 };
        let timestamp = ColumnType::Timestamp { digits: 6, zone: Zone::Without };
        let long = "é".repeat(17);
        let texts = StringArray::from(vec![Some("\0"), Some("a"), None, Some(""), Some(long.as_str()), Some("z")]);
        let times = TimestampMicrosecondArray::from(vec![FIRST_MICROS - 1, FIRST_MICROS, -1, i64::MAX]);
        let cases: [(ArrayRef, &ColumnType, bool, bool); 9] = [
            (Arc::new(texts.slice(1, 5)), &text, true, true),
            (Arc::new(texts.slice(1, 5)), &text, false, false),
            (Arc::new(texts), &text, true, false),
            (Arc::new(times.slice(1, 3)), &timestamp, true, true),
            (Arc::new(times), &timestamp, true, false),
            (Arc::new(Int32Array::from(vec![i32::MIN, i32::MAX])), &int, false, true),
            (Arc::new(Int32Array::from(vec![Some(1), None])), &int, true, false),
            (Arc::new(Int64Array::from(vec![i64::MIN, i64::MAX])), &bigint, true, true),
            (Arc::new(Int64Array::from(vec![1])), &int, true, false),
        ];
        for (array, holds, nullable, is_taken) in cases {
            let column = Column { name: String::new(), declared: String::new(), holds: holds.clone(), nullable };
            let unchanged = Unchanged::of(&array, &column);
            assert_eq!(unchanged.is_some(), is_taken, "{array:?}");
            let Some(unchanged) = unchanged else { continue };
            let (reader, mut fast, mut usual) = (Reader::new(&array, holds).unwrap(), Vec::new(), Vec::new());
            for row in 0..array.len() {
                unchanged.put(row, &mut fast);
                postgres::put(reader.get(row), holds, &mut Scratch::default(), &mut usual).unwrap();
            }
            assert_eq!(fast, usual, "{array:?}");
        }
    }
}
