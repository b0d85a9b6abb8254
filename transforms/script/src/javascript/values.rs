//! Cells as JavaScript values, and back, with nothing rounded.

use rquickjs::function::This;
use rquickjs::{BigInt, Coerced, Ctx, Exception, Function, IntoJs, TypedArray, Value};

use super::columns::{Cell, Kind};
use super::exact;

/// `Number.MAX_SAFE_INTEGER`. A larger number may be the result of rounding.
const MAX_SAFE_INTEGER: i128 = (1 << 53) - 1;
/// Every decimal of this many digits survives being a double.
const SAFE_DIGITS: usize = 15;
const SHOWN_CHARS: usize = 60;

pub(super) fn to_js<'js>(ctx: &Ctx<'js>, cell: Cell, kind: Kind) -> rquickjs::Result<Value<'js>> {
    let whole = match cell {
        Cell::Null => return Ok(Value::new_null(ctx.clone())),
        Cell::Boolean(value) => return value.into_js(ctx),
        Cell::Float(value) => return Ok(Value::new_float(ctx.clone(), value)),
        Cell::Text(value) => return value.into_js(ctx),
        Cell::Bytes(value) => return TypedArray::<u8>::new_copy(ctx.clone(), value)?.into_js(ctx),
        Cell::Whole(whole) => whole,
    };
    let text = match kind {
        Kind::Decimal { scale, .. } => Some(exact::format_decimal(whole, scale)),
        Kind::Date => exact::format_date(whole),
        Kind::Time { digits } => exact::format_time(whole, digits),
        Kind::Timestamp { digits, has_zone } => exact::format_timestamp(whole, digits, has_zone),
        _ if whole.abs() <= MAX_SAFE_INTEGER => return Ok(Value::new_number(ctx.clone(), whole as f64)),
        _ if whole < 0 => return BigInt::from_i64(ctx.clone(), whole as i64)?.into_js(ctx),
        _ => return BigInt::from_u64(ctx.clone(), whole as u64)?.into_js(ctx),
    };
    text.ok_or_else(|| Exception::throw_range(ctx, "a date or time in the row is out of range"))?.into_js(ctx)
}

/// The inner error says why the value does not fit.
pub(super) fn to_cell(value: &Value<'_>, kind: Kind) -> rquickjs::Result<Result<Cell, String>> {
    if value.is_null() || value.is_undefined() {
        return Ok(Ok(Cell::Null));
    }
    let cell = match kind {
        Kind::Boolean => value.as_bool().map(Cell::Boolean),
        Kind::Integer { least, most } => {
            whole(value, 0)?.filter(|whole| (least..=most).contains(whole)).map(Cell::Whole)
        }
        Kind::Decimal { precision, scale } => {
            whole(value, scale)?.filter(|units| units.unsigned_abs() < 10_u128.pow(precision.into())).map(Cell::Whole)
        }
        Kind::Float { is_single } => float(value)?
            .filter(|float| !is_single || (*float as f32).is_finite() == float.is_finite())
            .map(Cell::Float),
        Kind::Text => scalar_text(value)?.map(Cell::Text),
        Kind::Bytes => match value.as_object().and_then(|object| object.as_typed_array::<u8>()) {
            Some(bytes) => Some(Cell::Bytes(copy_bytes(bytes)?)),
            None => None,
        },
        Kind::Date => time_text(value)?.and_then(|text| exact::parse_date(&text)).map(Cell::Whole),
        Kind::Time { digits } => time_text(value)?.and_then(|text| exact::parse_time(&text, digits)).map(Cell::Whole),
        Kind::Timestamp { digits, has_zone } => {
            time_text(value)?.and_then(|text| exact::parse_timestamp(&text, digits, has_zone)).map(Cell::Whole)
        }
    };
    Ok(cell.ok_or_else(|| format!("{} is not {}", show(value), expected(kind))))
}

/// Borrowing the array's memory would need `unsafe`.
fn copy_bytes(bytes: &TypedArray<'_, u8>) -> rquickjs::Result<Vec<u8>> {
    (0..bytes.len() as u32).map(|index| bytes.as_object().get(index)).collect()
}

/// The value in units of `10^-scale`, if it is exactly a whole number of them.
fn whole(value: &Value<'_>, scale: u8) -> rquickjs::Result<Option<i128>> {
    let Some(number) = value.as_number() else {
        return Ok(scalar_text(value)?.and_then(|text| exact::parse_decimal(&text, scale)));
    };
    if number.abs() > MAX_SAFE_INTEGER as f64 {
        return Ok(None);
    }
    if number.fract() == 0.0 {
        return Ok((number as i128).checked_mul(10_i128.pow(scale.into())));
    }
    let text = number.to_string();
    let digits = text.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    Ok(exact::parse_decimal(&text, scale).filter(|_| digits <= SAFE_DIGITS))
}

/// A big integer, or a decimal's text, must survive the trip to a double and back.
fn float(value: &Value<'_>) -> rquickjs::Result<Option<f64>> {
    if let Some(number) = value.as_number() {
        return Ok(Some(number));
    }
    let Some(text) = scalar_text(value)? else { return Ok(None) };
    let places = text.split_once('.').map_or(0, |(_, fraction)| fraction.len()).try_into().unwrap_or(u8::MAX);
    let Some(units) = exact::parse_decimal(&text, places) else { return Ok(None) };
    Ok(text.parse().ok().filter(|float: &f64| exact::parse_decimal(&float.to_string(), places) == Some(units)))
}

/// `None` for an object, and for a string with half of a surrogate pair.
fn scalar_text(value: &Value<'_>) -> rquickjs::Result<Option<String>> {
    if !(value.is_string() || value.is_number() || value.is_big_int() || value.is_bool()) {
        return Ok(None);
    }
    match value.get::<Coerced<String>>() {
        Err(rquickjs::Error::Utf8(_)) => Ok(None),
        text => Ok(Some(text?.0)),
    }
}

fn time_text(value: &Value<'_>) -> rquickjs::Result<Option<String>> {
    let Some(object) = value.as_object() else { return scalar_text(value) };
    match object.get::<_, Value>("toISOString")?.into_function() {
        Some(to_text) => scalar_text(&Function::call(&to_text, (This(object.clone()),))?),
        None => Ok(None),
    }
}

fn show(value: &Value<'_>) -> String {
    let text = scalar_text(value).ok().flatten().map(|text| text.chars().take(SHOWN_CHARS).collect::<String>());
    match text {
        Some(text) if value.is_string() => format!("{text:?}"),
        Some(text) => text,
        None => format!("this {}", value.type_name()),
    }
}

fn expected(kind: Kind) -> String {
    match kind {
        Kind::Boolean => "true or false".to_owned(),
        Kind::Integer { most, .. } if most > MAX_SAFE_INTEGER => {
            "an exact 64-bit integer; past Number.MAX_SAFE_INTEGER it must be a BigInt".to_owned()
        }
        Kind::Integer { least, most } => format!("an integer from {least} to {most}"),
        Kind::Float { is_single } => format!("a number that a {} holds", if is_single { "real" } else { "double" }),
        Kind::Decimal { precision, scale } => {
            format!("exactly a decimal({precision},{scale}); to round a number, use toFixed({scale})")
        }
        Kind::Text => "valid text; for an object, use JSON.stringify".to_owned(),
        Kind::Bytes => "a Uint8Array".to_owned(),
        Kind::Date => "a date such as \"2024-03-01\"".to_owned(),
        Kind::Time { digits } => format!("a time such as \"13:30:00\", to at most {digits} decimal places"),
        Kind::Timestamp { digits, has_zone } => format!(
            "a timestamp such as \"2024-03-01T13:30:00{}\", to at most {digits} decimal places",
            if has_zone { "Z" } else { "" }
        ),
    }
}
