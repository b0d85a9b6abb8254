//! One level of a JSON value, whose parts stay text.

use std::collections::BTreeMap;
use std::fmt;

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::functions::casts::without_last_zeros;

/// How deep a value may be where all of it is walked.
const DEEPEST: usize = 128;

pub(super) enum Node<'a> {
    /// In their order, and with keys that repeat.
    Object(Vec<(String, &'a str)>),
    Array(Vec<&'a str>),
    String(String),
    /// A number, `true`, `false` or `null`.
    Other(&'a str),
}

impl<'a> Node<'a> {
    pub(super) fn parse(json: &'a str) -> Result<Self> {
        let node = match json.trim_start().bytes().next() {
            Some(b'{') => serde_json::from_str(json).map(|Members(members)| Self::Object(members)),
            Some(b'[') => serde_json::from_str(json)
                .map(|all: Vec<&RawValue>| Self::Array(all.into_iter().map(RawValue::get).collect())),
            Some(b'"') => serde_json::from_str(json).map(Self::String),
            _ => serde_json::from_str(json).map(|value: &RawValue| Self::Other(value.get())),
        };
        node.map_err(|error| exec_datafusion_err!("the text is not JSON: {error}"))
    }

    pub(super) fn member(&self, key: &str) -> Option<&'a str> {
        let Self::Object(members) = self else { return None };
        members.iter().rfind(|(other, _)| other == key).map(|(_, value)| *value)
    }

    /// A negative index counts from the end.
    pub(super) fn element(&self, index: i64) -> Option<&'a str> {
        let Self::Array(elements) = self else { return None };
        let index = if index < 0 { index + elements.len() as i64 } else { index };
        elements.get(usize::try_from(index).ok()?).copied()
    }

    /// As a key, or as a string that is an element or the value itself.
    pub(super) fn has(&self, key: &str) -> bool {
        match self {
            Self::Array(elements) => {
                elements.iter().any(|element| matches!(Node::parse(element), Ok(Node::String(text)) if text == key))
            }
            Self::String(text) => text == key,
            _ => self.member(key).is_some(),
        }
    }

    pub(super) fn type_name(&self) -> &'static str {
        match self {
            Self::Object(_) => "object",
            Self::Array(_) => "array",
            Self::String(_) => "string",
            Self::Other("null") => "null",
            Self::Other("true" | "false") => "boolean",
            Self::Other(_) => "number",
        }
    }
}

/// What `->>` gives: a string without its quotes, and nothing for a null.
pub(super) fn text_of(json: &str) -> Result<Option<String>> {
    if !json.starts_with('"') {
        return Ok((json != "null").then(|| json.to_owned()));
    }
    Ok(if let Node::String(text) = Node::parse(json)? { Some(text) } else { None })
}

pub(super) fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn parse_at(json: &str, depth: usize) -> Result<Node<'_>> {
    if depth > DEEPEST { exec_err!("the JSON is nested more than {DEEPEST} deep") } else { Node::parse(json) }
}

/// As `jsonb` prints it: the last value of each key, and shorter keys first.
pub(super) fn normalized(json: &str, depth: usize) -> Result<String> {
    let joined = |parts: Result<Vec<String>>| parts.map(|parts| parts.join(", "));
    Ok(match parse_at(json, depth)? {
        Node::Object(members) => {
            let sorted = BTreeMap::from_iter(members.iter().map(|(key, value)| ((key.len(), key), *value)));
            let member = |((_, key), value): ((_, &String), _)| {
                Ok(format!("{}: {}", string(key), normalized(value, depth + 1)?))
            };
            format!("{{{}}}", joined(sorted.into_iter().map(member).collect())?)
        }
        Node::Array(elements) => {
            format!("[{}]", joined(elements.iter().map(|element| normalized(element, depth + 1)).collect())?)
        }
        Node::String(text) => string(&text),
        Node::Other(text) => text.to_owned(),
    })
}

/// The operator `@>`.
pub(super) fn contains(whole: &str, part: &str, depth: usize) -> Result<bool> {
    let any_holds = |candidates: &[&str], part: &str| {
        let mut answers = candidates.iter().map(|candidate| contains(candidate, part, depth + 1));
        answers.find(|answer| !matches!(answer, Ok(false))).unwrap_or(Ok(false))
    };
    match (parse_at(whole, depth)?, Node::parse(part)?) {
        (whole @ Node::Object(_), Node::Object(parts)) => {
            all(BTreeMap::from_iter(parts).iter().map(|(key, part)| any_holds(whole.member(key).as_slice(), part)))
        }
        (Node::Array(whole), Node::Array(parts)) => all(parts.iter().map(|part| any_holds(&whole, part))),
        (Node::Array(whole), Node::String(_) | Node::Other(_)) if depth == 0 => any_holds(&whole, part),
        (Node::String(whole), Node::String(part)) => Ok(whole == part),
        (Node::Other(whole), Node::Other(part)) => Ok(match (whole.parse::<f64>(), part.parse::<f64>()) {
            (Ok(a), Ok(b)) if [whole, part].concat().contains(['e', 'E']) => a == b,
            _ => without_last_zeros(whole) == without_last_zeros(part),
        }),
        _ => Ok(false),
    }
}

fn all(mut answers: impl Iterator<Item = Result<bool>>) -> Result<bool> {
    answers.find(|answer| !matches!(answer, Ok(true))).unwrap_or(Ok(true))
}

struct Members<'a>(Vec<(String, &'a str)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}
