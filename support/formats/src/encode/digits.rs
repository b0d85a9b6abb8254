//! The commonest numbers and times as text, spelled as Arrow spells them and several times as fast.

use chrono::{Datelike, NaiveDate};
use fanfold::arrow::array::{Array, AsArray};
use fanfold::arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};

const MICROS_PER_DAY: i64 = 86_400_000_000;

pub(super) enum Digits<'a> {
    Int(&'a [i32]),
    BigInt(&'a [i64]),
    /// With its scale.
    Decimal(&'a [i128], usize),
    Date(&'a [i32]),
    /// With its suffix.
    Timestamp(&'a [i64], &'static [u8]),
}

impl<'a> Digits<'a> {
    pub(super) fn of(array: &'a dyn Array) -> Option<Self> {
        Some(match array.data_type() {
            DataType::Int32 => Self::Int(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Self::BigInt(array.as_primitive::<Int64Type>().values()),
            DataType::Decimal128(_, scale) => {
                Self::Decimal(array.as_primitive::<Decimal128Type>().values(), usize::try_from(*scale).ok()?)
            }
            DataType::Date32 => Self::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                let suffix: &[u8] = zone.as_deref().map_or(Some(&b""[..]), |zone| (zone == "UTC").then_some(b"Z"))?;
                Self::Timestamp(array.as_primitive::<TimestampMicrosecondType>().values(), suffix)
            }
            _ => return None,
        })
    }

    /// Writes nothing for an unusual value, which is left to Arrow.
    #[inline]
    pub(super) fn write(&self, row: usize, out: &mut Vec<u8>) -> Option<()> {
        let mut buffer = itoa::Buffer::new();
        match *self {
            Self::Int(values) => out.extend_from_slice(buffer.format(values[row]).as_bytes()),
            Self::BigInt(values) => out.extend_from_slice(buffer.format(values[row]).as_bytes()),
            Self::Decimal(values, scale) => {
                let digits = buffer.format(u64::try_from(values[row].unsigned_abs()).ok()?).as_bytes();
                let (whole, places) = digits.split_at(digits.len().saturating_sub(scale));
                out.extend((values[row] < 0).then_some(b'-'));
                out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
                out.extend((scale > 0).then_some(b'.'));
                out.resize(out.len() + scale - places.len(), b'0');
                out.extend_from_slice(places);
            }
            Self::Date(values) => out.extend_from_slice(&date(values[row])?),
            Self::Timestamp(values, suffix) => {
                out.extend_from_slice(&date(values[row].div_euclid(MICROS_PER_DAY) as i32)?);
                let micros = values[row].rem_euclid(MICROS_PER_DAY);
                let (seconds, fraction) = ((micros / 1_000_000) as u32, (micros % 1_000_000) as u32);
                let ([h, hh], [m, mm], [s, ss]) = (pair(seconds / 3600), pair(seconds / 60 % 60), pair(seconds % 60));
                out.extend_from_slice(&[b'T', h, hh, b':', m, mm, b':', s, ss]);
                if fraction > 0 {
                    let places = [pair(fraction / 10_000), pair(fraction / 100 % 100), pair(fraction % 100)];
                    out.push(b'.');
                    out.extend_from_slice(&places.as_flattened()[..if fraction % 1000 == 0 { 3 } else { 6 }]);
                }
                out.extend(suffix.first());
            }
        }
        Some(())
    }
}

fn date(days: i32) -> Option<[u8; 10]> {
    let date = NaiveDate::from_epoch_days(days)?;
    let year = u32::try_from(date.year()).ok().filter(|year| *year < 10_000)?;
    let ([c, cc], [y, yy], [m, mm], [d, dd]) =
        (pair(year / 100), pair(year % 100), pair(date.month()), pair(date.day()));
    Some([c, cc, y, yy, b'-', m, mm, b'-', d, dd])
}

fn pair(number: u32) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

#[cfg(test)]
mod tests {
    use fanfold::arrow::array::Int64Array;
    use fanfold::arrow::compute::cast;
    use fanfold::arrow::util::display::array_value_to_string;

    use super::*;

    #[test]
    fn every_value_is_spelled_as_arrow_spells_it() {
        let sizes =
            (0..63).flat_map(|bits| [1, 3, 1000].map(|factor| (0x5a3c_96e1_7b42_d8f5_i64 >> bits) / factor * factor));
        let numbers = Int64Array::from_iter_values(
            sizes.chain([0, 1, 10, 1_000_000, 253_402_300_800_000_000]).flat_map(|n| [n, -n]),
        );
        let ints = cast(&numbers, &DataType::Int32).unwrap();
        let mut arrays = vec![cast(&ints, &DataType::Date32).unwrap(), ints, cast(&numbers, &DataType::Int64).unwrap()];
        arrays.extend(
            [None, Some("UTC".into())]
                .map(|zone| cast(&numbers, &DataType::Timestamp(TimeUnit::Microsecond, zone)).unwrap()),
        );
        for scale in [0, 2, 19, 30] {
            let decimals = numbers.unary::<_, Decimal128Type>(i128::from).with_precision_and_scale(38, scale).unwrap();
            arrays.push(std::sync::Arc::new(decimals));
        }
        for array in arrays {
            let (digits, mut written) = (Digits::of(&array).unwrap(), 0);
            for row in (0..array.len()).filter(|row| array.is_valid(*row)) {
                let mut text = Vec::new();
                let expected = digits.write(row, &mut text).map(|()| array_value_to_string(&array, row).unwrap());
                written += usize::from(expected.is_some());
                assert_eq!(String::from_utf8(text).unwrap(), expected.unwrap_or_default());
            }
            assert!(written > 100, "{}", array.data_type());
        }
    }
}
