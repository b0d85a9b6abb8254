//! The Arrow IPC stream that a program writes.

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::buffer::Buffer;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::arrow::ipc::reader::StreamDecoder;
use fanfold::{Error, Result};

use crate::conform::conform;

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
            batches.push(conform(&batch, &self.schema, &format!("`{}` wrote", self.program))?);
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
}
