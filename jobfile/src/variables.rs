//! Expands `${NAME}` and `${NAME:-default}`.

use std::env::VarError;

use fanfold::{Error, Result};

const DEEPEST: usize = 32;

/// A string with its variables filled in.
#[derive(Debug, Default)]
pub(crate) struct Expansion {
    pub(crate) text: String,
    /// The name and value of each variable that was used.
    pub(crate) used: Vec<(String, String)>,
    /// The variables that were needed and are not set. Each stays in the text as it was written.
    pub(crate) unset: Vec<String>,
}

type Environment<'a> = &'a dyn Fn(&str) -> Result<String, VarError>;

pub(crate) fn expand(written: &str, environment: Environment<'_>) -> Result<Expansion> {
    let mut expansion = Expansion::default();
    expansion.push(written, environment, 0)?;
    Ok(expansion)
}

impl Expansion {
    fn push(&mut self, mut rest: &str, environment: Environment<'_>, depth: usize) -> Result<()> {
        if depth > DEEPEST {
            return Err(Error::invalid(format!("defaults are nested past the limit of {DEEPEST}")));
        }
        while let Some((before, after)) = rest.split_once("${") {
            self.text.push_str(before);
            if before.ends_with('$') {
                self.text.push('{');
                rest = after;
                continue;
            }
            let end = closing_brace(after).ok_or_else(|| malformed("a `${` is never closed"))?;
            self.push_variable(&after[..end], environment, depth)?;
            rest = &after[end + 1..];
        }
        self.text.push_str(rest);
        Ok(())
    }

    fn push_variable(&mut self, inside: &str, environment: Environment<'_>, depth: usize) -> Result<()> {
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        if !is_name {
            return Err(malformed("a `${` is not followed by a variable's name"));
        }
        match (environment(name), default) {
            (Err(VarError::NotUnicode(_)), _) => {
                return Err(Error::invalid(format!("the variable `{name}` is not valid UTF-8")));
            }
            // As in a shell, a default also stands in for an empty value.
            (Ok(value), _) if default.is_none() || !value.is_empty() => {
                self.text.push_str(&value);
                self.used.push((name.to_owned(), value));
            }
            (_, Some(default)) => self.push(default, environment, depth + 1)?,
            (_, None) => {
                self.text.extend(["${", name, "}"]);
                self.unset.push(name.to_owned());
            }
        }
        Ok(())
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0_usize;
    for (at, brace) in text.match_indices(['{', '}']) {
        match brace {
            "}" if open == 0 => return Some(at),
            "}" => open -= 1,
            _ => open += 1,
        }
    }
    None
}

fn malformed(message: &str) -> Error {
    Error::invalid(message).with_help("write `${NAME}` or `${NAME:-default}`, or `$${` for a literal `${`")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(written: &str) -> Result<Expansion> {
        expand(written, &|name| match name {
            "A" => Ok("a".to_owned()),
            "EMPTY" => Ok(String::new()),
            "LOOKS_LIKE_ONE" => Ok("${A}$".to_owned()),
            _ => Err(VarError::NotPresent),
        })
    }

    #[test]
    fn variables_defaults_and_literals_expand() {
        for (written, text) in [
            ("x${A}y${A}", "xaya"),
            ("${A:-b}", "a"),
            ("${NO:-b}", "b"),
            ("${NO:-}", ""),
            ("${EMPTY}", ""),
            ("${EMPTY:-b}", "b"),
            ("${NO:-s3://${NO:-${A}}/x}!", "s3://a/x!"),
            ("${A:-${NO}}", "a"),
            ("${NO:-*.{csv,tsv}}", "*.{csv,tsv}"),
            ("${A:-*.{csv,tsv}}", "a"),
            ("$${A} ${A}", "${A} a"),
            ("${NO:-$${A}}", "${A}"),
            ("$A $$ {A} } $", "$A $$ {A} } $"),
            ("${LOOKS_LIKE_ONE}${A}", "${A}$a"),
        ] {
            let expansion = expanded(written).unwrap();
            assert_eq!((expansion.text.as_str(), expansion.unset.len()), (text, 0), "{written}");
        }
    }

    #[test]
    fn every_unset_variable_is_named() {
        assert_eq!(expanded("${X}/${NO:-${Y}}").unwrap().unset, ["X", "Y"]);
    }

    #[test]
    fn malformed_references_are_errors() {
        let deep = format!("{}{}", "${NO:-".repeat(1000), "}".repeat(1000));
        for written in ["${A", "${}", "${1}", "${A B}", "${A-b}", "${A:-${B}", &deep] {
            assert!(expanded(written).is_err(), "{written}");
        }
    }
}
