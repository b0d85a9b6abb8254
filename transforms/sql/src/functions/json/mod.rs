//! JSON, held as text. A part that is taken out keeps its spelling, so no number is rounded.

mod build;
mod node;

use datafusion::common::exec_err;
use datafusion::error::Result;
use fanfold::arrow::array::ArrayRef;

use self::node::{Node, text_of};
use super::Kind::{Any, Bigint, Bool, Int, Json, List, More, Text};
use super::arguments::Row;
use super::{Arguments, Form, form};

pub(super) const FORMS: &[Form] = &[
    form("json", &[Text], Json, |args| args.map(|row| Node::parse(row.text(0)).map(|_| row.text(0).to_owned()))),
    form("jsonb", &[Text], Json, |args| args.map(|row| node::normalized(row.text(0), 0))),
    // For text that is known to be JSON.
    form("as_json", &[Text], Json, |args| args.column(0)),
    form("json_field", &[Text, Text], Json, |args| {
        args.filter_map(|row| Ok(Node::parse(row.text(0))?.member(row.text(1)).map(str::to_owned)))
    }),
    form("json_field", &[Text, Bigint], Json, |args| {
        args.filter_map(|row| Ok(Node::parse(row.text(0))?.element(row.bigint(1)).map(str::to_owned)))
    }),
    form("json_path", &[Text, List(&Text)], Json, |args| args.filter_map(|row| at_path(row.text(0), &row.texts(1)))),
    form("json_extract_path", &[Text, Text, More], Json, |args| {
        args.filter_map(|row| {
            at_path(row.text(0), &Vec::from_iter((1..args.len()).map(|at| Some(row.text(at).to_owned()))))
        })
    }),
    form("json_text", &[Text], Text, |args| args.filter_map(|row| text_of(row.text(0)))),
    form("json_typeof", &[Text], Text, |args| args.map(|row| Ok(Node::parse(row.text(0))?.type_name().to_owned()))),
    form("json_array_length", &[Text], Int, |args| args.map(|row| Ok(elements(row)?.len() as i64))),
    form("json_elements", &[Text], List(&Text), |args| args.map(elements)),
    form("json_keys", &[Text], List(&Text), |args| members(args, |key, _| key)),
    form("json_values", &[Text], List(&Text), |args| members(args, |_, value| value.to_owned())),
    form("json_has", &[Text, Text], Bool, |args| args.map(|row| Ok(Node::parse(row.text(0))?.has(row.text(1))))),
    form("json_has_any", &[Text, List(&Text)], Bool, |args| args.map(|row| Ok(keys_found(row)?.contains(&true)))),
    form("json_has_all", &[Text, List(&Text)], Bool, |args| args.map(|row| Ok(!keys_found(row)?.contains(&false)))),
    form("json_contains", &[Text, Text], Bool, |args| args.map(|row| node::contains(row.text(0), row.text(1), 0))),
    form("to_json", &[Any], Json, |args| args.map(|row| build::argument(args, row, 0))),
    form("json_build_array", &[Any, More], Json, build::array),
    form("json_build_object", &[Any, More], Json, build::object),
];

fn at_path(mut json: &str, path: &[Option<String>]) -> Result<Option<String>> {
    for step in path {
        let node = Node::parse(json)?;
        let inner = step.as_ref().and_then(|step| node.member(step).or_else(|| node.element(step.parse().ok()?)));
        let Some(inner) = inner else { return Ok(None) };
        json = inner;
    }
    Ok(Some(json.trim().to_owned()))
}

fn elements(row: Row) -> Result<Vec<Option<String>>> {
    match Node::parse(row.text(0))? {
        Node::Array(elements) => Ok(elements.into_iter().map(|element| Some(element.to_owned())).collect()),
        other => exec_err!("expected a JSON array, and found {}", other.type_name()),
    }
}

fn members(args: &Arguments, part: fn(String, &str) -> String) -> Result<ArrayRef> {
    args.map(|row| match Node::parse(row.text(0))? {
        Node::Object(members) => Ok(Vec::from_iter(members.into_iter().map(|(key, value)| Some(part(key, value))))),
        other => exec_err!("expected a JSON object, and found {}", other.type_name()),
    })
}

fn keys_found(row: Row) -> Result<Vec<bool>> {
    let node = Node::parse(row.text(0))?;
    Ok(row.texts(1).iter().flatten().map(|key| node.has(key)).collect())
}
