//! Subjects and their wildcards.
//!
//! They are matched here and not by the server, whose filter would make a lost message look like another subject's.

use fanfold::{Error, Result};

pub(crate) fn check(pattern: &str) -> Result<()> {
    let is_token = |token: &str| !token.is_empty() && !token.contains(char::is_whitespace);
    if pattern.split('.').all(is_token) && !pattern.rsplit('.').skip(1).any(|token| token == ">") {
        return Ok(());
    }
    Err(Error::invalid(format!("{pattern:?} is not a subject"))
        .with_help("join words with dots; `*` stands for one word, and a last `>` for the rest")
        .with_setting("subject"))
}

/// Whether some subject matches both patterns. A plain subject is a pattern too.
pub(crate) fn overlap(first: &str, second: &str) -> bool {
    let (mut first, mut second) = (first.split('.'), second.split('.'));
    loop {
        match (first.next(), second.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(one), Some(other)) if one == other || one == "*" || other == "*" => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_stand_for_whole_words() {
        let matching = |pattern| ["a", "a.b", "a.b.c", "ab.b"].map(|subject| overlap(pattern, subject));
        assert_eq!(matching("a.>"), [false, true, true, false]);
        assert_eq!(matching("*.b"), [false, true, false, true]);
        assert_eq!(matching("a"), [true, false, false, false]);
        assert!(["", "a..b", "a.>.b", "a b"].iter().all(|pattern| check(pattern).is_err()));
    }
}
