//! JSON from SQL values.

use datafusion::common::exec_err;
use datafusion::error::Result;
use fanfold::arrow::array::{Array, ArrayRef, AsArray};
use fanfold::arrow::datatypes::DataType;

use super::node::string;
use crate::functions::arguments::Row;
use crate::functions::casts::to_text;
use crate::functions::{Arguments, is_json};

pub(super) fn array(args: &Arguments) -> Result<ArrayRef> {
    args.map_with_nulls(|row| {
        let elements = (0..args.len()).map(|at| argument(args, row, at)).collect::<Result<Vec<_>>>()?;
        Ok(Some(format!("[{}]", elements.join(", "))))
    })
}

pub(super) fn object(args: &Arguments) -> Result<ArrayRef> {
    args.map_with_nulls(|row| {
        let member = |at: usize| {
            if !row.has(at + 1) || row.is_null(at) {
                return exec_err!("json_build_object takes keys and values in turn, and no key may be null");
            }
            let (keys, index) = row.place(at);
            Ok(format!("{} : {}", string(to_text(&keys.slice(index, 1))?.value(0)), argument(args, row, at + 1)?))
        };
        Ok(Some(format!("{{{}}}", (0..args.len()).step_by(2).map(member).collect::<Result<Vec<_>>>()?.join(", "))))
    })
}

pub(super) fn argument(args: &Arguments, row: Row, at: usize) -> Result<String> {
    let (values, index) = row.place(at);
    match is_json(&args.fields[at]) && !row.is_null(at) {
        true => Ok(to_text(&values.slice(index, 1))?.value(0).to_owned()),
        false => value(values, index),
    }
}

fn value(values: &ArrayRef, index: usize) -> Result<String> {
    if values.data_type().is_null() || values.is_null(index) {
        return Ok("null".to_owned());
    }
    let joined = |parts: Result<Vec<String>>| parts.map(|parts| parts.join(","));
    let text = || to_text(&values.slice(index, 1)).map(|text| text.value(0).to_owned());
    Ok(match values.data_type() {
        DataType::List(_) => {
            let items = values.as_list::<i32>().value(index);
            format!("[{}]", joined((0..items.len()).map(|item| value(&items, item)).collect())?)
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(values.as_struct().columns());
            let members =
                members.map(|(field, values)| Ok(format!("{}:{}", string(field.name()), value(values, index)?)));
            format!("{{{}}}", joined(members.collect())?)
        }
        DataType::Timestamp(_, zone) => string(&(text()?.replacen(' ', "T", 1) + zone.as_ref().map_or("", |_| ":00"))),
        DataType::Boolean => text()?,
        // NaN and the infinities are strings.
        other => match text()? {
            text if other.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit()) => text,
            text => string(&text),
        },
    })
}
