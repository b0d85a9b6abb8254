//! From text to a syntax tree: the forms that DataFusion accepts, with PostgreSQL's precedence.

use std::any::TypeId;

use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

/// A chain of operators is a tree as deep as it is long, and even dropping one takes stack.
const MOST_OPERATORS: usize = 10_000;

pub(super) fn parser(sql: &str) -> Result<Parser<'static>, ParserError> {
    let mut tokens: Vec<TokenWithSpan> = Vec::new();
    for mut next in Tokenizer::new(&Grammar, sql).tokenize_with_location()? {
        // JSON's `?`, `?|` and `?&`, which the generic dialect takes for a parameter.
        match (tokens.last_mut().map(|last| &mut last.token), &next.token) {
            (Some(last @ Token::Question), Token::Pipe) => *last = Token::QuestionPipe,
            (Some(last @ Token::Question), Token::Ampersand) => *last = Token::QuestionAnd,
            (_, Token::Placeholder(name)) if name == "?" => {
                next.token = Token::Question;
                tokens.push(next);
            }
            _ => tokens.push(next),
        }
    }
    let words = tokens.iter().map(|next| &next.token).filter(|token| !matches!(token, Token::Whitespace(_)));
    let operators = words.clone().zip(words.skip(1)).filter(|(before, token)| is_operator(before, token)).count();
    if operators > MOST_OPERATORS {
        return Err(ParserError::ParserError(format!(
            "it has {operators} operators, and the limit is {MOST_OPERATORS}; use `in (…)` or a join for a long list"
        )));
    }
    Ok(Parser::new(&Grammar).with_tokens_with_locations(tokens))
}

fn is_operator(before: &Token, token: &Token) -> bool {
    use Keyword::{AND, AT, BETWEEN, EXCEPT, ILIKE, IN, INTERSECT, IS, JOIN, LIKE, OR, UNION};
    match token {
        Token::Word(word) => {
            [AND, AT, BETWEEN, EXCEPT, ILIKE, IN, INTERSECT, IS, JOIN, LIKE, OR, UNION].contains(&word.keyword)
        }
        Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma | Token::Period => false,
        Token::LParen | Token::RParen | Token::RBracket => false,
        // A sign, or a star for all columns.
        _ => !matches!(before, Token::Comma | Token::LParen),
    }
}

#[derive(Debug)]
struct Grammar;

macro_rules! as_generic {
    ($($method:ident),*) => {$(
        fn $method(&self) -> bool {
            GenericDialect.$method()
        }
    )*};
}

impl Dialect for Grammar {
    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        PostgreSqlDialect {}.get_next_precedence(parser)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        PostgreSqlDialect {}.prec_value(precedence)
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        GenericDialect.is_delimited_identifier_start(letter)
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        GenericDialect.is_identifier_start(letter)
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        GenericDialect.is_identifier_part(letter)
    }

    // Clauses that we refuse are among these, so that the refusal can name them.
    as_generic!(
        allow_extract_custom,
        allow_extract_single_quotes,
        support_map_literal_syntax,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_connect_by,
        supports_cte_without_as,
        supports_dictionary_syntax,
        supports_empty_projections,
        supports_extract_comma_syntax,
        supports_comma_separated_trim,
        supports_filter_during_aggregation,
        supports_from_first_select,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_interpolate,
        supports_interval_options,
        supports_left_associative_joins_without_parens,
        supports_limit_by,
        supports_limit_comma,
        supports_named_fn_args_with_assignment_operator,
        supports_nested_comments,
        supports_parens_around_table_factor,
        supports_pipe_operator,
        supports_prewhere,
        supports_projection_trailing_commas,
        supports_quote_delimited_string,
        supports_select_format,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_ilike,
        supports_select_wildcard_rename,
        supports_select_wildcard_replace,
        supports_settings,
        supports_string_escape_constant,
        supports_struct_literal,
        supports_unicode_string_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
        supports_with_fill
    );
}
