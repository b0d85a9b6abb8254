//! An exact decimal number of any size, through which one numeric type is checked against another.

use std::fmt;

/// PostgreSQL's limit on the digits after the point. No database here holds much more before it.
const MAX_DIGITS: i32 = 16_383;

/// The value `0.DIGITS × 10^point`. It is set again and again, so that its buffer is allocated once.
#[derive(Debug, Default)]
pub(super) struct Number {
    pub(super) is_negative: bool,
    /// ASCII, with no zeros at either end; empty for zero.
    digits: Vec<u8>,
    pub(super) point: i32,
    /// How many decimal places to show, which is never fewer than it has.
    pub(super) scale: i32,
}

impl Number {
    pub(super) fn set_scaled(&mut self, unscaled: i128, scale: i8) -> &mut Self {
        let mut buffer = itoa::Buffer::new();
        let digits = match u64::try_from(unscaled.unsigned_abs()) {
            Ok(small) => buffer.format(small),
            Err(_) => buffer.format(unscaled.unsigned_abs()),
        };
        self.digits.clear();
        self.digits.extend_from_slice(digits.as_bytes());
        self.is_negative = unscaled < 0;
        self.point = digits.len() as i32 - i32::from(scale);
        self.scale = i32::from(scale).max(0);
        self.trim()
    }

    /// Reads a number such as `-1.50` or `2e-3`.
    pub(super) fn set_text(&mut self, text: &str) -> Option<&mut Self> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, i32::from(exponent.parse::<i16>().ok()?)),
            None => (text, 0),
        };
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        self.digits.clear();
        self.digits.extend(whole.bytes().chain(fraction.bytes()));
        if !(1..=2 * MAX_DIGITS as usize).contains(&self.digits.len()) || !self.digits.iter().all(u8::is_ascii_digit) {
            return None;
        }
        self.is_negative = mantissa.starts_with('-');
        self.point = whole.len() as i32 + exponent;
        self.scale = (fraction.len() as i32 - exponent).max(0);
        Some(self.trim()).filter(|number| number.scale <= MAX_DIGITS)
    }

    fn trim(&mut self) -> &mut Self {
        while self.digits.pop_if(|digit| *digit == b'0').is_some() {}
        let zeros = self.digits.iter().take_while(|digit| **digit == b'0').count();
        if zeros > 0 {
            self.digits.drain(..zeros);
            self.point -= zeros as i32;
        }
        if self.is_zero() {
            (self.is_negative, self.point) = (false, 0);
        }
        self
    }

    pub(super) fn is_zero(&self) -> bool {
        self.digits.is_empty()
    }

    /// The decimal places that it needs; negative for a multiple of ten.
    pub(super) fn places(&self) -> i32 {
        self.digits.len() as i32 - self.point
    }

    /// The digit that stands for `10^power`.
    pub(super) fn digit(&self, power: i32) -> u8 {
        let index = usize::try_from(self.point - 1 - power).ok();
        index.and_then(|index| self.digits.get(index)).map_or(0, |digit| digit - b'0')
    }

    pub(super) fn to_integer(&self) -> Option<i128> {
        if self.places() > 0 || self.point > 38 {
            return None;
        }
        let magnitude = (0..self.point).rev().fold(0, |sum, power| sum * 10 + i128::from(self.digit(power)));
        Some(if self.is_negative { -magnitude } else { magnitude })
    }

    pub(super) fn equals(&self, other: &Self) -> bool {
        (self.is_negative, self.point, &self.digits) == (other.is_negative, other.point, &other.digits)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use fmt::Write;
        f.write_str(if self.is_negative { "-" } else { "" })?;
        (-self.scale..self.point.max(1)).rev().try_for_each(|power| {
            f.write_str(if power == -1 { "." } else { "" })?;
            f.write_char(char::from(b'0' + self.digit(power)))
        })
    }
}
