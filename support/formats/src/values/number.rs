//! Integers, decimals and floats. Each has a short path for its plainest spelling, and one general path for the rest.

use std::str::FromStr;

use super::{Fault, Mark, Spelling};
use crate::exact;

/// A double tells apart any two numbers of this many digits.
const DOUBLE_DIGITS: usize = 15;

/// A number taken apart, with nothing rounded.
#[derive(Debug, Clone, Copy)]
pub(super) struct Number<'a> {
    is_negative: bool,
    /// With any thousands separators.
    whole: &'a str,
    pub(super) fraction: &'a str,
    pub(super) exponent: Option<i32>,
    pub(super) group_mark: Option<char>,
    /// Spelled as ids and codes are: `007`, `+44123`, `1E5`, `12.`.
    pub(super) is_code: bool,
}

impl<'a> Number<'a> {
    /// Reads a trimmed text in which `point` is the decimal separator.
    pub(super) fn read(text: &'a str, point: char) -> Option<Self> {
        let negative = text.strip_prefix(['-', '\u{2212}']);
        let unsigned = negative.or_else(|| text.strip_prefix('+')).unwrap_or(text);
        if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == point) {
            return None;
        }
        let (mantissa, power) = unsigned.split_once(['e', 'E']).map_or((unsigned, None), |(m, e)| (m, Some(e)));
        let exponent = power.map(str::parse::<i32>).transpose().ok()?;
        let (whole, fraction) = mantissa.split_once(point).unwrap_or((mantissa, ""));
        let group_mark = whole.chars().find(|character| !character.is_ascii_digit());
        let is_well_formed = is_digits(fraction)
            && (!whole.is_empty() || !fraction.is_empty())
            && group_mark.is_none_or(|mark| exponent.is_none() && is_grouped(whole, mark));
        let is_code = text.starts_with('+')
            || (whole.len() > 1 && whole.starts_with('0'))
            || mantissa.ends_with(point)
            || (fraction.is_empty() && power.is_some_and(|power| !power.starts_with(['+', '-'])));
        let is_negative = negative.is_some();
        is_well_formed.then_some(Self { is_negative, whole, fraction, exponent, group_mark, is_code })
    }

    /// Reads a text as the column is spelled, and refuses to choose where that leaves two readings.
    pub(super) fn resolve(text: &'a str, spelling: &Spelling<'_>, is_integer: bool) -> Result<Self, Fault> {
        let (text, is_negated) = spelling.amount(text.trim());
        let (with_point, with_comma) = (Self::read(text, '.'), Self::read(text, ','));
        let has_two_readings = with_point.is_some() && with_comma.is_some() && text.contains(['.', ',']);
        let number = match spelling.style.mark {
            Mark::MostlyPoint | Mark::MostlyComma if has_two_readings => return Err(Fault::AmbiguousNumber),
            Mark::Point | Mark::MostlyPoint => with_point,
            Mark::Comma | Mark::MostlyComma => with_comma,
            Mark::LikelyPoint if has_two_readings && text.contains(',') && !is_integer => {
                return Err(Fault::AmbiguousNumber);
            }
            Mark::LikelyPoint => with_point,
            Mark::Unknown if has_two_readings => return Err(Fault::AmbiguousNumber),
            Mark::Unknown => with_point.or(with_comma),
        };
        let number = number.filter(|number| !(spelling.is_inferred && number.is_code)).ok_or(Fault::Invalid)?;
        // Hardly anyone writes the integer 1 as `1.000`, whatever the other columns suggest.
        if is_integer && has_two_readings && number.fraction == "000" && !spelling.is_mark_given {
            return Err(Fault::AmbiguousNumber);
        }
        Ok(Self { is_negative: number.is_negative || is_negated, ..number })
    }

    pub(super) fn whole_digits(&self) -> usize {
        self.whole.bytes().filter(u8::is_ascii_digit).count()
    }

    /// The number times 10 to the power of `scale`, if that is whole.
    pub(super) fn scaled(&self, scale: i8) -> Result<i128, Fault> {
        let power = i64::from(self.exponent.unwrap_or(0)) + i64::from(scale) - self.fraction.len() as i64;
        let value = exact::shifted(self.digits(), self.whole_digits() + self.fraction.len(), power)?;
        Ok(if self.is_negative { -value } else { value })
    }

    /// Whether the nearest double prints as the same digits, in its shortest form or to as many places.
    pub(super) fn survives_double(&self) -> bool {
        let Ok(value) = self.float::<f64>() else { return false };
        let digits: String = self.digits().map(char::from).collect();
        let digits = digits.trim_matches('0');
        let prints_same = |printed: String| {
            printed.split('e').next().is_some_and(|mantissa| mantissa.replace('.', "").trim_matches('0') == digits)
        };
        digits.len() <= DOUBLE_DIGITS
            || prints_same(format!("{:e}", value.abs()))
            || (digits.len() <= 19 && prints_same(format!("{:.*e}", digits.len() - 1, value.abs())))
    }

    fn float<F: Float>(&self) -> Result<F, Fault> {
        let sign = if self.is_negative { "-" } else { "" };
        let digits: String = self.digits().map(char::from).collect();
        let exponent = i64::from(self.exponent.unwrap_or(0)) - self.fraction.len() as i64;
        let value: F = format!("{sign}{digits}e{exponent}").parse().map_err(|_| Fault::Invalid)?;
        let has_vanished = value.into() == 0.0 && digits.bytes().any(|digit| digit != b'0');
        if value.into().is_finite() && !has_vanished { Ok(value) } else { Err(Fault::OutOfRange) }
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> + Clone {
        self.whole.bytes().filter(u8::is_ascii_digit).chain(self.fraction.bytes())
    }
}

pub(super) trait Float: FromStr + Into<f64> + Copy {}
impl Float for f32 {}
impl Float for f64 {}

#[inline]
pub(super) fn integer<T: TryFrom<i64>>(text: &str, spelling: &Spelling<'_>) -> Result<T, Fault> {
    let value = match plain_integer(text.as_bytes()) {
        Some(value) => value,
        None => general_integer(text, spelling)?,
    };
    T::try_from(value).map_err(|_| Fault::OutOfRange)
}

#[inline]
pub(super) fn plain_integer(text: &[u8]) -> Option<i64> {
    let (is_negative, digits) = take_minus(text);
    if !(1..=18).contains(&digits.len()) || (digits[0] == b'0' && digits.len() > 1) {
        return None;
    }
    let value = push_digits(0, digits)?;
    Some(if is_negative { -value } else { value })
}

#[cold]
fn general_integer(text: &str, spelling: &Spelling<'_>) -> Result<i64, Fault> {
    Number::resolve(text, spelling, true)?.scaled(0)?.try_into().map_err(|_| Fault::OutOfRange)
}

/// Reads the values of one decimal column.
pub(super) struct Decimal<'a> {
    spelling: &'a Spelling<'a>,
    scale: i8,
    /// The first unscaled value that has too many digits.
    limit: u128,
    point: Option<u8>,
}

impl<'a> Decimal<'a> {
    pub(super) fn new(precision: u8, scale: i8, spelling: &'a Spelling<'a>) -> Self {
        let point = plain_point(spelling).filter(|_| (0..=18).contains(&scale));
        Self { spelling, scale, limit: 10_u128.saturating_pow(precision.into()), point }
    }

    #[inline]
    pub(super) fn read(&self, text: &str) -> Result<i128, Fault> {
        let value = match self.plain(text.as_bytes()) {
            Some(value) => value,
            None => self.general(text)?,
        };
        if value.unsigned_abs() < self.limit { Ok(value) } else { Err(Fault::OutOfRange) }
    }

    #[inline]
    fn plain(&self, text: &[u8]) -> Option<i128> {
        let point = self.point?;
        let (is_negative, unsigned) = take_minus(text);
        if unsigned.len() > 18 {
            return None;
        }
        let (whole, fraction) = match unsigned.iter().rposition(|&byte| byte == point) {
            Some(at) if at + 1 < unsigned.len() => (&unsigned[..at], &unsigned[at + 1..]),
            _ => (unsigned, &[][..]),
        };
        let missing_places = (self.scale as usize).checked_sub(fraction.len())?;
        let may_be_ambiguous = fraction.len() == 3 && self.spelling.style.mark.is_mixed();
        if may_be_ambiguous || whole.is_empty() || (whole[0] == b'0' && whole.len() > 1) {
            return None;
        }
        let value = push_digits(push_digits(0, whole)?, fraction)?;
        Some(i128::from(if is_negative { -value } else { value }) * i128::from(10_i64.pow(missing_places as u32)))
    }

    #[cold]
    fn general(&self, text: &str) -> Result<i128, Fault> {
        Number::resolve(text, self.spelling, false)?.scaled(self.scale)
    }
}

#[inline]
pub(super) fn float<F: Float>(text: &str, spelling: &Spelling<'_>) -> Result<F, Fault> {
    if plain_point(spelling) == Some(b'.')
        && !spelling.is_inferred
        && !(spelling.style.mark.is_mixed() && matches!(text.as_bytes(), [.., b'.', _, _, _]))
        && let Ok(value) = text.parse::<F>()
        && (value.into().is_normal() || text == "0" || text == "0.0")
    {
        return Ok(value);
    }
    if is_float_word(text) {
        return text.trim().parse().map_err(|_| Fault::Invalid);
    }
    let number = Number::resolve(text, spelling, false)?;
    let value = number.float()?;
    let is_long = text.len() > DOUBLE_DIGITS;
    if spelling.is_inferred && is_long && !number.survives_double() { Err(Fault::TooPrecise) } else { Ok(value) }
}

pub(super) fn is_float_word(text: &str) -> bool {
    let text = text.trim();
    let word = text.strip_prefix(['+', '-']).unwrap_or(text);
    ["nan", "inf", "infinity"].iter().any(|known| known.eq_ignore_ascii_case(word))
}

pub(super) fn plain_point(spelling: &Spelling<'_>) -> Option<u8> {
    match spelling.style.mark {
        Mark::Point | Mark::MostlyPoint | Mark::LikelyPoint => Some(b'.'),
        Mark::Comma | Mark::MostlyComma => Some(b','),
        Mark::Unknown => None,
    }
}

#[inline]
fn take_minus(text: &[u8]) -> (bool, &[u8]) {
    text.strip_prefix(b"-").map_or((false, text), |digits| (true, digits))
}

/// The caller keeps the total to 18 digits.
#[inline]
fn push_digits(value: i64, digits: &[u8]) -> Option<i64> {
    digits.iter().try_fold(value, |value, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then(|| value * 10 + i64::from(digit))
    })
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_grouped(whole: &str, mark: char) -> bool {
    let mut groups = whole.split(mark);
    let first = groups.next().unwrap_or_default();
    matches!(mark, ',' | '.' | ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’')
        && (1..=3).contains(&first.len())
        && is_digits(first)
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && is_digits(group))
}
