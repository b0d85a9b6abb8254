//! One value on its way to a column, and its text.

use std::fmt;

use chrono::{Datelike, NaiveDate};

use super::number::Number;
use super::reader::Reader;

pub(super) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(super) const SECONDS_PER_DAY: i64 = 86_400;

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    /// The unscaled value and the scale.
    Decimal(i128, i8),
    /// A decimal of any size, as text.
    Digits(&'a str),
    /// A decimal that has been checked against its column.
    Number(&'a Number),
    Real(f32),
    Double(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Uuid([u8; 16]),
    /// Days since 1970.
    Date(i32),
    /// Nanoseconds since midnight.
    Time(i64),
    Timestamp {
        seconds: i64,
        nanos: u32,
        is_instant: bool,
    },
    Interval {
        months: i32,
        days: i32,
        seconds: i64,
        nanos: i32,
    },
    /// The elements from `start` to before `end`.
    List {
        elements: &'a Reader,
        start: usize,
        end: usize,
    },
}

impl Value<'_> {
    /// Whether this is no date or timestamp, or one in the years 1 to 9999, which is all that text forms agree on.
    pub(super) fn has_usual_year(self) -> bool {
        const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;
        match self {
            Self::Date(days) => DAYS.contains(&days.into()),
            Self::Timestamp { seconds, .. } => DAYS.contains(&seconds.div_euclid(SECONDS_PER_DAY)),
            _ => true,
        }
    }
}

/// The form in which a value is stored as text, and shown in errors.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Null => f.write_str("null"),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::Integer(value) => f.write_str(itoa::Buffer::new().format(value)),
            Self::Decimal(unscaled, scale) => Number::default().set_scaled(unscaled, scale).fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Real(value) => write!(f, "{value:?}"),
            Self::Double(value) => write!(f, "{value:?}"),
            Self::Digits(text) | Self::Text(text) => f.write_str(text),
            Self::Bytes(bytes) => {
                f.write_str("0x")?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
            Self::Uuid(bytes) => bytes.iter().enumerate().try_for_each(|(index, byte)| {
                write!(f, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" })
            }),
            Self::Date(days) => write_date(f, days.into()),
            Self::Time(nanos) => write_time(f, nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND),
            Self::Timestamp { seconds, nanos, is_instant } => {
                write_date(f, seconds.div_euclid(SECONDS_PER_DAY))?;
                f.write_str(" ")?;
                write_time(f, seconds.rem_euclid(SECONDS_PER_DAY), nanos.into())?;
                f.write_str(if is_instant { "+00:00" } else { "" })
            }
            Self::Interval { months, days, seconds, nanos } => {
                write!(f, "{months} months {days} days {seconds} seconds {nanos} nanoseconds")
            }
            Self::List { elements, start, end } => {
                f.write_str("[")?;
                (start..end)
                    .try_for_each(|at| write!(f, "{}{}", if at > start { ", " } else { "" }, elements.get(at)))?;
                f.write_str("]")
            }
        }
    }
}

fn write_date(f: &mut fmt::Formatter<'_>, days: i64) -> fmt::Result {
    const DAYS_BEFORE_1970: i64 = 719_163;
    match i32::try_from(days + DAYS_BEFORE_1970).ok().and_then(NaiveDate::from_num_days_from_ce_opt) {
        Some(date) => write!(f, "{:04}-{:02}-{:02}", date.year(), date.month(), date.day()),
        None => write!(f, "{days} days from 1970"),
    }
}

fn write_time(f: &mut fmt::Formatter<'_>, seconds: i64, nanos: i64) -> fmt::Result {
    write!(f, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    match nanos {
        0 => Ok(()),
        _ if nanos % 1000 == 0 => write!(f, ".{:06}", nanos / 1000),
        _ => write!(f, ".{nanos:09}"),
    }
}
