//! Decimals, dates and times in their standard forms, as databases and scripts write them. Unlike Arrow's parsers,
//! these never drop a digit or an offset.

use chrono::{Datelike, NaiveDate};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const SECONDS_PER_DAY: i64 = 86_400;

/// Why a value does not fit its column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It is null, and the column is `not null`.
    Missing,
    /// It does not have the type's form.
    Invalid,
    /// It is too large or too small.
    OutOfRange,
    /// It has digits that the type would drop.
    TooPrecise,
    /// There is no such day or time.
    ImpossibleDate,
    /// Its day or its month could be first.
    AmbiguousDate,
    /// Its separator could be for decimals or for thousands.
    AmbiguousNumber,
    /// A local time that came twice, as the clocks went back.
    RepeatedTime,
    /// It has an offset that the type would drop.
    UnexpectedOffset,
}

/// Reads digits with an optional sign and point, in units of `10^-scale`.
pub fn decimal(text: &str, scale: u8) -> Result<i128, Fault> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits.clone().all(|byte| byte.is_ascii_digit()) {
        return Err(Fault::Invalid);
    }
    let units = shifted(digits, whole.len() + fraction.len(), i64::from(scale) - fraction.len() as i64)?;
    Ok(if text.starts_with('-') { -units } else { units })
}

/// The number that `count` ASCII digits spell, times 10 to the `power`, if that is whole.
pub(crate) fn shifted(
    digits: impl DoubleEndedIterator<Item = u8> + Clone,
    count: usize,
    power: i64,
) -> Result<i128, Fault> {
    let zeros = digits.clone().rev().take_while(|&digit| digit == b'0').count();
    if zeros == count {
        return Ok(0);
    }
    let power = power + zeros as i64;
    let power = u32::try_from(power).map_err(|_| if power < 0 { Fault::TooPrecise } else { Fault::OutOfRange })?;
    let push = |value: i128, digit: u8| value.checked_mul(10)?.checked_add((digit - b'0').into());
    let value = digits.take(count - zeros).try_fold(0, push);
    value.and_then(|value| value.checked_mul(10_i128.checked_pow(power)?)).ok_or(Fault::OutOfRange)
}

/// The ASCII digits after a second's point, in units of `10^-places`. There are at most nine places.
pub(crate) fn fraction(digits: &str, places: u8) -> Result<i64, Fault> {
    let (kept, beyond) = digits.split_at(digits.len().min(places.into()));
    if beyond.bytes().any(|digit| digit != b'0') {
        return Err(Fault::TooPrecise);
    }
    Ok(kept.parse::<i64>().unwrap_or(0) * 10_i64.pow(u32::from(places) - kept.len() as u32))
}

/// Reads `13:45`, `13:45:30` or `13:45:30.25` as the time since midnight, in units of `10^-places` seconds. There are
/// at most nine places.
pub fn time(text: &str, places: u8) -> Result<i64, Fault> {
    let (hours, rest) = text.split_once(':').ok_or(Fault::Invalid)?;
    let (minutes, rest) = rest.split_once(':').unwrap_or((rest, "0"));
    let (seconds, digits) = rest.split_once('.').unwrap_or((rest, "0"));
    let seconds = clock(number(hours)?, number(minutes)?, number(seconds)?)?;
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Fault::Invalid);
    }
    Ok(seconds * 10_i64.pow(places.into()) + fraction(digits, places)?)
}

/// A date and a time of day as they were written, which need not exist.
#[derive(Debug, Clone, Copy, Default)]
pub struct DateTime {
    /// 0 is 1 BC.
    pub year: i32,
    /// From 1.
    pub month: u32,
    /// From 1.
    pub day: u32,
    /// Nanoseconds since midnight.
    pub nanos: i64,
    /// Seconds east of UTC.
    pub offset: Option<i64>,
}

impl DateTime {
    /// Reads `2024-02-29`, then optionally a time, an offset and ` BC`. The year has four digits or more, and may have
    /// a sign.
    pub fn parse(text: &str) -> Result<Self, Fault> {
        if text.ends_with("infinity") {
            return Err(Fault::OutOfRange);
        }
        let (text, is_bc) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
        let (date, rest) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
        let unsigned = date.strip_prefix(['+', '-']).unwrap_or(date);
        let (year, month_and_day) =
            unsigned.split_once('-').filter(|(year, _)| year.len() >= 4).ok_or(Fault::Invalid)?;
        let (month, day) = month_and_day.split_once('-').ok_or(Fault::Invalid)?;
        let year = i32::try_from(number(year)?).map_err(|_| Fault::OutOfRange)?;
        let year = match (date.starts_with('-'), is_bc) {
            (false, false) => year,
            (true, false) => -year,
            (false, true) => 1 - year,
            (true, true) => return Err(Fault::Invalid),
        };
        let (clock, zone) = rest.split_at(rest.find(['+', '-', 'Z']).unwrap_or(rest.len()));
        Ok(Self {
            year,
            month: number(month)?,
            day: number(day)?,
            nanos: time(clock.trim_end(), 9)?,
            offset: offset(zone)?,
        })
    }

    /// Days since 1970, whatever the time and the offset.
    pub fn days(self) -> Result<i64, Fault> {
        if !(NaiveDate::MIN.year()..=NaiveDate::MAX.year()).contains(&self.year) {
            return Err(Fault::OutOfRange);
        }
        Ok(NaiveDate::from_ymd_opt(self.year, self.month, self.day)
            .ok_or(Fault::ImpossibleDate)?
            .to_epoch_days()
            .into())
    }

    /// The time since 1970, in units of `10^-places` seconds. With no offset it is in UTC. A type with no zone takes no
    /// offset but zero, since it would be lost.
    pub fn timestamp(self, places: u8, has_zone: bool) -> Result<i64, Fault> {
        let (days, offset) = (self.days()?, self.offset.unwrap_or(0));
        if offset != 0 && !has_zone {
            return Err(Fault::UnexpectedOffset);
        }
        let per_second = 10_i64.pow(places.into());
        let unit = NANOS_PER_SECOND / per_second;
        if self.nanos % unit != 0 {
            return Err(Fault::TooPrecise);
        }
        let midnight = i128::from(days * SECONDS_PER_DAY - offset) * i128::from(per_second);
        (midnight + i128::from(self.nanos / unit)).try_into().map_err(|_| Fault::OutOfRange)
    }
}

fn offset(text: &str) -> Result<Option<i64>, Fault> {
    let (sign, size) = match text.split_at_checked(1) {
        None => return Ok(None),
        Some(("Z", "")) => return Ok(Some(0)),
        Some(("+", size)) => (1, size),
        Some(("-", size)) => (-1, size),
        Some(_) => return Err(Fault::Invalid),
    };
    let seconds = match size.len() {
        2 => clock(number(size)?, 0, 0)?,
        4 => number(size).and_then(|both| clock(both / 100, both % 100, 0))?,
        _ => time(size, 0)?,
    };
    Ok(Some(sign * seconds))
}

fn clock(hours: u32, minutes: u32, seconds: u32) -> Result<i64, Fault> {
    let exists = hours < 24 && minutes < 60 && seconds < 60;
    exists.then(|| i64::from(hours * 3600 + minutes * 60 + seconds)).ok_or(Fault::OutOfRange)
}

fn number(text: &str) -> Result<u32, Fault> {
    if text.starts_with('+') { Err(Fault::Invalid) } else { text.parse().map_err(|_| Fault::Invalid) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_exact_or_refused() {
        for (text, units) in
            [("12.5", Ok(1250)), ("-.50", Ok(-50)), ("+7.", Ok(700)), ("0.000", Ok(0)), ("1.230", Ok(123))]
        {
            assert_eq!(decimal(text, 2), units, "{text}");
        }
        assert_eq!(decimal("1.234", 2), Err(Fault::TooPrecise));
        assert_eq!(decimal(&"9".repeat(39), 0), Err(Fault::OutOfRange));
        assert!(["", ".", "-", "1e3", "1,000", " 1", "--1"].iter().all(|text| decimal(text, 2) == Err(Fault::Invalid)));
    }

    #[test]
    fn timestamps_keep_every_digit_and_their_offset_or_are_refused() {
        let micros = |text, has_zone| DateTime::parse(text)?.timestamp(6, has_zone);
        assert_eq!(micros("1970-01-02", false), Ok(86_400_000_000));
        assert_eq!(micros("1970-01-01T05:30:00.25+05:30", true), Ok(250_000));
        assert_eq!(micros("1969-12-31 23:59:59.999999000Z", false), Ok(-1));
        assert_eq!(micros("0002-03-01 BC", false), micros("-0001-03-01", false));
        assert_eq!(micros("1970-01-01 00:00:00.0000001", false), Err(Fault::TooPrecise));
        assert_eq!(micros("1970-01-01 00:00+01", false), Err(Fault::UnexpectedOffset));
        assert_eq!(micros("2023-02-29", false), Err(Fault::ImpossibleDate));
        assert_eq!(micros("24-03-01", false), Err(Fault::Invalid));
        assert_eq!(DateTime::parse("3000-01-01").unwrap().timestamp(9, false), Err(Fault::OutOfRange));
    }
}
