//! Takes each key's value in its declared shape. A getter gives `None` for a value that cannot be used.

use std::str::FromStr;

use fanfold::config::{KeySpec, NamedText, Role, Shape, Value, Values};
use fanfold::{Error, Place};

use super::Section;
use crate::document::{self, Node};
use crate::parts::INPUTS;
use crate::variables::Expansion;

impl Section<'_, '_> {
    pub(super) fn values(&mut self, specs: &[KeySpec]) -> Values {
        let value = |spec: &KeySpec| Some((spec.name, self.value(self.node(spec.name)?, spec)?));
        let by_key = specs.iter().filter_map(value).collect();
        Values { folder: self.reader.folder.clone(), by_key, mistakes: Vec::new() }
    }

    /// A string, if it can be had, without noting anything about it.
    pub(crate) fn peek(&self, key: &str) -> Option<String> {
        self.expansion(self.node(key)?).filter(|expansion| expansion.unset.is_empty()).map(|expansion| expansion.text)
    }

    fn value(&mut self, node: &Node, spec: &KeySpec) -> Option<Value> {
        let key = spec.name;
        match (&spec.shape, &node.value) {
            (Shape::Flag, document::Value::Flag(flag)) => Some(Value::Flag(*flag)),
            (Shape::Flag, _) => self.parse_variable(node, spec, "true or false").map(Value::Flag),
            (Shape::CountOr(word), _) if self.peek(key).is_some_and(|text| text == *word) => {
                Some(Value::Text((*word).into()))
            }
            (Shape::Count | Shape::CountOr(_), document::Value::Integer(number)) => {
                let count = number.and_then(|number| number.try_into().ok()).map(Value::Count);
                count.or_else(|| self.refuse(key, Error::invalid(format!("`{key}` is negative or too large"))))
            }
            (Shape::Count | Shape::CountOr(_), _) => {
                self.parse_variable(node, spec, "a whole number").map(Value::Count)
            }
            (Shape::Amount, document::Value::Integer(Some(number))) => Some(Value::Text(number.to_string())),
            (Shape::Texts | Shape::TextsOr(_), document::Value::List(items)) => {
                all(items.iter().map(|item| self.text(item, spec, key))).map(Value::Texts)
            }
            (Shape::Texts, _) => self.wrong_type(node, &format!("`{key}`"), "a list of strings in [brackets]"),
            (Shape::NamedTexts, document::Value::Table(entries)) => {
                all(entries.iter().map(|entry| self.named_text(entry, spec))).map(Value::NamedTexts)
            }
            (Shape::Options, document::Value::Table(_)) => {
                all(node.leaves().into_iter().map(|(name, leaf)| self.option(name, leaf, spec))).map(Value::NamedTexts)
            }
            (Shape::NamedTexts | Shape::Options, _) => {
                self.wrong_type(node, &format!("`{key}`"), "a table such as { name = \"…\" }")
            }
            (Shape::NamedLists, document::Value::Table(entries)) => {
                all(entries.iter().map(|entry| self.named_list(entry, spec))).map(Value::NamedLists)
            }
            (Shape::NamedLists, _) => self.wrong_type(node, &format!("`{key}`"), "a table such as { name = [\"…\"] }"),
            (Shape::Tables(specs), document::Value::List(items)) => {
                let tables = all(items.iter().map(|item| self.table(item, key, specs)));
                self.is_usable &= tables.is_some();
                tables.map(Value::Tables)
            }
            (Shape::Tables(_), _) => self.wrong_type(node, &format!("`{key}`"), "a list of tables"),
            (Shape::Text | Shape::Choice(_) | Shape::Amount | Shape::TextsOr(_), _) => {
                self.text_in_role(node, spec).map(Value::Text)
            }
        }
    }

    fn text_in_role(&mut self, node: &Node, spec: &KeySpec) -> Option<String> {
        match spec.role {
            Role::Script => {
                let script = node.text().map(str::to_owned);
                script.or_else(|| self.wrong_type(node, &format!("`{}`", spec.name), "a string"))
            }
            Role::Path | Role::ScriptFile { .. } => {
                let location = self.location(node, spec, "")?;
                self.resolve(spec.name, &location)
            }
            Role::Url { default_scheme, .. } => self.location(node, spec, default_scheme),
            Role::Setting | Role::Name | Role::Secret | Role::Code | Role::Module { .. } | Role::Options { .. } => {
                self.text(node, spec, spec.name)
            }
        }
    }

    fn named_text(&mut self, entry: &Node, spec: &KeySpec) -> Option<NamedText> {
        let text = match spec.role {
            Role::Script => self.text_in_role(entry, spec)?,
            _ => self.text(entry, spec, &format!("{}.{}", spec.name, entry.key))?,
        };
        Some(NamedText { name: entry.key.clone(), text, written: entry.text()?.to_owned() })
    }

    fn option(&mut self, name: String, leaf: &Node, spec: &KeySpec) -> Option<NamedText> {
        let spec = spec.of_option(&name);
        let text = match (&leaf.value, spec.role) {
            (document::Value::Integer(Some(number)), Role::Setting) => number.to_string(),
            (document::Value::Flag(flag), Role::Setting) => flag.to_string(),
            (document::Value::Text(_), _) => self.text_in_role(leaf, &spec)?,
            _ => return self.wrong_type(leaf, &format!("`{name}`"), "a string in quotes"),
        };
        Some(NamedText { name, written: leaf.text().unwrap_or(&text).to_owned(), text })
    }

    fn named_list(&mut self, entry: &Node, spec: &KeySpec) -> Option<(String, Vec<String>)> {
        let items =
            if let document::Value::List(items) = &entry.value { &items[..] } else { std::slice::from_ref(entry) };
        let setting = format!("{}.{}", spec.name, entry.key);
        Some((entry.key.clone(), all(items.iter().map(|item| self.text(item, spec, &setting)))?))
    }

    fn table(&mut self, item: &Node, key: &str, specs: &[KeySpec]) -> Option<Values> {
        if !item.is_table() {
            return self.wrong_type(item, &format!("each of `{key}`"), "a table");
        }
        let mut table = self.open(item, None)?;
        table.expect(specs, &[]);
        Some(table.values(specs)).filter(|_| table.is_usable)
    }

    /// A string that cannot be empty, since an empty path would mean the job file's own folder.
    fn location(&mut self, node: &Node, spec: &KeySpec, default_scheme: &str) -> Option<String> {
        let (key, was_usable) = (spec.name, self.is_usable);
        match self.text(node, spec, key) {
            Some(text) if text.trim().is_empty() => self.refuse(key, Error::invalid(format!("`{key}` is empty"))),
            Some(text)
                if text.starts_with("~/")
                    || ((text.starts_with("s3:") || text.starts_with("az:")) && !is_url(&text)) =>
            {
                let mistake = Error::invalid(format!("`{key}` would name a folder beside the job file"));
                self.refuse(key, mistake.with_help("write `s3://bucket/…` for S3, or `${HOME}/…` for your home folder"))
            }
            // A placeholder lets the output's other keys be checked. Nothing that tolerates this touches an output.
            None if matches!(self.place, Some(Place::Output(_))) => {
                let expansion = self.expansion(node).filter(|expansion| !expansion.unset.is_empty())?;
                self.is_usable = was_usable;
                let written = expansion.text.split_once("://").map(|(scheme, _)| scheme);
                Some(match written.filter(|scheme| !scheme.contains('$')).unwrap_or(default_scheme) {
                    "" => "unset/unset".to_owned(),
                    scheme => format!("{scheme}://unset/unset"),
                })
            }
            text => text,
        }
    }

    /// A location as the library takes it: a URL as it is, and a path from the job file's folder.
    pub(crate) fn resolve(&mut self, key: &str, location: &str) -> Option<String> {
        let path = if is_url(location) { location.into() } else { self.reader.folder.join(location) };
        let unusable = || Error::invalid("the path of the job file's folder is not valid UTF-8").with_help("rename it");
        path.into_os_string().into_string().ok().or_else(|| self.refuse(key, unusable()))
    }

    /// Variables are expanded only in strings, so a string with a variable may stand for a number or a flag.
    fn parse_variable<T: FromStr>(&mut self, node: &Node, spec: &KeySpec, wanted: &str) -> Option<T> {
        let key = spec.name;
        if !node.text().is_some_and(|written| written.contains("${")) {
            return self.wrong_type(node, &format!("`{key}`"), wanted);
        }
        let parsed = self.text(node, spec, key)?.trim().parse().ok();
        parsed.or_else(|| self.refuse(key, Error::invalid(format!("`{key}` must expand to {wanted}"))))
    }

    /// `setting` is what messages call the node.
    fn text(&mut self, node: &Node, spec: &KeySpec, setting: &str) -> Option<String> {
        let Some(written) = node.text() else {
            let what = if node.key_span == node.span { format!("each of `{setting}`") } else { format!("`{setting}`") };
            return self.wrong_type(node, &what, "a string in quotes");
        };
        let expansion = match self.loader().expand(written) {
            Ok(expansion) => expansion,
            Err(error) => return self.fail(error, &node.span),
        };
        self.loader().secrets().add(spec.role, &expansion);
        for name in &expansion.unset {
            self.is_usable = false;
            // Without its inputs, a job has no shape to check.
            let is_tolerated = self.reader.tolerates_unset && spec.name != INPUTS;
            if self.reader.unset.insert(name.clone()) && !is_tolerated {
                let help = format!("set it in the environment, or give it a default: `${{{name}:-default}}`");
                self.note(Error::invalid(format!("the variable `{name}` is not set")).with_help(help), &node.span);
            }
        }
        expansion.unset.is_empty().then_some(expansion.text)
    }

    fn expansion(&self, node: &Node) -> Option<Expansion> {
        self.loader().expand(node.text()?).ok()
    }
}

/// Takes every item before it gives up on any, so that all mistakes are found.
fn all<T>(items: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    items.collect::<Vec<_>>().into_iter().collect()
}

/// Whether a path in a job file is taken for a URL.
pub fn is_url(location: &str) -> bool {
    let is_in_scheme = |character: char| character.is_ascii_alphanumeric() || "+-.".contains(character);
    location.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(is_in_scheme))
}
