//! One value in the form of Cassandra's protocol, unless its column would change it.

use std::collections::HashSet;
use std::net::IpAddr;

use fanfold::arrow::array::{Array, AsArray};
use fanfold::arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Decimal256Type, DurationMicrosecondType, DurationMillisecondType,
    DurationNanosecondType, DurationSecondType, Float64Type, Int64Type, IntervalMonthDayNanoType, Time64NanosecondType,
    TimeUnit, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType, TimestampSecondType, i256,
};
use uuid::Uuid;

use crate::types::CqlType;

const NANOS_PER_MILLI: i128 = 1_000_000;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// Why a value does not fit. It follows "the value".
pub(crate) type Misfit = &'static str;

pub(crate) const FINER_THAN_MILLIS: Misfit = "has digits below a millisecond, which Cassandra would drop";
const OUT_OF_RANGE: Misfit = "is out of its range";
const ROUNDED: Misfit = "would be rounded";
const OTHER_TYPE: Misfit = "is of another type";

/// Appends a cell. The array has a [normal](crate::types::normal) type that the column accepts.
pub(crate) fn put(column: &CqlType, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let start = out.len();
    out.extend_from_slice(&(-1_i32).to_be_bytes());
    if array.is_null(row) || array.data_type().is_null() {
        return Ok(());
    }
    put_value(column, array, row, out)?;
    let length = i32::try_from(out.len() - start - 4).map_err(|_| "is too large")?;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

fn put_value(column: &CqlType, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let text = || array.as_string_opt::<i32>().map(|texts| texts.value(row)).ok_or(OTHER_TYPE);
    let bytes = || array.as_binary_opt::<i32>().map(|bytes| bytes.value(row)).ok_or(OTHER_TYPE);
    match column {
        CqlType::Boolean => out.push(array.as_boolean_opt().ok_or(OTHER_TYPE)?.value(row).into()),
        CqlType::Tinyint => out.extend(integer::<i8>(array, row)?.to_be_bytes()),
        CqlType::Smallint => out.extend(integer::<i16>(array, row)?.to_be_bytes()),
        CqlType::Int => out.extend(integer::<i32>(array, row)?.to_be_bytes()),
        CqlType::Bigint => out.extend(integer::<i64>(array, row)?.to_be_bytes()),
        CqlType::Varint => put_varint(whole(array, row)?, out),
        CqlType::Decimal => {
            let (unscaled, scale) = exact(array, row)?;
            out.extend(i32::from(scale).to_be_bytes());
            put_varint(unscaled, out);
        }
        CqlType::Double => out.extend(double(array, row)?.to_be_bytes()),
        CqlType::Float => {
            let double = double(array, row)?;
            let float = Some(double as f32).filter(|float| f64::from(*float) == double || double.is_nan());
            out.extend(float.ok_or(ROUNDED)?.to_be_bytes());
        }
        CqlType::Ascii if !text()?.is_ascii() => return Err("is not ASCII"),
        CqlType::Ascii | CqlType::Text => out.extend_from_slice(text()?.as_bytes()),
        CqlType::Blob => out.extend_from_slice(bytes()?),
        CqlType::Inet => match text()?.parse().map_err(|_| "is no IP address")? {
            IpAddr::V4(address) => out.extend(address.octets()),
            IpAddr::V6(address) => out.extend(address.octets()),
        },
        CqlType::Uuid | CqlType::Timeuuid => {
            let id =
                text().map(Uuid::parse_str).or_else(|_| bytes().map(Uuid::from_slice))?.map_err(|_| "is no UUID")?;
            if *column == CqlType::Timeuuid && id.get_version_num() != 1 {
                return Err("is no UUID of version 1");
            }
            out.extend(id.as_bytes());
        }
        CqlType::Date => {
            let days: i32 = in_units(nanos(array, row)?, NANOS_PER_DAY, "has a time of day")?;
            out.extend((days.cast_unsigned() ^ (1 << 31)).to_be_bytes());
        }
        CqlType::Timestamp => {
            out.extend(in_units::<i64>(nanos(array, row)?, NANOS_PER_MILLI, FINER_THAN_MILLIS)?.to_be_bytes())
        }
        CqlType::Time => {
            let nanos = array.as_primitive_opt::<Time64NanosecondType>().ok_or(OTHER_TYPE)?.value(row);
            out.extend(
                Some(nanos)
                    .filter(|nanos| (0..NANOS_PER_DAY).contains(&(*nanos).into()))
                    .ok_or(OUT_OF_RANGE)?
                    .to_be_bytes(),
            );
        }
        CqlType::Duration => put_duration(array, row, out)?,
        CqlType::List(item) | CqlType::Set(item) => {
            let items = array.as_list_opt::<i32>().ok_or(OTHER_TYPE)?.value(row);
            put_collection(&[(item, &items)], matches!(column, CqlType::Set(_)), out)?;
        }
        CqlType::Map(key, value) => {
            let entries = array.as_map_opt().ok_or(OTHER_TYPE)?.value(row);
            put_collection(&[(key, entries.column(0)), (value, entries.column(1))], true, out)?;
        }
        CqlType::Record(_, fields) => {
            let record = array.as_struct_opt().ok_or(OTHER_TYPE)?;
            for (name, field) in fields {
                match record.column_by_name(name) {
                    Some(values) => put(field, values, row, out)?,
                    None => out.extend((-1_i32).to_be_bytes()),
                }
            }
        }
        CqlType::Counter | CqlType::Other(_) => return Err(OTHER_TYPE),
    }
    Ok(())
}

/// Each entry has one value of each part. Of those that are `distinct` by their first, Cassandra would keep only one.
fn put_collection(parts: &[(&CqlType, &dyn Array)], distinct: bool, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let (entries, mut seen) = (parts.first().map_or(0, |(_, values)| values.len()), HashSet::new());
    if parts.iter().any(|(_, values)| values.logical_null_count() > 0) {
        return Err("holds a null");
    }
    out.extend(i32::try_from(entries).map_err(|_| "is too large")?.to_be_bytes());
    for entry in 0..entries {
        for (place, (part, values)) in parts.iter().enumerate() {
            let start = out.len();
            put(part, *values, entry, out)?;
            if distinct && place == 0 && !seen.insert(out[start..].to_vec()) {
                return Err("holds an element or a key twice");
            }
            if distinct && place == 0 && out.len() - start > u16::MAX.into() {
                return Err("holds an element or a key of more than 64 KiB");
            }
        }
    }
    Ok(())
}

/// The unscaled value and the scale.
fn exact(array: &dyn Array, row: usize) -> Result<(i256, i8), Misfit> {
    Ok(match array.data_type() {
        DataType::Int64 => (array.as_primitive::<Int64Type>().value(row).into(), 0),
        DataType::Decimal128(_, scale) => (i256::from_i128(array.as_primitive::<Decimal128Type>().value(row)), *scale),
        DataType::Decimal256(_, scale) => (array.as_primitive::<Decimal256Type>().value(row), *scale),
        DataType::Float64 => match array.as_primitive::<Float64Type>().value(row) {
            float if float.fract() == 0.0 => (i256::from_i128(float as i128), 0),
            _ => return Err(ROUNDED),
        },
        _ => return Err(OTHER_TYPE),
    })
}

fn whole(array: &dyn Array, row: usize) -> Result<i256, Misfit> {
    let (unscaled, scale) = exact(array, row)?;
    let power = || i256::from(10).checked_pow(scale.unsigned_abs().into()).ok_or(OUT_OF_RANGE);
    match scale {
        0 => Ok(unscaled),
        ..0 => unscaled.checked_mul(power()?).ok_or(OUT_OF_RANGE),
        _ if unscaled % power()? == i256::ZERO => Ok(unscaled / power()?),
        _ => Err(ROUNDED),
    }
}

fn integer<T: TryFrom<i128>>(array: &dyn Array, row: usize) -> Result<T, Misfit> {
    whole(array, row)?.to_i128().and_then(|whole| whole.try_into().ok()).ok_or(OUT_OF_RANGE)
}

fn double(array: &dyn Array, row: usize) -> Result<f64, Misfit> {
    match array.as_primitive_opt::<Float64Type>() {
        Some(floats) => Ok(floats.value(row)),
        None => integer::<i128>(array, row)
            .and_then(|whole| Some(whole as f64).filter(|float| *float as i128 == whole).ok_or(ROUNDED)),
    }
}

/// In two's complement, with no more bytes than it needs, since keys are compared by their bytes.
fn put_varint(value: i256, out: &mut Vec<u8>) {
    let bytes = value.to_be_bytes();
    let spare = bytes.windows(2).take_while(|pair| matches!(pair, [0, 0..=0x7f] | [0xff, 0x80..=0xff])).count();
    out.extend_from_slice(&bytes[spare..]);
}

/// Since 1970, or in a duration.
fn nanos(array: &dyn Array, row: usize) -> Result<i128, Misfit> {
    use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
    let (count, unit) = match array.data_type() {
        DataType::Date32 => (array.as_primitive::<Date32Type>().value(row).into(), NANOS_PER_DAY),
        DataType::Timestamp(Second, _) => (array.as_primitive::<TimestampSecondType>().value(row), 1_000_000_000),
        DataType::Timestamp(Millisecond, _) => (array.as_primitive::<TimestampMillisecondType>().value(row), 1_000_000),
        DataType::Timestamp(Microsecond, _) => (array.as_primitive::<TimestampMicrosecondType>().value(row), 1_000),
        DataType::Timestamp(Nanosecond, _) => (array.as_primitive::<TimestampNanosecondType>().value(row), 1),
        DataType::Duration(Second) => (array.as_primitive::<DurationSecondType>().value(row), 1_000_000_000),
        DataType::Duration(Millisecond) => (array.as_primitive::<DurationMillisecondType>().value(row), 1_000_000),
        DataType::Duration(Microsecond) => (array.as_primitive::<DurationMicrosecondType>().value(row), 1_000),
        DataType::Duration(Nanosecond) => (array.as_primitive::<DurationNanosecondType>().value(row), 1),
        _ => return Err(OTHER_TYPE),
    };
    Ok(i128::from(count) * unit)
}

fn in_units<T: TryFrom<i128>>(nanos: i128, unit: i128, has_rest: Misfit) -> Result<T, Misfit> {
    if nanos % unit == 0 { (nanos / unit).try_into().map_err(|_| OUT_OF_RANGE) } else { Err(has_rest) }
}

/// Months, days and nanoseconds, each zigzag-encoded after as many one bits as it has further bytes.
fn put_duration(array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let parts: [i64; 3] =
        match array.as_primitive_opt::<IntervalMonthDayNanoType>().map(|intervals| intervals.value(row)) {
            Some(interval) => [interval.months.into(), interval.days.into(), interval.nanoseconds],
            None => [0, 0, in_units(nanos(array, row)?, 1, OUT_OF_RANGE)?],
        };
    if parts.iter().any(|part| *part < 0) && parts.iter().any(|part| *part > 0) {
        return Err("has parts of different signs");
    }
    for part in parts {
        let zigzag = ((part << 1) ^ (part >> 63)).cast_unsigned();
        let further = ((63 - (zigzag | 1).leading_zeros() as usize) / 7).min(8);
        let start = out.len();
        out.extend_from_slice(&u128::from(zigzag).to_be_bytes()[15 - further..]);
        out[start] |= (0xff00_u16 >> further) as u8;
    }
    Ok(())
}
