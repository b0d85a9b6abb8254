//! `to_char`, `to_date` and `to_timestamp` with PostgreSQL's patterns, such as `'YYYY-MM-DD'`.

use std::fmt::Write;

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{NaiveDateTime, NaiveTime};
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::Result;
use fanfold::arrow::array::ArrayRef;

use super::{DAY, clock, micros};
use crate::functions::Kind::{Date, Instant, Text};
use crate::functions::{Arguments, Form, form};

pub(in crate::functions) const FORMS: &[Form] = &[
    form("time_to_char", &[Instant, Text], Text, |args| {
        let pattern = Pattern::parse(args.constant(1)?)?;
        args.map(|row| pattern.write(clock(row.micros(0))?))
    }),
    form("text_to_date", &[Text, Text], Date, |args| read(args, DAY)),
    form("text_to_timestamp", &[Text, Text], Instant, |args| read(args, 1)),
];

/// Each field with its `strftime` twin, longest first.
const FIELDS: [(&str, &str); 24] = [
    ("MONTH", "%B"),
    ("YYYY", "%Y"),
    ("IYYY", "%G"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("MON", "%b"),
    ("DAY", "%A"),
    ("DDD", "%j"),
    ("FF3", "%3f"),
    ("FF6", "%6f"),
    ("YY", "%y"),
    ("MM", "%m"),
    ("DD", "%d"),
    ("DY", "%a"),
    ("HH", "%I"),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("IW", "%V"),
    ("ID", "%u"),
    ("Q", "%q"),
];

enum Piece {
    Text(char),
    Field { written: String, strftime: &'static str, is_padded: bool },
}

pub(crate) struct Pattern(Vec<Piece>);

impl Pattern {
    pub(crate) fn parse(pattern: &str) -> Result<Self> {
        let (mut pieces, mut rest, mut is_quoted) = (Vec::new(), pattern, false);
        while let Some(letter) = rest.chars().next() {
            if letter == '"' || is_quoted || !letter.is_ascii_alphanumeric() {
                is_quoted ^= letter == '"';
                pieces.extend((letter != '"').then_some(Piece::Text(letter)));
                rest = &rest[letter.len_utf8()..];
                continue;
            }
            let starts_with =
                |text: &str, word: &str| text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
            let is_padded = !starts_with(rest, "FM");
            rest = &rest[if is_padded { 0 } else { 2 }..];
            let field = FIELDS.iter().find(|(name, _)| starts_with(rest, name) && !starts_with(rest, "SSSS"));
            let Some((name, strftime)) = field else {
                return plan_err!(
                    "to_char and to_date do not know '{rest}'; they take patterns of time, such as 'YYYY-MM-DD HH24:MI:SS' \
                     or '%Y-%m-%d', with other words in double quotes"
                );
            };
            pieces.push(Piece::Field { written: rest[..name.len()].to_owned(), strftime, is_padded });
            rest = &rest[name.len()..];
        }
        Ok(Self(pieces))
    }

    fn write(&self, time: NaiveDateTime) -> Result<String> {
        let mut text = String::new();
        for piece in &self.0 {
            let (written, strftime, is_padded) = match piece {
                Piece::Field { written, strftime, is_padded } => (written, strftime, is_padded),
                Piece::Text(letter) => {
                    text.push(*letter);
                    continue;
                }
            };
            let mut value = String::new();
            write!(value, "{}", time.format(strftime))?;
            // A name takes the case of its field.
            if *written == written.to_uppercase() {
                value.make_ascii_uppercase();
            } else if *written == written.to_lowercase() {
                value.make_ascii_lowercase();
            }
            match (*strftime, is_padded) {
                ("%B" | "%A", true) => write!(text, "{value:9}")?,
                (_, true) | ("%3f" | "%6f", _) => text += &value,
                (_, false) => {
                    text += Some(value.trim_start_matches('0')).filter(|digits| !digits.is_empty()).unwrap_or("0")
                }
            }
        }
        Ok(text)
    }

    /// Any separator matches any other. What the pattern leaves out is the first of its kind.
    fn read(&self, text: &str) -> Option<NaiveDateTime> {
        let (mut parsed, mut rest) = (Parsed::new(), text.trim());
        for piece in &self.0 {
            rest = match piece {
                Piece::Text(letter) => {
                    rest.strip_prefix(|found: char| found == *letter || !found.is_alphanumeric()).unwrap_or(rest)
                }
                // The time may be left out.
                Piece::Field { .. } if rest.is_empty() && parsed.day().is_some() => rest,
                Piece::Field { strftime: strftime @ ("%3f" | "%6f"), .. } => {
                    let digits = rest
                        .bytes()
                        .take(if *strftime == "%3f" { 3 } else { 6 })
                        .take_while(u8::is_ascii_digit)
                        .count();
                    parsed.set_nanosecond(format!("{:0<9}", &rest[..digits]).parse().ok()?).ok()?;
                    &rest[digits..]
                }
                Piece::Field { strftime, .. } => {
                    parse_and_remainder(&mut parsed, rest.trim_start(), StrftimeItems::new(strftime)).ok()?
                }
            };
        }
        if parsed.ordinal().is_none() && parsed.isoweek().is_none() {
            let (month, day) = (parsed.month().unwrap_or(1), parsed.day().unwrap_or(1));
            parsed.set_month(month.into()).and(parsed.set_day(day.into())).ok()?;
        }
        let hour = parsed.hour_div_12().unwrap_or(0) * 12 + parsed.hour_mod_12().unwrap_or(0);
        let (minute, second) = (parsed.minute().unwrap_or(0), parsed.second().unwrap_or(0));
        let time = NaiveTime::from_hms_nano_opt(hour, minute, second, parsed.nanosecond().unwrap_or(0))?;
        Some(parsed.to_naive_date().ok()?.and_time(time))
    }
}

fn read(args: &Arguments, unit: i64) -> Result<ArrayRef> {
    let pattern = Pattern::parse(args.constant(1)?)?;
    args.map(|row| {
        let mismatch = || exec_datafusion_err!("'{}' does not fit the pattern '{}'", row.text(0), row.text(1));
        Ok(micros(pattern.read(row.text(0)).ok_or_else(mismatch)?).div_euclid(unit))
    })
}
