//! Values in PostgreSQL's text format, which also covers the decimals and dates of the other databases.

use std::borrow::Cow;

use fanfold_formats::exact::{self, DateTime};

use crate::calendar;
use crate::cell::{Mismatch, Value, from_integer};
use crate::column::Kind;

pub(crate) fn parse<'a>(text: &'a str, kind: &Kind) -> Result<Value<'a>, Mismatch> {
    Ok(match kind {
        Kind::Text => Value::Text(text.into()),
        Kind::Boolean => match text {
            "t" | "true" | "TRUE" | "True" => Value::Boolean(true),
            "f" | "false" | "FALSE" | "False" => Value::Boolean(false),
            _ => return Err(Mismatch::WrongType),
        },
        Kind::SmallInt | Kind::Int | Kind::BigInt => {
            from_integer(text.parse::<i64>().map_err(|_| Mismatch::WrongType)?.into(), kind)?
        }
        Kind::Real => Value::Float(text.parse::<f32>().map_err(|_| Mismatch::WrongType)?.into()),
        Kind::Double => Value::Float(text.parse().map_err(|_| Mismatch::WrongType)?),
        Kind::Decimal { precision, scale } => Value::Decimal(decimal(text, *precision, *scale)?),
        Kind::Bytes => Value::Bytes(hex(text).ok_or(Mismatch::WrongType)?.into()),
        Kind::Time => Value::Integer(exact::time(text, 6)?),
        Kind::Date | Kind::Timestamp | Kind::TimestampTz => {
            Value::Integer(calendar::convert(DateTime::parse(text)?, kind)?)
        }
        Kind::List(item) => match list(text, item)? {
            (items, "") => Value::List(items),
            _ => return Err(Mismatch::WrongType),
        },
    })
}

/// Reads digits with an optional sign and point, in units of the column's last place.
pub(crate) fn decimal(text: &str, precision: u8, scale: u8) -> Result<i128, Mismatch> {
    let units = exact::decimal(text, scale)?;
    if units.unsigned_abs() < 10_u128.saturating_pow(precision.into()) { Ok(units) } else { Err(Mismatch::OutOfRange) }
}

fn hex(text: &str) -> Option<Vec<u8>> {
    let nibble = |digit: u8| char::from(digit).to_digit(16).map(|nibble| nibble as u8);
    let (pairs, []) = text.strip_prefix("\\x")?.as_bytes().as_chunks() else { return None };
    pairs.iter().map(|&[high, low]| Some(nibble(high)? << 4 | nibble(low)?)).collect()
}

/// Reads an array such as `{1,NULL,"a b"}`, and gives what follows it. One with other dimensions than its column, or
/// with bounds such as `[0:1]=`, does not fit.
fn list<'a>(text: &'a str, item: &Kind) -> Result<(Vec<Value<'a>>, &'a str), Mismatch> {
    let mut rest = text.strip_prefix('{').ok_or(Mismatch::WrongType)?;
    let mut items = Vec::new();
    loop {
        if let Some(after) = rest.strip_prefix('}') {
            return Ok((items, after));
        }
        let (value, after) = match item {
            Kind::List(inner) => list(rest, inner).map(|(items, after)| (Value::List(items), after))?,
            _ => element(rest, item)?,
        };
        items.push(value);
        rest = after.strip_prefix(',').unwrap_or(after);
    }
}

fn element<'a>(text: &'a str, kind: &Kind) -> Result<(Value<'a>, &'a str), Mismatch> {
    let Some(quoted) = text.strip_prefix('"') else {
        return match text.split_at(text.find([',', '{', '}']).ok_or(Mismatch::WrongType)?) {
            ("", _) => Err(Mismatch::WrongType),
            ("NULL", after) => Ok((Value::Null, after)),
            (bare, after) => Ok((parse(bare, kind)?, after)),
        };
    };
    let mut unescaped = String::new();
    let mut characters = quoted.chars();
    loop {
        match characters.next().ok_or(Mismatch::WrongType)? {
            '"' => break,
            '\\' => unescaped.extend(characters.next()),
            other => unescaped.push(other),
        }
    }
    Ok((owned(parse(&unescaped, kind)?), characters.as_str()))
}

fn owned(value: Value<'_>) -> Value<'static> {
    match value {
        Value::Null => Value::Null,
        Value::Boolean(value) => Value::Boolean(value),
        Value::Integer(value) => Value::Integer(value),
        Value::Decimal(value) => Value::Decimal(value),
        Value::Float(value) => Value::Float(value),
        Value::Text(text) => Value::Text(Cow::Owned(text.into_owned())),
        Value::Bytes(bytes) => Value::Bytes(Cow::Owned(bytes.into_owned())),
        Value::List(items) => Value::List(items.into_iter().map(owned).collect()),
    }
}
