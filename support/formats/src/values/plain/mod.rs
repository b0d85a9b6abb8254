//! Numbers and times in their plainest spelling, read eight bytes at a time and with few branches.
//!
//! This gives a value only where [`build_column`](super::build_column) would give the same, and leaves every other cell
//! to it.

use std::sync::Arc;

use fanfold::Result;
use fanfold::arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, PrimitiveArray};
use fanfold::arrow::buffer::NullBuffer;
use fanfold::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, TimeUnit, {self as types},
};

use super::Spelling;
use super::number::plain_point;

const ONES: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = 0x80 * ONES;
/// The days before each month of a common year, and then all of them.
const MONTH_STARTS: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
const DAYS_BEFORE_1970: i32 = 719_162;
const POWERS: [u64; 19] = {
    let (mut powers, mut index) = ([1; 19], 1);
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// A cell's text, as the end of a longer one, so that a whole word can be loaded however short the cell is.
#[derive(Clone, Copy)]
pub struct Tail<'t> {
    pub text: &'t [u8],
    pub length: usize,
}

/// One column's cells.
pub struct PlainColumn<'a, Cells, Others> {
    pub field: &'a Field,
    pub spelling: &'a Spelling<'a>,
    pub null_values: &'a [String],
    pub cells: Cells,
    /// Builds a column of the rows with these numbers, whose spelling is not plain.
    pub others: Others,
}

impl<'t, Cells, Others> PlainColumn<'_, Cells, Others>
where
    Cells: ExactSizeIterator<Item = Tail<'t>>,
    Others: FnOnce(&[usize]) -> Result<ArrayRef>,
{
    #[expect(clippy::redundant_closure, reason = "a function's name is called through a shim that is not inlined")]
    pub fn build(self) -> Result<ArrayRef> {
        let Spelling { style, is_inferred, date_format, timestamp_format, .. } = *self.spelling;
        let fractions = plain_point(self.spelling).map(|point| Fractions { point, is_mixed: style.mark.is_mixed() });
        match (self.field.data_type(), fractions) {
            (DataType::Int16, _) => self.read::<types::Int16Type>(
                #[inline(always)]
                |cell| integer(cell)?.try_into().ok(),
            ),
            (DataType::Int32, _) => self.read::<types::Int32Type>(
                #[inline(always)]
                |cell| integer(cell)?.try_into().ok(),
            ),
            (DataType::Int64, _) => self.read::<types::Int64Type>(
                #[inline(always)]
                |cell| integer(cell),
            ),
            (DataType::Float64, Some(fractions)) => self.read::<types::Float64Type>(
                #[inline(always)]
                |cell| fractions.double(cell),
            ),
            (&DataType::Decimal128(precision, scale @ 0..=18), Some(fractions)) => {
                let limit = POWERS[usize::from(precision.min(18))];
                self.read::<types::Decimal128Type>(
                    #[inline(always)]
                    |cell| fractions.decimal(cell, scale as usize, limit),
                )
            }
            (DataType::Date32, _) if date_format.is_none() => self.read::<types::Date32Type>(
                #[inline(always)]
                |cell| day(cell.own()?.try_into().ok()?),
            ),
            (DataType::Timestamp(TimeUnit::Microsecond, zone), _)
                if date_format.or(timestamp_format).is_none() && self.spelling.zone.is_none() =>
            {
                let needs_zone = is_inferred.then_some(zone.is_some());
                self.read::<types::TimestampMicrosecondType>(
                    #[inline(always)]
                    |cell| timestamp(cell.own()?, needs_zone),
                )
            }
            _ => self.leave_all(),
        }
    }

    fn leave_all(self) -> Result<ArrayRef> {
        (self.others)(&Vec::from_iter(0..self.cells.len()))
    }

    #[inline(never)]
    fn read<T: ArrowPrimitiveType>(self, read: impl Fn(Tail<'_>) -> Option<T::Native>) -> Result<ArrayRef> {
        let is_plain = |text: &String| read(Tail { text: format!("{:16}{text}", "").as_bytes(), length: text.len() });
        if self.null_values.iter().any(|null| is_plain(null).is_some()) {
            return self.leave_all();
        }
        let mut left = Vec::new();
        let value = |(row, cell)| {
            read(cell).unwrap_or_else(|| {
                left.push(row);
                T::Native::default()
            })
        };
        let mut values: Vec<_> = self.cells.enumerate().map(value).collect();
        let mut nulls = None;
        if !left.is_empty() {
            let others = (self.others)(&left)?;
            let others = others.as_primitive::<T>();
            left.iter().zip(others.values()).for_each(|(&row, &value)| values[row] = value);
            if others.null_count() > 0 {
                let mut valid = BooleanBufferBuilder::new(values.len());
                valid.append_n(values.len(), true);
                left.iter().enumerate().for_each(|(other, &row)| valid.set_bit(row, others.is_valid(other)));
                nulls = Some(NullBuffer::new(valid.finish()));
            }
        }
        Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(self.field.data_type().clone())))
    }
}

impl<'t> Tail<'t> {
    #[inline(always)]
    fn own(self) -> Option<&'t [u8]> {
        self.text.get(self.text.len().checked_sub(self.length)?..)
    }

    #[inline(always)]
    fn without_last(self, bytes: usize) -> Option<Self> {
        Some(Self { text: self.text.get(..self.text.len().checked_sub(bytes)?)?, length: self.length - bytes })
    }

    #[inline(always)]
    fn without_minus(self) -> Option<(bool, Self)> {
        let is_negative = *self.own()?.first()? == b'-';
        Some((is_negative, Self { length: self.length - usize::from(is_negative), ..self }))
    }

    /// The last `count` bytes, 1 to 8, each XORed with `pattern`, at the top of a word that is otherwise zero.
    #[inline(always)]
    fn last(self, count: usize, pattern: u8) -> Option<u64> {
        let word = u64::from_le_bytes(*self.text.last_chunk()?) ^ (u64::from(pattern) * ONES);
        Some(word & (u64::MAX << (64 - 8 * count)))
    }

    /// The value of the last 1 to 8 bytes, if they are digits.
    #[inline(always)]
    fn last_digits(self, count: usize) -> Option<u64> {
        let digits = self.last(count, b'0')?;
        if exceeds(digits, 9 * ONES) {
            return None;
        }
        // Each product joins neighbours: digits into pairs, pairs into fours, and those into one number.
        let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        Some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
    }

    /// Up to 16 digits, without the leading zero that might make them a code.
    #[inline(always)]
    fn whole_number(self) -> Option<u64> {
        let value = match self.length {
            1..=8 => self.last_digits(self.length)?,
            9..=16 => self.without_last(8)?.last_digits(self.length - 8)? * POWERS[8] + self.last_digits(8)?,
            _ => return None,
        };
        (value.max(1) >= POWERS[self.length - 1]).then_some(value)
    }
}

/// Whether any byte is greater than its limit, which is below 128.
#[inline(always)]
fn exceeds(bytes: u64, limits: u64) -> bool {
    (bytes.wrapping_add(0x7f * ONES - limits) | bytes) & HIGH_BITS != 0
}

#[inline(always)]
fn integer(cell: Tail<'_>) -> Option<i64> {
    let (is_negative, digits) = cell.without_minus()?;
    let value = digits.whole_number()? as i64;
    Some(if is_negative { -value } else { value })
}

/// How a column writes numbers that may have decimal places.
#[derive(Clone, Copy)]
struct Fractions {
    point: u8,
    /// Three places could then be a group of thousands.
    is_mixed: bool,
}

impl Fractions {
    /// The sign, up to 18 digits as one number, and how many of them, up to 7, follow the point.
    #[inline(always)]
    fn read(self, cell: Tail<'_>) -> Option<(bool, u64, usize)> {
        let (is_negative, unsigned) = cell.without_minus().filter(|(_, rest)| (1..=18).contains(&rest.length))?;
        let others = unsigned.last(8, self.point)?;
        let points = !(((others & !HIGH_BITS) + !HIGH_BITS) | others) & HIGH_BITS;
        let places = points.leading_zeros() as usize / 8;
        if places >= unsigned.length.min(8) {
            return Some((is_negative, unsigned.whole_number()?, 0));
        }
        if places == 0 || (self.is_mixed && places == 3) {
            return None;
        }
        let whole = unsigned.without_last(places + 1)?.whole_number()?;
        Some((is_negative, whole * POWERS[places] + unsigned.last_digits(places)?, places))
    }

    #[inline(always)]
    fn decimal(self, cell: Tail<'_>, scale: usize, limit: u64) -> Option<i128> {
        let (is_negative, digits, places) = self.read(cell)?;
        let value = digits.checked_mul(*POWERS.get(scale.checked_sub(places)?)?).filter(|value| *value < limit)? as i64;
        Some(if is_negative { -value } else { value }.into())
    }

    /// Both operands are exact as doubles, so their quotient is the double nearest to the text.
    #[inline(always)]
    fn double(self, cell: Tail<'_>) -> Option<f64> {
        let (is_negative, digits, places) = self.read(cell).filter(|(_, digits, _)| *digits < POWERS[15])?;
        let value = digits as i64 as f64 / POWERS[places] as i64 as f64;
        Some(if is_negative { -value } else { value })
    }
}

/// For eight bytes of this form, in which `0` stands for any digit, the two-digit number that starts at each byte.
#[inline(always)]
fn pairs(text: &[u8; 8], form: &[u8; 8]) -> Option<[u8; 8]> {
    let digits = u64::from_le_bytes(*text) ^ u64::from_le_bytes(*form);
    let limits = u64::from_le_bytes(form.map(|byte| if byte == b'0' { 9 } else { 0 }));
    (!exceeds(digits, limits)).then(|| (digits * 10 + (digits >> 8)).to_le_bytes())
}

#[inline(always)]
fn day(text: &[u8; 10]) -> Option<i32> {
    let [century, _, year, _, _, month, ..] = pairs(text.first_chunk()?, b"0000-00-")?;
    let [.., day, _] = pairs(text.last_chunk()?, b"00-00-00")?;
    let is_leap = (if year == 0 { century } else { year }).is_multiple_of(4);
    let past_years = (u32::from(century) * 100 + u32::from(year)).checked_sub(1)?;
    let month = usize::from(month);
    let days_before = |month: usize| Some(MONTH_STARTS.get(month)? + u32::from(is_leap & (month > 1)));
    let in_year = days_before(month.checked_sub(1)?)? + u32::from(day).checked_sub(1)?;
    let since_year_one = past_years * 365 + past_years / 4 - past_years / 100 + past_years / 400 + in_year;
    (in_year < days_before(month)?).then_some(since_year_one as i32 - DAYS_BEFORE_1970)
}

/// `needs_zone` says whether the text must end in `Z`, or must not.
#[inline(always)]
fn timestamp(text: &[u8], needs_zone: Option<bool>) -> Option<i64> {
    let (local, rest) = text.split_first_chunk::<19>()?;
    let (rest, has_zone) = rest.strip_suffix(b"Z").map_or((rest, false), |rest| (rest, true));
    let micros = match rest {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
            let fraction = Tail { text: &text[..local.len() + rest.len()], length: digits.len() };
            fraction.last_digits(digits.len())? * POWERS[6 - digits.len()]
        }
        _ => return None,
    };
    let [hour, _, _, minute, _, _, second, _] = pairs(local.last_chunk()?, b"00:00:00")?.map(i64::from);
    if !matches!(local[10], b' ' | b'T') || hour > 23 || minute > 59 || second > 59 || needs_zone == Some(!has_zone) {
        return None;
    }
    let seconds = i64::from(day(local.first_chunk()?)?) * 86_400 + hour * 3600 + minute * 60 + second;
    Some(seconds * 1_000_000 + micros as i64)
}

#[cfg(test)]
mod tests;
