//! Dates and times in their columns' units.

use std::fmt;

use fanfold_formats::exact::DateTime;

use crate::cell::Mismatch;
use crate::column::Kind;

pub(crate) const MICROS_PER_SECOND: i64 = 1_000_000;
pub(crate) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// Days for a date, and microseconds for a timestamp.
pub(crate) fn convert(value: DateTime, kind: &Kind) -> Result<i64, Mismatch> {
    match kind {
        Kind::Date => match (value.days()?, value.offset, value.nanos) {
            (days, None, 0) => Ok(days),
            (_, None, _) => Err(Mismatch::TooPrecise),
            (_, Some(_), _) => Err(Mismatch::HasOffset),
        },
        Kind::Timestamp => Ok(value.timestamp(6, false)?),
        Kind::TimestampTz => Ok(value.timestamp(6, true)?),
        _ => Err(Mismatch::WrongType),
    }
}

/// Refuses a day, counted from 1970, that no output could write as text.
pub(crate) fn in_range(days: i64) -> Result<(), Mismatch> {
    const DAYS: std::ops::RangeInclusive<i64> =
        chrono::NaiveDate::MIN.to_epoch_days() as i64..=chrono::NaiveDate::MAX.to_epoch_days() as i64;
    if DAYS.contains(&days) { Ok(()) } else { Err(Mismatch::OutOfRange) }
}

pub(crate) fn write_date_time(f: &mut fmt::Formatter<'_>, value: &DateTime) -> fmt::Result {
    write!(f, "{:04}-{:02}-{:02}", value.year, value.month, value.day)?;
    if value.nanos != 0 {
        f.write_str(" ")?;
        write_clock(f, value.nanos.unsigned_abs() / 1000)?;
    }
    Ok(())
}

pub(crate) fn write_clock(f: &mut fmt::Formatter<'_>, micros: u64) -> fmt::Result {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    write!(f, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    if fraction == 0 { Ok(()) } else { write!(f, ".{fraction:06}") }
}

pub(crate) fn clock_micros(hours: u32, minutes: u32, seconds: u32) -> i64 {
    (i64::from(hours) * 3600 + i64::from(minutes) * 60 + i64::from(seconds)) * MICROS_PER_SECOND
}
