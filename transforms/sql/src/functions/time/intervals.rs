//! Intervals: months, days and a time, each with its own sign.

use chrono::{Datelike, Months, NaiveDateTime};
use datafusion::common::exec_err;
use datafusion::error::Result;
use fanfold::arrow::compute::kernels::cast_utils::{
    IntervalParseConfig, IntervalUnit, parse_interval_month_day_nano_config,
};
use fanfold::arrow::datatypes::IntervalMonthDayNano as Interval;

use super::{DAY, HOUR, MINUTE, SECOND, clock, micros, out_of_range, whole};
use crate::functions::Kind::{self, Bigint, Double, Instant, Optional};
use crate::functions::casts::without_last_zeros;
use crate::functions::{Form, form};

pub(in crate::functions) const FORMS: &[Form] = &[
    form("interval_length", &[Kind::Interval], Bigint, |args| args.map(|row| length(row.interval(0)))),
    form("multiply_interval", &[Kind::Interval, Double], Kind::Interval, |args| {
        args.map(|row| scaled(row.interval(0), |part| part * row.double(1)))
    }),
    form("divide_interval", &[Kind::Interval, Double], Kind::Interval, |args| {
        args.map(|row| match row.double(1) {
            0.0 => exec_err!("division by zero"),
            divisor => scaled(row.interval(0), |part| part / divisor),
        })
    }),
    form("age", &[Instant, Instant], Kind::Interval, |args| {
        args.map(|row| match (clock(row.micros(0))?, clock(row.micros(1))?) {
            (later, earlier) if later >= earlier => Ok(age(later, earlier)),
            (earlier, later) => Ok(age(later, earlier).wrapping_neg()),
        })
    }),
    // Years, months, weeks, days, hours, minutes and seconds.
    form(
        "make_interval",
        &[Bigint, Optional, Bigint, Bigint, Bigint, Bigint, Bigint, Double],
        Kind::Interval,
        |args| {
            args.map(|row| {
                let part = |at| if row.has(at) { row.bigint(at) as f64 } else { 0.0 };
                let seconds = part(4) * 3600.0 + part(5) * 60.0 + if row.has(6) { row.double(6) } else { 0.0 };
                of_parts(part(0) * 12.0 + part(1), part(2) * 7.0 + part(3), seconds * SECOND as f64)
            })
        },
    ),
];

/// By which intervals are compared: in microseconds, with 30 days to a month.
pub(in crate::functions) fn length(interval: Interval) -> Result<i64> {
    let days = i64::from(interval.months) * 30 + i64::from(interval.days);
    days.checked_mul(DAY).and_then(|micros| micros.checked_add(interval.nanoseconds / 1000)).ok_or_else(out_of_range)
}

pub(in crate::functions) fn add(time: i64, interval: Interval) -> Option<i64> {
    let (time, months) = (clock(time).ok()?, Months::new(interval.months.unsigned_abs()));
    let time = if interval.months < 0 { time.checked_sub_months(months) } else { time.checked_add_months(months) };
    micros(time?).checked_add(length(Interval { months: 0, ..interval }).ok()?)
}

/// Each whole 24 hours is a day.
pub(in crate::functions) fn of_micros(micros: i64) -> Interval {
    Interval::new(0, (micros / DAY) as i32, micros % DAY * 1000)
}

fn of_parts(months: f64, days: f64, micros: f64) -> Result<Interval> {
    let small = |part| i32::try_from(whole(part)?).map_err(|_| out_of_range());
    Ok(Interval::new(small(months)?, small(days)?, whole(micros)?.checked_mul(1000).ok_or_else(out_of_range)?))
}

/// A fraction of a month passes to the days, and one of a day to the time.
fn scaled(interval: Interval, scale: impl Fn(f64) -> f64) -> Result<Interval> {
    let to_micros = |part: f64| (part * 1e6).round() / 1e6;
    let (months, days) = (scale(interval.months.into()), scale(interval.days.into()));
    let from_months = to_micros(months.fract() * 30.0);
    let seconds = to_micros((days.fract() + from_months.fract()) * 86_400.0);
    let days = days.trunc() + from_months.trunc() + (seconds / 86_400.0).trunc();
    of_parts(months.trunc(), days, scale((interval.nanoseconds / 1000) as f64) + seconds % 86_400.0 * 1e6)
}

/// Days are borrowed from the earlier date's month.
fn age(later: NaiveDateTime, earlier: NaiveDateTime) -> Interval {
    let time = micros(later).rem_euclid(DAY) - micros(earlier).rem_euclid(DAY);
    let days = later.day() as i32 - earlier.day() as i32 - i32::from(time < 0);
    let months = (later.year() - earlier.year()) * 12 + later.month() as i32 - earlier.month() as i32;
    let borrowed = i32::from(days < 0);
    Interval::new(
        months - borrowed,
        days + borrowed * i32::from(earlier.num_days_in_month()),
        time.rem_euclid(DAY) * 1000,
    )
}

/// Such as `1 year 2 days`, `90` for seconds, `01:30` or `1 day -02:00:00.5`.
pub(in crate::functions) fn parse(text: &str) -> Option<Interval> {
    let by_units =
        |text| parse_interval_month_day_nano_config(text, IntervalParseConfig::new(IntervalUnit::Second)).ok();
    let (units, time) = text.trim().rsplit_once(' ').unwrap_or(("0", text.trim()));
    if !time.contains(':') {
        return by_units(text.trim());
    }
    let parts = Vec::from_iter(time.strip_prefix(['+', '-']).unwrap_or(time).split(':'));
    let (hours, minutes) =
        (parts[0].parse::<u32>().ok()?, parts[1].parse::<u8>().ok().filter(|minutes| *minutes < 60)?);
    let seconds = parts
        .get(2)
        .map_or(Some(0.0), |seconds| seconds.parse().ok().filter(|seconds| (0.0..60.0).contains(seconds)))?;
    let micros = (f64::from(hours) * 3600.0 + f64::from(minutes) * 60.0 + seconds) * SECOND as f64;
    let time =
        of_parts(0.0, 0.0, if time.starts_with('-') { -micros } else { micros }).ok().filter(|_| parts.len() < 4)?;
    // Before a time, a number with no unit is days.
    let days = units.parse().ok().map(|days| Interval::new(0, days, 0));
    days.or_else(|| by_units(units))?.checked_add(time)
}

pub(in crate::functions) fn text(interval: Interval) -> String {
    let (mut words, mut follows_minus) = (Vec::new(), false);
    for (count, unit) in [(interval.months / 12, "year"), (interval.months % 12, "mon"), (interval.days, "day")] {
        if count != 0 {
            let (sign, plural) = (if follows_minus && count > 0 { "+" } else { "" }, if count == 1 { "" } else { "s" });
            words.push(format!("{sign}{count} {unit}{plural}"));
            follows_minus = count < 0;
        }
    }
    let time = interval.nanoseconds / 1000;
    if time != 0 || words.is_empty() {
        let sign = if time < 0 {
            "-"
        } else if follows_minus {
            "+"
        } else {
            ""
        };
        let time = time.abs();
        let seconds = format!("{:02}.{:06}", time % MINUTE / SECOND, time % SECOND);
        words.push(format!("{sign}{:02}:{:02}:{}", time / HOUR, time % HOUR / MINUTE, without_last_zeros(&seconds)));
    }
    words.join(" ")
}
