//! Values in PostgreSQL's text format, which also covers the decimals and dates of the other databases.

use std::borrow::Cow;

use crate::calendar::{Civil, parse_time};
use crate::cell::{Misfit, Value, from_integer};
use crate::column::Kind;

pub(crate) fn parse<'a>(text: &'a str, kind: &Kind) -> Result<Value<'a>, Misfit> {
    Ok(match kind {
        Kind::Text => Value::Text(text.into()),
        Kind::Boolean => match text {
            "t" | "true" | "TRUE" | "True" => Value::Boolean(true),
            "f" | "false" | "FALSE" | "False" => Value::Boolean(false),
            _ => return Err(Misfit::WrongType),
        },
        Kind::SmallInt | Kind::Int | Kind::BigInt => {
            from_integer(text.parse::<i64>().map_err(|_| Misfit::WrongType)?.into(), kind)?
        }
        Kind::Real => Value::Float(text.parse::<f32>().map_err(|_| Misfit::WrongType)?.into()),
        Kind::Double => Value::Float(text.parse().map_err(|_| Misfit::WrongType)?),
        Kind::Decimal { precision, scale } => Value::Decimal(decimal(text, *precision, *scale)?),
        Kind::Bytes => Value::Bytes(hex(text).ok_or(Misfit::WrongType)?.into()),
        Kind::Time => Value::Integer(parse_time(text)?),
        Kind::Date | Kind::Timestamp | Kind::TimestampTz => Value::Integer(Civil::parse(text)?.convert(kind)?),
        Kind::List(item) => match list(text, item)? {
            (items, "") => Value::List(items),
            _ => return Err(Misfit::WrongType),
        },
    })
}

/// Reads digits with an optional sign and point, in units of the column's last place.
pub(crate) fn decimal(text: &str, precision: u8, scale: u8) -> Result<i128, Misfit> {
    let (sign, unsigned) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return Err(Misfit::WrongType);
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let padding = usize::from(scale).checked_sub(fraction.len()).ok_or(Misfit::TooPrecise)?;
    if whole.len() + usize::from(scale) > usize::from(precision) {
        return Err(Misfit::OutOfRange);
    }
    let digits = whole.bytes().chain(fraction.bytes()).fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
    Ok(sign * digits * 10_i128.pow(padding as u32))
}

fn hex(text: &str) -> Option<Vec<u8>> {
    let nibble = |digit: u8| char::from(digit).to_digit(16).map(|nibble| nibble as u8);
    let (pairs, []) = text.strip_prefix("\\x")?.as_bytes().as_chunks() else { return None };
    pairs.iter().map(|&[high, low]| Some(nibble(high)? << 4 | nibble(low)?)).collect()
}

/// Reads an array such as `{1,NULL,"a b"}`, and gives what follows it. One with other dimensions than its column, or
/// with bounds such as `[0:1]=`, does not fit.
fn list<'a>(text: &'a str, item: &Kind) -> Result<(Vec<Value<'a>>, &'a str), Misfit> {
    let mut rest = text.strip_prefix('{').ok_or(Misfit::WrongType)?;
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

fn element<'a>(text: &'a str, kind: &Kind) -> Result<(Value<'a>, &'a str), Misfit> {
    let Some(quoted) = text.strip_prefix('"') else {
        return match text.split_at(text.find([',', '{', '}']).ok_or(Misfit::WrongType)?) {
            ("", _) => Err(Misfit::WrongType),
            ("NULL", after) => Ok((Value::Null, after)),
            (bare, after) => Ok((parse(bare, kind)?, after)),
        };
    };
    let mut unescaped = String::new();
    let mut characters = quoted.chars();
    loop {
        match characters.next().ok_or(Misfit::WrongType)? {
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
