//! Calls of PostgreSQL's functions that are other functions here, or several together.

use datafusion::sql::sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments};
use fanfold::{Error, Result};

use super::syntax::{call, last_name, positional, template, text, text_in};
use super::table_functions;
use crate::errors::mistake;
use crate::functions::time::parts::Unit;
use crate::functions::time::patterns::Pattern;
use crate::functions::time::zones::Zone;

const INTERVAL_PARTS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

pub(super) fn rewritten(function: &Function) -> Result<Option<Expr>> {
    let name = last_name(&function.name);
    let list = match (&function.args, name.as_str()) {
        (FunctionArguments::List(list), _) => list,
        (FunctionArguments::None, "localtimestamp") => return template("cast(now() as timestamp)", &[]).map(Some),
        (FunctionArguments::Subquery(query), "array") => return table_functions::collected(query).map(Some),
        _ => return Ok(None),
    };
    if name == "make_interval" {
        return make_interval(&list.args).map(Some);
    }
    let Some(arguments) = positional(&list.args) else { return Ok(None) };
    let whole = || Expr::Function(function.clone());
    let sql = match (name.as_str(), &arguments[..]) {
        // DataFusion counts without a sign, so that a difference would overflow.
        ("row_number" | "rank" | "dense_rank" | "ntile", _) => {
            return template("cast($1 as bigint)", &[&whole()]).map(Some);
        }
        _ if function.over.is_some() => return Ok(None),
        ("date_part" | "datepart", [unit, value]) => {
            let unit = text_in(unit).ok_or_else(|| Error::invalid("the unit of date_part must be a constant"))?;
            return date_part(unit, value).map(Some);
        }
        ("date_trunc" | "datetrunc", [unit, ..]) => {
            Unit::parse(text_in(unit).unwrap_or_default()).map_err(mistake)?;
            return Ok(Some(call("date_trunc", arguments.into_iter().cloned())));
        }
        ("timezone", [zone, value]) => return timezone(zone, value).map(Some),
        ("to_char" | "to_date" | "to_timestamp", [_, pattern])
            if text_in(pattern).is_some_and(|text| !text.contains('%')) =>
        {
            Pattern::parse(text_in(pattern).unwrap_or_default()).map_err(mistake)?;
            if name == "to_char" { "time_to_char($1, $2)".to_owned() } else { format!("text_{name}($1, $2)") }
        }
        ("to_timestamp", [_, _, ..]) => return Ok(Some(call("to_timestamp_micros", arguments.into_iter().cloned()))),
        ("regexp_replace", [_, _, replacement, ..]) => {
            let mut arguments = Vec::from_iter(arguments.iter().map(|&argument| argument.clone()));
            arguments[2] = literal_dollars(replacement)?;
            return Ok(Some(call(&name, arguments)));
        }
        ("age", [_]) => "age(current_date, $1)".to_owned(),
        ("array_length", [_, _]) => "nullif(cast(array_length($1, $2) as int), 0)".to_owned(),
        ("array_remove", [_, _]) => {
            "case when $2 is null then array_compact($1) else array_remove_all($1, $2) end".to_owned()
        }
        ("array_replace", [_, _, _]) => "array_replace_all($1, $2, $3)".to_owned(),
        ("cardinality", [_]) => "cast(cardinality($1) as int)".to_owned(),
        ("date", [_]) => "cast($1 as date)".to_owned(),
        ("decode", [_, format]) if text_in(format) == Some("base64") => {
            "decode(replace($1, chr(10), ''), $2)".to_owned()
        }
        // With padding, and a line end after each 76 letters.
        ("encode", [_, format]) if text_in(format) == Some("base64") => {
            "regexp_replace(encode($1, 'base64pad'), '([^=]{76})', '${1}' || chr(10), 'g')".to_owned()
        }
        ("sign", [_]) => "case when $1 > 0 then 1 when $1 < 0 then -1 when $1 = 0 then 0 end".to_owned(),
        ("div", [_, _]) => "trunc($1 / $2)".to_owned(),
        ("lpad" | "rpad", [_, _, padding @ ..]) if padding.len() < 2 => {
            format!("{name}($1, case when $2 < 0 then 0 else $2 end{})", ", $3".repeat(padding.len()))
        }
        ("mod", [_, _]) => "($1 % $2)".to_owned(),
        _ => return Ok(table_functions::in_select_list(&name, &arguments)?.or_else(|| json(&name, &arguments))),
    };
    template(&sql, &arguments).map(Some)
}

pub(super) fn date_part(unit: &str, value: &Expr) -> Result<Expr> {
    let name = if Unit::parse(unit).map_err(mistake)?.has_fraction() { "date_part_with_fraction" } else { "date_part" };
    Ok(call(name, [text(unit), value.clone()]))
}

pub(super) fn timezone(zone: &Expr, value: &Expr) -> Result<Expr> {
    text_in(zone).map(Zone::parse).transpose().map_err(mistake)?;
    Ok(call("timezone", [zone.clone(), value.clone()]))
}

/// A `jsonb_` function is its `json_` twin on normalized text.
fn json(name: &str, arguments: &[&Expr]) -> Option<Expr> {
    let twin = name.replacen("jsonb", "json", 1);
    let mut arguments = Vec::from_iter(arguments.iter().map(|&argument| argument.clone()));
    Some(match twin.as_str() {
        "to_json" | "json_build_array" | "json_build_object" if twin != name => call("jsonb", [call(&twin, arguments)]),
        "json_array_length" | "json_typeof" => call(&twin, arguments),
        "json_extract_path" | "json_extract_path_text" => {
            if twin != name {
                *arguments.first_mut()? = call("jsonb", arguments.first().cloned());
            }
            let part = call("json_extract_path", arguments);
            if twin.ends_with("_text") { call("json_text", [part]) } else { part }
        }
        _ => return None,
    })
}

fn make_interval(arguments: &[FunctionArg]) -> Result<Expr> {
    let mut parts = vec![template("0", &[])?; INTERVAL_PARTS.len()];
    for (position, argument) in arguments.iter().enumerate() {
        let placed = match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some((position, value)),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                INTERVAL_PARTS.iter().position(|part| *part == name.value).map(|position| (position, value))
            }
            _ => None,
        };
        let (part, value) = placed
            .and_then(|(position, value)| Some((parts.get_mut(position)?, value)))
            .ok_or_else(|| Error::invalid(format!("make_interval takes {}", INTERVAL_PARTS.join(", "))))?;
        *part = value.clone();
    }
    Ok(call("make_interval", parts))
}

/// DataFusion would take `$name` in a replacement for a group, and put nothing in its place.
fn literal_dollars(replacement: &Expr) -> Result<Expr> {
    let Some(written) = text_in(replacement) else { return template("replace($1, '$', '$$')", &[replacement]) };
    if written.split('$').skip(1).any(|after| after.starts_with(|next: char| next == '{' || next.is_ascii_digit())) {
        return Err(Error::invalid(format!(
            "`$` in the replacement '{written}' is a group in some databases and a dollar in others"
        ))
        .with_help("write a group as \\1, or a dollar before a digit as '$' || '1'"));
    }
    Ok(text(written.replace('$', "$$").replace("\\&", "${0}")))
}
