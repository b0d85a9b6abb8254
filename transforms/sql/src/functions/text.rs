//! Functions on text: patterns, UUIDs and encodings.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use fanfold::arrow::array::{Array, ArrayRef, AsArray, StringBuilder};
use regex::{Captures, Match, Regex};

use super::Kind::{Bytes, List, Optional, Text};
use super::arguments::{Row, Value};
use super::{Arguments, Form, form};

pub(super) const FORMS: &[Form] = &[
    form("substring_matching", &[Text, Text], Text, |args| {
        with_pattern(args, |pattern, text| pattern.captures(text).and_then(|found| groups(&found).swap_remove(0)))
    }),
    form("regexp_substr", &[Text, Text], Text, |args| {
        with_pattern(args, |pattern, text| pattern.find(text).map(|found| found.as_str().to_owned()))
    }),
    form("regexp_match", &[Text, Text, Optional, Text], List(&Text), |args| {
        with_pattern(args, |pattern, text| pattern.captures(text).map(|found| groups(&found)))
    }),
    form("regexp_split_to_array", &[Text, Text, Optional, Text], List(&Text), |args| {
        with_pattern(args, |pattern, text| Some(split(pattern, text)))
    }),
    form("replace_matches", &[Text, Text, Text, Text], Text, replace_matches),
    form("to_uuid", &[Text], Text, |args| args.map(|row| uuid(row.text(0)))),
    form("convert_to", &[Text, Text], Bytes, |args| {
        args.map(|row| utf8(row).map(|()| row.text(0).as_bytes().to_vec()))
    }),
    form("convert_from", &[Bytes, Text], Text, |args| {
        args.map(|row| {
            utf8(row)?;
            String::from_utf8(row.bytes(0).to_vec()).map_err(|_| exec_datafusion_err!("the bytes are not UTF-8"))
        })
    }),
];

/// `regexp_replace` of constants, with no group in the replacement. DataFusion would allocate a string for each row.
fn replace_matches(args: &Arguments) -> Result<ArrayRef> {
    let (texts, replacement, flags) = (args.column(0)?, args.constant(2)?, args.constant(3)?);
    let (texts, pattern) = (texts.as_string::<i32>(), compile(args.constant(1)?, "")?);
    let mut replaced = StringBuilder::with_capacity(texts.len(), texts.value_data().len().min(1 << 20));
    for text in texts {
        let Some(text) = text else {
            replaced.append_null();
            continue;
        };
        let mut end = 0;
        let mut replace = |found: Match| {
            replaced.write_str(&text[end..found.start()]).and_then(|()| replaced.write_str(replacement))?;
            end = found.end();
            Ok::<_, std::fmt::Error>(())
        };
        match flags {
            "g" => pattern.find_iter(text).try_for_each(replace)?,
            _ => pattern.find(text).map_or(Ok(()), &mut replace)?,
        }
        if replaced.values_slice().len() + text.len() > i32::MAX as usize {
            return exec_err!("a batch's texts take more than 2 GiB");
        }
        replaced.append_value(&text[end..]);
    }
    Ok(Arc::new(replaced.finish()))
}

/// For the arguments text, pattern and perhaps flags.
fn with_pattern<T: Value>(args: &Arguments, value: impl Fn(&Regex, &str) -> Option<T>) -> Result<ArrayRef> {
    let mut latest: Option<(String, String, Regex)> = None;
    args.filter_map(|row| {
        let (pattern, flags) = (row.text(1), if row.has(2) { row.text(2) } else { "" });
        let compiled = match latest.take() {
            Some(same) if same.0 == pattern && same.1 == flags => same,
            _ => (pattern.to_owned(), flags.to_owned(), compile(pattern, flags)?),
        };
        Ok(value(&latest.insert(compiled).2, row.text(0)))
    })
}

fn compile(pattern: &str, flags: &str) -> Result<Regex> {
    // A dot matches a line end too, unless lines are matched one by one.
    let dot = if flags.contains(['m', 's']) { "" } else { "s" };
    Regex::new(&format!("(?{dot}{flags}){pattern}")).map_err(|error| exec_datafusion_err!("bad pattern: {error}"))
}

/// The groups, or the whole match if the pattern has none.
fn groups(found: &Captures) -> Vec<Option<String>> {
    found.iter().skip(usize::from(found.len() > 1)).map(|group| group.map(|group| group.as_str().to_owned())).collect()
}

/// An empty match splits nothing off at either end, nor right after another match.
fn split(pattern: &Regex, text: &str) -> Vec<Option<String>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in pattern.find_iter(text) {
        if !found.is_empty() || (found.start() > start && found.start() < text.len()) {
            parts.push(Some(text[start..found.start()].to_owned()));
            start = found.end();
        }
    }
    parts.push(Some(text[start..].to_owned()));
    parts
}

fn uuid(text: &str) -> Result<String> {
    let bare = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).unwrap_or(text);
    let digits = bare.replace('-', "").to_ascii_lowercase();
    if digits.len() != 32 || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return exec_err!("'{text}' is not a uuid");
    }
    Ok([&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-"))
}

fn utf8(row: Row) -> Result<()> {
    match row.text(1).replace('-', "").eq_ignore_ascii_case("utf8") {
        true => Ok(()),
        false => exec_err!("the only encoding is 'UTF8'"),
    }
}
