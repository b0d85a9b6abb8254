//! A table's values, by type. Each getter gives `None` for a key that is absent or cannot be used.

use fanfold::{Error, Result};

use super::Section;
use crate::job_file::document::{Node, Value};
use crate::job_file::variables::{Expansion, expand};

impl<'a> Section<'a> {
    pub(crate) fn text(&mut self, key: &str) -> Option<String> {
        self.text_of(self.node(key)?, key)
    }

    /// A string in which `${` means nothing.
    pub(crate) fn verbatim(&mut self, key: &str) -> Option<&'a str> {
        match self.node(key)? {
            Node { value: Value::Text(text), .. } => Some(text),
            node => self.wrong_type(node, &format!("`{key}`"), "a string"),
        }
    }

    /// A string that cannot be empty, since an empty path would mean the job file's own folder.
    pub(crate) fn location(&mut self, key: &str) -> Option<String> {
        match self.text(key)? {
            text if text.trim().is_empty() => self.refuse(key, Error::invalid(format!("`{key}` is empty"))),
            text if text.starts_with("~/") || (text.starts_with("s3:") && !is_url(&text)) => {
                let mistake = Error::invalid(format!("`{key}` would name a folder beside the job file"));
                self.refuse(key, mistake.with_help("write `s3://bucket/…` for S3, or `${HOME}/…` for your home folder"))
            }
            text => Some(text),
        }
    }

    /// Where an output goes. If that needs an unset variable, a made-up place with the same scheme, or else with
    /// `prefix`, lets its other keys be checked. No command that tolerates this touches an output.
    pub(crate) fn destination(&mut self, key: &str, prefix: &str) -> Option<String> {
        let was_whole = self.is_whole;
        if let Some(location) = self.location(key) {
            return Some(location);
        }
        let expansion = self.expansion(key).filter(|expansion| !expansion.unset.is_empty())?;
        self.is_whole = was_whole;
        let scheme = expansion.text.split_once("://").map(|(scheme, _)| scheme).filter(|scheme| !scheme.contains('$'));
        Some(scheme.map_or(prefix.to_owned(), |scheme| format!("{scheme}://")) + "unset/unset")
    }

    pub(crate) fn texts(&mut self, key: &str) -> Option<Vec<String>> {
        let node = self.node(key)?;
        let Value::List(items) = &node.value else {
            return self.wrong_type(node, &format!("`{key}`"), "a list of strings in [brackets]");
        };
        let texts: Vec<Option<String>> = items.iter().map(|item| self.text_of(item, key)).collect();
        texts.into_iter().collect()
    }

    /// A table of strings, in the order written.
    pub(crate) fn named_texts(&mut self, key: &str) -> Option<Vec<(String, String)>> {
        let node = self.node(key)?;
        let Value::Table(entries) = &node.value else {
            return self.wrong_type(node, &format!("`{key}`"), "a table such as { name = \"…\" }");
        };
        let named = |entry: &Node| Some((entry.key.clone(), self.text_of(entry, &format!("{key}.{}", entry.key))?));
        entries.iter().map(named).collect::<Vec<_>>().into_iter().collect()
    }

    /// The texts of such a table, with their variables not expanded.
    pub(crate) fn texts_as_written(&mut self, key: &str) -> Vec<String> {
        let Some(Node { value: Value::Table(entries), .. }) = self.node(key) else { return Vec::new() };
        let written = |entry: &Node| if let Value::Text(text) = &entry.value { Some(text.clone()) } else { None };
        entries.iter().filter_map(written).collect()
    }

    /// A list of tables, each read by `read`.
    pub(crate) fn tables<T>(&mut self, key: &str, read: impl Fn(&mut Section<'_>) -> Option<T>) -> Option<Vec<T>> {
        let node = self.node(key)?;
        let Value::List(items) = &node.value else {
            return self.wrong_type(node, &format!("`{key}`"), "a list of tables");
        };
        let read_item = |item: &Node| match item.value {
            Value::Table(_) => read(&mut self.open(item, None)?),
            _ => self.wrong_type(item, &format!("each of `{key}`"), "a table"),
        };
        let values: Option<Vec<T>> = items.iter().map(read_item).collect::<Vec<_>>().into_iter().collect();
        self.is_whole &= values.is_some();
        values
    }

    pub(crate) fn flag(&mut self, key: &str) -> Option<bool> {
        match self.node(key)?.value {
            Value::Flag(flag) => Some(flag),
            _ => self.parse_variable(key, "true or false"),
        }
    }

    /// The number of tasks, for a job or a vertex.
    pub(crate) fn parallelism(&mut self) -> Option<usize> {
        if self.peek("parallelism").is_some_and(|text| text == "auto") {
            self.reader.is_auto_parallel = true;
            return None;
        }
        self.count("parallelism")
    }

    /// Whether any `parallelism` that has been read is `"auto"`.
    pub(crate) fn is_auto_parallel(&self) -> bool {
        self.reader.is_auto_parallel
    }

    pub(crate) fn count<T: TryFrom<u64>>(&mut self, key: &str) -> Option<T> {
        let number = match self.node(key)?.value {
            Value::Integer(number) => number.and_then(|number| u64::try_from(number).ok()),
            _ => Some(self.parse_variable(key, "a whole number")?),
        };
        let count = number.and_then(|number| T::try_from(number).ok());
        count.or_else(|| self.refuse(key, Error::invalid(format!("`{key}` is negative or too large"))))
    }

    /// A string that `parse` understands.
    pub(crate) fn parsed<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T>) -> Option<T> {
        let text = self.text(key)?;
        parse(&text).map_or_else(|error| self.refuse(key, error), Some)
    }

    /// As [`Section::parsed`], for what may also be written as a bare number.
    pub(crate) fn amount<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T>) -> Option<T> {
        match self.node(key)?.value {
            Value::Integer(Some(number)) => {
                parse(&number.to_string()).map_or_else(|error| self.refuse(key, error), Some)
            }
            _ => self.parsed(key, parse),
        }
    }

    /// Variables are expanded only in strings, so a string with a variable may stand for a number or a flag.
    fn parse_variable<T: std::str::FromStr>(&mut self, key: &str, wanted: &str) -> Option<T> {
        match self.node(key)? {
            Node { value: Value::Text(written), .. } if written.contains("${") => self.parsed(key, |text| {
                text.trim().parse().map_err(|_| Error::invalid(format!("`{key}` must expand to {wanted}")))
            }),
            node => self.wrong_type(node, &format!("`{key}`"), wanted),
        }
    }

    fn text_of(&mut self, node: &Node, key: &str) -> Option<String> {
        let Value::Text(written) = &node.value else {
            let what = if node.key_span == node.span { format!("each of `{key}`") } else { format!("`{key}`") };
            return self.wrong_type(node, &what, "a string in quotes");
        };
        let expansion = match expand(written, &|name| self.reader.variable(name)) {
            Ok(expansion) => expansion,
            Err(error) => return self.fail(error, &node.span),
        };
        for (name, value) in &expansion.used {
            self.reader.secrets.add_variable(key, name, value);
        }
        if key == "url" {
            self.reader.secrets.add_url(&expansion.text);
        }
        for name in &expansion.unset {
            self.is_whole = false;
            // Without its inputs, a job has no shape to check.
            let is_tolerated = self.reader.tolerates_unset && key != "inputs";
            if self.reader.unset.insert(name.clone()) && !is_tolerated {
                let help = format!("set it in the environment, or give it a default: `${{{name}:-default}}`");
                self.note(Error::invalid(format!("the variable `{name}` is not set")).with_help(help), &node.span);
            }
        }
        expansion.unset.is_empty().then_some(expansion.text)
    }

    /// A string, if it can be had, without noting anything about it.
    pub(crate) fn peek(&self, key: &str) -> Option<String> {
        self.expansion(key).filter(|expansion| expansion.unset.is_empty()).map(|expansion| expansion.text)
    }

    fn expansion(&self, key: &str) -> Option<Expansion> {
        let Value::Text(written) = &self.node(key)?.value else { return None };
        expand(written, &|name| self.reader.variable(name)).ok()
    }

    /// A key's location as the library takes it: a URL as it is, and a path from the job file's folder.
    pub(crate) fn resolve(&mut self, key: &str, location: &str) -> Option<String> {
        let path = if is_url(location) { location.into() } else { self.folder().join(location) };
        let unusable = || Error::invalid("the path of the job file's folder is not valid UTF-8").with_help("rename it");
        path.into_os_string().into_string().ok().or_else(|| self.refuse(key, unusable()))
    }

    pub(crate) fn inputs(&mut self) -> Option<Vec<String>> {
        let inputs = match self.texts("inputs") {
            Some(none) if none.is_empty() => {
                self.refuse("inputs", Error::invalid("`inputs` is empty").with_help("name a source or a transform"))
            }
            inputs => inputs,
        };
        self.reader.unwired.extend(self.place.clone().filter(|_| inputs.is_none()));
        inputs
    }
}

pub(crate) fn is_url(location: &str) -> bool {
    let is_in_scheme = |character: char| character.is_ascii_alphanumeric() || "+-.".contains(character);
    location.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(is_in_scheme))
}
