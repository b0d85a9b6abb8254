//! A script as nested tokens, which is enough to follow a value through it. QuickJS has already accepted its syntax.

/// Anything nested deeper is passed over.
pub(super) const MAX_DEPTH: usize = 100;

#[derive(Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A name, a keyword or a number.
    Word(&'a str),
    /// The inside of a string or of a regular expression.
    Text(&'a str),
    /// An operator or a separator. A line end that ends a statement is a `;`.
    Mark(&'a str),
    /// With its opening bracket. The expressions of a template are a group in `(`.
    Group(char, Vec<Token<'a>>),
}

use Token::{Group, Mark, Text, Word};

pub(super) fn tokenize(script: &str) -> Vec<Token<'_>> {
    Lexer { rest: script }.group('{', 0)
}

struct Lexer<'a> {
    rest: &'a str,
}

impl<'a> Lexer<'a> {
    /// Reads up to and including the bracket that closes `open`.
    fn group(&mut self, open: char, depth: usize) -> Vec<Token<'a>> {
        let mut tokens = Vec::new();
        if depth > MAX_DEPTH {
            self.rest = "";
        }
        loop {
            let is_new_line = self.skip_blanks();
            let Some(first) = self.rest.chars().next() else { return tokens };
            if is_in_word(first) {
                let word = self.take(self.rest.find(|next| !is_in_word(next)).unwrap_or(self.rest.len()));
                if is_new_line && open == '{' && ends_value(&tokens) && !["in", "of", "instanceof"].contains(&word) {
                    tokens.push(Mark(";"));
                }
                tokens.push(Word(word));
                continue;
            }
            if let Some(operator) = ["===", "!==", "==", "!=", "<=", ">=", "=>", "&&", "||", "??", "?.", "..."]
                .into_iter()
                .find(|operator| self.rest.starts_with(operator))
            {
                self.take(operator.len());
                tokens.push(Mark(if operator == "?." { "." } else { operator }));
                continue;
            }
            let mark = self.take(first.len_utf8());
            let token = match first {
                ')' | ']' | '}' => return tokens,
                '(' | '[' | '{' => Group(first, self.group(first, depth + 1)),
                '`' => self.template(depth),
                '"' | '\'' => self.text(first),
                '/' if !ends_value(&tokens) || tokens.last() == Some(&Word("return")) => self.text(first),
                _ => Mark(mark),
            };
            tokens.push(token);
        }
    }

    /// Gives whether it passed a line end.
    fn skip_blanks(&mut self) -> bool {
        let start = self.rest;
        loop {
            self.rest = self.rest.trim_start();
            let end = match self.rest.get(..2) {
                Some("//") => "\n",
                Some("/*") => "*/",
                _ => return start[..start.len() - self.rest.len()].contains('\n'),
            };
            self.rest = self.rest[2..].split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn text(&mut self, quote: char) -> Token<'a> {
        let (mut is_escaped, mut is_in_class) = (false, false);
        let end = self.rest.find(|next| {
            if !std::mem::take(&mut is_escaped) {
                match next {
                    '\\' => is_escaped = true,
                    '[' | ']' if quote == '/' => is_in_class = next == '[',
                    _ => return next == '\n' || (next == quote && !is_in_class),
                }
            }
            false
        });
        let text = self.take(end.unwrap_or(self.rest.len()));
        self.rest = self.rest.get(1..).unwrap_or("");
        Text(text)
    }

    fn template(&mut self, depth: usize) -> Token<'a> {
        let mut parts = Vec::new();
        while let Some(next) = self.next_char() {
            match next {
                '`' => break,
                '\\' => _ = self.next_char(),
                '$' if self.rest.starts_with('{') => {
                    self.take(1);
                    parts.push(Group('(', self.group('(', depth + 1)));
                }
                _ => {}
            }
        }
        Group('(', parts)
    }

    fn next_char(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.take(next.len_utf8());
        Some(next)
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

/// Whether the tokens end in a whole value, after which `/` divides and a line end may end the statement.
fn ends_value(tokens: &[Token<'_>]) -> bool {
    match tokens {
        [.., Mark("."), Word(_)] | [.., Mark("+"), Mark("+")] | [.., Mark("-"), Mark("-")] => true,
        [] | [.., Mark(_)] | [.., Word("if" | "while" | "for"), Group('(', _)] => false,
        [.., Word(word)] => !["case", "const", "do", "else", "let", "new", "typeof", "var"].contains(word),
        [.., Text(_) | Group(..)] => true,
    }
}
