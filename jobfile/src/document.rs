//! A job file as TOML: its values in the order written, each with its place in the text.

use std::collections::BTreeSet;
use std::ops::Range;

use fanfold::{Error, Place};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// A range of the job file's bytes.
pub(crate) type Span = Range<usize>;

pub(crate) type Mistake = (Error, Option<Span>);

/// A key with its value, or an item of a list.
pub(crate) struct Node {
    /// For an item, its index.
    pub(crate) key: String,
    pub(crate) key_span: Span,
    pub(crate) span: Span,
    pub(crate) value: Value,
}

pub(crate) enum Value {
    Text(String),
    /// `None` if it is out of range.
    Integer(Option<i64>),
    Flag(bool),
    List(Vec<Node>),
    Table(Vec<Node>),
    /// A type that no key takes, in words.
    Other(&'static str),
}

/// Parses as much as can be, and gives the syntax errors beside it.
pub(crate) fn parse(text: &str) -> (Node, Vec<Mistake>) {
    let (table, errors) = DeTable::parse_recoverable(text);
    let root = Node { key: String::new(), key_span: 0..0, span: 0..0, value: entries(table.into_inner()) };
    let mistake =
        |error: &toml::de::Error| (Error::invalid(format!("not valid TOML: {}", error.message())), error.span());
    (root, errors.iter().map(mistake).collect())
}

fn entries(table: DeTable<'_>) -> Value {
    let mut nodes: Vec<Node> =
        table.into_iter().map(|(key, value)| Node::new(key.get_ref(), key.span(), value)).collect();
    nodes.sort_by_key(|node| node.key_span.start);
    Value::Table(nodes)
}

impl Node {
    /// A table's values, however deep, each with its dotted name.
    pub(crate) fn leaves(&self) -> Vec<(String, &Self)> {
        let mut leaves = Vec::new();
        for child in if self.is_table() { self.children() } else { &[] } {
            match child.is_table() {
                true => leaves
                    .extend(child.leaves().into_iter().map(|(name, leaf)| (format!("{}.{name}", child.key), leaf))),
                false => leaves.push((child.key.clone(), child)),
            }
        }
        leaves
    }

    fn new(key: &str, key_span: Span, value: Spanned<DeValue<'_>>) -> Self {
        let span = value.span();
        let value = match value.into_inner() {
            DeValue::String(text) => Value::Text(text.into_owned()),
            DeValue::Integer(number) => Value::Integer(i64::from_str_radix(number.as_str(), number.radix()).ok()),
            DeValue::Boolean(flag) => Value::Flag(flag),
            DeValue::Float(_) => Value::Other("a number with a fraction"),
            DeValue::Datetime(_) => Value::Other("a date or time"),
            DeValue::Table(table) => entries(table),
            DeValue::Array(items) => {
                let item = |(index, item): (usize, Spanned<_>)| Self::new(&index.to_string(), item.span(), item);
                Value::List(items.into_iter().enumerate().map(item).collect())
            }
        };
        Self { key: key.to_owned(), key_span, span, value }
    }

    pub(crate) fn children(&self) -> &[Node] {
        match &self.value {
            Value::List(nodes) | Value::Table(nodes) => nodes,
            _ => &[],
        }
    }

    pub(crate) fn child(&self, key: &str) -> Option<&Node> {
        self.children().iter().find(|node| node.key == key)
    }

    /// Adds the tables on this path that are missing. They have no place in the text.
    pub(crate) fn ensure_table(&mut self, path: &[&str]) {
        let (Some((key, rest)), Value::Table(nodes)) = (path.split_first(), &mut self.value) else { return };
        let index = nodes.iter().position(|node| node.key == *key).unwrap_or_else(|| {
            nodes.push(Self { key: (*key).to_owned(), key_span: 0..0, span: 0..0, value: Value::Table(Vec::new()) });
            nodes.len() - 1
        });
        nodes[index].ensure_table(rest);
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.value, Value::Table(_))
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub(crate) fn type_in_words(&self) -> &'static str {
        match self.value {
            Value::Text(_) => "a string",
            Value::Integer(_) => "a whole number",
            Value::Flag(_) => "a boolean",
            Value::List(_) => "a list",
            Value::Table(_) => "a table",
            Value::Other(words) => words,
        }
    }

    /// Where, below the root, the part and the setting that an error names are written, or the nearest thing to it.
    pub(crate) fn locate(&self, error: &Error) -> Option<Span> {
        let (part, setting) = match error.place() {
            Some(Place::Source(name)) => (self.child("sources")?.part(name)?, error.setting()),
            Some(Place::Transform(name)) => (self.child("transforms")?.child(name)?, error.setting()),
            Some(Place::Output(name)) => (self.child("outputs")?.part(name)?, error.setting()),
            Some(_) => (self, Some("journal")),
            None => (self, error.setting()),
        };
        let Some(node) = setting.and_then(|setting| part.find(setting)) else {
            return Some(part.key_span.clone()).filter(|span| !span.is_empty());
        };
        let is_named = |item: &&Node| item.text().is_some_and(|text| error.message().contains(&format!("`{text}`")));
        let item = node.children().iter().find(is_named).filter(|_| matches!(node.value, Value::List(_)));
        Some(item.unwrap_or(node).span.clone())
    }

    /// The part of this name, or the one that stands for `part.table`.
    fn part(&self, name: &str) -> Option<&Node> {
        self.child(name).or_else(|| self.child(name.split_once('.')?.0))
    }

    /// Follows a setting such as `rules.has_email` as far as it is written. A route goes by its port or its index.
    fn find(&self, setting: &str) -> Option<&Node> {
        let step = |key: &str| {
            let has_port = |route: &&Node| route.child("port").and_then(Node::text) == Some(key);
            self.child(key).or_else(|| self.children().iter().find(has_port))
        };
        step(setting).or_else(|| {
            let (first, rest) = setting.split_once(['.', '['])?;
            let node = step(first.trim_end_matches(']'))?;
            Some(node.find(rest.trim_end_matches(']')).unwrap_or(node))
        })
    }
}

/// The first syntax error of each line, and those other mistakes that cannot be mere results of one.
pub(crate) fn beside_syntax_errors(text: &str, mut errors: Vec<Mistake>, others: Vec<Mistake>) -> Vec<Mistake> {
    let starts: Vec<usize> = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let line =
        |(_, span): &Mistake| span.as_ref().map(|span| starts[starts.partition_point(|at| *at <= span.start) - 1]);
    errors.sort_by_key(line);
    errors.dedup_by_key(|error| line(error));
    let broken: BTreeSet<usize> = errors.iter().filter_map(line).collect();
    // After a broken header, keys are taken for those of another table.
    let lost_from = broken.iter().copied().find(|&start| text[start..].trim_start().starts_with('['));
    let is_sound = |start: usize| !broken.contains(&start) && lost_from.is_none_or(|lost| start < lost);
    errors.extend(others.into_iter().filter(|mistake| line(mistake).is_some_and(is_sound)));
    errors
}
