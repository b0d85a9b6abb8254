//! `extract` and `date_part`.

use chrono::Datelike;
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use fanfold::arrow::array::ArrayRef;
use fanfold::arrow::datatypes::IntervalMonthDayNano;

use super::{DAY, HOUR, MINUTE, SECOND, clock};
use crate::functions::Kind::{Double, Instant, Int, Interval, Text, Time};
use crate::functions::{Arguments, Form, form};

pub(in crate::functions) const FORMS: &[Form] = &[
    form("date_part", &[Text, Instant], Int, of_timestamps),
    form("date_part", &[Text, Time], Int, |args| {
        let unit = Unit::parse(args.constant(0)?)?;
        args.map(|row| unit.of_time(row.micros(1)))
    }),
    form("date_part", &[Text, Interval], Int, |args| {
        let unit = Unit::parse(args.constant(0)?)?;
        args.map(|row| unit.of_interval(row.interval(1)))
    }),
    form("date_part_with_fraction", &[Text, Instant], Double, |args| {
        fractions(args, |micros| micros.rem_euclid(MINUTE))
    }),
    form("date_part_with_fraction", &[Text, Time], Double, |args| fractions(args, |micros| micros % MINUTE)),
    form("date_part_with_fraction", &[Text, Interval], Double, |args| {
        let unit = Unit::parse(args.constant(0)?)?;
        args.map(|row| {
            let IntervalMonthDayNano { months, days, nanoseconds } = row.interval(1);
            let days = f64::from(months / 12) * 365.25 + f64::from(months % 12 * 30) + f64::from(days);
            Ok(match unit {
                Unit::Epoch => days * 86_400.0 + nanoseconds as f64 / 1e9,
                _ => unit.counting(nanoseconds / 1000 % MINUTE),
            })
        })
    }),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Millennium,
    Century,
    Decade,
    Year,
    IsoYear,
    Quarter,
    Month,
    Week,
    Day,
    DayOfYear,
    DayOfWeek,
    IsoDayOfWeek,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Epoch,
}

impl Unit {
    pub(crate) fn parse(name: &str) -> Result<Self> {
        Ok(match name.trim_matches(['\'', '"']).to_lowercase().as_str() {
            "millennium" | "millennia" | "millenium" => Self::Millennium,
            "century" | "centuries" => Self::Century,
            "decade" | "decades" => Self::Decade,
            "year" | "years" | "y" | "yr" | "yrs" => Self::Year,
            "isoyear" => Self::IsoYear,
            "quarter" | "qtr" => Self::Quarter,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "week" | "weeks" | "w" => Self::Week,
            "day" | "days" | "d" => Self::Day,
            "doy" => Self::DayOfYear,
            "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Hour,
            "minute" | "minutes" | "m" | "min" | "mins" => Self::Minute,
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Second,
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" => Self::Millisecond,
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" => Self::Microsecond,
            "epoch" => Self::Epoch,
            _ => return plan_err!("'{name}' is not a unit of time, such as 'year', 'week', 'dow' or 'epoch'"),
        })
    }

    pub(crate) fn has_fraction(self) -> bool {
        matches!(self, Self::Second | Self::Millisecond | Self::Epoch)
    }

    fn counting(self, micros: i64) -> f64 {
        micros as f64 / if self == Self::Millisecond { 1e3 } else { SECOND as f64 }
    }

    fn of_time(self, micros: i64) -> Result<i32> {
        Ok(match self {
            Self::Hour => micros / HOUR,
            Self::Minute => micros % HOUR / MINUTE,
            Self::Microsecond => micros % MINUTE,
            _ => return exec_err!("the value has no part {self:?}"),
        } as i32)
    }

    fn of_interval(self, interval: IntervalMonthDayNano) -> Result<i32> {
        let IntervalMonthDayNano { months, days, nanoseconds } = interval;
        Ok(match self {
            Self::Millennium => months / 12_000,
            Self::Century => months / 1200,
            Self::Decade => months / 120,
            Self::Year => months / 12,
            Self::Quarter => months % 12 / 3 + 1,
            Self::Month => months % 12,
            Self::Week => days / 7,
            Self::Day => days,
            _ => self.of_time(nanoseconds / 1000)?,
        })
    }
}

fn of_timestamps(args: &Arguments) -> Result<ArrayRef> {
    let unit = Unit::parse(args.constant(0)?)?;
    args.map(|row| {
        let date = clock(row.micros(1))?.date();
        Ok(match unit {
            Unit::Millennium => (date.year() + 999) / 1000,
            Unit::Century => (date.year() + 99) / 100,
            Unit::Decade => date.year() / 10,
            Unit::Year => date.year(),
            Unit::IsoYear => date.iso_week().year(),
            Unit::Quarter => date.quarter() as i32,
            Unit::Month => date.month() as i32,
            Unit::Week => date.iso_week().week() as i32,
            Unit::Day => date.day() as i32,
            Unit::DayOfYear => date.ordinal() as i32,
            Unit::DayOfWeek => date.weekday().num_days_from_sunday() as i32,
            Unit::IsoDayOfWeek => date.weekday().number_from_monday() as i32,
            _ => unit.of_time(row.micros(1).rem_euclid(DAY))?,
        })
    })
}

fn fractions(args: &Arguments, within_minute: fn(i64) -> i64) -> Result<ArrayRef> {
    let unit = Unit::parse(args.constant(0)?)?;
    args.map(|row| Ok(unit.counting(if unit == Unit::Epoch { row.micros(1) } else { within_minute(row.micros(1)) })))
}
