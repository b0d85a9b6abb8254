//! How a column is spelled, and why a value may not fit it.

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
}
