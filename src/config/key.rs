//! One key of a job file.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::required::{OneOf, Required};
use super::spec::{KeySpec, Presence, Role, Shape};
use super::suggest::suggest;
use super::units;
use super::values::{NamedText, Value, Values};
use crate::{Error, Result};

/// A key's name, description, shape and role, and how its value becomes a `T`.
///
/// The description is what an editor shows: one or two sentences, with the default if there is one.
#[must_use]
pub struct Key<T> {
    pub(super) spec: KeySpec,
    parse: Arc<dyn Fn(Value) -> Result<T> + Send + Sync>,
}

impl Key<String> {
    /// A string. Messages show a variable in it by name, and not by value.
    pub fn text(name: &'static str, description: &'static str) -> Self {
        Self::new(name, description, Shape::Text, |value| if let Value::Text(text) = value { Some(text) } else { None })
    }

    /// A string for which editors offer these words. It is for [`Key::parse`] or the connector to refuse others.
    pub fn choice(name: &'static str, words: &'static [&'static str], description: &'static str) -> Self {
        Self::text(name, description).shaped(Shape::Choice(words))
    }

    /// A string that may also be written as a bare number, such as `"5%"` or `100`.
    pub fn amount(name: &'static str, description: &'static str) -> Self {
        Self::text(name, description).shaped(Shape::Amount)
    }

    /// A file, a folder or a URL such as `s3://lake/orders`. A relative path is made absolute, from the job file's
    /// folder. On a cluster, a local one must lie in a folder that the executors share.
    pub fn path(name: &'static str, description: &'static str) -> Self {
        Self::text(name, description).with_role(Role::Path)
    }

    /// A server's URL. Its password is masked in messages, and is never sent to executors.
    pub fn url(name: &'static str, description: &'static str) -> Self {
        Self::url_or_file(name, description, "", |_| None)
    }

    /// A URL that may name a local file, which `local_file` finds. An offline check that lacks the URL's variable
    /// assumes `default_scheme`.
    pub fn url_or_file(
        name: &'static str,
        description: &'static str,
        default_scheme: &'static str,
        local_file: fn(&str) -> Option<&str>,
    ) -> Self {
        Self::text(name, description).with_role(Role::Url { default_scheme, local_file })
    }

    /// A password or a token. No message shows it, and executors must have its variable in their own environment.
    pub fn secret(name: &'static str, description: &'static str) -> Self {
        Self::text(name, description).with_role(Role::Secret)
    }

    /// Code in which `${` means nothing, such as JavaScript.
    pub fn script(name: &'static str, description: &'static str) -> Self {
        Self::text(name, description).with_role(Role::Script)
    }
}

impl<T: Copy + Send + Sync + 'static> Key<T> {
    /// One of some words, each of which stands for the value at its place.
    pub fn word<const N: usize>(
        name: &'static str,
        words: &'static [&'static str; N],
        values: [T; N],
        description: &'static str,
    ) -> Self {
        Key::choice(name, words, description).and_then(move |text| {
            let unknown =
                || Error::invalid(format!("`{name}` cannot be `{text}`")).with_help(suggest(&text, "choices", words));
            words.iter().position(|word| *word == text).map(|place| values[place]).ok_or_else(unknown)
        })
    }
}

impl Key<PathBuf> {
    /// The path of a script. Executors are sent its text, under the [`Key::script`] that `sent_as` names.
    pub fn script_file(name: &'static str, sent_as: &'static str, description: &'static str) -> Self {
        Key::text(name, description).with_role(Role::ScriptFile { sent_as }).map(PathBuf::from)
    }
}

impl Key<bool> {
    /// `true` or `false`.
    pub fn flag(name: &'static str, description: &'static str) -> Self {
        Self::new(name, description, Shape::Flag, |value| if let Value::Flag(flag) = value { Some(flag) } else { None })
    }
}

impl Key<u64> {
    /// A number of bytes, such as `"512MiB"`.
    pub fn size(name: &'static str, description: &'static str) -> Self {
        Key::amount(name, description).parse(units::parse_size)
    }
}

impl Key<usize> {
    /// A size in memory. More than the machine can address is no limit at all.
    pub fn memory(name: &'static str, description: &'static str) -> Self {
        Key::size(name, description).map(|bytes| bytes.try_into().unwrap_or(usize::MAX))
    }
}

impl Key<Option<usize>> {
    /// A count, or a word such as `"auto"`, which gives `None`.
    pub fn count_or(name: &'static str, word: &'static str, description: &'static str) -> Self {
        Self::new(name, description, Shape::CountOr(word), |value| match value {
            Value::Count(count) => count.try_into().ok().map(Some),
            _ => Some(None),
        })
    }
}

impl Key<Duration> {
    /// A duration of up to a year, such as `"30s"`.
    pub fn duration(name: &'static str, description: &'static str) -> Self {
        Key::text(name, description).parse(units::parse_duration)
    }
}

impl Key<Vec<String>> {
    /// A list of strings.
    pub fn texts(name: &'static str, description: &'static str) -> Self {
        Self::new(name, description, Shape::Texts, |value| if let Value::Texts(all) = value { Some(all) } else { None })
    }

    /// Also takes one string, as a list of it.
    pub fn or_one(self) -> Self {
        self.or_word(&[], |list| list, |one| Ok(vec![one.to_owned()]))
    }

    /// Also takes one of these words in place of the list.
    pub fn or_word<T: 'static>(
        self,
        words: &'static [&'static str],
        from_list: fn(Vec<String>) -> T,
        from_word: fn(&str) -> Result<T>,
    ) -> Key<T> {
        let Self { spec, parse } = self.shaped(Shape::TextsOr(words));
        let parse = move |value| match value {
            Value::Text(word) => from_word(&word),
            list => parse(list).map(from_list),
        };
        Key { spec, parse: Arc::new(parse) }
    }
}

impl Key<Vec<NamedText>> {
    /// A table of strings, in the order written.
    pub fn named_texts(name: &'static str, description: &'static str) -> Self {
        let take = |value| if let Value::NamedTexts(entries) = value { Some(entries) } else { None };
        Self::new(name, description, Shape::NamedTexts, take)
    }
}

impl Key<Vec<(String, String)>> {
    /// A client's own options by name, such as `{ sasl.password = "${PASSWORD}", linger.ms = 5 }`. Those that `is_secret`
    /// picks are treated as a [`Key::secret`] is, and those that `is_path` picks as a [`Key::path`].
    pub fn options(
        name: &'static str,
        description: &'static str,
        is_secret: fn(&str) -> bool,
        is_path: fn(&str) -> bool,
    ) -> Self {
        let entries = Key::named_texts(name, description).shaped(Shape::Options);
        let pairs = entries.map(|entries| entries.into_iter().map(|entry| (entry.name, entry.text)).collect());
        pairs.with_role(Role::Options { is_secret, is_path })
    }
}

impl Key<Vec<(String, Vec<String>)>> {
    /// A table of lists of strings, in the order written.
    pub fn named_lists(name: &'static str, description: &'static str) -> Self {
        let take = |value| if let Value::NamedLists(entries) = value { Some(entries) } else { None };
        Self::new(name, description, Shape::NamedLists, take)
    }
}

impl<T: 'static> Key<Vec<T>> {
    /// A list of tables, each of which has these keys.
    pub fn tables(name: &'static str, keys: impl Required<Value = T>, description: &'static str) -> Self {
        let take = |value| if let Value::Tables(tables) = value { Some(tables) } else { None };
        Key::new(name, description, Shape::Tables(keys.specs()), take).and_then(move |tables| {
            let read = |mut table: Values| {
                let value = keys.read(&mut table);
                Error::all(table.mistakes.into_iter().map(|(_, error)| error))?;
                value.ok_or_else(|| wrong_shape(name))
            };
            tables.into_iter().map(read).collect()
        })
    }
}

impl<T: 'static> Key<T> {
    /// A whole number from 0 up to the most that `T` holds.
    pub fn count(name: &'static str, description: &'static str) -> Self
    where
        T: TryFrom<u64>,
    {
        let take = |value| if let Value::Count(count) = value { Some(count) } else { None };
        Key::new(name, description, Shape::Count, take).and_then(move |count| {
            count.try_into().map_err(|_| Error::invalid(format!("`{name}` is negative or too large")))
        })
    }

    /// Marks the name of a table, a topic or the like, which messages show even when it comes from a variable.
    pub fn shown(self) -> Self {
        self.with_role(Role::Name)
    }

    /// Marks SQL or a command line. A variable in it may be a salt or a key, so executors are not sent its value,
    /// unless that is a number, a date or shorter than four characters.
    pub fn code(self) -> Self {
        self.with_role(Role::Code)
    }

    /// Gives it a role that only fanfold's own connectors have.
    #[cfg(feature = "internal-api")]
    pub fn role(self, role: Role) -> Self {
        self.with_role(role)
    }

    /// Marks a key that only the committer uses. Executors get a placeholder for a required one, which keeps a URL's
    /// scheme, and go without an optional one.
    pub fn driver_only(mut self) -> Self {
        self.spec.is_driver_only = true;
        self
    }

    /// Converts the value.
    pub fn map<U: 'static>(self, convert: fn(T) -> U) -> Key<U> {
        self.and_then(move |value| Ok(convert(value)))
    }

    /// Converts the value, or refuses it. The error is shown at the value's line.
    pub fn and_then<U: 'static>(self, convert: impl Fn(T) -> Result<U> + Send + Sync + 'static) -> Key<U> {
        let Self { spec, parse } = self;
        Key { spec, parse: Arc::new(move |value| parse(value).and_then(&convert)) }
    }

    /// Requires exactly one of this key and another.
    pub fn or(self, other: Self) -> OneOf<T> {
        OneOf(vec![self, other])
    }

    /// What a job file's reader knows of it.
    #[cfg(feature = "internal-api")]
    pub fn spec(&self) -> &KeySpec {
        &self.spec
    }

    fn new(name: &'static str, description: &'static str, shape: Shape, take: fn(Value) -> Option<T>) -> Self {
        let (role, presence) = (Role::Setting, Presence::Optional);
        Self {
            spec: KeySpec { name, description, shape, role, presence, is_driver_only: false },
            parse: Arc::new(move |value| take(value).ok_or_else(|| wrong_shape(name))),
        }
    }

    fn shaped(mut self, shape: Shape) -> Self {
        self.spec.shape = shape;
        self
    }

    fn with_role(mut self, role: Role) -> Self {
        self.spec.role = role;
        self
    }

    /// `None` if the key is absent, or has a mistake, which is then noted.
    pub(super) fn value(&self, values: &mut Values) -> Option<T> {
        let value = values.by_key.get(self.spec.name)?.clone();
        (self.parse)(value).map_err(|error| values.mistakes.push((self.spec.name, error))).ok()
    }
}

impl Key<String> {
    /// Parses the string, or refuses it. The error is shown at the value's line.
    pub fn parse<T: 'static>(self, parse: fn(&str) -> Result<T>) -> Key<T> {
        self.and_then(move |text| parse(&text))
    }
}

/// The reader gives each value its key's shape, so this takes two declarations of one name.
fn wrong_shape(name: &str) -> Error {
    Error::invalid(format!("`{name}` is declared twice, with different shapes"))
}
