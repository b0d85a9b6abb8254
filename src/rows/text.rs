//! Values as text: the one form that every output can give back, whatever types it stores them in.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, StringBuilder};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::Utc;
use serde_json::value::RawValue;

use super::json::json_lines;
use crate::{Error, Result};

/// No number of any type has an exponent beyond this.
const MOST_PLACES: i64 = 400;

/// Each value as a JSON Lines file has it, without the quotes of a string.
pub(crate) fn texts(column: &ArrayRef) -> Result<StringArray> {
    let is_bytes = match column.data_type() {
        DataType::Utf8 => return Ok(column.as_string().clone()),
        DataType::Dictionary(_, values) => return texts(&cast(column, values)?),
        nested if nested.is_nested() => {
            let lines = json_lines(&RecordBatch::try_from_iter([("", column.clone())])?)?;
            let rows = json_texts(&[""], String::from_utf8_lossy(&lines).lines())?;
            return Ok(rows.column(0).as_string().clone());
        }
        other => other.is_binary(),
    };
    let (nulls, values) = (column.logical_nulls(), ArrayFormatter::try_new(column, &FormatOptions::new())?);
    let mut all = StringBuilder::new();
    for row in 0..column.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            all.append_null();
            continue;
        }
        let _ = all.write_str(if is_bytes { "\\x" } else { "" });
        values.value(row).write(&mut all)?;
        all.append_value("");
    }
    Ok(all.finish())
}

/// Reads these keys of JSON objects as columns of text: a string without its quotes, and any other value as it is written.
pub fn json_texts<'a>(keys: &[&str], objects: impl Iterator<Item = &'a str>) -> Result<RecordBatch> {
    let mut columns = Vec::from_iter(keys.iter().map(|_| StringBuilder::new()));
    for object in objects {
        let members = members(object).ok_or_else(|| Error::data("a line is not a JSON object"))?;
        for (key, column) in keys.iter().zip(&mut columns) {
            column.append_option(members.get(*key).and_then(|value| text_of(value)));
        }
    }
    let columns = keys.iter().zip(columns).map(|(key, mut column)| (key, Arc::new(column.finish()) as ArrayRef, true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

pub(super) fn members(object: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(object).ok()
}

pub(super) fn text_of(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get() {
        "null" => None,
        string if string.starts_with('"') && !string.contains('\\') => Some(string[1..string.len() - 1].into()),
        string if string.starts_with('"') => {
            Some(serde_json::from_str::<String>(string).map_or(string.into(), Cow::Owned))
        }
        other => Some(other.into()),
    }
}

/// Writes the one spelling that all spellings of a value share. What is no value of the type stays as it is.
pub(crate) fn write_canonical(text: &str, data_type: &DataType, out: &mut String) {
    let start = out.len();
    let written = match data_type {
        DataType::Dictionary(_, values) => return write_canonical(text, values, out),
        DataType::Float32 => text.parse::<f32>().ok().map(|float| _ = write!(out, "{}", float + 0.0)),
        DataType::Float64 => text.parse::<f64>().ok().map(|float| _ = write!(out, "{}", float + 0.0)),
        number if number.is_numeric() || *number == DataType::Boolean => write_number(text, out),
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => string_to_datetime(&Utc, text)
            .ok()
            .map(|time| _ = write!(out, "{}.{}", time.timestamp(), time.timestamp_subsec_nanos())),
        DataType::Time32(_) | DataType::Time64(_) => {
            string_to_time_nanoseconds(text).ok().map(|nanos| _ = write!(out, "{nanos}"))
        }
        bytes if bytes.is_binary() => out.write_str(text.trim_start_matches("\\x")).ok(),
        nested if nested.is_nested() => return write_canonical_json(text, Some(nested), out),
        _ => None,
    };
    if written.is_none() {
        out.truncate(start);
        out.push_str(text);
    }
}

/// As [`write_canonical`], for JSON. Keys are sorted, and a typed object's nulls left out.
pub(crate) fn write_canonical_json(text: &str, data_type: Option<&DataType>, out: &mut String) {
    let write_part = |value: &RawValue, data_type: Option<&DataType>, out: &mut String| {
        match (text_of(value), data_type.filter(|kind| !kind.is_nested())) {
            (Some(text), Some(kind)) => {
                out.push('"');
                write_canonical(&text, kind, out);
            }
            _ => write_canonical_json(value.get(), data_type, out),
        }
        out.push('\0');
    };
    if let Some(members) = members(text) {
        let fields = match data_type {
            Some(DataType::Struct(fields)) => Some(fields),
            _ => None,
        };
        out.push('{');
        for (key, value) in members.iter().filter(|(_, value)| fields.is_none() || value.get() != "null") {
            let _ = write!(out, "{key:?}");
            write_part(value, fields.and_then(|fields| fields.find(key)).map(|(_, field)| field.data_type()), out);
        }
        out.push('}');
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        let item = match data_type {
            Some(DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)) => {
                Some(item.data_type())
            }
            _ => None,
        };
        out.push('[');
        items.iter().for_each(|value| write_part(value, item, out));
        out.push(']');
    } else if let Ok(string) = serde_json::from_str::<String>(text) {
        let _ = write!(out, "{string:?}");
    } else if text.contains("true") || text.contains("false") || write_number(text, out).is_none() {
        out.push_str(text.trim());
    }
}

/// Without an exponent or a zero that could be left out. Booleans are stored as 0 and 1, and the other way round.
pub(crate) fn write_number(text: &str, out: &mut String) -> Option<()> {
    let text = match text.trim() {
        "true" => "1",
        "false" => "0",
        text => text,
    };
    let (sign, unsigned) = text.strip_prefix('-').map_or(("", text.trim_start_matches('+')), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exponent = exponent.parse::<i64>().ok().filter(|exponent| (-MOST_PLACES..=MOST_PLACES).contains(exponent))?;
    let digits = || whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let Some(first) = digits().position(|digit| digit != b'0') else { return out.write_char('0').ok() };
    let end = whole.len() + fraction.len() - digits().rev().take_while(|digit| *digit == b'0').count();
    let (first, end, point) = (first as i64, end as i64, whole.len() as i64 + exponent);
    out.push_str(sign);
    for place in first.min(point - 1)..end.max(point) {
        out.extend((place == point).then_some('.'));
        let digit = usize::try_from(place)
            .ok()
            .and_then(|at| whole.as_bytes().get(at).or_else(|| fraction.as_bytes().get(at - whole.len())));
        out.push(digit.map_or('0', |digit| char::from(*digit)));
    }
    Some(())
}
