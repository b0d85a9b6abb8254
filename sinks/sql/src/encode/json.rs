//! Lists, structs and maps as JSON text.

use std::io::Write;
use std::sync::Arc;

use fanfold::arrow::array::{Array, ArrayRef, AsArray, LargeStringArray, LargeStringBuilder};
use fanfold::arrow::compute::cast;
use fanfold::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use fanfold::arrow::error::ArrowError;
use fanfold::arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

use crate::types::Kind;

pub(super) fn render(array: &ArrayRef) -> Result<LargeStringArray, ArrowError> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless));
    let mut encoder = make_encoder(&field, array, &options)?;
    let mut rendered = LargeStringBuilder::new();
    let mut text = Vec::new();
    for row in 0..array.len() {
        if encoder.is_null(row) {
            rendered.append_null();
            continue;
        }
        text.clear();
        encoder.encode(row, &mut text);
        rendered.append_value(str::from_utf8(&text)?);
    }
    Ok(rendered.finish())
}

/// Takes over where Arrow's own encoders would lose something or give up.
#[derive(Debug)]
struct Lossless;

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            float if float.is_floating() => {
                let wide = cast(array, &DataType::Float64)?;
                let wide = wide.as_primitive::<Float64Type>();
                if wide.values().iter().all(|value| value.is_finite()) {
                    return Ok(None);
                }
                // Arrow writes null for NaN and the infinities. Strings are what PostgreSQL's `to_json` makes.
                let wide = wide.clone();
                Box::new(With(move |row, out: &mut Vec<u8>| match wide.value(row) {
                    value if value.is_finite() => drop(write!(out, "{value:?}")),
                    value if value.is_nan() => out.extend_from_slice(b"\"NaN\""),
                    value => out.extend_from_slice(if value > 0.0 { b"\"Infinity\"" } else { b"\"-Infinity\"" }),
                }))
            }
            // An object's keys are strings, so any other map becomes a list of its entries.
            DataType::Map(..) if Kind::of(array.as_map().key_type()) != Some(Kind::Text) => {
                let map = array.as_map();
                let mut entries = make_encoder(field, map.entries(), options)?;
                Box::new(With(move |row: usize, out: &mut Vec<u8>| {
                    let (start, end) = (map.value_offsets()[row] as usize, map.value_offsets()[row + 1] as usize);
                    out.push(b'[');
                    for entry in start..end {
                        out.extend((entry > start).then_some(b','));
                        entries.encode(entry, out);
                    }
                    out.push(b']');
                }))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

struct With<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for With<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        (self.0)(row, out);
    }
}

/// The numbers in valid JSON, as they are written.
pub(super) fn numbers(json: &str) -> impl Iterator<Item = &str> {
    let (mut in_string, mut is_escaped) = (false, false);
    let ends_token = move |c: char| {
        let was_in_string = in_string;
        in_string ^= c == '"' && !is_escaped;
        is_escaped = in_string && c == '\\' && !is_escaped;
        was_in_string || !matches!(c, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')
    };
    json.split(ends_token).filter(|token| token.starts_with(|c: char| c == '-' || c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_found_outside_strings_only() {
        let found: Vec<_> = super::numbers(r#"{"a1": [-1.5e+3, true, "2\"3\\", 4], "5": false}"#).collect();
        assert_eq!(found, ["-1.5e+3", "4"]);
    }
}
