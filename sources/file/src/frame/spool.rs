//! A stream's rows, kept so that they can be read in any order and more than once.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError};

use fanfold::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, RecordBatchReader, UInt32Array};
use fanfold::arrow::compute::take;
use fanfold::arrow::datatypes::{Schema, SchemaRef};
use fanfold::arrow::ipc::reader::StreamReader;
use fanfold::arrow::ipc::writer::StreamWriter;
use fanfold::{Error, ErrorKind, Result};
use fanfold_formats::names::is_unnamed_index;
use twox_hash::XxHash3_128;

use super::digest::sum_of_rows;
use crate::columnar::types::{plain_fields, widen};

/// A function pays for each batch that it is called with, so they are larger than a file's.
const PIECE_BYTES: usize = 4 << 20;
const LEAST_ROWS: usize = 1024;
const MOST_ROWS: usize = 32 << 10;

pub(super) struct Spool {
    pub(super) schema: SchemaRef,
    pub(super) pieces: Vec<Piece>,
    file: Option<Mutex<File>>,
    sum_of_rows: u64,
}

pub(super) struct Piece {
    /// From 1.
    pub(super) first_row: i64,
    pub(super) rows: usize,
    stored: Stored,
}

enum Stored {
    Held(RecordBatch),
    /// An IPC stream of its own, since each piece may have other dictionaries.
    Spilled {
        offset: u64,
        length: usize,
    },
}

impl Spool {
    pub(super) fn fill(stream: impl RecordBatchReader, mut room: usize) -> Result<Self> {
        let given = stream.schema();
        let columns = Vec::from_iter((0..given.fields().len()).filter(|&at| !is_unnamed_index(given.field(at).name())));
        if columns.is_empty() {
            return Err(Error::data("the frame has no columns"));
        }
        let mut spool =
            Self { schema: Arc::new(given.project(&columns)?), pieces: Vec::new(), file: None, sum_of_rows: 0 };
        let mut first_row = 1;
        for batch in stream {
            let failed = |cause| Error::data(format!("the frame failed after {} rows", first_row - 1)).because(cause);
            let batch = batch.map_err(failed)?.project(&columns)?;
            let bytes = batch.get_array_memory_size();
            let piece_rows = (batch.num_rows() * PIECE_BYTES / bytes.max(1)).clamp(LEAST_ROWS, MOST_ROWS);
            room = room.saturating_sub(bytes);
            for start in (0..batch.num_rows()).step_by(piece_rows) {
                let piece = batch.slice(start, piece_rows.min(batch.num_rows() - start));
                let rows = piece.num_rows();
                let stored = if room > 0 { Stored::Held(piece) } else { spool.spill(&piece)? };
                spool.pieces.push(Piece { first_row, rows, stored });
                first_row += rows as i64;
            }
        }
        spool.sum_of_rows = spool.sum_of_rows.wrapping_add(spool.sum_of_held()?);
        Ok(spool)
    }

    fn spill(&mut self, piece: &RecordBatch) -> Result<Stored> {
        // A slice of views or of a dictionary would be written with all that it shares.
        let (piece, fields) = (compact(piece)?, plain_fields(piece.schema_ref().fields()));
        let columns = piece.columns().iter().zip(&fields).map(|(column, field)| widen(column, field.data_type()));
        let columns = columns.collect::<Result<_, _>>()?;
        let piece = batch_like(&piece, Arc::new(Schema::new(fields)), columns)?;
        self.sum_of_rows = self.sum_of_rows.wrapping_add(sum_of_rows(&piece)?);
        let mut writer = StreamWriter::try_new(Vec::new(), piece.schema_ref())?;
        writer.write(&piece)?;
        let bytes = writer.into_inner()?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Mutex::new(tempfile::tempfile().map_err(cannot_spool)?)),
        };
        let file = file.get_mut().unwrap_or_else(PoisonError::into_inner);
        let offset = file.stream_position().map_err(cannot_spool)?;
        file.write_all(&bytes).map_err(cannot_spool)?;
        Ok(Stored::Spilled { offset, length: bytes.len() })
    }

    fn sum_of_held(&self) -> Result<u64> {
        let cores = std::thread::available_parallelism().map_or(1, std::num::NonZero::get);
        let add = |sum: u64, piece: &Piece| match &piece.stored {
            Stored::Held(batch) => Ok(sum.wrapping_add(sum_of_rows(&compact(batch)?)?)),
            Stored::Spilled { .. } => Ok::<_, Error>(sum),
        };
        std::thread::scope(|scope| {
            let shares = self.pieces.chunks(self.pieces.len().div_ceil(cores).max(1));
            let threads = Vec::from_iter(shares.map(|share| scope.spawn(move || share.iter().try_fold(0, add))));
            threads.into_iter().try_fold(0_u64, |sum, thread| {
                Ok(sum.wrapping_add(thread.join().map_err(|_| Error::new(ErrorKind::Panic, "cannot read the frame"))??))
            })
        })
    }

    pub(super) fn rows(&self) -> usize {
        self.pieces.iter().map(|piece| piece.rows).sum()
    }

    /// Of the rows in any order, under a key. It is stored, so its recipe may never change.
    pub(super) fn digest(&self, key: &str) -> u128 {
        XxHash3_128::oneshot(format!("{} {} {key}", self.rows(), self.sum_of_rows).as_bytes())
    }

    pub(super) fn read(&self, piece: usize, columns: &[usize]) -> Result<RecordBatch> {
        let (offset, length) = match &self.pieces[piece].stored {
            Stored::Held(batch) => return compact(&batch.project(columns)?),
            Stored::Spilled { offset, length } => (*offset, *length),
        };
        let mut bytes = vec![0; length];
        if let Some(file) = &self.file {
            let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
            file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes)).map_err(cannot_spool)?;
        }
        let batch = StreamReader::try_new(bytes.as_slice(), Some(columns.to_vec()))?.next();
        Ok(batch.ok_or_else(|| cannot_spool(io::ErrorKind::UnexpectedEof.into()))??)
    }
}

/// A slice of a list keeps the items of the whole, which a cast would convert again for every slice.
fn compact(piece: &RecordBatch) -> Result<RecordBatch> {
    let columns = piece.columns().iter().map(|column| match column.data_type().is_nested() {
        true => take(column, &UInt32Array::from_iter_values(0..piece.num_rows() as u32), None),
        false => Ok(column.clone()),
    });
    batch_like(piece, piece.schema(), columns.collect::<Result<_, _>>()?)
}

fn batch_like(piece: &RecordBatch, schema: SchemaRef, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(piece.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

fn cannot_spool(cause: io::Error) -> Error {
    Error::io("cannot keep the frame's rows in a temporary file", cause).with_help("set TMPDIR to a folder with room")
}
