//! Dates, times and timestamps, in their usual spellings or in a given format.

use chrono::format::{Fixed, Item, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, MappedLocalTime, NaiveDate, NaiveTime, Timelike};

use super::{Fault, Order, Spelling};
use crate::exact;

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A date with whatever followed it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    days: i32,
    /// Microseconds since midnight.
    pub(super) time: Option<i64>,
    /// Seconds east of UTC.
    pub(super) offset: Option<i32>,
}

#[inline]
pub(super) fn date(text: &str, spelling: &Spelling<'_>) -> Result<i32, Fault> {
    if let Some(days) = plain_date(text.as_bytes()).filter(|_| spelling.date_format.is_none()) {
        return Ok(days);
    }
    let moment = Moment::read(text, spelling)?;
    match moment {
        Moment { time: Some(1..), .. } => Err(Fault::Invalid),
        Moment { offset: Some(offset), .. } if offset != 0 => Err(Fault::UnexpectedOffset),
        _ => Ok(moment.days),
    }
}

/// Microseconds since 1970. In a column with a time zone, a value without an offset is in the spelling's zone.
#[inline]
pub(super) fn timestamp(text: &str, has_zone: bool, spelling: &Spelling<'_>) -> Result<i64, Fault> {
    let is_zone_wrong = |has_offset: bool| spelling.is_inferred && has_offset != has_zone;
    let (bytes, zone) = (text.as_bytes(), spelling.zone.filter(|_| has_zone));
    let local = bytes.strip_suffix(b"Z");
    if zone.is_none()
        && spelling.date_format.is_none()
        && spelling.timestamp_format.is_none()
        && !is_zone_wrong(local.is_some())
        && let Some(micros) = plain_timestamp(local.unwrap_or(bytes))
    {
        return Ok(micros);
    }
    let moment = Moment::read(text, spelling)?;
    let offset = moment.offset.unwrap_or(0);
    if offset != 0 && !has_zone {
        return Err(Fault::UnexpectedOffset);
    }
    if is_zone_wrong(moment.offset.is_some()) {
        return Err(Fault::Invalid);
    }
    let local = i64::from(moment.days) * DAY + moment.time.unwrap_or(0);
    let Some(zone) = zone.filter(|_| moment.offset.is_none()) else { return Ok(local - i64::from(offset) * SECOND) };
    match DateTime::from_timestamp_micros(local).ok_or(Fault::OutOfRange)?.naive_utc().and_local_timezone(zone) {
        MappedLocalTime::Single(instant) => Ok(instant.timestamp_micros()),
        MappedLocalTime::Ambiguous(..) => Err(Fault::RepeatedTime),
        MappedLocalTime::None => Err(Fault::ImpossibleDate),
    }
}

/// Microseconds since midnight.
pub(super) fn time(text: &str) -> Result<i64, Fault> {
    match Cursor(text.trim()).time_and_offset()? {
        (micros, None) => Ok(micros),
        (_, Some(_)) => Err(Fault::UnexpectedOffset),
    }
}

/// The first two numbers of a date that ends with its year, such as `31/01/2024`.
pub(super) fn day_and_month(text: &str) -> Option<(u32, u32)> {
    Cursor(text.trim()).year_last().map(|(first, second, _)| (first, second))
}

#[inline]
pub(super) fn plain_date(text: &[u8]) -> Option<i32> {
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = text else { return None };
    days(pair(y0, y1)? * 100 + pair(y2, y3)?, pair(m0, m1)?, pair(d0, d1)?).ok()
}

#[inline]
pub(super) fn plain_timestamp(text: &[u8]) -> Option<i64> {
    let (date, &[b' ' | b'T', h0, h1, b':', m0, m1, b':', s0, s1]) = text.split_at_checked(10)? else { return None };
    Some(i64::from(plain_date(date)?) * DAY + clock(pair(h0, h1)?, pair(m0, m1)?, pair(s0, s1)?).ok()?)
}

#[inline]
fn pair(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens * 10 + ones))
}

#[inline]
fn days(year: u32, month: u32, day: u32) -> Result<i32, Fault> {
    let date = NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year > 0);
    date.map(|date| date.to_epoch_days()).ok_or(Fault::ImpossibleDate)
}

#[inline]
fn clock(hour: u32, minute: u32, second: u32) -> Result<i64, Fault> {
    let exists = hour < 24 && minute < 60 && second < 60;
    exists.then(|| i64::from(hour * 3600 + minute * 60 + second) * SECOND).ok_or(Fault::ImpossibleDate)
}

impl Moment {
    /// A given format is the only one tried, but for ISO 8601 where the two cannot be confused.
    pub(super) fn read(text: &str, spelling: &Spelling<'_>) -> Result<Self, Fault> {
        let text = text.trim();
        let formats = [spelling.timestamp_format, spelling.date_format];
        if formats == [None, None] {
            let mut cursor = Cursor(text);
            let days = cursor.date(spelling)?;
            return cursor.rest_of_moment(days);
        }
        let by_timestamp = spelling.timestamp_format.and_then(|format| Self::by_timestamp_format(text, format));
        let by_date = || spelling.date_format.and_then(|format| Self::by_date_format(text, format));
        by_timestamp.or_else(by_date).unwrap_or_else(|| {
            let could_be_confused = formats.iter().flatten().any(|format| format.starts_with("%Y-%d"));
            let days = text.as_bytes().get(..10).and_then(plain_date).filter(|_| !could_be_confused);
            Cursor(text.get(10..).unwrap_or_default()).rest_of_moment(days.ok_or(Fault::Invalid)?)
        })
    }

    /// `None` if the text does not have the format's shape.
    fn by_date_format(text: &str, format: &str) -> Option<Result<Self, Fault>> {
        let mut parsed = Parsed::new();
        let rest = chrono::format::parse_and_remainder(&mut parsed, text, StrftimeItems::new(format)).ok()?;
        let date = parsed.to_naive_date().map_err(|_| Fault::ImpossibleDate);
        Some(date.and_then(full_year).and_then(|days| Cursor(rest).rest_of_moment(days)))
    }

    fn by_timestamp_format(text: &str, format: &str) -> Option<Result<Self, Fault>> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
        let offset = parsed.offset().or(parsed.timestamp().map(|_| 0));
        let local = parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)).map_err(|_| Fault::ImpossibleDate);
        Some(
            local.and_then(|local| {
                Ok(Self { days: full_year(local.date())?, time: Some(micros(local.time())?), offset })
            }),
        )
    }
}

/// `%Y` also takes `24`, as the year 24.
fn full_year(date: NaiveDate) -> Result<i32, Fault> {
    if (1000..=9999).contains(&date.year()) { Ok(date.to_epoch_days()) } else { Err(Fault::Invalid) }
}

fn micros(time: NaiveTime) -> Result<i64, Fault> {
    match i64::from(time.nanosecond()) {
        1_000_000_000.. => Err(Fault::ImpossibleDate),
        nanos if nanos % 1000 != 0 => Err(Fault::TooPrecise),
        nanos => Ok(i64::from(time.num_seconds_from_midnight()) * SECOND + nanos / 1000),
    }
}

/// A time in a date's format would be read and then dropped.
pub fn is_date_format(format: &str) -> bool {
    let has_time = ["%H", "%I", "%T", "%R", "%s", "%+"].iter().any(|part| format.contains(part));
    !has_time && reads_back(format, Moment::by_date_format)
}

pub fn is_timestamp_format(format: &str) -> bool {
    reads_back(format, Moment::by_timestamp_format)
}

/// Whether a format gives back a day that was written in it.
fn reads_back(format: &str, read: fn(&str, &str) -> Option<Result<Moment, Fault>>) -> bool {
    // chrono skips a zone's name without applying it.
    let is_usable = |item: Item<'_>| !matches!(item, Item::Error | Item::Fixed(Fixed::TimezoneName));
    let mut written = String::new();
    let sample = DateTime::UNIX_EPOCH + chrono::Duration::days(20_000);
    StrftimeItems::new(format).all(is_usable)
        && sample.format(&format.replace("%#z", "%z")).write_to(&mut written).is_ok()
        && read(written.trim(), format).is_some_and(|moment| moment.is_ok_and(|moment| moment.days == 20_000))
}

/// The text that is left to read. A step that gives `None` may have moved it.
#[derive(Clone, Copy)]
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn date(&mut self, spelling: &Spelling<'_>) -> Result<i32, Fault> {
        let compact = |cursor: &mut Self| {
            let date = cursor.number(8, 8).filter(|_| !spelling.is_inferred)?;
            Some((date / 10_000, date / 100 % 100, date % 100))
        };
        let certain = self.attempt(Self::year_first).or_else(|| self.attempt(Self::named_month));
        if let Some((year, month, day)) = certain.or_else(|| self.attempt(compact)) {
            return days(year, month, day);
        }
        let (first, second, year) = self.year_last().ok_or(Fault::Invalid)?;
        match spelling.style.order {
            Some(Order::DayFirst) => days(year, second, first),
            Some(Order::MonthFirst) => days(year, first, second),
            None if first == second || first.min(second) == 0 || first.max(second) > 12 => {
                days(year, first.min(second), first.max(second))
            }
            None => Err(Fault::AmbiguousDate),
        }
    }

    fn year_first(&mut self) -> Option<(u32, u32, u32)> {
        let year = self.number(4, 4)?;
        let mark = self.one_of(&['-', '/', '.', '年'])?;
        let month = self.number(1, 2)?;
        self.one_of(&[if mark == '年' { '月' } else { mark }])?;
        let day = self.number(1, 2)?;
        (mark != '年' || self.one_of(&['日']).is_some()).then_some((year, month, day))
    }

    fn year_last(&mut self) -> Option<(u32, u32, u32)> {
        let first = self.number(1, 2)?;
        let mark = self.one_of(&['-', '/', '.'])?;
        let second = self.number(1, 2)?;
        self.one_of(&[mark])?;
        Some((first, second, self.number(4, 4)?))
    }

    /// `31 Jan 2024`, `31-Jan-2024` or `January 31, 2024`.
    fn named_month(&mut self) -> Option<(u32, u32, u32)> {
        let is_gap = |character| matches!(character, ' ' | '-' | '/' | '.' | ',');
        let leading_day = self.number(1, 2);
        if leading_day.is_some() {
            self.take_while(is_gap);
        }
        let name = self.take_while(|character| character.is_ascii_alphabetic());
        let is_named =
            |month: &&str| month.get(..name.len().max(3)).is_some_and(|start| start.eq_ignore_ascii_case(name));
        let month = MONTHS.iter().position(is_named)? as u32 + 1;
        self.take_while(is_gap);
        let day = leading_day.or_else(|| self.number(1, 2))?;
        self.take_while(is_gap);
        Some((self.number(4, 4)?, month, day))
    }

    fn rest_of_moment(mut self, days: i32) -> Result<Moment, Fault> {
        if self.0.is_empty() {
            return Ok(Moment { days, time: None, offset: None });
        }
        self.one_of(&[' ', 'T', 't', ',']).ok_or(Fault::Invalid)?;
        self.skip_spaces();
        let (time, offset) = self.time_and_offset()?;
        Ok(Moment { days, time: Some(time), offset })
    }

    fn time_and_offset(mut self) -> Result<(i64, Option<i32>), Fault> {
        let hour = self.number(1, 2).ok_or(Fault::Invalid)?;
        let minute = self.attempt(Self::sixtieths).ok_or(Fault::Invalid)?;
        let second = self.attempt(Self::sixtieths);
        let fraction = second.and_then(|_| self.attempt(Self::fraction)).unwrap_or_default();
        self.skip_spaces();
        let hour = match self.word(&["am", "pm"]) {
            None => hour,
            Some(half) if (1..=12).contains(&hour) => hour % 12 + half as u32 * 12,
            Some(_) => return Err(Fault::ImpossibleDate),
        };
        self.skip_spaces();
        let named = self.word(&["z", "utc", "gmt"]).map(|_| 0);
        let offset = self.attempt(Self::offset).or(named);
        if !self.0.is_empty() {
            return Err(Fault::Invalid);
        }
        let micros = exact::fraction(fraction, 6)?;
        Ok((clock(hour, minute, second.unwrap_or(0))? + micros, offset))
    }

    fn sixtieths(&mut self) -> Option<u32> {
        self.one_of(&[':'])?;
        self.number(2, 2)
    }

    fn fraction(&mut self) -> Option<&'a str> {
        self.one_of(&['.', ','])?;
        Some(self.take_while(|character| character.is_ascii_digit())).filter(|digits| !digits.is_empty())
    }

    fn offset(&mut self) -> Option<i32> {
        let sign = if self.one_of(&['+', '-'])? == '-' { -1 } else { 1 };
        let (hours, minutes) = match self.attempt(|cursor| cursor.number(4, 4)) {
            Some(both) => (both / 100, both % 100),
            None => (self.number(2, 2)?, self.attempt(Self::sixtieths).unwrap_or(0)),
        };
        (hours < 24 && minutes < 60).then(|| sign * (hours * 3600 + minutes * 60) as i32)
    }

    /// Runs a step, and stays in place if it fails.
    fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut moved = *self;
        step(&mut moved).inspect(|_| *self = moved)
    }

    fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        self.attempt(|cursor| {
            let digits = cursor.take_while(|character| character.is_ascii_digit());
            digits.parse().ok().filter(|_| (fewest..=most).contains(&digits.len()))
        })
    }

    fn one_of(&mut self, marks: &[char]) -> Option<char> {
        let mark = self.0.chars().next().filter(|first| marks.contains(first))?;
        self.0 = &self.0[mark.len_utf8()..];
        Some(mark)
    }

    /// The index of the word that comes next, in any case.
    fn word(&mut self, words: &[&str]) -> Option<usize> {
        self.attempt(|cursor| {
            let word = cursor.take_while(|character| character.is_ascii_alphabetic());
            words.iter().position(|known| known.eq_ignore_ascii_case(word))
        })
    }

    fn skip_spaces(&mut self) {
        self.0 = self.0.trim_start();
    }

    fn take_while(&mut self, fits: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|character| !fits(character)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }
}
