//! What a job file's reader knows of a key.

use std::collections::BTreeMap;
use std::path::Path;

use crate::Result;

/// Texts by their paths.
type Files = BTreeMap<String, String>;

/// A key's declaration, without the code that parses its value.
#[derive(Debug, Clone)]
pub struct KeySpec {
    /// As a job file spells it.
    pub name: &'static str,
    /// What an editor shows.
    pub description: &'static str,
    /// How its value is written.
    pub shape: Shape,
    /// What its text is.
    pub role: Role,
    /// Whether it must be given.
    pub presence: Presence,
    /// Whether a cluster's executors go without its value.
    pub is_driver_only: bool,
}

impl KeySpec {
    /// The declaration of one of its [options](Role::Options).
    pub fn of_option(&self, name: &str) -> Self {
        let role = match self.role {
            Role::Options { is_secret, .. } if is_secret(name) => Role::Secret,
            Role::Options { is_path, .. } if is_path(name) => Role::Path,
            _ => Role::Setting,
        };
        Self { shape: Shape::Text, role, ..self.clone() }
    }
}

/// How a value is written.
#[derive(Debug, Clone)]
pub enum Shape {
    /// A string.
    Text,
    /// A string, for which editors offer these.
    Choice(&'static [&'static str]),
    /// `true` or `false`.
    Flag,
    /// A whole number from 0 up.
    Count,
    /// A count, or this word.
    CountOr(&'static str),
    /// A string with a unit, or a bare number.
    Amount,
    /// A list of strings.
    Texts,
    /// A list of strings, or one of these words. With no words, any string.
    TextsOr(&'static [&'static str]),
    /// A table of strings.
    NamedTexts,
    /// A table of strings, numbers and flags. Dots in a name need no quotes.
    Options,
    /// A table of lists of strings, where one string stands for a list of it.
    NamedLists,
    /// A list of tables, each with these keys.
    Tables(Vec<KeySpec>),
}

/// What a key's text is, which decides what messages show of it and what executors are sent.
#[derive(Debug, Clone, Copy)]
pub enum Role {
    /// Messages show its variables by name, and not by value.
    Setting,
    /// Messages show it, since they would be of no use without it.
    Name,
    /// A name that is a file, a folder or a URL. A relative one starts at the job file's folder.
    Path,
    /// A name that is a server's URL, with its password masked.
    Url {
        /// Assumed when an offline check lacks the variable that holds the scheme.
        default_scheme: &'static str,
        /// The file that a URL names, if it names one.
        local_file: fn(&str) -> Option<&str>,
    },
    /// Never shown, and never sent to executors.
    Secret,
    /// A variable in it may be a salt or a key, whatever its name.
    Code,
    /// Code in which `${` means nothing.
    Script,
    /// A client's own options, each of which has a role by its name.
    Options {
        /// Whether an option is a secret.
        is_secret: fn(&str) -> bool,
        /// Whether it names a file.
        is_path: fn(&str) -> bool,
    },
    /// The path of a script, whose text executors get under another key.
    ScriptFile {
        /// That key.
        sent_as: &'static str,
    },
    /// The name of code beside the job file, whose files executors get as a table of texts under another key.
    Module {
        /// That key.
        sent_as: &'static str,
        /// Reads the files, given the job file's folder and the name.
        read: fn(&Path, &str) -> Result<Files>,
    },
}

/// Whether a key must be given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Presence {
    /// It must.
    Required,
    /// It need not.
    Optional,
    /// Exactly one of these keys must be given, and it is one of them.
    OneOf(Vec<&'static str>),
}
