//! Puts a cursor's values on a scale that the database and this process order in the same way.

use std::ops::RangeInclusive;
use std::time::Duration;

use chrono::{DateTime, NaiveDate};
use fanfold::{Error, Result};
use fanfold_database::Dialect;
use serde::{Deserialize, Serialize};

use super::Lookback;
use crate::calendar::MICROS_PER_DAY;
use crate::cell::{Cell, Value};
use crate::column::{Column, Kind};

/// From the year 1 to the end of 9998. What comes later stands for "never".
const DAYS: RangeInclusive<i64> = -719_162..=2_932_531;

/// A value's place on its scale. Neighbouring values may share one, as 7.25 and 7.5 do.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Mark {
    Number(i64),
    Text(String),
}

impl Mark {
    pub(super) fn number(&self) -> Option<i64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Scale {
    /// A type that holds nothing but 64-bit integers.
    Integer,
    /// Rounded down to whole numbers, as `Double` is.
    Decimal,
    Double,
    Days,
    Micros,
    /// Byte by byte.
    Text,
}

impl Scale {
    pub(super) fn of(column: &Column, dialect: Dialect, lookback: Option<Lookback>) -> Result<Self> {
        let Column { name, kind, .. } = column;
        let is_sqlite = dialect == Dialect::Sqlite;
        let scale = match kind {
            Kind::SmallInt | Kind::Int | Kind::BigInt if !is_sqlite => Self::Integer,
            Kind::SmallInt | Kind::Int | Kind::BigInt | Kind::Decimal { .. } => Self::Decimal,
            Kind::Double => Self::Double,
            Kind::Date => Self::Days,
            Kind::Timestamp | Kind::TimestampTz => Self::Micros,
            Kind::Text if is_sqlite && matches!(lookback, Some(Lookback::Time(_))) => Self::Micros,
            Kind::Text => Self::Text,
            _ => {
                return Err(Error::invalid(format!("`{name}` is a {kind}, which cannot be a cursor"))
                    .with_help("name a column of integers, decimals, doubles, dates, timestamps or text")
                    .with_setting("cursor"));
            }
        };
        let help = match (scale, lookback) {
            (_, None | Some(Lookback::Number(0)))
            | (Self::Days | Self::Micros, Some(Lookback::Time(_)))
            | (Self::Integer | Self::Decimal | Self::Double, Some(Lookback::Number(_))) => return Ok(scale),
            (Self::Days | Self::Micros, _) => "give a duration, such as \"5m\"",
            (Self::Text, _) => "remove it, or cast the cursor to a number or a timestamp in a `query`",
            _ => "give a number in the cursor's own unit, such as 1000",
        };
        Err(Error::invalid(format!("this `lookback` does not fit the cursor `{name}`, which is a {kind}"))
            .with_help(help)
            .with_setting("lookback"))
    }

    pub(super) fn is_time(self) -> bool {
        matches!(self, Self::Days | Self::Micros)
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal | Self::Double)
    }

    /// The mark of a time in microseconds since 1970, on a scale of times.
    pub(super) fn at(self, micros: i64) -> Option<Mark> {
        match self {
            Self::Days => Some(Mark::Number(micros.div_euclid(MICROS_PER_DAY))),
            Self::Micros => Some(Mark::Number(micros)),
            _ => None,
        }
    }

    /// The mark that is this many microseconds earlier, on a scale of times.
    pub(super) fn earlier(self, mark: &Mark, micros: i64) -> Mark {
        self.look_back(mark, Some(Lookback::Time(Duration::from_micros(micros.unsigned_abs()))))
    }

    /// As ISO 8601 writes a mark of a scale of times.
    pub(super) fn time(self, number: i64) -> Option<String> {
        match self {
            Self::Days => i32::try_from(number).ok().and_then(NaiveDate::from_epoch_days).map(|day| day.to_string()),
            Self::Micros => DateTime::from_timestamp_micros(number).map(|time| time.naive_utc().to_string()),
            _ => None,
        }
    }

    pub(super) fn spell(self, mark: &Mark) -> String {
        match mark {
            Mark::Number(number) => self.time(*number).unwrap_or_else(|| number.to_string()),
            Mark::Text(text) => format!("{text:?}"),
        }
    }

    pub(super) fn lowest(self) -> i64 {
        self.range().map_or(i64::MIN, |range| *range.start())
    }

    /// The marks that exist. A value beyond them, such as `infinity` or `NaN`, has none.
    pub(super) fn range(self) -> Option<RangeInclusive<i64>> {
        match self {
            Self::Integer | Self::Text => None,
            Self::Decimal => Some(-i64::MAX..=i64::MAX - 1),
            Self::Double => Some(-(1 << f64::MANTISSA_DIGITS)..=(1 << f64::MANTISSA_DIGITS) - 1),
            Self::Days => Some(DAYS),
            Self::Micros => Some(DAYS.start() * MICROS_PER_DAY..=(DAYS.end() + 1) * MICROS_PER_DAY - 1),
        }
    }

    pub(super) fn mark(self, cell: Cell<'_>) -> Result<Mark> {
        let mark = match (self, cell) {
            (Self::Text, Cell::Text(bytes) | Cell::Literal(bytes) | Cell::Bytes(bytes)) => {
                str::from_utf8(bytes).ok().map(|text| Mark::Text(text.to_owned()))
            }
            (Self::Text, _) => None,
            _ => self.number(cell).map(Mark::Number),
        };
        mark.ok_or_else(|| {
            // The journal keeps only the first line, and must not hold a row's values.
            Error::data(format!("a cursor value cannot be put in order\n  {:?}", cell.to_string()))
                .with_help("fix the row, or leave it out in a `query`")
                .with_setting("cursor")
        })
    }

    /// The floor that goes with the highest mark read.
    pub(super) fn look_back(self, mark: &Mark, lookback: Option<Lookback>) -> Mark {
        let Mark::Number(number) = mark else { return mark.clone() };
        let steps = match lookback {
            None => 0,
            Some(Lookback::Number(steps)) => steps.into(),
            Some(Lookback::Time(time)) if self == Self::Days => time.as_micros().div_ceil(MICROS_PER_DAY as u128),
            Some(Lookback::Time(time)) => time.as_micros(),
        };
        Mark::Number(number.saturating_sub_unsigned(steps.try_into().unwrap_or(u64::MAX)).max(self.lowest()))
    }

    fn number(self, cell: Cell<'_>) -> Option<i64> {
        match (self, cell) {
            (_, Cell::Integer(number)) => number.try_into().ok(),
            (_, Cell::Float(number)) => Some(number.floor() as i64),
            (Self::Integer | Self::Decimal, Cell::Literal(bytes)) => {
                let text = str::from_utf8(bytes).ok()?;
                let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
                let is_below = whole.starts_with('-') && fraction.bytes().any(|digit| digit != b'0');
                whole.parse::<i64>().ok()?.checked_sub(is_below.into())
            }
            _ => {
                let kind = match self {
                    Self::Days => Kind::Date,
                    Self::Micros => Kind::TimestampTz,
                    _ => Kind::Double,
                };
                match cell.convert(&kind).ok()? {
                    Value::Integer(number) => Some(number),
                    Value::Float(number) => Some(number.floor() as i64),
                    _ => None,
                }
            }
        }
    }
}
