//! Converts a value to its column's type, unless that would change it.
//!
//! A decimal and a float count as the same number when the float's shortest text is that decimal: `0.1` goes either
//! way, and reads back as `0.1`.

use std::fmt::{Display, LowerExp, Write};
use std::str::FromStr;

use serde::de::IgnoredAny;

use super::json;
use super::number::Number;
use super::reader::whole_days;
use super::value::{NANOS_PER_SECOND, SECONDS_PER_DAY, Value};
use crate::types::{ColumnType, JsonStorage};

/// Why a column cannot take a value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mismatch {
    Null,
    Rounded,
    Cut,
    Changed,
    OutOfRange,
    Nul,
    Invalid,
}

type Fitted<'a> = Result<Value<'a>, Mismatch>;

/// Buffers that converted values borrow.
#[derive(Default)]
pub(super) struct Scratch {
    number: Number,
    read_back: Number,
    text: String,
}

#[inline(always)]
pub(super) fn fit<'a>(value: Value<'a>, column: &ColumnType, scratch: &'a mut Scratch) -> Fitted<'a> {
    use ColumnType as C;
    match (value, column) {
        (Value::Null, _) => Ok(value),
        (Value::Integer(integer), C::Integer { min, max }) => {
            let fits = if integer < 0 { integer >= *min } else { integer >= *min && integer as u64 <= *max };
            check(fits, value, Mismatch::OutOfRange)
        }
        (Value::Text(_), C::Text { max_chars: None, max_bytes: None, trims_spaces: false }) => Ok(value),
        (Value::Double(_), C::Float { bytes: 8, scale: None, finite: false }) => Ok(value),
        (Value::Timestamp { nanos, .. }, C::Timestamp { digits: 6, .. }) => {
            check(nanos % 1000 == 0, value, Mismatch::Rounded)
        }
        _ => convert(value, column, scratch),
    }
}

fn convert<'a>(value: Value<'a>, column: &ColumnType, scratch: &'a mut Scratch) -> Fitted<'a> {
    use ColumnType as C;
    match (column, value) {
        (C::Boolean, Value::Boolean(_)) | (C::Date, Value::Date(_)) | (C::Array { .. }, Value::List { .. }) => {
            Ok(value)
        }
        (C::Parsed, Value::Text(_)) => Ok(value),
        (C::Boolean, Value::Integer(bit)) => {
            check(matches!(bit, 0 | 1), Value::Boolean(bit == 1), Mismatch::OutOfRange)
        }
        (C::Integer { min, max }, _) => to_integer(value, (*min).into(), (*max).into(), scratch),
        (C::Float { bytes, scale, finite }, _) => to_float(value, *bytes, *scale, *finite, scratch),
        (C::Decimal { limits }, _) => to_decimal(value, *limits, scratch),
        (C::Text { max_chars, max_bytes, trims_spaces }, _) => {
            let text = scratch.text_of(value)?;
            let length = text.len() as u64;
            let is_cut = max_bytes.is_some_and(|max| length > max)
                || max_chars.is_some_and(|max| length > max && text.chars().count() as u64 > max)
                || (*trims_spaces && text.ends_with(' '));
            check(!is_cut, Value::Text(text), Mismatch::Cut)
        }
        (C::Enum { labels }, Value::Text(text)) => {
            check(labels.iter().any(|label| label == text), value, Mismatch::Invalid)
        }
        (C::Json { storage }, Value::Text(text)) => {
            serde_json::from_str::<IgnoredAny>(text).map_err(|_| Mismatch::Invalid)?;
            let mut is_kept = |number| to_numeric(Value::Digits(number), scratch).is_ok();
            check(*storage != JsonStorage::Doubles || json::numbers(text).all(&mut is_kept), value, Mismatch::Rounded)
        }
        (C::Uuid, Value::Text(text)) => parse_uuid(text).map(Value::Uuid).ok_or(Mismatch::Invalid),
        (C::Uuid, Value::Bytes(bytes)) => bytes.try_into().map(Value::Uuid).map_err(|_| Mismatch::Invalid),
        (C::Binary { min_bytes, max_bytes }, Value::Bytes(bytes)) => match bytes.len() as u64 {
            length if length < *min_bytes => Err(Mismatch::Changed),
            length => check(max_bytes.is_none_or(|max| length <= max), value, Mismatch::Cut),
        },
        (C::Date, Value::Timestamp { seconds, nanos, .. }) => {
            whole_days(seconds, nanos).map(Value::Date).ok_or(Mismatch::Cut)
        }
        (C::Time { digits }, Value::Time(nanos)) => {
            check((0..=SECONDS_PER_DAY * NANOS_PER_SECOND).contains(&nanos), value, Mismatch::OutOfRange)?;
            check(has_digits(nanos, *digits), value, Mismatch::Rounded)
        }
        (C::Timestamp { digits, .. }, Value::Timestamp { nanos, .. }) => {
            check(has_digits(nanos.into(), *digits), value, Mismatch::Rounded)
        }
        (C::Timestamp { .. }, Value::Date(days)) => {
            Ok(Value::Timestamp { seconds: i64::from(days) * SECONDS_PER_DAY, nanos: 0, is_instant: false })
        }
        (C::Interval, Value::Interval { nanos, .. }) => check(has_digits(nanos.into(), 6), value, Mismatch::Rounded),
        (C::Numeric, Value::Decimal(..) | Value::Digits(_)) => to_numeric(value, scratch),
        (C::Numeric, Value::Text(text)) => {
            let is_number = scratch.number.set_text(text.trim_ascii()).is_some();
            let reads_back = text.parse::<i64>().is_ok_and(|integer| itoa::Buffer::new().format(integer) == text);
            check(!is_number || reads_back, value, Mismatch::Changed)
        }
        (C::Any, Value::Decimal(..) | Value::Digits(_)) => scratch.text_of(value).map(Value::Text),
        (C::Numeric | C::Any, _) => Ok(value),
        _ => Err(Mismatch::Invalid),
    }
}

#[inline(always)]
fn check(holds: bool, value: Value<'_>, otherwise: Mismatch) -> Fitted<'_> {
    if holds { Ok(value) } else { Err(otherwise) }
}

fn has_digits(nanos: i64, digits: u32) -> bool {
    nanos % 10_i64.pow(9 - digits.min(9)) == 0
}

fn to_integer(value: Value<'_>, min: i128, max: i128, scratch: &mut Scratch) -> Fitted<'static> {
    let integer = match value {
        Value::Boolean(bit) => bit.into(),
        // The shortest text of a large float is not the integer that it stands for.
        Value::Double(float) if float.fract() == 0.0 => float as i128,
        Value::Real(float) if float.fract() == 0.0 => float as i128,
        _ => match scratch.number_of(value)? {
            number if number.places() > 0 => return Err(Mismatch::Rounded),
            number => number.to_integer().ok_or(Mismatch::OutOfRange)?,
        },
    };
    let fitted = i64::try_from(integer).map_or(Value::Decimal(integer, 0), Value::Integer);
    check((min..=max).contains(&integer), fitted, Mismatch::OutOfRange)
}

fn to_decimal<'a>(value: Value<'a>, limits: Option<(i32, i32)>, scratch: &'a mut Scratch) -> Fitted<'a> {
    // Only PostgreSQL has columns without limits, and they hold NaN and the infinities.
    let special = match value {
        Value::Text(text @ ("NaN" | "Infinity" | "-Infinity")) => text.parse().ok(),
        Value::Double(float) => Some(float),
        Value::Real(float) => Some(float.into()),
        _ => None,
    };
    if let Some(float) = special.filter(|float: &f64| !float.is_finite()) {
        return check(limits.is_none(), Value::Double(float), Mismatch::Invalid);
    }
    let number = scratch.number_of(value)?;
    if let Some((precision, scale)) = limits {
        if !number.is_zero() && number.places() > scale {
            return Err(Mismatch::Rounded);
        }
        if !number.is_zero() && number.point > precision - scale {
            return Err(Mismatch::OutOfRange);
        }
        number.scale = scale.max(0);
    }
    Ok(Value::Number(number))
}

fn to_float(value: Value<'_>, bytes: u8, scale: Option<i32>, finite: bool, scratch: &mut Scratch) -> Fitted<'static> {
    let fitted = match (value, bytes) {
        (Value::Real(float), 4) => Value::Real(float),
        (Value::Real(float), _) => Value::Double(float.into()),
        (Value::Double(float), 4) if float.is_nan() || f64::from(float as f32) == float => Value::Real(float as f32),
        (Value::Double(float), 8) => Value::Double(float),
        (Value::Integer(integer), 4) => {
            check(integer as f32 as i128 == i128::from(integer), Value::Real(integer as f32), Mismatch::Rounded)?
        }
        (Value::Integer(integer), _) => {
            check(integer as f64 as i128 == i128::from(integer), Value::Double(integer as f64), Mismatch::Rounded)?
        }
        (_, 4) => Value::Real(scratch.float_of(value)?),
        _ => Value::Double(scratch.float_of(value)?),
    };
    let is_special = matches!(value, Value::Real(float) if !float.is_finite())
        || matches!(value, Value::Double(float) if !float.is_finite());
    check(!(finite && is_special), fitted, Mismatch::Invalid)?;
    match scale {
        Some(scale) => check(scratch.number_of(value)?.places() <= scale, fitted, Mismatch::Rounded),
        None => Ok(fitted),
    }
}

/// A 64-bit integer or else a double.
fn to_numeric(value: Value<'_>, scratch: &mut Scratch) -> Fitted<'static> {
    match scratch.number_of(value)?.to_integer().map(i64::try_from) {
        Some(Ok(integer)) => Ok(Value::Integer(integer)),
        _ => scratch.float_of(value).map(Value::Double),
    }
}

fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let has_hyphens = text.len() == 36 && [8, 13, 18, 23].iter().all(|at| text.as_bytes()[*at] == b'-');
    let mut digits = text.chars().filter(|c| !has_hyphens || *c != '-').map(|c| c.to_digit(16));
    let value = (0..32).try_fold(0_u128, |value, _| Some(value << 4 | u128::from(digits.next()??)))?;
    digits.next().is_none().then(|| value.to_be_bytes())
}

impl Scratch {
    fn text_of<'a>(&'a mut self, value: Value<'a>) -> Result<&'a str, Mismatch> {
        match value {
            Value::Text(text) | Value::Digits(text) => Ok(text),
            Value::Decimal(unscaled, scale) => Ok(rewrite(&mut self.text, self.number.set_scaled(unscaled, scale))),
            _ if value.has_usual_year() => Ok(rewrite(&mut self.text, value)),
            _ => Err(Mismatch::OutOfRange),
        }
    }

    fn number_of(&mut self, value: Value<'_>) -> Result<&mut Number, Mismatch> {
        let text = match value {
            Value::Integer(integer) => return Ok(self.number.set_scaled(integer.into(), 0)),
            Value::Decimal(unscaled, scale) => return Ok(self.number.set_scaled(unscaled, scale)),
            Value::Text(text) | Value::Digits(text) => text,
            Value::Real(float) => rewrite(&mut self.text, format_args!("{float:e}")),
            Value::Double(float) => rewrite(&mut self.text, format_args!("{float:e}")),
            _ => return Err(Mismatch::Invalid),
        };
        self.number.set_text(text).ok_or(Mismatch::Invalid)
    }

    /// The float that reads back as this very number.
    fn float_of<F: FromStr + LowerExp>(&mut self, value: Value<'_>) -> Result<F, Mismatch> {
        self.number_of(value)?;
        let float: F = rewrite(&mut self.text, &self.number).parse().map_err(|_| Mismatch::Invalid)?;
        let read_back = self.read_back.set_text(rewrite(&mut self.text, format_args!("{float:e}")));
        if read_back.ok_or(Mismatch::OutOfRange)?.equals(&self.number) { Ok(float) } else { Err(Mismatch::Rounded) }
    }
}

fn rewrite(buffer: &mut String, value: impl Display) -> &str {
    buffer.clear();
    // Writing to a string cannot fail.
    let _ = write!(buffer, "{value}");
    buffer
}
