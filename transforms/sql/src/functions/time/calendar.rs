//! Truncating, binning, rounding and making timestamps.

use chrono::{Datelike, NaiveDate};
use datafusion::common::exec_err;
use datafusion::error::Result;
use fanfold::arrow::array::ArrayRef;

use super::parts::Unit;
use super::zones::Zones;
use super::{DAY, HOUR, MINUTE, SECOND, clock, intervals, micros, out_of_range, start_of_month, whole};
use crate::functions::Kind::{Bigint, Double, Instant, Interval, Local, Optional, Text, Time};
use crate::functions::{Arguments, Form, form};

pub(in crate::functions) const FORMS: &[Form] = &[
    form("date_trunc", &[Text, Local], Local, date_trunc),
    form("date_trunc", &[Text, Instant], Instant, date_trunc),
    form("date_trunc", &[Text, Time], Time, date_trunc),
    form("date_trunc", &[Text, Instant, Text], Instant, |args| {
        let (unit, mut zones) = (Unit::parse(args.constant(0)?)?, Zones::default());
        args.map(|row| {
            let zone = zones.get(row.text(2))?;
            let local = zone.to_local(row.micros(1))?;
            let start = truncated(unit, local)?;
            // Within an hour that the clocks repeat, the offset stays what it was.
            if fixed_length(unit).is_some_and(|length| length < DAY) {
                Ok(row.micros(1) - (local - start))
            } else {
                zone.to_instant(start)
            }
        })
    }),
    form("date_bin", &[Interval, Local, Optional, Instant], Local, date_bin),
    form("date_bin", &[Interval, Instant, Optional, Instant], Instant, date_bin),
    form("date_bin", &[Interval, Time, Optional, Time], Time, date_bin),
    form("round_seconds", &[Local, Bigint], Local, |args| round_seconds(args, YEAR_2000)),
    form("round_seconds", &[Instant, Bigint], Instant, |args| round_seconds(args, YEAR_2000)),
    form("round_seconds", &[Time, Bigint], Time, |args| round_seconds(args, 0)),
    form("to_timestamp", &[Double], Instant, |args| args.map(|row| whole(row.double(0) * SECOND as f64))),
    form("to_timestamp", &[Instant], Instant, |args| args.column(0)),
    form("make_timestamp", &[Bigint, Bigint, Bigint, Bigint, Bigint, Double], Local, |args| {
        args.map(|row| {
            let part = |at| u32::try_from(row.bigint(at)).ok();
            let made = || {
                let date = NaiveDate::from_ymd_opt(row.bigint(0).try_into().ok()?, part(1)?, part(2)?)?;
                date.and_hms_opt(part(3)?, part(4)?, 0).filter(|_| (0.0..=60.0).contains(&row.double(5)))
            };
            Ok(micros(made().ok_or_else(out_of_range)?) + whole(row.double(5) * SECOND as f64)?)
        })
    }),
];

/// PostgreSQL counts from here, and rounds a half away from it.
const YEAR_2000: i64 = 10_957 * DAY;

fn date_trunc(args: &Arguments) -> Result<ArrayRef> {
    let unit = Unit::parse(args.constant(0)?)?;
    args.map(|row| truncated(unit, row.micros(1)))
}

fn fixed_length(unit: Unit) -> Option<i64> {
    Some(match unit {
        Unit::Microsecond => 1,
        Unit::Millisecond => 1000,
        Unit::Second => SECOND,
        Unit::Minute => MINUTE,
        Unit::Hour => HOUR,
        Unit::Day => DAY,
        _ => return None,
    })
}

fn truncated(unit: Unit, time: i64) -> Result<i64> {
    if let Some(length) = fixed_length(unit) {
        return time.checked_sub(time.rem_euclid(length)).ok_or_else(out_of_range);
    }
    let date = clock(time)?.date();
    let first_of = |years: i32| (date.year() - 1).div_euclid(years) * years + 1;
    match unit {
        Unit::Week => Ok((time.div_euclid(DAY) - i64::from(date.weekday().num_days_from_monday())) * DAY),
        Unit::Month => start_of_month(date.year(), date.month()),
        Unit::Quarter => start_of_month(date.year(), date.quarter() * 3 - 2),
        Unit::Year => start_of_month(date.year(), 1),
        Unit::Decade => start_of_month(date.year().div_euclid(10) * 10, 1),
        Unit::Century => start_of_month(first_of(100), 1),
        Unit::Millennium => start_of_month(first_of(1000), 1),
        _ => exec_err!("date_trunc cannot cut at {unit:?}"),
    }
}

fn date_bin(args: &Arguments) -> Result<ArrayRef> {
    args.map(|row| {
        let (mut stride, time, origin) = (row.interval(0), row.micros(1), if row.has(2) { row.micros(2) } else { 0 });
        let length = intervals::length(stride)?;
        if length <= 0 || (stride.months != 0 && (stride.days, stride.nanoseconds) != (0, 0)) {
            return exec_err!("date_bin takes a positive stride of months, or of days and less");
        }
        if stride.months == 0 {
            return time
                .checked_sub(origin)
                .and_then(|since| time.checked_sub(since.rem_euclid(length)))
                .ok_or_else(out_of_range);
        }
        let month = |time| clock(time).map(|time| time.year() * 12 + time.month() as i32);
        let (months, since) = (stride.months, month(time)? - month(origin)?);
        let mut start = |since: i32| {
            stride.months = since.div_euclid(months) * months;
            intervals::add(origin, stride).ok_or_else(out_of_range)
        };
        let same_month = start(since)?;
        if same_month <= time { Ok(same_month) } else { start(since - 1) }
    })
}

fn round_seconds(args: &Arguments, zero: i64) -> Result<ArrayRef> {
    args.map(|row| {
        let step = 10_i64.pow(6 - row.bigint(1).clamp(0, 6) as u32);
        let since = micros(clock(row.micros(0))?) - zero;
        Ok(zero + (since + since.signum() * (step / 2)) / step * step)
    })
}
