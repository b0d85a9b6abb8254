//! Dates and times as databases write them. Unlike Arrow's parsers, these never drop a digit or an offset.

use std::fmt;

use chrono::{Datelike, NaiveDate};

use crate::cell::Misfit;
use crate::column::Kind;

pub(crate) const MICROS_PER_SECOND: i64 = 1_000_000;
pub(crate) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// A date and a time of day, which need not exist.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Civil {
    pub(crate) year: i32,
    pub(crate) month: u32,
    pub(crate) day: u32,
    pub(crate) micros: i64,
    /// Microseconds east of UTC.
    pub(crate) offset: Option<i64>,
}

impl Civil {
    /// Reads `2024-02-29`, then optionally a time, an offset and ` BC`.
    pub(crate) fn parse(text: &str) -> Result<Self, Misfit> {
        if text.ends_with("infinity") {
            return Err(Misfit::OutOfRange);
        }
        let (text, is_bc) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
        let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
        let (year, rest) = date.split_once('-').filter(|(year, _)| year.len() >= 4).ok_or(Misfit::WrongType)?;
        let (month, day) = rest.split_once('-').ok_or(Misfit::WrongType)?;
        let year = i32::try_from(digits(year)?).map_err(|_| Misfit::OutOfRange)?;
        let (clock, offset) = time.split_at(time.find(['+', '-', 'Z']).unwrap_or(time.len()));
        Ok(Self {
            year: if is_bc { 1 - year } else { year },
            month: digits(month)?,
            day: digits(day)?,
            micros: parse_time(clock.trim_end())?,
            offset: parse_offset(offset)?,
        })
    }

    /// Days for a date, and microseconds for a timestamp. With no offset, an instant is in UTC.
    pub(crate) fn convert(self, kind: &Kind) -> Result<i64, Misfit> {
        if !(NaiveDate::MIN.year()..=NaiveDate::MAX.year()).contains(&self.year) {
            return Err(Misfit::OutOfRange);
        }
        let days = i64::from(
            NaiveDate::from_ymd_opt(self.year, self.month, self.day).ok_or(Misfit::NoSuchDate)?.to_epoch_days(),
        );
        match (kind, self.offset) {
            (Kind::Date, None) if self.micros == 0 => Ok(days),
            (Kind::Date, None) => Err(Misfit::TooPrecise),
            (Kind::Timestamp, None | Some(0)) | (Kind::TimestampTz, _) => {
                Ok(days * MICROS_PER_DAY + self.micros - self.offset.unwrap_or(0))
            }
            (Kind::Date | Kind::Timestamp, Some(_)) => Err(Misfit::HasOffset),
            _ => Err(Misfit::WrongType),
        }
    }
}

impl fmt::Display for Civil {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:02}-{:02}", self.year, self.month, self.day)?;
        if self.micros != 0 {
            f.write_str(" ")?;
            write_clock(f, self.micros.unsigned_abs())?;
        }
        Ok(())
    }
}

pub(crate) fn write_clock(f: &mut fmt::Formatter<'_>, micros: u64) -> fmt::Result {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    write!(f, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    if fraction == 0 { Ok(()) } else { write!(f, ".{fraction:06}") }
}

pub(crate) fn clock_micros(hours: u32, minutes: u32, seconds: u32) -> i64 {
    (i64::from(hours) * 3600 + i64::from(minutes) * 60 + i64::from(seconds)) * MICROS_PER_SECOND
}

/// Reads `13:45`, `13:45:30` or `13:45:30.25` as microseconds since midnight.
pub(crate) fn parse_time(text: &str) -> Result<i64, Misfit> {
    let (hours, rest) = text.split_once(':').ok_or(Misfit::WrongType)?;
    let (minutes, rest) = rest.split_once(':').unwrap_or((rest, "0"));
    let (seconds, fraction) = rest.split_once('.').unwrap_or((rest, "0"));
    let (hours, minutes, seconds) = (digits(hours)?, digits(minutes)?, digits(seconds)?);
    if hours > 23 || minutes > 59 || seconds > 59 {
        return Err(Misfit::OutOfRange);
    }
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Misfit::WrongType);
    }
    let (kept, beyond) = fraction.split_at(fraction.len().min(6));
    if beyond.bytes().any(|digit| digit != b'0') {
        return Err(Misfit::TooPrecise);
    }
    Ok(clock_micros(hours, minutes, seconds) + i64::from(digits(kept)?) * 10_i64.pow(6 - kept.len() as u32))
}

fn parse_offset(text: &str) -> Result<Option<i64>, Misfit> {
    let (sign, size) = match text.split_at_checked(1) {
        None => return Ok(None),
        Some(("Z", "")) => return Ok(Some(0)),
        Some(("+", size)) => (1, size),
        Some(("-", size)) => (-1, size),
        Some(_) => return Err(Misfit::WrongType),
    };
    let micros = match size.len() {
        2 => clock_micros(digits(size)?, 0, 0),
        4 => digits(size).map(|both| clock_micros(both / 100, both % 100, 0))?,
        _ => parse_time(size)?,
    };
    Ok(Some(sign * micros))
}

fn digits(text: &str) -> Result<u32, Misfit> {
    if text.starts_with('+') { Err(Misfit::WrongType) } else { text.parse().map_err(|_| Misfit::WrongType) }
}
