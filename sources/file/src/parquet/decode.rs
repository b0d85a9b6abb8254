//! Fetches the wanted columns of one row group, and decodes them batch by batch.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use fanfold::arrow::array::{RecordBatch, make_array};
use fanfold::arrow::datatypes::Schema;
use fanfold::runtime::Rejection;
use fanfold::{Error, Result};
use fanfold_formats::limits::{self, RECORD_BYTES};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::footer::{Footer, RowGroup};
use super::{damaged, guard, readings};
use crate::columnar::fit::Decoded;
use crate::input::InputFile;

const BATCH_ROWS: u64 = 8192;
const BATCH_BYTES: u64 = 8 << 20;

/// Neighbouring columns are fetched in one request, across a gap of up to `GAP_BYTES`, until it has `FETCH_BYTES`.
const GAP_BYTES: u64 = 256 << 10;
const FETCH_BYTES: u64 = 16 << 20;
const FETCHES_AT_ONCE: usize = 4;

const TOO_FINE: &str = "an INT96 timestamp is finer than a microsecond; save the file with 64-bit timestamps";
const JULIAN: &str =
    "a date this old is in Spark's legacy calendar; save the file with Spark's rebase modes set to CORRECTED";

pub(super) struct Decoder<'a> {
    file: &'a InputFile,
    footer: &'a Footer,
    reader: ParquetRecordBatchReader,
    /// Reads the columns that need a [second reading](readings).
    second: Option<ParquetRecordBatchReader>,
    /// The numbers of the rows still to come.
    rows: Range<i64>,
}

impl<'a> Decoder<'a> {
    /// `columns` are indices of the file's top-level columns.
    pub(super) async fn open(
        file: &'a InputFile,
        footer: &'a Footer,
        group: &RowGroup,
        columns: &[usize],
    ) -> Result<Self> {
        let mask_of =
            |columns: &[usize]| ProjectionMask::roots(footer.metadata.parquet_schema(), columns.iter().copied());
        let mask = mask_of(columns);
        let leaves: Vec<_> = (0..group.chunks.len()).filter(|&leaf| mask.leaf_included(leaf)).collect();
        let batch_rows = batch_rows(file, footer, group, &leaves)?;
        let fetched = Fetched::fetch(file, leaves.iter().map(|&leaf| group.chunks[leaf].clone()).collect()).await?;
        let build = |metadata: &ArrowReaderMetadata, mask| {
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(fetched.clone(), metadata.clone());
            let builder = builder.with_row_groups(vec![group.index]).with_projection(mask).with_batch_size(batch_rows);
            guard(file, || builder.build().map_err(|cause| footer.undecodable(file, cause)))
        };
        let second = footer.second.as_ref().map(|second| {
            let differs = |column: &usize| second.schema().field(*column) != footer.metadata.schema().field(*column);
            build(second, mask_of(&columns.iter().copied().filter(differs).collect::<Vec<_>>()))
        });
        let (reader, second) = (build(&footer.metadata, mask)?, second.transpose()?);
        Ok(Self { file, footer, reader, second, rows: group.rows.clone() })
    }

    pub(super) fn next(&mut self) -> Result<Option<Decoded>> {
        let (file, footer) = (self.file, self.footer);
        let miscounted = || damaged(file, "a row group does not have as many rows as the footer says");
        let failed = |cause| footer.undecodable(file, cause);
        let Some(batch) = self.reader.next().transpose().map_err(failed)? else {
            return if self.rows.start == self.rows.end { Ok(None) } else { Err(miscounted()) };
        };
        let first_row = self.rows.start;
        self.rows.start += batch.num_rows() as i64;
        if self.rows.start > self.rows.end {
            return Err(miscounted());
        }
        let second = self.second.as_mut().and_then(Iterator::next).transpose().map_err(failed)?;
        let rejections = self.rejections(&batch, second.as_ref())?;
        Ok(Some(Decoded { batch: self.joined(batch, second)?, first_row, rejections }))
    }

    fn joined(&self, first: RecordBatch, second: Option<RecordBatch>) -> Result<RecordBatch> {
        let Some(second) = second.filter(|second| second.num_columns() > 0) else { return Ok(first) };
        let (mut fields, mut columns) = (first.schema_ref().fields().to_vec(), first.columns().to_vec());
        for (field, column) in fields.iter_mut().zip(&mut columns) {
            if let Some((other, (_, joined))) =
                second.column_by_name(field.name()).zip(self.footer.fields().find(field.name()))
            {
                *column = make_array(readings::join(&column.to_data(), &other.to_data(), joined.data_type())?);
                *field = joined.clone();
            }
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    fn rejections(&self, first: &RecordBatch, second: Option<&RecordBatch>) -> Result<Vec<(usize, Rejection)>> {
        let mut found = Vec::new();
        if second.is_none() && self.footer.calendar.is_none() {
            return Ok(found);
        }
        for (field, column) in first.schema_ref().fields().iter().zip(first.columns()) {
            let (values, other) = (column.to_data(), second.and_then(|second| second.column_by_name(field.name())));
            let rounded = other.map(|other| readings::rounded(&values, &other.to_data()));
            let old = self.footer.calendar.map(|calendar| calendar.old_values(&values, other.is_some()));
            for (rows, reason, message) in [(rounded, "too_precise", TOO_FINE), (old, "ambiguous_date", JULIAN)] {
                let rows = rows.unwrap_or_default();
                if field.data_type().is_nested() && !rows.is_empty() {
                    return Err(Error::data(format!("{}, within column `{}`: {message}", self.file, field.name())));
                }
                found.extend(rows.into_iter().map(|row| (row, Rejection::new(reason, message).column(field.name()))));
            }
        }
        Ok(found)
    }
}

/// How many rows of the group's average size make a batch.
fn batch_rows(file: &InputFile, footer: &Footer, group: &RowGroup, leaves: &[usize]) -> Result<usize> {
    let metadata = footer.metadata.metadata().row_group(group.index);
    let decoded_bytes = leaves.iter().map(|&leaf| metadata.column(leaf)).map(|chunk| {
        let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
        chunk.uncompressed_size().max(text).max(chunk.num_values().saturating_mul(4)).unsigned_abs()
    });
    let row_bytes = decoded_bytes.fold(0, u64::saturating_add) / metadata.num_rows().unsigned_abs();
    if row_bytes > RECORD_BYTES as u64 {
        return Err(limits::record_too_large(file.location(), group.rows.start.unsigned_abs())
            .with_help("leave its largest columns out of a declared `schema`"));
    }
    Ok((BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS) as usize)
}

/// Stretches of a file, each with its offset, in order.
#[derive(Clone)]
struct Fetched(Arc<[(u64, Bytes)]>);

impl Fetched {
    async fn fetch(file: &InputFile, mut chunks: Vec<Range<u64>>) -> Result<Self> {
        chunks.sort_by_key(|chunk| chunk.start);
        chunks.dedup_by(|next, last| {
            let has_room = next.start <= last.end + GAP_BYTES && last.end - last.start < FETCH_BYTES;
            let joins = has_room || next.start < last.end;
            if joins {
                last.end = last.end.max(next.end);
            }
            joins
        });
        let fetch =
            |range: Range<u64>| async move { file.get_range(range.clone()).await.map(|bytes| (range.start, bytes)) };
        let stretches: Vec<_> = stream::iter(chunks).map(fetch).buffered(FETCHES_AT_ONCE).try_collect().await?;
        Ok(Self(stretches.into()))
    }

    /// At least `length` bytes from an offset.
    fn starting_at(&self, offset: u64, length: usize) -> Result<Bytes, ParquetError> {
        let stretch = self.0[..self.0.partition_point(|(start, _)| *start <= offset)].last();
        let rest = stretch.and_then(|(start, bytes)| {
            let skipped = usize::try_from(offset - start).ok()?;
            (bytes.len().checked_sub(skipped)? >= length).then(|| bytes.slice(skipped..))
        });
        rest.ok_or_else(|| ParquetError::EOF("a page lies outside its column".to_owned()))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(start, bytes)| start + bytes.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.starting_at(start, 0).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.starting_at(start, length).map(|rest| rest.slice(..length))
    }
}
