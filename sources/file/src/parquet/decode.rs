//! Fetches the wanted columns of one row group, and decodes them batch by batch.

use std::ops::Range;
use std::sync::Arc;

use fanfold::arrow::array::{RecordBatch, make_array};
use fanfold::arrow::datatypes::Schema;
use fanfold::runtime::Rejection;
use fanfold::{Error, Result};
use fanfold_formats::limits::{self, RECORD_BYTES};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::fetch::Fetched;
use super::footer::{Footer, RowGroup};
use super::{damaged, guard, readings};
use crate::columnar::fit::Decoded;
use crate::input::InputFile;

pub(super) const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: u64 = 8 << 20;

/// For a batch in which every value is the longest of its dictionary.
const WORST_BATCH_BYTES: u64 = 16 << 20;

const TOO_FINE: &str = "an INT96 timestamp is finer than a microsecond; save the file with 64-bit timestamps";
const JULIAN: &str =
    "a date this old is in Spark's legacy calendar; save the file with Spark's rebase modes set to CORRECTED";

pub(super) struct Decoder<'a> {
    file: &'a InputFile,
    footer: &'a Footer,
    fetched: Fetched,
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
        let longest =
            guard(file, || Ok(longest_entries(&fetched, footer.metadata.metadata().row_group(group.index), &leaves)))?;
        let batch_rows = batch_rows.min((WORST_BATCH_BYTES / longest.max(1)).max(1) as usize);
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
        Ok(Self { file, footer, fetched, reader, second, rows: group.rows.clone() })
    }

    pub(super) fn next(&mut self) -> Result<Option<Decoded>> {
        let (file, footer) = (self.file, self.footer);
        let miscounted = || damaged(file, "a row group does not have as many rows as the footer says");
        let failed = |cause| self.fetched.failure().unwrap_or_else(|| footer.undecodable(file, cause));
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
    Ok((BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS as u64) as usize)
}

/// The sum of the longest entries of the dictionaries whose columns do not say how much they decode to.
fn longest_entries(fetched: &Fetched, group: &RowGroupMetaData, leaves: &[usize]) -> u64 {
    let longest = |chunk: &ColumnChunkMetaData| {
        let mut pages =
            SerializedPageReader::new(Arc::new(fetched.clone()), chunk, group.num_rows() as usize, None).ok()?;
        let Page::DictionaryPage { buf, .. } = pages.get_next_page().ok()?? else { return None };
        let (mut rest, mut longest) = (&buf[..], 0);
        while let Some((length, after)) = rest.split_first_chunk() {
            let length = u32::from_le_bytes(*length);
            (rest, longest) = (after.get(length as usize..)?, longest.max(length));
        }
        Some(
            u64::from(longest)
                .saturating_mul(chunk.num_values().unsigned_abs().div_ceil(group.num_rows().unsigned_abs())),
        )
    };
    let is_open = |chunk: &&ColumnChunkMetaData| {
        chunk.column_type() == Type::BYTE_ARRAY
            && chunk.unencoded_byte_array_data_bytes().is_none()
            && chunk
                .encodings()
                .any(|encoding| matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY))
    };
    leaves.iter().map(|&leaf| group.column(leaf)).filter(is_open).filter_map(longest).fold(0, u64::saturating_add)
}
