//! From text to typed values, exactly or not at all.

mod column;
mod infer;
mod number;
mod plain;
mod spelling;
mod time;
mod votes;

use fanfold::arrow::datatypes::{DataType, Field};
use fanfold::runtime::Rejection;

pub(crate) use column::{build_column, check_types, fits};
pub(crate) use infer::{Guess, Twins, looks_typed};
pub(crate) use plain::{PlainColumn, Tail};
pub(crate) use spelling::{Fault, Mark, Order, Spelling, Style};
pub(crate) use time::{is_date_format, is_timestamp_format};
pub(crate) use votes::{Votes, settle};

/// How much of a value a message shows.
const SHOWN_CHARS: usize = 60;

impl Fault {
    /// The rejection of a row for this value. The caller adds the place and the record.
    pub(crate) fn rejection(self, field: &Field, value: &str, spelling: &Spelling<'_>) -> Rejection {
        let value = show(value);
        let kind = fanfold::schema::type_name(field.data_type());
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
pub(crate) fn show(value: &str) -> String {
    let shown = value.chars().take(SHOWN_CHARS).map(|character| match character.is_control() {
        true => character.escape_debug().to_string(),
        false => character.to_string(),
    });
    let more = if value.chars().nth(SHOWN_CHARS).is_some() { "…" } else { "" };
    format!("`{}{more}`", shown.collect::<String>())
}
