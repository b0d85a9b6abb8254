//! The fields of PostgreSQL's binary COPY.

use super::fit::{Mismatch, Scratch, fit};
use super::number::Number;
use super::value::{SECONDS_PER_DAY, Value};
use crate::types::{ColumnType, JsonStorage};

/// PostgreSQL counts from 2000, and from 4714 BC at the earliest.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const FIRST_DAY: i32 = -2_451_545;
pub(super) const MAX_FIELD_BYTES: usize = (1 << 30) - 1;

/// Appends a value's length and bytes.
#[inline(always)]
pub(super) fn put(
    value: Value<'_>,
    column: &ColumnType,
    scratch: &mut Scratch,
    out: &mut Vec<u8>,
) -> Result<(), Mismatch> {
    if let (Value::List { .. }, ColumnType::Array { element_oid, element }) = (value, column) {
        return put_array(value, *element_oid, element, scratch, out);
    }
    if let (Value::Decimal(unscaled, scale), ColumnType::Decimal { limits }) = (value, column)
        && put_short_decimal(unscaled, scale, *limits, out).is_some()
    {
        return Ok(());
    }
    match fit(value, column, scratch)? {
        Value::Null => out.extend_from_slice(&(-1_i32).to_be_bytes()),
        Value::Boolean(value) => fixed([value.into()], out),
        Value::Integer(value) => match column {
            ColumnType::Integer { max: ..=0x7fff, .. } => fixed((value as i16).to_be_bytes(), out),
            ColumnType::Integer { max: ..=0xffff_ffff, .. } => fixed((value as i32).to_be_bytes(), out),
            _ => fixed(value.to_be_bytes(), out),
        },
        Value::Number(number) => put_numeric(number, out),
        Value::Double(special) if matches!(column, ColumnType::Decimal { .. }) => {
            let sign = if special.is_nan() { 0xc0 } else { 0xd0 + 0x20 * u8::from(special < 0.0) };
            fixed([0, 0, 0, 0, sign, 0, 0, 0], out);
        }
        Value::Real(value) => fixed(value.to_be_bytes(), out),
        Value::Double(value) => fixed(value.to_be_bytes(), out),
        Value::Text(text) if text.as_bytes().contains(&0) => return Err(Mismatch::Nul),
        Value::Text(text) => {
            let is_jsonb = matches!(column, ColumnType::Json { storage: JsonStorage::Jsonb });
            if is_jsonb && text.contains("\\u0000") && text.replace("\\\\", "").contains("\\u0000") {
                return Err(Mismatch::Nul);
            }
            out.extend_from_slice(&length(text.len() + usize::from(is_jsonb))?);
            if is_jsonb {
                // The version of the format.
                out.push(1);
            }
            out.extend_from_slice(text.as_bytes());
        }
        Value::Bytes(bytes) => {
            out.extend_from_slice(&length(bytes.len())?);
            out.extend_from_slice(bytes);
        }
        Value::Uuid(bytes) => fixed(bytes, out),
        Value::Date(days) => {
            let days = days.checked_sub(EPOCH_DAYS).filter(|days| *days >= FIRST_DAY).ok_or(Mismatch::OutOfRange)?;
            fixed(days.to_be_bytes(), out);
        }
        Value::Time(nanos) => fixed((nanos / 1000).to_be_bytes(), out),
        Value::Timestamp { seconds, nanos, .. } => {
            let seconds = seconds.saturating_sub(i64::from(EPOCH_DAYS) * SECONDS_PER_DAY);
            if seconds < i64::from(FIRST_DAY) * SECONDS_PER_DAY {
                return Err(Mismatch::OutOfRange);
            }
            fixed(micros(seconds, nanos.into())?.to_be_bytes(), out);
        }
        Value::Interval { months, days, seconds, nanos } => {
            out.extend_from_slice(&length(16)?);
            out.extend_from_slice(&micros(seconds, nanos.into())?.to_be_bytes());
            out.extend_from_slice(&days.to_be_bytes());
            out.extend_from_slice(&months.to_be_bytes());
        }
        Value::Decimal(..) | Value::Digits(_) | Value::List { .. } => return Err(Mismatch::Invalid),
    }
    Ok(())
}

#[inline(always)]
pub(super) fn fixed<const N: usize>(bytes: [u8; N], out: &mut Vec<u8>) {
    out.extend_from_slice(&(N as u32).to_be_bytes());
    out.extend_from_slice(&bytes);
}

fn length(bytes: usize) -> Result<[u8; 4], Mismatch> {
    if bytes <= MAX_FIELD_BYTES { Ok((bytes as u32).to_be_bytes()) } else { Err(Mismatch::Cut) }
}

/// The largest value would read as infinity.
fn micros(seconds: i64, nanos: i64) -> Result<i64, Mismatch> {
    let micros = seconds.checked_mul(1_000_000).and_then(|micros| micros.checked_add(nanos / 1000));
    micros.filter(|micros| *micros < i64::MAX).ok_or(Mismatch::OutOfRange)
}

/// The count of base-10,000 digits, the power of the first, the sign and the scale; then those digits.
fn put_numeric(number: &Number, out: &mut Vec<u8>) {
    let (first, last) = ((number.point - 1).div_euclid(4), (-number.places()).div_euclid(4));
    let (count, weight) = if number.is_zero() { (0, 0) } else { (first - last + 1, first) };
    out.extend_from_slice(&(8 + 2 * count).to_be_bytes());
    for word in [count, weight, if number.is_negative { 0x4000 } else { 0 }, number.scale] {
        out.extend_from_slice(&(word as i16).to_be_bytes());
    }
    for group in (weight - count + 1..=weight).rev() {
        let digit = (0..4).rev().fold(0, |sum, place| sum * 10 + u16::from(number.digit(group * 4 + place)));
        out.extend_from_slice(&digit.to_be_bytes());
    }
}

/// Does what [`fit`] and [`put_numeric`] would, without going through text, for up to 16 digits that plainly fit.
#[inline]
fn put_short_decimal(unscaled: i128, scale: i8, limits: Option<(i32, i32)>, out: &mut Vec<u8>) -> Option<()> {
    let magnitude = u64::try_from(unscaled.unsigned_abs()).ok()?;
    let (places, digits) = (u32::try_from(scale).ok()?, magnitude.checked_ilog10()? as i32 + 1);
    let (precision, shown) = limits.unwrap_or((digits, scale.into()));
    if digits > 16 || shown < scale.into() || digits - i32::from(scale) > precision - shown {
        return None;
    }
    // The point must fall between two base-10,000 digits.
    let mut rest = magnitude * [1, 1000, 100, 10][places as usize % 4];
    let mut lowest = -(places.div_ceil(4) as i16);
    while rest.is_multiple_of(10_000) {
        (rest, lowest) = (rest / 10_000, lowest + 1);
    }
    let count = rest.ilog10() as usize / 4 + 1;
    let sign = if unscaled < 0 { 0x4000 } else { 0 };
    let mut words =
        [0, 8 + 2 * count as i16, count as i16, lowest + count as i16 - 1, sign, shown as i16, 0, 0, 0, 0, 0];
    for word in words[6..6 + count].iter_mut().rev() {
        (*word, rest) = ((rest % 10_000) as i16, rest / 10_000);
    }
    let end = out.len() + 2 * (6 + count);
    out.extend_from_slice(words.map(i16::to_be_bytes).as_flattened());
    out.truncate(end);
    Some(())
}

#[inline(never)]
fn put_array(
    list: Value<'_>,
    oid: u32,
    element: &ColumnType,
    scratch: &mut Scratch,
    out: &mut Vec<u8>,
) -> Result<(), Mismatch> {
    let Value::List { elements, start, end } = list else { return Err(Mismatch::Invalid) };
    let field = out.len();
    let has_nulls = (start..end).any(|index| matches!(elements.get(index), Value::Null));
    // The field's length, filled in below; one dimension; and that dimension's length and first index.
    for word in [0, 1, has_nulls.into(), oid, (end - start) as u32, 1] {
        out.extend_from_slice(&u32::to_be_bytes(word));
    }
    (start..end).try_for_each(|index| put(elements.get(index), element, scratch, out))?;
    let bytes = length(out.len() - field - 4)?;
    out[field..field + 4].copy_from_slice(&bytes);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_decimals_are_encoded_and_refused_as_any_other() {
        let (mut random, mut scratch, mut taken) = (fastrand::Rng::with_seed(1), Scratch::default(), 0);
        for _ in 0..20_000 {
            let limit = 10_i128.pow(random.u32(..18));
            let unscaled = random.i128(-limit..=limit) * 10_i128.pow(random.u32(..9));
            let scale = random.i8(-2..20);
            let limits = random.bool().then(|| (random.i32(1..24), i32::from(scale) + random.i32(-1..4)));
            let (mut short, mut general) = (Vec::new(), Vec::new());
            if put_short_decimal(unscaled, scale, limits, &mut short).is_some() {
                match fit(Value::Decimal(unscaled, scale), &ColumnType::Decimal { limits }, &mut scratch) {
                    Ok(Value::Number(number)) => put_numeric(number, &mut general),
                    _ => panic!("{unscaled} of scale {scale} does not fit {limits:?}"),
                }
                taken += 1;
            }
            assert_eq!(short, general, "{unscaled} of scale {scale} in {limits:?}");
        }
        assert!(taken > 5_000, "{taken}");
    }
}
