//! Rows as JSON that loses no value.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::FieldRef;
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::Result;

/// One object on each line, as in the `record` of a rejected row. Bytes are written as `"\\x00ff"`, and NaN and the
/// infinities as strings.
pub fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless));
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    Ok(writer.into_inner())
}

/// Left alone, Arrow writes NaN and infinity as null, and an error's text in place of a time that it cannot show.
#[derive(Debug)]
struct Lossless;

/// A column's values as JSON, one after another.
struct Rendered {
    json: String,
    starts: Vec<usize>,
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let data_type = array.data_type();
        if !(data_type.is_floating() || data_type.is_temporal() || data_type.is_binary()) {
            return Ok(None);
        }
        let values = ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))?;
        let (mut rendered, mut value) = (Rendered { json: String::new(), starts: vec![0] }, String::new());
        for row in 0..array.len() {
            value.clear();
            values.value(row).write(&mut value).map_err(|cause| {
                ArrowError::JsonError(format!("cannot write a value of the column `{}`: {cause}", field.name()))
            })?;
            rendered.json.extend(match value.as_str() {
                digits if data_type.is_binary() => ["\"\\\\x", digits, "\""],
                "inf" => ["\"", "Infinity", "\""],
                "-inf" => ["\"", "-Infinity", "\""],
                number if data_type.is_floating() && number != "NaN" => ["", number, ""],
                text => ["\"", text, "\""],
            });
            rendered.starts.push(rendered.json.len());
        }
        Ok(Some(NullableEncoder::new(Box::new(rendered), array.nulls().cloned())))
    }
}

impl Encoder for Rendered {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.json.as_bytes()[self.starts[row]..self.starts[row + 1]]);
    }
}
