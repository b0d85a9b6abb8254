//! Turns batches into a file's bytes, with no I/O.

pub mod csv;
mod digits;
mod format;
mod formula;
mod parquet;
mod text;

use std::io;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use fanfold::Result;
use fanfold::arrow::array::AsArray;
use fanfold::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use fanfold::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};

use self::parquet::{ParquetEncoder, ParquetSettings};
use self::text::TextEncoder;

pub use self::format::{Compression, Format};
pub use self::formula::Marking;

const CHUNK_BYTES: usize = 1 << 20;

/// Encodes one file.
pub trait Encoder: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// About how large the file would be if it ended now.
    fn size(&self) -> u64;

    /// Encodes the rows that it holds, after which `size` is no longer too high.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    /// How many cells it has marked as text, so that a spreadsheet does not run them.
    fn marked_cells(&self) -> u64 {
        0
    }

    /// Takes the bytes that are ready.
    fn take(&mut self) -> Vec<Bytes>;

    /// Ends the file, and gives its remaining bytes.
    fn finish(self: Box<Self>) -> Result<Vec<Bytes>>;
}

/// Makes the encoders of one writer's files.
pub struct Encoders {
    schema: SchemaRef,
    kind: Kind,
}

enum Kind {
    Parquet(ParquetSettings),
    Csv { compression: Compression, marking: Marking },
    Jsonl(Compression),
    Verbatim(Compression),
}

impl Encoders {
    /// An encoder holds about `memory` bytes at most.
    pub fn new(format: Format, compression: Compression, schema: &SchemaRef, marking: Marking, memory: usize) -> Self {
        let kind = match format {
            Format::Parquet => Kind::Parquet(ParquetSettings::new(compression, memory)),
            Format::Csv => Kind::Csv { compression, marking },
            Format::Jsonl => Kind::Jsonl(compression),
        };
        Self { schema: schema.clone(), kind }
    }

    /// For a file's text as it is, in pieces that are the values of a batch's only column.
    pub fn verbatim(compression: Compression) -> Self {
        Self { schema: Arc::new(Schema::empty()), kind: Kind::Verbatim(compression) }
    }

    pub fn start(&self) -> Result<Box<dyn Encoder>> {
        Ok(match self.kind {
            Kind::Parquet(ref settings) => Box::new(ParquetEncoder::new(&self.schema, settings)),
            Kind::Csv { compression, marking } => {
                let rows = move |batch: &RecordBatch| csv::lines_of(batch, marking);
                Box::new(TextEncoder::new(compression, &csv::header(&self.schema, marking), rows)?)
            }
            Kind::Verbatim(compression) => {
                let text = |batch: &RecordBatch| {
                    Ok((Vec::from_iter(batch.column(0).as_string::<i32>().iter().flatten()).concat().into_bytes(), 0))
                };
                Box::new(TextEncoder::new(compression, b"", text)?)
            }
            Kind::Jsonl(compression) => {
                let rows = |batch: &RecordBatch| Ok((fanfold::output::json_lines(batch)?, 0));
                Box::new(TextEncoder::new(compression, b"", rows)?)
            }
        })
    }
}

/// Whether a format can hold a column of a plain type without loss.
pub fn can_store(format: Format, field: &FieldRef) -> bool {
    match format {
        Format::Parquet => parquet::can_store(field),
        Format::Csv => csv::can_store(field),
        Format::Jsonl => {
            let schema = Arc::new(Schema::new(vec![Field::clone(field).with_nullable(true)]));
            let row = RecordBatch::try_new(schema, vec![new_null_array(field.data_type(), 1)]);
            row.is_ok_and(|row| fanfold::output::json_lines(&row).is_ok())
        }
    }
}

/// Collects bytes in pieces that are handed on without another copy.
#[derive(Default)]
struct Chunks {
    full: Vec<Bytes>,
    filling: Vec<u8>,
    written: u64,
}

impl Chunks {
    fn take_full(&mut self) -> Vec<Bytes> {
        std::mem::take(&mut self.full)
    }

    fn take_all(&mut self) -> Vec<Bytes> {
        self.full.push(std::mem::take(&mut self.filling).into());
        self.take_full()
    }
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(CHUNK_BYTES - self.filling.len());
        self.filling.extend_from_slice(&bytes[..taken]);
        self.written += taken as u64;
        if self.filling.len() == CHUNK_BYTES {
            self.full.push(std::mem::replace(&mut self.filling, Vec::with_capacity(CHUNK_BYTES)).into());
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The memory of a batch's own rows, even where it is a slice of a larger one.
pub fn bytes_in(batch: &RecordBatch) -> usize {
    let bytes = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(column.get_array_memory_size());
    batch.columns().iter().map(bytes).sum()
}
