//! Finds the aggregate calls in SQL as it was written. The state is tied to that text, which no upgrade rewords.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use fanfold::{Error, Result};

/// The words that continue a call after its arguments.
const CLAUSES: [Keyword; 6] =
    [Keyword::FILTER, Keyword::WITHIN, Keyword::GROUP, Keyword::IGNORE, Keyword::RESPECT, Keyword::NULLS];

/// Puts what `replace` gives in the place of each call. A call's text has one space for each run of them.
pub(super) fn replace_calls(
    sql: &str,
    is_aggregate: impl Fn(&str) -> bool,
    mut replace: impl FnMut(String) -> Result<String>,
) -> Result<String> {
    let tokens = Tokenizer::new(&GenericDialect, sql).with_unescape(false).tokenize();
    let mut tokens = tokens.map_err(|cause| Error::invalid("bad SQL").because(cause))?;
    tokens.dedup_by(|a, b| is_space(a) && is_space(b));
    let (mut rest, mut replaced) = (&tokens[..], String::new());
    while let [first, after @ ..] = rest {
        let is_call = matches!(first, Token::Word(name) if is_aggregate(&name.value.to_lowercase()))
            && after.iter().find(|token| !is_space(token)) == Some(&Token::LParen);
        let taken;
        (taken, rest) = rest.split_at(1 + if is_call { rest_of_call(after) } else { 0 });
        let text: String =
            taken.iter().map(|token| if is_space(token) { " ".to_owned() } else { token.to_string() }).collect();
        let text = if is_call { format!(" {} ", replace(text)?) } else { text };
        replaced.push_str(&text);
    }
    Ok(replaced)
}

/// How many tokens after a function's name belong to its call.
fn rest_of_call(tokens: &[Token]) -> usize {
    let (mut depth, mut length) = (0_usize, 0);
    for (index, token) in tokens.iter().enumerate().filter(|(_, token)| !is_space(token)) {
        match token {
            Token::LParen => depth += 1,
            Token::RParen if depth > 0 => depth -= 1,
            Token::Word(word) if CLAUSES.contains(&word.keyword) => {}
            _ if depth == 0 => break,
            _ => {}
        }
        length = index + 1;
    }
    length
}

fn is_space(token: &Token) -> bool {
    matches!(token, Token::Whitespace(_))
}
