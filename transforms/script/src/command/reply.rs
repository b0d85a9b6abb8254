//! The Arrow IPC stream that a program writes.

use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use fanfold::arrow::buffer::Buffer;
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use fanfold::arrow::ipc::reader::StreamDecoder;
use fanfold::{Error, Result};

/// The first byte of every message's marker.
const MARKER_BYTE: u8 = 0xff;
const SHOWN_BYTES: usize = 60;

pub(super) struct Reply {
    program: String,
    schema: SchemaRef,
    decoder: StreamDecoder,
    has_begun: bool,
}

impl Reply {
    pub(super) fn new(program: &str, schema: SchemaRef) -> Self {
        Self { program: program.to_owned(), schema, decoder: StreamDecoder::new(), has_begun: false }
    }

    /// The batches that these bytes complete, in the declared schema.
    pub(super) fn decode(&mut self, bytes: &[u8]) -> Result<Vec<RecordBatch>> {
        // The decoder would take printed text for the length of a huge message, and wait for it.
        if !std::mem::replace(&mut self.has_begun, true) && bytes.first() != Some(&MARKER_BYTE) {
            let start = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]);
            return Err(self.not_a_stream(&format!("it starts with {start:?}")));
        }
        let mut buffer = Buffer::from(bytes);
        let mut batches = Vec::new();
        while let Some(batch) =
            self.decoder.decode(&mut buffer).map_err(|cause| self.not_a_stream(&cause.to_string()))?
        {
            batches.push(self.conform(&batch)?);
        }
        Ok(batches)
    }

    /// Whether the stream had its end marker. Without it, a stream that was cut between two batches looks whole.
    pub(super) fn is_complete(&mut self) -> bool {
        // The decoder refuses a further byte only after the marker.
        self.decoder.schema().is_some()
            && self.decoder.finish().is_ok()
            && self.decoder.decode(&mut Buffer::from([MARKER_BYTE])).is_err()
    }

    fn not_a_stream(&self, cause: &str) -> Error {
        Error::transient(format!("the output of `{}` is not an Arrow IPC stream: {cause}", self.program))
            .with_help("write only the stream to standard output, and print messages to standard error")
    }

    /// Matches columns by name. Libraries infer their own types, so any that converts without loss will do.
    fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mismatch = |problem: String| {
            Error::data(format!("`{}` wrote {problem}", self.program))
                .with_help("make the program's columns and the transform's `schema` agree")
                .with_setting("schema")
        };
        let other_columns = || {
            mismatch(format!(
                "the columns ({}) where ({}) were declared",
                names(batch.schema_ref()),
                names(&self.schema)
            ))
        };
        if batch.num_columns() != self.schema.fields().len() {
            return Err(other_columns());
        }
        let convert = |field: &Arc<Field>| {
            let (name, declared) = (field.name(), field.data_type());
            let column = batch.column_by_name(name).ok_or_else(other_columns)?;
            if !field.is_nullable() && column.logical_null_count() > 0 {
                return Err(mismatch(format!("a null in column `{name}`, which is `not null`")));
            }
            convert_exactly(column, declared).ok_or_else(|| {
                mismatch(format!("column `{name}` as {}, with values that {declared} cannot hold", column.data_type()))
            })
        };
        let columns = self.schema.fields().iter().map(convert).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}

fn convert_exactly(column: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let convert = |column: &ArrayRef, to: &DataType| {
        cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() }).ok()
    };
    match column.data_type() {
        from if from == to => Some(column.clone()),
        DataType::Null => convert(column, to),
        DataType::Dictionary(_, values) => convert_exactly(&convert(column, values)?, to),
        // Arrow would take a plain number for a count of days or microseconds.
        from if from.is_numeric() && to.is_temporal() || from.is_temporal() && to.is_numeric() => None,
        from => convert(column, to).filter(|converted| convert(converted, from).is_some_and(|back| &back == column)),
    }
}

fn names(schema: &Schema) -> String {
    schema.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(", ")
}
