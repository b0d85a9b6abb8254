//! Errors with their lines of the job file.

use std::fmt;

use fanfold::{Error, ErrorKind};

use crate::{Excerpt, Secrets};

/// One error, with its lines of the job file where it has any.
pub struct Diagnostic {
    /// Its text may hold secrets, until it has been through [`Secrets::scrub`].
    pub error: Error,
    /// The lines, with their secrets masked.
    pub excerpt: Option<Excerpt>,
}

/// The errors that were found together. `Display` and `Debug` show them all, with no secret.
pub struct Diagnostics {
    pub(crate) kind: ErrorKind,
    pub(crate) all: Vec<Diagnostic>,
    pub(crate) secrets: Secrets,
}

impl Diagnostics {
    pub(crate) fn without_lines(errors: &Error, secrets: &Secrets) -> Self {
        let all = errors.iter().map(|error| Diagnostic { error: error.clone(), excerpt: None }).collect();
        Self { kind: errors.kind(), all, secrets: secrets.clone() }
    }

    /// What the caller has to do. It is [`ErrorKind::Invalid`] for mistakes in the job file.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The errors, in order.
    pub fn into_vec(self) -> Vec<Diagnostic> {
        self.all
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for Diagnostic { error, excerpt } in &self.all {
            lines.push(self.secrets.scrub(&error.to_string()));
            lines.extend(excerpt.iter().map(|excerpt| excerpt.draw(false).trim_end().to_owned()));
            lines.extend(error.help().map(|help| format!("  help: {}", self.secrets.scrub(help))));
        }
        f.write_str(&printable(&lines.join("\n")))
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Diagnostics {}

/// Spells out the control characters that names and data may hold.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            shown.extend(character.escape_debug());
        } else {
            shown.push(character);
        }
    }
    shown
}
