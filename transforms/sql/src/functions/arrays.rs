//! `generate_series`, as the array that a table function unnests, and arrays written as text.

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use fanfold::arrow::array::ArrayRef;

use super::Kind::{Bigint, Instant, Interval, List, Local, Optional};
use super::time::intervals;
use super::{Arguments, Form, form};

/// A batch's series are in memory at once.
const MOST_VALUES: usize = 50_000_000;

pub(super) const FORMS: &[Form] = &[
    form("series", &[Bigint, Bigint, Optional, Bigint], List(&Bigint), |args| {
        let mut room = MOST_VALUES;
        args.map(|row| {
            let step = if row.has(2) { row.bigint(2) } else { 1 };
            series(row.bigint(0), row.bigint(1), step.signum(), &mut room, |value| value.checked_add(step))
        })
    }),
    form("series", &[Local, Local, Interval], List(&Local), times),
    form("series", &[Instant, Instant, Interval], List(&Instant), times),
];

fn times(args: &Arguments) -> Result<ArrayRef> {
    let mut room = MOST_VALUES;
    args.map(|row| {
        let step = row.interval(2);
        let direction = intervals::length(step)?.signum();
        series(row.micros(0), row.micros(1), direction, &mut room, |value| intervals::add(value, step))
    })
}

fn series(
    first: i64,
    last: i64,
    direction: i64,
    room: &mut usize,
    next: impl Fn(i64) -> Option<i64>,
) -> Result<Vec<Option<i64>>> {
    if direction == 0 {
        return exec_err!("the step of generate_series is zero");
    }
    let is_inside = |value: &i64| if direction > 0 { *value <= last } else { *value >= last };
    let values = std::iter::successors(Some(first), |value| next(*value)).take_while(is_inside);
    let values = Vec::from_iter(values.take(*room + 1).map(Some));
    let too_many =
        || exec_datafusion_err!("generate_series gives more than {MOST_VALUES} values for one batch of rows");
    *room = room.checked_sub(values.len()).ok_or_else(too_many)?;
    Ok(values)
}

/// The elements of text such as `{1,"a b",NULL}`.
pub(crate) fn parse(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim().chars().peekable();
    let mut items = Vec::new();
    let mut has_more = rest.peek().is_some();
    while has_more {
        while rest.next_if(|letter| letter.is_whitespace()).is_some() {}
        let is_quoted = rest.next_if_eq(&'"').is_some();
        let mut item = String::new();
        while let Some(letter) = rest.next_if(|letter| *letter != '"' && (is_quoted || !"{},".contains(*letter))) {
            item.push(if letter == '\\' { rest.next()? } else { letter });
        }
        if is_quoted {
            rest.next()?;
            while rest.next_if(|letter| letter.is_whitespace()).is_some() {}
            items.push(Some(item));
        } else {
            let item = Some(item.trim_end()).filter(|item| !item.is_empty())?;
            items.push((!item.eq_ignore_ascii_case("null")).then(|| item.to_owned()));
        }
        has_more = rest.next_if_eq(&',').is_some();
    }
    rest.next().is_none().then_some(items)
}

/// An element as it stands in an array's text.
pub(super) fn quoted(item: &str) -> String {
    let is_special = |letter: char| letter.is_ascii_whitespace() || "{},\"\\".contains(letter);
    match item.is_empty() || item.eq_ignore_ascii_case("null") || item.contains(is_special) {
        true => format!("\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\"")),
        false => item.to_owned(),
    }
}
