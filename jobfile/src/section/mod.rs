//! Reads the keys of one table, noting every mistake and carrying on.

mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use fanfold::config::{Key, KeySpec, Kind, OptionalKeys, Presence, Required, Values, nearest, suggest};
use fanfold::{Error, Place};

pub use self::values::is_url;
use crate::Loader;
use crate::document::{Mistake, Node, Span};

/// What is gathered while a whole job file is read.
pub(crate) struct Reader<'a> {
    loader: &'a Loader,
    /// Where relative paths start.
    folder: PathBuf,
    pub(crate) tolerates_unset: bool,
    /// Whether syntax errors may have hidden keys, which are then not reported as missing.
    pub(crate) is_partial: bool,
    pub(crate) mistakes: Vec<Mistake>,
    pub(crate) unset: BTreeSet<String>,
    /// The parts whose `inputs` could not be read.
    pub(crate) unwired: Vec<Place>,
    /// Whether any `parallelism` is `"auto"`.
    pub(crate) is_auto_parallel: bool,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(loader: &'a Loader, folder: PathBuf) -> Self {
        let (tolerates_unset, is_partial, mistakes, unset, unwired, is_auto_parallel) = Default::default();
        Self { loader, folder, tolerates_unset, is_partial, mistakes, unset, unwired, is_auto_parallel }
    }
}

/// One table of the job file.
pub(crate) struct Section<'a, 'r> {
    pub(crate) reader: &'a mut Reader<'r>,
    node: &'a Node,
    pub(crate) place: Option<Place>,
    /// Misspelt keys, each with the key that it is read as, so that one slip is one mistake.
    guesses: Vec<(&'static str, &'a Node)>,
    is_usable: bool,
}

impl<'a, 'r> Section<'a, 'r> {
    pub(crate) fn new(reader: &'a mut Reader<'r>, node: &'a Node, place: Option<Place>) -> Self {
        Self { reader, node, place, guesses: Vec::new(), is_usable: true }
    }

    /// A table inside this one, or `None` if the node is something else.
    pub(crate) fn open<'b>(&'b mut self, node: &'b Node, place: Option<Place>) -> Option<Section<'b, 'r>> {
        if !node.is_table() {
            return self.wrong_type(node, &format!("`{}`", node.key), "a table of keys");
        }
        Some(Section::new(self.reader, node, place.or(self.place.clone())))
    }

    pub(crate) fn loader(&self) -> &'r Loader {
        self.reader.loader
    }

    /// Reports unknown and missing keys. `others` are optional keys that the caller reads itself.
    pub(crate) fn expect(&mut self, specs: &[KeySpec], others: &[&'static str]) {
        let (required, optional): (Vec<_>, Vec<_>) = specs.iter().partition(|spec| spec.presence == Presence::Required);
        let mut known: Vec<&str> = Vec::new();
        for name in required.iter().chain(&optional).map(|spec| spec.name).chain(others.iter().copied()) {
            known.extend(Some(name).filter(|name| !known.contains(name)));
        }
        for node in self.node.children().iter().filter(|node| !known.contains(&node.key.as_str())) {
            self.guesses.extend(nearest(&node.key, &known).map(|guess| (guess, node)));
            let error = Error::invalid(format!("unknown key `{}`", node.key));
            self.note(error.with_help(suggest(&node.key, "keys here", &known)), &node.key_span);
        }
        for spec in required.iter().chain(&optional) {
            match &spec.presence {
                Presence::Required if !self.has(spec.name) => {
                    self.missing(Error::invalid(format!("the key `{}` is missing", spec.name)));
                }
                Presence::OneOf(keys) if spec.name == keys[0] => self.expect_one_of(keys),
                _ => {}
            }
        }
    }

    fn expect_one_of(&mut self, keys: &[&str]) {
        match Vec::from_iter(keys.iter().filter(|key| self.has(key)))[..] {
            [first, second, ..] => {
                _ = self.refuse::<()>(second, Error::invalid(format!("give `{first}` or `{second}`, not both")))
            }
            [] => self.missing(Error::invalid(format!("it needs the key `{}`", keys.join("` or `")))),
            [_] => {}
        }
    }

    /// Builds the part that `type` names, if all of that type's keys can be used. `common` are the caller's keys.
    pub(crate) fn part<T: 'static>(&mut self, kinds: &[Kind<T>], common: &[KeySpec]) -> Option<T> {
        let names: Vec<&str> = kinds.iter().map(Kind::name).collect();
        let Some(written) = self.value_of(&type_key()) else {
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
        let kind = kinds.iter().find(|kind| kind.name() == name)?;
        self.expect(&[&Required::specs(&type_key()), kind.specs(), common].concat(), &[]);
        self.is_usable = true;
        self.parse(kind.specs(), |values| kind.build(values)).filter(|_| self.is_usable)
    }

    /// As [`Self::part`], unless the part has a stand-in. The keys of its own type are then allowed, and not read.
    pub(crate) fn part_or_stand_in<T: 'static>(
        &mut self,
        (kinds, stand_ins): (&[Kind<T>], &BTreeMap<String, Kind<T>>),
        common: &[KeySpec],
    ) -> Option<T> {
        let Some(kind) = stand_ins.get(self.name()) else { return self.part(kinds, common) };
        let written = self.peek("type");
        let own = kinds.iter().filter(|own| written.as_deref() == Some(own.name())).flat_map(Kind::specs);
        let unread = Vec::from_iter(own.map(|spec| spec.name).chain(["type"]));
        self.expect(&[kind.specs(), common].concat(), &unread);
        self.is_usable = true;
        self.parse(kind.specs(), |values| kind.build(values)).filter(|_| self.is_usable)
    }

    /// What the given ones of these keys do to a `T`.
    pub(crate) fn changes<T: 'static>(&mut self, keys: &OptionalKeys<T>) -> impl FnOnce(T) -> T + use<T> {
        self.parse(keys.specs(), |values| keys.read(values))
    }

    /// `None` for a key that is absent or cannot be used.
    pub(crate) fn value_of<T: 'static>(&mut self, key: &Key<T>) -> Option<T> {
        self.parse(std::slice::from_ref(key.spec()), |values| Required::read(key, values))
    }

    fn parse<T>(&mut self, specs: &[KeySpec], parse: impl FnOnce(&mut Values) -> T) -> T {
        let mut values = self.values(specs);
        let parsed = parse(&mut values);
        for (key, error) in values.mistakes {
            self.refuse::<()>(key, error);
        }
        parsed
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.node(key).is_some()
    }

    pub(crate) fn node(&self, key: &str) -> Option<&'a Node> {
        self.node.child(key).or_else(|| self.guesses.iter().find(|(guess, _)| *guess == key).map(|(_, node)| *node))
    }

    /// The table's own key, which names its part.
    pub(crate) fn name(&self) -> &'a str {
        &self.node.key
    }

    /// Reports a key's value as a mistake.
    pub(crate) fn refuse<T>(&mut self, key: &str, error: Error) -> Option<T> {
        let span = self.node(key).map_or(&self.node.key_span, |node| &node.span);
        self.fail(error, span)
    }

    /// Reports something that the table lacks.
    fn missing(&mut self, error: Error) {
        self.is_usable = false;
        if !self.reader.is_partial {
            self.note(error, &self.node.key_span);
        }
    }

    fn wrong_type<T>(&mut self, node: &Node, what: &str, wanted: &str) -> Option<T> {
        self.fail(Error::invalid(format!("{what} must be {wanted}, not {}", node.type_in_words())), &node.span)
    }

    fn fail<T>(&mut self, error: Error, span: &Span) -> Option<T> {
        self.is_usable = false;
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

pub(crate) fn type_key() -> Key<String> {
    Key::text("type", "The kind of source, transform or output.")
}
