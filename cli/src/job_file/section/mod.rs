//! Reads the keys of one table, noting every mistake and carrying on.

mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::env::VarError;
use std::path::{Path, PathBuf};

use fanfold::{Error, Place};

pub(crate) use self::values::is_url;
use super::document::{Mistake, Node, Span, Value};
use crate::secrets::Secrets;

/// What is gathered while a whole job file is read.
#[derive(Default)]
pub(super) struct Reader {
    /// Where relative paths start.
    pub(super) folder: PathBuf,
    pub(super) tolerates_unset: bool,
    /// Whether syntax errors may have hidden keys, which are then not reported as missing.
    pub(super) is_partial: bool,
    pub(super) mistakes: Vec<Mistake>,
    pub(super) unset: BTreeSet<String>,
    /// The parts whose `inputs` could not be read.
    pub(super) unwired: Vec<Place>,
    pub(super) secrets: Secrets,
    pub(super) is_auto_parallel: bool,
    /// On an executor, what stands in for the environment.
    pub(super) variables: Option<BTreeMap<String, String>>,
}

impl Reader {
    fn variable(&self, name: &str) -> Result<String, VarError> {
        match &self.variables {
            Some(variables) => variables.get(name).cloned().ok_or(VarError::NotPresent),
            None => std::env::var(name),
        }
    }
}

/// The keys that a table takes.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub(super) required: &'static [&'static str],
    pub(super) optional: &'static [&'static str],
}

/// One value of a part's `type`.
pub(super) struct Kind<T> {
    pub(super) name: &'static str,
    pub(super) keys: Keys,
    /// Asks for every key before it gives up on any, so that all mistakes are found.
    pub(super) build: fn(&mut Section<'_>) -> Option<T>,
}

/// One table of the job file.
pub(super) struct Section<'a> {
    reader: &'a mut Reader,
    node: &'a Node,
    place: Option<Place>,
    /// Misspelt keys, each with the key that it is read as, so that one slip is one mistake.
    guesses: Vec<(&'static str, &'a Node)>,
    is_whole: bool,
}

impl<'a> Section<'a> {
    pub(super) fn new(reader: &'a mut Reader, node: &'a Node, place: Option<Place>) -> Self {
        Self { reader, node, place, guesses: Vec::new(), is_whole: true }
    }

    /// A table inside this one, or `None` if the node is something else.
    pub(super) fn open<'b>(&'b mut self, node: &'b Node, place: Option<Place>) -> Option<Section<'b>> {
        if !node.is_table() {
            return self.wrong_type(node, &format!("`{}`", node.key), "a table of keys");
        }
        Some(Section::new(self.reader, node, place.or(self.place.clone())))
    }

    /// Reports unknown and missing keys.
    pub(super) fn expect(&mut self, keys: &[Keys]) {
        let required = || keys.iter().flat_map(|keys| keys.required.iter().copied());
        let known: Vec<&str> = required().chain(keys.iter().flat_map(|keys| keys.optional.iter().copied())).collect();
        for node in self.node.children().iter().filter(|node| !known.contains(&node.key.as_str())) {
            self.guesses.extend(nearest(&node.key, &known).map(|guess| (guess, node)));
            let error = Error::invalid(format!("unknown key `{}`", node.key));
            self.note(error.with_help(suggest(&node.key, "keys here", &known)), &node.key_span);
        }
        for key in required() {
            if !self.has(key) {
                self.missing(Error::invalid(format!("the key `{key}` is missing")));
            }
        }
    }

    /// Builds the part that `type` names, if all of that type's keys can be used. `common` are the caller's keys.
    pub(super) fn part<T>(&mut self, common: Keys, kinds: &[Kind<T>]) -> Option<T> {
        let names: Vec<&str> = kinds.iter().map(|kind| kind.name).collect();
        let Some(written) = self.text("type") else {
            if !self.has("type") {
                self.missing(Error::invalid("the key `type` is missing").with_help(suggest("", "types", &names)));
            }
            return None;
        };
        if !names.contains(&written.as_str()) {
            let error = Error::invalid(format!("unknown type `{written}`"));
            self.refuse::<()>("type", error.with_help(suggest(&written, "types", &names)));
        }
        let name = nearest(&written, &names)?;
        let kind = kinds.iter().find(|kind| kind.name == name)?;
        self.expect(&[Keys { required: &["type"], optional: &[] }, kind.keys, common]);
        self.is_whole = true;
        (kind.build)(self).filter(|_| self.is_whole)
    }

    /// Which of two keys is given, where exactly one must be.
    pub(super) fn one_of(&mut self, first: &'static str, second: &'static str) -> Option<&'static str> {
        match (self.has(first), self.has(second)) {
            (true, false) => Some(first),
            (false, true) => Some(second),
            (true, true) => self.refuse(second, Error::invalid(format!("give `{first}` or `{second}`, not both"))),
            (false, false) => {
                self.missing(Error::invalid(format!("it needs the key `{first}` or `{second}`")));
                None
            }
        }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.node(key).is_some()
    }

    pub(super) fn node(&self, key: &str) -> Option<&'a Node> {
        self.node.child(key).or_else(|| self.guesses.iter().find(|(guess, _)| *guess == key).map(|(_, node)| *node))
    }

    /// The table's own key, which names its part.
    pub(super) fn name(&self) -> &'a str {
        &self.node.key
    }

    pub(super) fn is_list(&self, key: &str) -> bool {
        self.node(key).is_some_and(|node| matches!(node.value, Value::List(_)))
    }

    /// Whether the job file has a mistake so far, here or elsewhere.
    pub(super) fn found_mistakes(&self) -> bool {
        !self.reader.mistakes.is_empty()
    }

    pub(super) fn folder(&self) -> &Path {
        &self.reader.folder
    }

    /// Reports a key's value as a mistake.
    pub(super) fn refuse<T>(&mut self, key: &str, error: Error) -> Option<T> {
        let span = self.node(key).map_or(&self.node.key_span, |node| &node.span);
        self.fail(error, span)
    }

    /// Reports something that the table lacks.
    pub(super) fn missing(&mut self, error: Error) {
        self.is_whole = false;
        if !self.reader.is_partial {
            self.note(error, &self.node.key_span);
        }
    }

    fn wrong_type<T>(&mut self, node: &Node, what: &str, wanted: &str) -> Option<T> {
        self.fail(Error::invalid(format!("{what} must be {wanted}, not {}", node.type_in_words())), &node.span)
    }

    fn fail<T>(&mut self, error: Error, span: &Span) -> Option<T> {
        self.is_whole = false;
        self.note(error, span);
        None
    }

    fn note(&mut self, error: Error, span: &Span) {
        let error = match &self.place {
            Some(place) => error.at(place.clone()),
            None => error,
        };
        let span = Some(span.clone()).filter(|span| !span.is_empty());
        self.reader.mistakes.extend(error.iter().map(|error| (error.clone(), span.clone())));
    }
}

/// Lets a builder take a key that may be absent.
pub(super) trait Builder: Sized {
    fn with<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<B> Builder for B {}

/// Help for an unknown name: the nearest real one, or else all of them.
pub(super) fn suggest(wrong: &str, plural: &str, names: &[&'static str]) -> String {
    match nearest(wrong, names) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the {plural} are `{}`", names.join("`, `")),
    }
}

fn nearest(wrong: &str, names: &[&'static str]) -> Option<&'static str> {
    let wrong = wrong.to_lowercase();
    let distances = names.iter().map(|name| (strsim::damerau_levenshtein(&wrong, name), *name));
    let close = distances.filter(|(distance, name)| *distance <= wrong.len().max(name.len()) / 3).min();
    let is_longer_form = |name: &&str| wrong.len() >= 4 && name.starts_with(&wrong);
    close.map(|(_, name)| name).or_else(|| names.iter().copied().find(is_longer_form))
}
