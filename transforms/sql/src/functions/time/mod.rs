//! Dates and times, computed in microseconds. DataFusion's nanoseconds end in the year 2262.

pub(super) mod calendar;
pub(super) mod intervals;
pub(crate) mod parts;
pub(crate) mod patterns;
pub(crate) mod zones;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// Whether a function gives a null only for a null, so that its column can be `not null`.
pub(super) fn keeps_not_null(function: &str) -> bool {
    matches!(function, "date_part" | "date_part_with_fraction" | "date_trunc" | "date_bin")
}

fn out_of_range() -> DataFusionError {
    exec_datafusion_err!("a date, time or interval is out of range")
}

fn clock(micros: i64) -> Result<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc()).ok_or_else(out_of_range)
}

fn micros(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_micros()
}

fn start_of_month(year: i32, month: u32) -> Result<i64> {
    Ok(micros(NaiveDate::from_ymd_opt(year, month, 1).ok_or_else(out_of_range)?.and_time(NaiveTime::MIN)))
}

fn whole(number: f64) -> Result<i64> {
    if number.abs() < 9e18 { Ok(number.round_ties_even() as i64) } else { Err(out_of_range()) }
}
