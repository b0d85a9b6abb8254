//! Takes a CREATE statement apart. SQLite keeps checks, collations and constraints' names nowhere else.

/// A word, a quoted name or string, a sign, or all that a pair of brackets holds, with the brackets.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
}

impl<'a> Token<'a> {
    pub(super) fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    /// The items between its commas, if it is in brackets.
    pub(super) fn items(&self) -> Option<Vec<Vec<Self>>> {
        let inside = tokens(self.text.strip_prefix('(')?.strip_suffix(')')?);
        Some(inside.split(|token| token.is(",")).map(<[_]>::to_vec).collect())
    }

    /// Without its quotes.
    pub(super) fn name(&self) -> String {
        let inside = || self.text.get(1..self.text.len() - 1).unwrap_or_default();
        match self.text.get(..1) {
            Some("[") => inside().to_owned(),
            Some(quote @ ("\"" | "`" | "'")) => inside().replace(&quote.repeat(2), quote),
            _ => self.text.to_owned(),
        }
    }
}

/// The tokens outside any brackets, without comments. Signs that touch stay together, so that joining the tokens with
/// spaces gives the same SQL.
pub(super) fn tokens(mut sql: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    while !sql.is_empty() {
        let text;
        (text, sql) = sql.split_at(length_of_first(sql));
        if !(text.trim().is_empty() || text.starts_with("--") || text.starts_with("/*")) {
            tokens.push(Token { text });
        }
    }
    tokens
}

pub(super) fn joined(tokens: &[Token<'_>]) -> String {
    Vec::from_iter(tokens.iter().map(|token| token.text)).join(" ")
}

fn length_of_first(sql: &str) -> usize {
    let through = |from: usize, end: &str| sql[from..].find(end).map_or(sql.len(), |at| from + at + end.len());
    let run = |test: fn(char) -> bool| sql.find(|character| !test(character)).unwrap_or(sql.len());
    match sql.as_bytes() {
        [b'-', b'-', ..] => through(2, "\n"),
        [b'/', b'*', ..] => through(2, "*/"),
        [b'[', ..] => through(1, "]"),
        [b'x' | b'X', b'\'', ..] => through(2, "'"),
        [b'"' | b'`' | b'\'', ..] => {
            let mut end = through(1, &sql[..1]);
            while sql[end..].starts_with(&sql[..1]) {
                end = through(end + 1, &sql[..1]);
            }
            end
        }
        [b'(', ..] => {
            let mut end = 1;
            while end < sql.len() && !sql[end..].starts_with(')') {
                end += length_of_first(&sql[end..]);
            }
            sql.len().min(end + 1)
        }
        [b'-', b'>', b'>', ..] => 3,
        [b'-', b'>', ..] => 2,
        [b'<' | b'>' | b'=' | b'!' | b'|', ..] => run(|sign| "<>=!|".contains(sign)),
        _ => run(|letter| !letter.is_ascii() || letter.is_alphanumeric() || "_$.".contains(letter)).max(1),
    }
}
