//! From text to typed values, exactly or not at all.

mod column;
mod infer;
mod number;
mod plain;
mod spelling;
mod time;
mod votes;

use std::fmt::Write;

pub use column::{build_column, check_types, fits};
use fanfold::arrow::datatypes::{DataType, Field};
use fanfold::runtime::Rejection;
pub use infer::{Guess, VersionDetector, looks_typed};
pub use plain::{PlainColumn, Tail};
pub use spelling::{Mark, Order, Spelling, Style};
pub use time::{is_date_format, is_timestamp_format};
pub use votes::{Votes, settle};

pub use crate::exact::Fault;

/// How much of a value a message shows.
const SHOWN_CHARS: usize = 60;

impl Fault {
    /// The rejection of a row for this value. The caller adds the place and the record.
    pub fn rejection(self, field: &Field, value: &str, spelling: &Spelling<'_>) -> Rejection {
        let value = show(value);
        let kind = fanfold::schema::column_type(field);
        let (reason, message) = match self {
            Self::Missing => ("missing_value", "the value is missing, and the column is `not null`".to_owned()),
            Self::Invalid => ("invalid_value", format!("{value} is not a valid {kind}{}", hint(field, spelling))),
            Self::OutOfRange => ("out_of_range", format!("{value} is out of range for {kind}")),
            Self::TooPrecise => ("too_precise", format!("{value} has more decimal places than {kind} holds")),
            Self::ImpossibleDate => ("impossible_date", format!("{value} is a date or time that does not exist")),
            Self::AmbiguousDate => {
                ("ambiguous_date", format!("{value} could have its day or its month first; set `date_format`"))
            }
            Self::AmbiguousNumber => (
                "ambiguous_number",
                format!("{value} could have a decimal or a thousands separator; set `decimal_separator`"),
            ),
            Self::RepeatedTime => {
                ("ambiguous_time", format!("{value} came twice in `time_zone`, as the clocks went back"))
            }
            Self::UnexpectedOffset => {
                ("unexpected_offset", format!("{value} has a time zone offset, which {kind} would lose"))
            }
        };
        let is_about_type =
            matches!(self, Self::Invalid | Self::OutOfRange | Self::TooPrecise | Self::UnexpectedOffset);
        let advice =
            if is_about_type && spelling.is_inferred { "; the type was inferred, so set `schema`" } else { "" };
        Rejection::new(reason, message + advice).column(field.name())
    }
}

fn hint(field: &Field, spelling: &Spelling<'_>) -> String {
    let about = |key: &str, format: Option<&str>| match format {
        Some(format) => format!(" (`{key}` is {})", show(format)),
        None => format!(" (`{key}` gives other forms)"),
    };
    match field.data_type() {
        _ if spelling.is_inferred => String::new(),
        DataType::Date32 => about("date_format", spelling.date_format),
        DataType::Timestamp(..) if spelling.timestamp_format.is_none() && spelling.date_format.is_some() => {
            about("date_format", spelling.date_format)
        }
        DataType::Timestamp(..) => about("timestamp_format", spelling.timestamp_format),
        numeric if numeric.is_numeric() && spelling.style.mark.is_comma() => " with a decimal comma".to_owned(),
        _ => String::new(),
    }
}

/// A value in backticks, shortened and safe for a terminal.
pub fn show(value: &str) -> String {
    let shown = value.chars().take(SHOWN_CHARS).map(|character| match character.is_control() {
        true => character.escape_debug().to_string(),
        false => character.to_string(),
    });
    let more = if value.chars().nth(SHOWN_CHARS).is_some() { "…" } else { "" };
    format!("`{}{more}`", shown.collect::<String>())
}

/// A record as text, with any byte that is not UTF-8 written as `\xNN`.
pub fn show_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02X}");
        }
    }
    text
}
