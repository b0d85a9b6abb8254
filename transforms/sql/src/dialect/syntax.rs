//! Making and reading pieces of a syntax tree.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident, ObjectName, Value,
};
use fanfold::Result;

use super::visit::each_expr;
use super::{grammar, syntax_mistake};

/// An expression from SQL in which `$1`, `$2` and so on stand for the `parts`.
pub(super) fn template(sql: &str, parts: &[&Expr]) -> Result<Expr> {
    let mut expr = grammar::parser(sql).and_then(|mut parser| parser.parse_expr()).map_err(syntax_mistake)?;
    each_expr(&mut expr, |expr| {
        if let Expr::Value(literal) = expr
            && let Value::Placeholder(name) = &literal.value
            && let Some(part) = name[1..].parse::<usize>().ok().and_then(|number| parts.get(number - 1))
        {
            *expr = (*part).clone();
        }
        Ok(())
    })?;
    Ok(expr)
}

pub(super) fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: named(name),
        args: FunctionArguments::List(FunctionArgumentList { args, duplicate_treatment: None, clauses: Vec::new() }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}

pub(super) fn named(name: &str) -> ObjectName {
    vec![Ident::new(name)].into()
}

/// In lower case, and without `pg_catalog.` or another schema.
pub(super) fn last_name(name: &ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(|part| part.value.to_lowercase()).unwrap_or_default()
}

/// `None` if one of them is named, or is a star.
pub(super) fn positional(arguments: &[FunctionArg]) -> Option<Vec<&Expr>> {
    let plain = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expr)) => Some(expr),
        _ => None,
    };
    arguments.iter().map(plain).collect()
}

pub(super) fn text(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

pub(super) fn text_in(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => Some(text),
            _ => None,
        },
        Expr::Nested(inner) => text_in(inner),
        _ => None,
    }
}

pub(super) fn null() -> Expr {
    Expr::value(Value::Null)
}
