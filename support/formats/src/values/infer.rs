//! The narrowest type that holds every value of a column with nothing lost.

use std::collections::HashMap;

use fanfold::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};

use super::column::boolean;
use super::number::{Number, is_float_word, plain_integer};
use super::time::{Moment, day_and_month, plain_date, plain_timestamp, time};
use super::{Mark, Spelling, Style};

/// Decimals get this precision while it leaves room for larger values, since it still fits in 64 bits.
const USUAL_PRECISION: usize = 18;

/// How many different fractions of a column are compared. Labels such as versions are few, and short.
const COMPARED_FRACTIONS: usize = 200;

/// What the values seen so far have in common. It only ever widens, and ends at text.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Guess {
    #[default]
    Nothing,
    Boolean,
    Number(Numbers),
    Date,
    Time,
    Timestamp,
    TimestampWithZone,
    Text,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Numbers {
    whole_digits: usize,
    scale: usize,
    beyond_bigint: bool,
    beyond_double: bool,
    /// Some value has an exponent, or is NaN or infinite.
    needs_double: bool,
    /// Some value is a number beyond doubt, unlike `Nan`, `555 123 456` or `192.168.100.200`.
    is_certain: bool,
}

impl Guess {
    /// Widens the guess to hold a value that is not null.
    pub fn observe(&mut self, text: &str, spelling: &Spelling<'_>) {
        if *self != Self::Text && !text.trim().is_empty() {
            *self = self.merge(Self::of(text, spelling));
        }
    }

    pub fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::Number(a), Self::Number(b)) => Self::Number(Numbers {
                whole_digits: a.whole_digits.max(b.whole_digits),
                scale: a.scale.max(b.scale),
                beyond_bigint: a.beyond_bigint || b.beyond_bigint,
                beyond_double: a.beyond_double || b.beyond_double,
                needs_double: a.needs_double || b.needs_double,
                is_certain: a.is_certain || b.is_certain,
            }),
            (Self::Date, Self::Timestamp) | (Self::Timestamp, Self::Date) => Self::Timestamp,
            _ if self == other => self,
            _ => Self::Text,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Nothing | Self::Text => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::Number(numbers) => numbers.data_type(),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampWithZone => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }

    fn of(text: &str, spelling: &Spelling<'_>) -> Self {
        let spelling = &Spelling { is_inferred: true, ..*spelling };
        let has_format = spelling.date_format.or(spelling.timestamp_format).is_some();
        // Trying such a value as a number first takes most of the time to infer its column.
        if !has_format && plain_timestamp(text.as_bytes()).is_some() {
            return Self::Timestamp;
        } else if !has_format && plain_date(text.as_bytes()).is_some() {
            return Self::Date;
        }
        let moment = || match Moment::read(text, spelling).ok()? {
            Moment { time: None, .. } => Some(Self::Date),
            Moment { offset: None, .. } => Some(Self::Timestamp),
            _ => Some(Self::TimestampWithZone),
        };
        // `2:15` is as likely a score or a duration.
        let is_time = || time(text).is_ok() && text.trim().len() > 4;
        has_format
            .then(moment)
            .flatten()
            .or_else(|| Numbers::of(text, spelling).map(Self::Number))
            .or_else(moment)
            .or_else(|| boolean(text, spelling).ok().map(|_| Self::Boolean))
            .unwrap_or_else(|| if is_time() { Self::Time } else { Self::Text })
    }
}

impl Numbers {
    fn of(text: &str, spelling: &Spelling<'_>) -> Option<Self> {
        if text.len() <= 15 && plain_integer(text.as_bytes()).is_some() {
            return Some(Self { whole_digits: text.len(), is_certain: true, ..Self::default() });
        }
        if is_float_word(text) {
            return Some(Self { needs_double: true, ..Self::default() });
        }
        let number = Number::resolve(text, spelling, false).ok()?;
        let could_be_address = number.whole_digits() > 6 && number.group_mark.is_some_and(|mark| ". ".contains(mark));
        Some(Self {
            whole_digits: number.whole_digits(),
            scale: number.fraction.len(),
            beyond_bigint: number.fraction.is_empty() && !number.scaled(0).is_ok_and(|n| i64::try_from(n).is_ok()),
            beyond_double: (text.len() > 15 || number.exponent.is_some()) && !number.survives_double(),
            needs_double: number.exponent.is_some(),
            is_certain: !could_be_address || !number.fraction.is_empty(),
        })
    }

    fn data_type(self) -> DataType {
        let digits = self.whole_digits + self.scale;
        match self {
            Self { is_certain: false, .. } => DataType::Utf8,
            Self { needs_double: false, scale: 0, beyond_bigint: false, .. } => DataType::Int64,
            Self { needs_double: false, scale: 0, .. } => DataType::Utf8,
            Self { needs_double: false, scale, .. } if digits + 2 <= USUAL_PRECISION => {
                DataType::Decimal128(USUAL_PRECISION as u8, scale as i8)
            }
            // So many digits were printed from doubles, if every value is one.
            Self { beyond_double: false, .. } => DataType::Float64,
            Self { needs_double: false, scale, .. } if digits <= DECIMAL128_MAX_PRECISION.into() => {
                DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale as i8)
            }
            _ => DataType::Utf8,
        }
    }
}

/// Finds two fractions that differ only in their last zeros, as the versions `1.1` and `1.10` do.
#[derive(Clone, Default)]
pub struct VersionDetector {
    /// Each text's length, by the bytes before its last zeros.
    lengths: HashMap<u64, u8>,
}

impl VersionDetector {
    /// Notes a number, and tells whether an earlier one was its twin.
    pub fn has_twin(&mut self, text: &str) -> bool {
        if self.lengths.len() >= COMPARED_FRACTIONS {
            return false;
        }
        let text = text.trim();
        if text.len() > size_of::<u64>() || !text.contains(['.', ',']) || text.contains(['e', 'E']) {
            return false;
        }
        let key = text.trim_end_matches('0').bytes().fold(0, |key, byte| key << 8 | u64::from(byte));
        let length = text.len() as u8;
        *self.lengths.entry(key).or_insert(length) != length
    }
}

/// Whether a text reads as a value in some spelling, and so is unlikely to be a column's name.
pub fn looks_typed(text: &str) -> bool {
    let text = text.trim();
    let spelling =
        Spelling { style: Style { mark: Mark::Unknown, order: None }, is_inferred: true, ..Spelling::default() };
    Number::read(text, '.').or_else(|| Number::read(text, ',')).is_some()
        || day_and_month(text).is_some()
        || !matches!(Guess::of(text, &spelling), Guess::Text | Guess::Number(_))
        || text.contains("://")
        || text
            .split_once('@')
            .is_some_and(|(user, host)| !user.is_empty() && host.contains('.') && !host.contains(' '))
}
