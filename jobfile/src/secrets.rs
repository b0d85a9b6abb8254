//! Keeps passwords and the values of variables out of what is printed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fanfold::config::Role;

use crate::variables::Expansion;

pub(crate) const MASK: &str = "***";

/// A variable, an option in `argv` or a misspelt key has no declaration, so one of these in its name marks a secret.
const SECRET_WORDS: [&str; 9] =
    ["password", "passwd", "pwd", "secret", "token", "credential", "apikey", "api_key", "api-key"];

/// Shorter values turn up in messages by chance, as a line number or a word.
const SHORTEST_VALUE: usize = 4;
/// From this length a value is hidden inside a word too, as when a query has joined a salt to an id.
const UNMISTAKABLE_VALUE: usize = 7;

/// What messages about a job must not show: passwords, declared secrets, and the values of variables that are not
/// names or places. Clones share one set, which only grows, since a job may go on after its file is read again.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Hidden>>);

#[derive(Default)]
struct Hidden {
    /// Each hidden text, and what is shown in its place.
    hidden: BTreeMap<String, String>,
    /// The values of the variables that say where data is. A message about a missing file needs its name.
    places: BTreeSet<String>,
}

impl Secrets {
    /// A message with each secret masked, or replaced by the name of its variable.
    pub fn scrub(&self, message: &str) -> String {
        self.lock().scrub(message)
    }

    /// Notes the value of a key that has this role.
    pub(crate) fn add(&self, role: Role, value: &Expansion) {
        let mut all = self.lock();
        value.used.iter().for_each(|(name, value)| all.add_variable(role, name, value));
        match role {
            Role::Url { .. } => all.add_url(&value.text),
            Role::Secret if !value.text.is_empty() => _ = all.hidden.insert(value.text.clone(), MASK.to_owned()),
            _ => {}
        }
    }

    fn lock(&self) -> MutexGuard<'_, Hidden> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Hidden {
    fn add_variable(&mut self, role: Role, name: &str, value: &str) {
        let (is_place, is_secret) = match role {
            // A URL's password is found by its position, in `add_url`.
            Role::Url { .. } => (true, false),
            Role::Name | Role::Path | Role::ScriptFile { .. } | Role::Module { .. } => (true, names_a_secret(name)),
            Role::Setting | Role::Code | Role::Script | Role::Options { .. } => (false, names_a_secret(name)),
            Role::Secret => (false, true),
        };
        if is_place && !is_secret {
            self.places.insert(value.to_owned());
        } else if value.len() >= SHORTEST_VALUE || (is_secret && !value.is_empty()) {
            self.hidden.insert(value.to_owned(), format!("${{{name}}}"));
        }
    }

    fn add_url(&mut self, url: &str) {
        for password in url_passwords(url).into_iter().map(|range| &url[range]) {
            // Hiding every `postgres` of `postgres://postgres:postgres@…` would give the password away.
            if password.len() >= SHORTEST_VALUE && url.matches(password).count() == 1 {
                self.hidden.insert(password.to_owned(), MASK.to_owned());
            }
        }
    }

    fn scrub(&self, message: &str) -> String {
        let mut found: Vec<(Range<usize>, &str)> = url_passwords(message).into_iter().map(|at| (at, MASK)).collect();
        for (value, shown) in
            self.hidden.iter().filter(|(value, shown)| *shown == MASK || !self.places.contains(*value))
        {
            // SQL folds the case of what it takes for a name.
            let matches = message
                .to_ascii_lowercase()
                .match_indices(&value.to_ascii_lowercase())
                .map(|(at, _)| at)
                .collect::<Vec<_>>();
            let ranges = matches.into_iter().map(|start| start..start + value.len());
            found.extend(
                ranges
                    .filter(|range| value.len() >= UNMISTAKABLE_VALUE || stands_alone(message, range))
                    .map(|range| (range, shown.as_str())),
            );
        }
        found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
        let (mut scrubbed, mut done) = (String::new(), 0);
        for (range, shown) in found {
            if range.start >= done {
                scrubbed.extend([&message[done..range.start], shown]);
            }
            done = done.max(range.end);
        }
        scrubbed + &message[done..]
    }
}

/// The parts of a job file's text that may be secrets, in order and apart. The text need not be valid TOML.
pub(crate) fn written_secrets(text: &str, declared: Vec<Range<usize>>) -> Vec<Range<usize>> {
    let unquoted = |value: Range<usize>| {
        let inner = text[value.clone()].trim_start_matches(['"', '\'']);
        let start = value.end - inner.len();
        start..start + inner.trim_end_matches(['"', '\'']).len()
    };
    let mut found: Vec<_> = declared.into_iter().map(unquoted).collect();
    found.extend(url_passwords(text));
    found.extend(named_values(text));
    found.retain(|range| !range.is_empty() && !is_bare_variable(&text[range.clone()]));
    found.sort_by_key(|range| range.start);
    found.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    found
}

pub(crate) fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word)) || ["_key", "pass", "_pw"].iter().any(|end| name.ends_with(end))
}

/// Finds `user:PASSWORD@host` and `?password=PASSWORD`. People forget to escape passwords, so one ends only at the
/// last `@` before the next URL or line.
pub fn url_passwords(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (at, mark) in text.match_indices("://") {
        let start = at + mark.len();
        let line = text[start..].lines().next().unwrap_or_default();
        let rest = line.split("://").next().unwrap_or_default();
        let colon = rest.find([':', '/', ' ', '"']).filter(|&colon| rest[colon..].starts_with(':'));
        if let Some((colon, end)) = colon.zip(rest.rfind('@').or(line.find('@')))
            && colon < end
            && !is_port_and_prose(&line[colon + 1..end])
        {
            found.push(start + colon + 1..start + end);
        }
        let url = rest.split([' ', '"']).next().unwrap_or_default();
        // NATS takes a user with no password for a token.
        if let Some(end) = url.rfind('@').filter(|_| ["nats", "tls"].iter().any(|scheme| text[..at].ends_with(scheme)))
            && !url[..end].contains(':')
        {
            found.push(start..start + end);
        }
        for (at, _) in url.match_indices(['?', '&']) {
            let pair = url[at + 1..].split('&').next().unwrap_or_default();
            if let Some((name, _)) = pair.split_once('=').filter(|(name, _)| names_a_secret(name)) {
                found.push(start + at + name.len() + 2..start + at + 1 + pair.len());
            }
        }
    }
    found
}

/// Tells `db:5432/shop refused ann@example.com` from a password.
fn is_port_and_prose(text: &str) -> bool {
    let after_port = text.trim_start_matches(|character: char| character.is_ascii_digit());
    after_port.len() < text.len() && after_port.starts_with(['/', ':', ' ']) && after_port.contains(' ')
}

/// Finds what follows a secret's name: `password = "…"`, `${TOKEN:-…}`, `"--token", "…"`.
fn named_values(text: &str) -> Vec<Range<usize>> {
    let is_in_name = |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    let mut found = Vec::new();
    for name in text.split(|character| !is_in_name(character)).filter(|name| names_a_secret(name)) {
        let end = name.as_ptr().addr() - text.as_ptr().addr() + name.len();
        let line = text[end..].lines().next().unwrap_or_default();
        let after_name = line.trim_start_matches(['"', '\'', ' ', '\t']);
        let marks: &[&str] = if name.starts_with('-') { &["=", ",", ""] } else { &[":-", "=", ":"] };
        let Some((mark, value)) = marks.iter().find_map(|mark| Some((*mark, after_name.strip_prefix(mark)?))) else {
            continue;
        };
        let value = value.trim_start();
        let bare = value.trim_start_matches(['"', '\'']);
        let length = match value.chars().next() {
            Some(quote @ ('"' | '\'')) if mark != ":-" => closing(bare, quote),
            _ if mark == ":-" => bare.rfind('}'),
            _ => bare.find(['"', '&', ' ']),
        };
        let start = end + line.len() - bare.len();
        found.push(start..start + length.unwrap_or(bare.len()));
    }
    found
}

fn closing(text: &str, quote: char) -> Option<usize> {
    text.match_indices(quote).map(|(at, _)| at).find(|&at| !text[..at].ends_with('\\'))
}

fn is_bare_variable(text: &str) -> bool {
    let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_'))
}

fn stands_alone(text: &str, range: &Range<usize>) -> bool {
    let joins =
        |left: &str, right: &str| left.ends_with(char::is_alphanumeric) && right.starts_with(char::is_alphanumeric);
    !joins(&text[..range.start], &text[range.start..]) && !joins(&text[..range.end], &text[range.end..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str) -> String {
        let mut text = text.to_owned();
        for range in written_secrets(&text, Vec::new()).into_iter().rev() {
            text.replace_range(range, MASK);
        }
        text
    }

    #[test]
    fn secrets_written_in_a_job_file_are_masked() {
        for (written, shown) in [
            (r#"url = "postgres://ann:hunter2@db/shop""#, r#"url = "postgres://ann:***@db/shop""#),
            (r#"url = "mysql://ann:p@ss/w#r d@db/shop"#, r#"url = "mysql://ann:***@db/shop"#),
            (r#"url = "${URL:-postgres://ann:x@db}""#, r#"url = "${URL:-postgres://ann:***@db}""#),
            (r#"url = "postgres://db?password=x&a=b""#, r#"url = "postgres://db?password=***&a=b""#),
            (r#"url = "host=db password=hunter2 user=a""#, r#"url = "host=db password=*** user=a""#),
            (r#"password = "a \"b\" c" # old"#, r#"password = "***" # old"#),
            (r#"argv = ["x", "--token", "abc", "y"]"#, r#"argv = ["x", "--token", "***", "y"]"#),
            (r#"where = "k = '${API_KEY:-abc}'""#, r#"where = "k = '${API_KEY:-***}'""#),
        ] {
            assert_eq!(masked(written), shown);
        }
    }

    #[test]
    fn what_is_no_secret_stays() {
        for written in [
            r#"url = "postgres://ann:${PASSWORD}@db/shop""#,
            r#"url = "postgres://db:5432/shop""#,
            "postgres://db:5432/shop table people has ann@example.com",
            r#"path = "s3://lake/at=10:00/a@b""#,
            r#"schema = "token text, password text""#,
        ] {
            assert_eq!(masked(written), written);
        }
    }

    #[test]
    fn messages_show_a_variable_by_name_unless_it_is_a_place() {
        let mut secrets = Hidden::default();
        secrets.add_variable(Role::Code, "SALT", "Pepper");
        secrets.add_variable(Role::Code, "LEAST", "5");
        secrets.add_variable(Role::Path, "OUT", "/data/out");
        assert_eq!(
            secrets.scrub("no column pepper in /data/out/peppers, line 5"),
            "no column ${SALT} in /data/out/peppers, line 5"
        );
    }
}
