//! How a column is spelled, and why a value may not fit it.

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

/// The decimal separator.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mark {
    Point,
    Comma,
    /// The column shows both, so `1.234` and `1,234` are ambiguous. Other values are read with the commoner one.
    MostlyPoint,
    MostlyComma,
    /// Nothing shows it, in a kind of file that usually has points: `1.234` is a fraction, `1,234` is ambiguous.
    #[default]
    LikelyPoint,
    /// Nothing shows it, so both are ambiguous.
    Unknown,
}

impl Mark {
    pub fn is_mixed(self) -> bool {
        matches!(self, Self::MostlyPoint | Self::MostlyComma)
    }

    pub fn is_comma(self) -> bool {
        matches!(self, Self::Comma | Self::MostlyComma)
    }
}

/// Which comes first in a date that ends with its year.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    DayFirst,
    MonthFirst,
}

/// What a file shows of how one column is spelled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Style {
    pub mark: Mark,
    pub order: Option<Order>,
}

/// Everything that decides how one column's text is read.
#[derive(Debug, Clone, Copy, Default)]
pub struct Spelling<'a> {
    pub style: Style,
    pub is_mark_given: bool,
    /// Nobody asked for the type, so a value whose spelling may matter, such as `007`, does not fit it.
    pub is_inferred: bool,
    pub date_format: Option<&'a str>,
    pub timestamp_format: Option<&'a str>,
    /// The zone of times that have no offset, in a column that has one. `None` is UTC.
    pub zone: Option<Tz>,
    pub currency: Option<&'a str>,
}

impl Spelling<'_> {
    /// A number without its currency, and whether parentheses or a minus before the currency made it negative.
    pub fn amount<'t>(&self, text: &'t str) -> (&'t str, bool) {
        let Some(currency) = self.currency else { return (text, false) };
        let bare = |text: &'t str| text.strip_prefix(currency).or_else(|| text.strip_suffix(currency)).map(str::trim);
        let enclosed = |text: &'t str| Some(text.strip_prefix('(')?.strip_suffix(')')?.trim());
        let text = text.trim();
        let negative = enclosed(text)
            .map(|inner| bare(inner).unwrap_or(inner))
            .or_else(|| enclosed(bare(text)?))
            .or_else(|| Some(text.strip_prefix(['-', '\u{2212}'])?.trim_start().strip_prefix(currency)?.trim_start()));
        match negative {
            Some(digits) if digits.starts_with(['-', '\u{2212}', '+']) => (text, false),
            Some(digits) => (digits, true),
            None => (bare(text).unwrap_or(text), false),
        }
    }
}
