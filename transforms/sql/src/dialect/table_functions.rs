//! Functions that give rows, such as `generate_series` and `json_each`. Each makes an array, which is unnested.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, SelectItem, SetExpr, TableAlias, TableFactor, VisitMut, VisitorMut,
};
use fanfold::{Error, Result};

use super::syntax::{call, last_name, positional, template};
use super::visit::{each_expr, flow, walk};
use super::{Names, grammar, syntax_mistake};

struct Column {
    /// Its own, if it has one. Otherwise it takes its table's.
    name: Option<&'static str>,
    array: Expr,
    /// What turns an element into the value.
    finish: Option<&'static str>,
}

impl Column {
    fn value(&self) -> Expr {
        let element = call("unnest", [self.array.clone()]);
        match self.finish {
            Some(finish) => call(finish, [element]),
            None => element,
        }
    }
}

fn columns(function: &str, arguments: &[&Expr]) -> Option<Vec<Column>> {
    let of = |name, array: &str, finish| {
        let arguments = arguments.iter().map(|&argument| argument.clone());
        let array = match function.starts_with("jsonb") {
            true => call(array, [call("jsonb", arguments)]),
            false => call(array, arguments),
        };
        Column { name, array, finish }
    };
    let finish = Some(if function.ends_with("_text") { "json_text" } else { "as_json" });
    Some(match function.replacen("jsonb", "json", 1).as_str() {
        "unnest" => arguments.iter().map(|&array| Column { name: None, array: array.clone(), finish: None }).collect(),
        "generate_series" => vec![of(None, "series", None)],
        "string_to_table" => vec![of(None, "string_to_array", None)],
        "regexp_split_to_table" => vec![of(None, "regexp_split_to_array", None)],
        "json_object_keys" => vec![of(None, "json_keys", None)],
        "json_array_elements" | "json_array_elements_text" => vec![of(Some("value"), "json_elements", finish)],
        "json_each" | "json_each_text" => {
            vec![of(Some("key"), "json_keys", None), of(Some("value"), "json_values", finish)]
        }
        _ => return None,
    })
}

pub(super) fn in_select_list(function: &str, arguments: &[&Expr]) -> Result<Option<Expr>> {
    match columns(function, arguments).filter(|_| function != "unnest").as_deref() {
        None => Ok(None),
        Some([only]) => Ok(Some(only.value())),
        Some(_) => Err(Error::invalid(format!("{function} gives several columns, so it belongs in `from`"))),
    }
}

/// `array(select …)`.
pub(super) fn collected(query: &Query) -> Result<Expr> {
    let mut expr = template("coalesce((select array_agg(item) from (select 1) as items (item)), array[])", &[])?;
    each_expr(&mut expr, |expr| {
        if let Expr::Subquery(outer) = expr
            && let SetExpr::Select(select) = &mut *outer.body
            && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
        {
            **subquery = query.clone();
        }
        Ok(())
    })?;
    Ok(expr)
}

/// Turns each one in a `from` into a lateral subquery.
pub(super) fn rewrite(tree: &mut impl VisitMut, names: &Names) -> Result<()> {
    let mut rewriter = Rewriter { of_values: Vec::new() };
    walk(tree, &mut rewriter)?;
    // The table's name also stands for its only column.
    rewriter.of_values.retain(|table| !names.columns().any(|column| column.eq_ignore_ascii_case(&table.value)));
    each_expr(tree, |expr| {
        if let Expr::Identifier(name) = expr
            && rewriter.of_values.iter().any(|table| table.value == name.value)
        {
            *expr = Expr::CompoundIdentifier(vec![name.clone(), Ident::new("value")]);
        }
        Ok(())
    })
}

struct Rewriter {
    /// The tables whose only column is `value`.
    of_values: Vec<Ident>,
}

impl VisitorMut for Rewriter {
    type Break = Error;

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        let (name, arguments, is_numbered, alias) = match &*table {
            TableFactor::Table { name, args: Some(args), with_ordinality, alias, .. } => {
                (last_name(name), positional(&args.args), *with_ordinality, alias)
            }
            TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                (last_name(name), positional(args), *with_ordinality, alias)
            }
            TableFactor::UNNEST { array_exprs, with_ordinality, alias, .. } => {
                ("unnest".to_owned(), Some(array_exprs.iter().collect()), *with_ordinality, alias)
            }
            _ => return ControlFlow::Continue(()),
        };
        let Some(columns) = arguments.and_then(|arguments| columns(&name, &arguments)) else {
            return ControlFlow::Break(Error::invalid(format!("`{name}` is not a function that gives rows")));
        };
        let own = TableAlias { explicit: true, name: Ident::new(name), columns: Vec::new(), at: None };
        let alias = alias.clone().unwrap_or(own);
        flow(self.subquery(columns, is_numbered, alias).map(|subquery| *table = subquery))
    }
}

impl Rewriter {
    fn subquery(&mut self, mut columns: Vec<Column>, is_numbered: bool, mut alias: TableAlias) -> Result<TableFactor> {
        if matches!(columns[..], [Column { name: Some("value"), .. }]) && alias.columns.is_empty() {
            self.of_values.push(alias.name.clone());
        }
        if is_numbered {
            let longest = call("greatest", columns.iter().map(|column| call("array_length", [column.array.clone()])));
            columns.push(Column {
                name: Some("ordinality"),
                array: template("series(1, $1)", &[&longest])?,
                finish: None,
            });
        }
        let mut given = std::mem::take(&mut alias.columns).into_iter().map(|column| column.name);
        let item = |column: &Column| {
            let name = given.next().or(column.name.map(Ident::new)).unwrap_or_else(|| alias.name.clone());
            SelectItem::ExprWithAlias { expr: column.value(), alias: name }
        };
        let projection = columns.iter().map(item).collect();
        if given.next().is_some() {
            return Err(Error::invalid(format!("`{}` is given more names than it has columns", alias.name)));
        }
        let mut subquery =
            grammar::parser("select 1").and_then(|mut parser| parser.parse_query()).map_err(syntax_mistake)?;
        if let SetExpr::Select(select) = &mut *subquery.body {
            select.projection = projection;
        }
        Ok(TableFactor::Derived { lateral: true, subquery, alias: Some(alias), sample: None })
    }
}
