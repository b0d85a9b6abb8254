//! Aggregates that are computed from the result of another one.

use datafusion::sql::sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, OrderByExpr};
use fanfold::Result;

use super::syntax::{last_name, named, positional, template, text, text_in};

pub(super) fn rewritten(function: &Function) -> Result<Option<Expr>> {
    let FunctionArguments::List(list) = &function.args else { return Ok(None) };
    let name = last_name(&function.name);
    match (name.as_str(), &positional(&list.args).unwrap_or_default()[..]) {
        ("json_agg" | "jsonb_agg", [value]) => {
            let items =
                aggregate(function, "string_agg", [template("coalesce(to_json($1), 'null')", &[value])?, text(", ")]);
            template(&format!("{}('[' || $1 || ']')", name.trim_end_matches("_agg")), &[&items]).map(Some)
        }
        // DataFusion refuses two of these with different orders.
        ("string_agg", [value, separator]) if !list.clauses.is_empty() && text_in(separator).is_some() => {
            let values = aggregate(function, "array_agg", [(*value).clone()]);
            let sql = "case when cardinality(array_compact($1)) > 0 then array_to_string($1, $2) end";
            template(sql, &[&values, separator]).map(Some)
        }
        ("percentile_cont" | "percentile_disc" | "quantile_cont", [fraction]) if function.within_group.len() == 1 => {
            let OrderByExpr { expr, options, .. } = &function.within_group[0];
            percentile(function, expr, fraction, options.to_string().contains("DESC")).map(Some)
        }
        ("percentile_cont" | "quantile_cont", [value, fraction]) => {
            percentile(function, value, fraction, false).map(Some)
        }
        _ => Ok(None),
    }
}

/// DataFusion's own interpolates in steps of a millionth.
fn percentile(function: &Function, value: &Expr, fraction: &Expr, is_descending: bool) -> Result<Expr> {
    let sorted = format!("array_sort(array_compact($1), '{}')", if is_descending { "desc" } else { "asc" });
    let sql = match last_name(&function.name).ends_with("_disc") {
        true => {
            format!("array_element({sorted}, cast(greatest(ceil($2 * cardinality(array_compact($1))), 1) as bigint))")
        }
        false => format!("interpolate_array({sorted}, $2)"),
    };
    template(&sql, &[&aggregate(function, "array_agg", [value.clone()]), fraction])
}

/// Another aggregate over the same rows.
fn aggregate<const N: usize>(like: &Function, name: &str, arguments: [Expr; N]) -> Expr {
    let mut function = Function { name: named(name), within_group: Vec::new(), ..like.clone() };
    if let FunctionArguments::List(list) = &mut function.args {
        list.args = arguments.map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).into();
    }
    Expr::Function(function)
}
