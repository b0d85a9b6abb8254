//! Decimals, dates and times as text. Parsing gives `None` where it would have to round or guess.

use chrono::{DateTime, NaiveDate, NaiveTime, Timelike};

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
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = || whole.strip_prefix(['-', '+']).unwrap_or(whole).bytes().chain(fraction.bytes());
    let (places, scale) = (fraction.trim_end_matches('0'), usize::from(scale));
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) || places.len() > scale {
        return None;
    }
    let zero = if whole.ends_with(|last: char| last.is_ascii_digit()) { "" } else { "0" };
    format!("{whole}{zero}{places:0<scale$}").parse().ok()
}

fn unit_nanos(digits: u8) -> i128 {
    10_i128.pow(9 - u32::from(digits))
}

fn to_units(nanos: i128, digits: u8) -> Option<i128> {
    let units = nanos / unit_nanos(digits);
    (nanos % unit_nanos(digits) == 0 && i64::try_from(units).is_ok()).then_some(units)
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
    to_units(time_nanos(text)?, digits)
}

fn time_nanos(text: &str) -> Option<i128> {
    // chrono ignores digits past the ninth, and takes a leap second, which Arrow has no place for.
    let is_too_fine = text.split_once('.').is_some_and(|(_, fraction)| fraction.trim_end_matches('0').len() > 9);
    let time: NaiveTime = text.parse().ok().filter(|_| !is_too_fine)?;
    let nanos = Some(i128::from(time.nanosecond())).filter(|nanos| *nanos < NANOS_PER_SECOND)?;
    Some(i128::from(time.num_seconds_from_midnight()) * NANOS_PER_SECOND + nanos)
}

/// Text with no offset is in UTC. A column with no zone takes no offset but zero, since it would be lost.
pub(super) fn parse_timestamp(text: &str, digits: u8, has_zone: bool) -> Option<i128> {
    let (date, rest) = text.split_once(['T', ' ']).unwrap_or((text, "00:00:00"));
    let (time, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    let offset = match zone {
        "" | "Z" => 0,
        _ if zone.len() > "+00:00".len() => return None,
        _ => zone.parse::<chrono::FixedOffset>().ok()?.local_minus_utc(),
    };
    // chrono would read `24-03-01` as a date in the year 24.
    let year_digits = date.trim_start_matches(['+', '-']).find('-')?;
    if (offset != 0 && !has_zone) || year_digits < 4 {
        return None;
    }
    let midnight = date.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc().timestamp();
    to_units(i128::from(midnight - i64::from(offset)) * NANOS_PER_SECOND + time_nanos(time)?, digits)
}
