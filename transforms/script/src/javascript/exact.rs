//! Decimals, dates and times as text. Parsing gives `None` where it would have to round or guess.

use chrono::DateTime;
use fanfold_formats::exact;

const NANOS_PER_SECOND: i128 = 1_000_000_000;

pub(super) fn format_decimal(value: i128, scale: u8) -> String {
    let scale = usize::from(scale);
    let mut text = format!("{:0width$}", value.unsigned_abs(), width = scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    if value < 0 {
        text.insert(0, '-');
    }
    text
}

/// Gives the number of units of `10^-scale`.
pub(super) fn parse_decimal(text: &str, scale: u8) -> Option<i128> {
    exact::decimal(text, scale).ok()
}

fn unit_nanos(digits: u8) -> i128 {
    10_i128.pow(9 - u32::from(digits))
}

fn instant(units: i128, digits: u8) -> Option<DateTime<chrono::Utc>> {
    let nanos = units * unit_nanos(digits);
    let seconds = nanos.div_euclid(NANOS_PER_SECOND).try_into().ok()?;
    DateTime::from_timestamp(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32)
}

pub(super) fn format_date(days: i128) -> Option<String> {
    Some(instant(days * 86_400, 0)?.date_naive().to_string())
}

pub(super) fn format_time(units: i128, digits: u8) -> Option<String> {
    instant(units, digits).filter(|time| (0..86_400).contains(&time.timestamp())).map(|time| time.time().to_string())
}

pub(super) fn format_timestamp(units: i128, digits: u8, has_zone: bool) -> Option<String> {
    Some(format!("{:?}{}", instant(units, digits)?.naive_utc(), if has_zone { "Z" } else { "" }))
}

/// Takes a timestamp too, if it is midnight in UTC, as `new Date("2024-03-01")` is.
pub(super) fn parse_date(text: &str) -> Option<i128> {
    let seconds = parse_timestamp(text, 0, false)?;
    (seconds % 86_400 == 0).then_some(seconds / 86_400)
}

pub(super) fn parse_time(text: &str, digits: u8) -> Option<i128> {
    exact::time(text, digits).ok().map(i128::from)
}

pub(super) fn parse_timestamp(text: &str, digits: u8, has_zone: bool) -> Option<i128> {
    exact::DateTime::parse(text).and_then(|read| read.timestamp(digits, has_zone)).ok().map(i128::from)
}
