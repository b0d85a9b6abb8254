//! Rewrites the forms of expression that DataFusion lacks or misreads into ones that it answers rightly.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, CharacterLength, DataType, Expr, Interval, TimezoneInfo, TypedString, VisitMut,
};
use fanfold::{Error, Result};

use super::chains::balanced;
use super::syntax::{call, template, text, text_in};
use super::visit::each_expr;
use super::{aggregates, calls, rows};

/// Outside a query, an aggregate stays the one call whose state a `window` stores.
pub(super) fn rewrite(tree: &mut impl VisitMut, is_query: bool) -> Result<()> {
    each_expr(tree, |expr| {
        if is_query
            && let Expr::Function(function) = expr
            && let Some(rewritten) = aggregates::rewritten(function)?
        {
            *expr = rewritten;
            return Ok(());
        }
        if let Some(rewritten) = rewritten(expr)? {
            *expr = rewritten;
        }
        Ok(())
    })
}

fn rewritten(expr: &mut Expr) -> Result<Option<Expr>> {
    match expr {
        Expr::Function(function) => calls::rewritten(function),
        Expr::Extract { field, expr, .. } => calls::date_part(&field.to_string(), expr).map(Some),
        Expr::AtTimeZone { timestamp, time_zone } => calls::timezone(time_zone, timestamp).map(Some),
        Expr::Cast { kind, expr, data_type, .. } => {
            cast(expr, data_type, matches!(kind, CastKind::TryCast | CastKind::SafeCast))
        }
        Expr::TypedString(TypedString { data_type, value, .. }) => cast(&Expr::Value(value.clone()), data_type, false),
        Expr::Interval(Interval { value, leading_field: None, .. })
            if text_in(value).is_some_and(|text| text.contains(':')) =>
        {
            template("cast($1 as interval)", &[value]).map(Some)
        }
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            if let Some(escape) = escape_char.as_deref().and_then(text_in)
                && let Some(written) = text_in(pattern)
            {
                (**pattern, *escape_char) = (text(with_backslashes(written, escape.chars().next())), None);
            }
            Ok(None)
        }
        Expr::AnyOp { left, compare_op, right, .. } => over_array(left, compare_op, right, true),
        Expr::AllOp { left, compare_op, right } => over_array(left, compare_op, right, false),
        _ => rows::rewritten(expr),
    }
}

fn cast(value: &Expr, to: &DataType, is_try: bool) -> Result<Option<Expr>> {
    use DataType as T;
    let cast = if is_try { "try_cast" } else { "cast" };
    let sql = match to {
        T::Varchar(Some(length)) | T::CharacterVarying(Some(length)) | T::CharVarying(Some(length)) => match length {
            CharacterLength::IntegerLength { length, .. } => format!("left({cast}($1 as text), {length})"),
            CharacterLength::Max => format!("{cast}($1 as text)"),
        },
        T::Char(_) | T::Character(_) => {
            return Err(Error::invalid("not supported: a cast to `char`, which cuts text and pads it with spaces")
                .with_help("cast to `text` or `varchar(n)`"));
        }
        T::Timestamp(Some(places), zone) => {
            format!("round_seconds({cast}($1 as {}), {places})", T::Timestamp(None, *zone))
        }
        T::Time(Some(places), TimezoneInfo::None) => format!("round_seconds({cast}($1 as time), {places})"),
        T::Interval { fields: Some(_), .. } | T::Interval { precision: Some(_), .. } => {
            return Err(Error::invalid(format!("not supported: a cast to `{to}`")).with_help("cast to `interval`"));
        }
        T::JSON | T::JSONB | T::Uuid if is_try => {
            return Err(Error::invalid(format!("not supported: try_cast to `{to}`"))
                .with_help("a `validate` rule with a plain cast rejects the rows that fail it"));
        }
        T::JSON => "json($1)".to_owned(),
        T::JSONB => "jsonb($1)".to_owned(),
        T::Uuid => "to_uuid($1)".to_owned(),
        T::Bytea => {
            return Ok(text_in(value)
                .and_then(|written| written.strip_prefix("\\x"))
                .map(|hex| call("decode", [text(hex), text("hex")])));
        }
        _ => return Ok(None),
    };
    template(&sql, &[value]).map(Some)
}

/// A pattern of `like` with the usual escape in place of its own.
fn with_backslashes(pattern: &str, escape: Option<char>) -> String {
    let (mut letters, mut usual) = (pattern.chars(), String::new());
    while let Some(letter) = letters.next() {
        let escaped = if Some(letter) == escape { letters.next() } else { (letter == '\\').then_some(letter) };
        usual.extend(escaped.map(|_| '\\'));
        usual.push(escaped.unwrap_or(letter));
    }
    usual
}

/// `any` and `all` over an array that is written out.
fn over_array(value: &Expr, op: &BinaryOperator, array: &Expr, is_any: bool) -> Result<Option<Expr>> {
    let items = match (array, text_in(array)) {
        (Expr::Array(array), _) => array.elem.clone(),
        (_, Some(written)) => {
            let items = crate::functions::arrays::parse(written);
            let items =
                items.ok_or_else(|| Error::invalid(format!("'{written}' is not an array such as '{{1,2}}'")))?;
            items.into_iter().map(|item| item.map_or_else(super::syntax::null, text)).collect()
        }
        // DataFusion's `= any` takes a null element for one that differs.
        _ if is_any && *op == BinaryOperator::Eq && !matches!(array, Expr::Subquery(_)) => {
            return template("not ($1 <> all ($2))", &[value, array]).map(Some);
        }
        _ => return Ok(None),
    };
    let compare = |item| Expr::BinaryOp { left: Box::new(value.clone()), op: op.clone(), right: Box::new(item) };
    Ok(Some(match (op, is_any) {
        _ if items.is_empty() => template(if is_any { "false" } else { "true" }, &[])?,
        (BinaryOperator::Eq, true) | (BinaryOperator::NotEq, false) => {
            Expr::InList { expr: Box::new(value.clone()), list: items, negated: !is_any }
        }
        _ => balanced(
            items.into_iter().map(compare).collect(),
            if is_any { &BinaryOperator::Or } else { &BinaryOperator::And },
        ),
    }))
}
