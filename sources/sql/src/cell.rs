//! A value as its database sent it, and its exact conversion to a column's type.

use std::borrow::Cow;
use std::fmt;

use fanfold::arrow::datatypes::{Decimal128Type, DecimalType};
use fanfold_formats::exact::{DateTime, Fault};

use crate::calendar::MICROS_PER_DAY;
use crate::column::Kind;
use crate::{calendar, literal};

/// Above this, a double no longer holds every integer.
const EXACT_IN_DOUBLE: u128 = 1 << f64::MANTISSA_DIGITS;

/// A value as its database sent it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Cell<'a> {
    Null,
    Integer(i128),
    Float(f64),
    /// SQLite's text, which is never a number: the database would have stored one as such.
    Text(&'a [u8]),
    /// Any value, in PostgreSQL's text format; also MySQL's decimals.
    Literal(&'a [u8]),
    Bytes(&'a [u8]),
    DateTime(DateTime),
    /// MySQL's time, in microseconds, which may be negative or longer than a day.
    Elapsed(i64),
    /// Microseconds since 1970, in UTC.
    Instant(i64),
    /// The same, with no zone.
    Timestamp(i64),
    /// Days since 1970.
    Date(i32),
    /// The unscaled value, and the scale of its column.
    Decimal(i128, u8),
}

/// A value that fits its column.
#[derive(Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    Boolean(bool),
    /// Also dates, times and timestamps, in their columns' units.
    Integer(i64),
    Decimal(i128),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    List(Vec<Value<'a>>),
}

/// Why a value does not fit its column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mismatch {
    WrongType,
    OutOfRange,
    TooPrecise,
    NoSuchDate,
    HasOffset,
    NotUtf8,
    Null,
}

impl From<Fault> for Mismatch {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Missing => Self::Null,
            Fault::Invalid | Fault::RepeatedTime | Fault::AmbiguousDate | Fault::AmbiguousNumber => Self::WrongType,
            Fault::OutOfRange => Self::OutOfRange,
            Fault::TooPrecise => Self::TooPrecise,
            Fault::ImpossibleDate => Self::NoSuchDate,
            Fault::UnexpectedOffset => Self::HasOffset,
        }
    }
}

impl Mismatch {
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::WrongType => "invalid_value",
            Self::OutOfRange => "out_of_range",
            Self::TooPrecise => "too_precise",
            Self::NoSuchDate => "impossible_date",
            Self::HasOffset => "unexpected_offset",
            Self::NotUtf8 => "invalid_encoding",
            Self::Null => "missing_value",
        }
    }

    pub(crate) fn message(self, cell: Cell<'_>, kind: &Kind) -> String {
        let shown: String = cell.to_string().chars().take(80).collect();
        match self {
            Self::WrongType => format!("{shown:?} is not a valid {kind}"),
            Self::OutOfRange => format!("{shown:?} is outside the range of {kind}"),
            Self::TooPrecise => format!("{shown:?} would have to be rounded to fit {kind}"),
            Self::NoSuchDate => format!("{shown:?} is a date that does not exist"),
            Self::HasOffset => format!("{shown:?} has a time zone offset, which {kind} would lose"),
            Self::NotUtf8 => "the text is not valid UTF-8".to_owned(),
            Self::Null => "the column is declared not null, but has no value".to_owned(),
        }
    }
}

impl<'a> Cell<'a> {
    #[inline]
    pub(crate) fn convert(self, kind: &Kind) -> Result<Value<'a>, Mismatch> {
        match (self, kind) {
            (Self::Null, _) => Ok(Value::Null),
            (Self::Text(bytes) | Self::Bytes(bytes), Kind::Bytes) => Ok(Value::Bytes(bytes.into())),
            (Self::Text(bytes) | Self::Bytes(bytes) | Self::Literal(bytes), Kind::Text) => {
                Ok(Value::Text(utf8(bytes)?.into()))
            }
            (Self::Text(_), Kind::SmallInt | Kind::Int | Kind::BigInt | Kind::Real | Kind::Double) => {
                Err(Mismatch::WrongType)
            }
            (Self::Text(bytes) | Self::Literal(bytes), _) => literal::parse(utf8(bytes)?, kind),
            (Self::Integer(_) | Self::Float(_), Kind::Text) => Ok(Value::Text(self.to_string().into())),
            (Self::Integer(number), _) => from_integer(number, kind),
            (Self::Float(number), Kind::Real | Kind::Double) => Ok(Value::Float(number)),
            // The shortest digits that give this double are those that were stored.
            (Self::Float(number), Kind::Decimal { precision, scale }) => {
                literal::decimal(&number.to_string(), *precision, *scale).map(Value::Decimal)
            }
            (Self::DateTime(value), _) => calendar::convert(value, kind).map(Value::Integer),
            (Self::Elapsed(micros @ 0..MICROS_PER_DAY), Kind::Time) => Ok(Value::Integer(micros)),
            (Self::Instant(micros), Kind::TimestampTz) | (Self::Timestamp(micros), Kind::Timestamp) => {
                calendar::in_range(micros.div_euclid(MICROS_PER_DAY)).map(|()| Value::Integer(micros))
            }
            (Self::Date(days), Kind::Date) => calendar::in_range(days.into()).map(|()| Value::Integer(days.into())),
            (Self::Decimal(unscaled, own), Kind::Decimal { scale, .. }) if own == *scale => {
                Ok(Value::Decimal(unscaled))
            }
            (Self::Elapsed(_), Kind::Time) => Err(Mismatch::OutOfRange),
            _ => Err(Mismatch::WrongType),
        }
    }

    /// About how much memory the value takes in a batch.
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Text(bytes) | Self::Literal(bytes) | Self::Bytes(bytes) => size_of::<i64>() + bytes.len(),
            _ => size_of::<i64>(),
        }
    }

    /// The value in a rejected row's record.
    pub(crate) fn to_json(self) -> String {
        match self {
            Self::Null | Self::Integer(_) => self.to_string(),
            Self::Float(number) if number.is_finite() => self.to_string(),
            _ => serde_json::Value::from(self.to_string()).to_string(),
        }
    }
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Integer(number) => write!(f, "{number}"),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text(bytes) | Self::Literal(bytes) => bytes.utf8_chunks().try_for_each(|chunk| {
                f.write_str(chunk.valid())?;
                chunk.invalid().iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
            }),
            Self::Bytes(bytes) => {
                f.write_str("\\x")?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
            Self::DateTime(value) => calendar::write_date_time(f, value),
            Self::Instant(micros) => match chrono::DateTime::from_timestamp_micros(*micros) {
                Some(time) => f.write_str(&time.to_rfc3339()),
                None => Self::Timestamp(*micros).fmt(f),
            },
            Self::Timestamp(micros) => match chrono::DateTime::from_timestamp_micros(*micros) {
                Some(time) => time.naive_utc().fmt(f),
                None => write!(f, "{micros} microseconds from 1970"),
            },
            Self::Date(days) => match chrono::NaiveDate::from_epoch_days(*days) {
                Some(date) => date.fmt(f),
                None => write!(f, "{days} days from 1970"),
            },
            Self::Decimal(unscaled, scale) => f.write_str(&Decimal128Type::format_decimal(
                *unscaled,
                Decimal128Type::MAX_PRECISION,
                scale.cast_signed(),
            )),
            Self::Elapsed(micros) => {
                f.write_str(if *micros < 0 { "-" } else { "" })?;
                calendar::write_clock(f, micros.unsigned_abs())
            }
        }
    }
}

pub(crate) fn from_integer(number: i128, kind: &Kind) -> Result<Value<'static>, Mismatch> {
    let value = match kind {
        Kind::Boolean => matches!(number, 0 | 1).then_some(Value::Boolean(number == 1)),
        Kind::SmallInt => i16::try_from(number).ok().map(|number| Value::Integer(number.into())),
        Kind::Int => i32::try_from(number).ok().map(|number| Value::Integer(number.into())),
        Kind::BigInt => i64::try_from(number).ok().map(Value::Integer),
        Kind::Double if number.unsigned_abs() > EXACT_IN_DOUBLE => return Err(Mismatch::TooPrecise),
        Kind::Double => Some(Value::Float(number as f64)),
        Kind::Decimal { precision, scale } => number
            .checked_mul(10_i128.pow((*scale).into()))
            .filter(|scaled| scaled.unsigned_abs() < 10_u128.pow((*precision).into()))
            .map(Value::Decimal),
        _ => return Err(Mismatch::WrongType),
    };
    value.ok_or(Mismatch::OutOfRange)
}

fn utf8(bytes: &[u8]) -> Result<&str, Mismatch> {
    str::from_utf8(bytes).map_err(|_| Mismatch::NotUtf8)
}
