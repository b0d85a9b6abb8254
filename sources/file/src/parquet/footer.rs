//! A file's footer, checked against the file's size before anything trusts it.

use std::ops::Range;
use std::sync::Arc;

use fanfold::arrow::datatypes::{Fields, Schema};
use fanfold::{Error, Result};
use fanfold_formats::limits::{self, COLUMNS};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{CompressionCodec, LogicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::calendar::Calendar;
use super::readings::{Reading, fields_of};
use super::writers::decode_footer;
use super::{damaged, guard, unsupported};
use crate::input::InputFile;

/// The first read from a file's end, which holds most footers whole.
const TAIL_BYTES: u64 = 64 << 10;
const FOOTER_BYTES: u64 = 64 << 20;

/// Arrow cannot store a schema that is much deeper.
const NESTING: usize = 48;

/// A footer is followed by its length and the format's mark.
const TRAILER_BYTES: u64 = 8;

/// What follows the footer of a file in which only some columns are encrypted.
const SIGNATURE_BYTES: usize = 28;

pub(super) struct Footer {
    pub(super) metadata: ArrowReaderMetadata,
    /// The same for the [second reading](super::readings), if a column needs one.
    pub(super) second: Option<ArrowReaderMetadata>,
    pub(super) calendar: Option<Calendar>,
    fields: Fields,
    has_encrypted_columns: bool,
    row_groups: Vec<RowGroup>,
}

pub(super) struct RowGroup {
    pub(super) index: usize,
    /// The numbers of its rows in the file, from 1.
    pub(super) rows: Range<i64>,
    pub(super) bytes: Range<u64>,
    /// The bytes of each leaf column.
    pub(super) chunks: Vec<Range<u64>>,
}

impl RowGroup {
    pub(super) fn middle(&self) -> u64 {
        self.bytes.start.midpoint(self.bytes.end)
    }
}

impl Footer {
    pub(super) async fn read(file: &InputFile) -> Result<Self> {
        let size = file.size();
        let tail_start = size.saturating_sub(TAIL_BYTES);
        let tail = file.get_range(tail_start..size).await?;
        let length = match tail.last_chunk() {
            Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes([a, b, c, d])),
            Some([.., b'P', b'A', b'R', b'E']) => {
                return Err(Error::refused(format!("{file} is encrypted")).with_help("save it without encryption"));
            }
            _ => return Err(damaged(file, "it has no footer, so it is truncated or in another format")),
        };
        let end = size - TRAILER_BYTES;
        let start = end.checked_sub(length).ok_or_else(|| damaged(file, "its footer is longer than the file"))?;
        if length > FOOTER_BYTES {
            return Err(Error::data(format!("the footer of {file} passes the limit of {} MiB", FOOTER_BYTES >> 20))
                .with_help("save it as several files, or with larger row groups"));
        }
        let bytes = match start.checked_sub(tail_start) {
            Some(offset) => tail.slice(offset as usize..(offset + length) as usize),
            None => file.get_range(start..end).await?,
        };
        guard(file, || Self::decode(file, &bytes, start))
    }

    pub(super) fn fields(&self) -> &Fields {
        &self.fields
    }

    /// The names of the columns that hold UUIDs.
    pub(super) fn uuid_columns(&self) -> impl Iterator<Item = &str> {
        let columns = self.metadata.parquet_schema().root_schema().get_fields().iter();
        columns
            .filter(|column| column.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid))
            .map(|column| column.name())
    }

    /// The error for pages that do not decode.
    pub(super) fn undecodable(&self, file: &InputFile, cause: impl std::fmt::Display) -> Error {
        let mut chunks = self.metadata.metadata().row_groups().iter().flat_map(|group| group.columns());
        if self.has_encrypted_columns {
            unsupported(file, "has encrypted columns", "save it without encryption, or leave them out of a `schema`")
        } else if chunks.any(|chunk| chunk.compression_codec() == CompressionCodec::LZO) {
            unsupported(file, "is compressed with LZO", "save it with Snappy or Zstandard")
        } else {
            damaged(file, cause)
        }
    }

    /// Those that have rows.
    pub(super) fn row_groups(&self) -> &[RowGroup] {
        &self.row_groups
    }

    fn decode(file: &InputFile, bytes: &[u8], data_end: u64) -> Result<Self> {
        let failed = |cause| damaged(file, cause);
        let parquet = Arc::new(decode_footer(bytes, data_end).map_err(|cause| undecoded(file, &cause))?);
        let leaves = parquet.file_metadata().schema_descr().columns();
        if leaves.len() > COLUMNS {
            return Err(limits::too_many_columns(file.location()));
        }
        if leaves.iter().any(|leaf| leaf.path().parts().len() > NESTING) {
            return Err(Error::data(format!("a column of {file} passes the nesting limit of {NESTING} levels"))
                .with_help("save it with less nesting"));
        }
        let row_groups = locate_row_groups(&parquet, data_end).map_err(|why| damaged(file, why))?;
        let native = ArrowReaderMetadata::try_new(parquet.clone(), ArrowReaderOptions::new())
            .map_err(|cause| unknown_type(file, &cause))?;
        let [first, second, fields] =
            [Reading::First, Reading::Second, Reading::Joined].map(|of| fields_of(&native, of));
        let reading = |fields: Fields| match fields == *native.schema().fields() {
            true => Ok(native.clone()),
            false => {
                let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
                ArrowReaderMetadata::try_new(parquet.clone(), options).map_err(failed)
            }
        };
        Ok(Self {
            second: (second != first).then(|| reading(second)).transpose()?,
            metadata: reading(first)?,
            calendar: Calendar::of(&parquet),
            fields,
            has_encrypted_columns: is_signed(bytes),
            row_groups,
        })
    }
}

/// A key's value in a footer, which is empty if it has none.
pub(super) fn footer_value<'a>(metadata: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    let pair = metadata.file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == key)?;
    Some(pair.value.as_deref().unwrap_or_default())
}

/// Whether the footer is whole without its last bytes. Every footer ends with a zero, which saves most a second decoding.
fn is_signed(footer: &[u8]) -> bool {
    let unsigned = &footer[..footer.len().saturating_sub(SIGNATURE_BYTES)];
    unsigned.ends_with(&[0]) && ParquetMetaDataReader::decode_metadata(unsigned).is_ok()
}

fn unknown_type(file: &InputFile, cause: &ParquetError) -> Error {
    match cause.to_string().contains("bit width of 128") {
        true => unsupported(file, "has 128-bit integers", "save them as decimal(38,0) or as text"),
        false => unsupported(file, format_args!("has a column of an unknown type ({cause})"), "save it as text"),
    }
}

fn locate_row_groups(parquet: &ParquetMetaData, data_end: u64) -> Result<Vec<RowGroup>, &'static str> {
    const MISCOUNTED: &str = "its row counts do not add up";
    let mut groups = Vec::new();
    let mut next_row = 1_i64;
    for (index, group) in parquet.row_groups().iter().enumerate().filter(|(_, group)| group.num_rows() != 0) {
        let chunks = group.columns().iter().map(|chunk| chunk_range(chunk).filter(|range| range.end <= data_end));
        let chunks = chunks.collect::<Option<Vec<_>>>().ok_or("a column lies outside the file")?;
        let start = chunks.iter().map(|chunk| chunk.start).min().unwrap_or(0);
        let end = chunks.iter().map(|chunk| chunk.end).max().unwrap_or(0);
        let rows = next_row..next_row.checked_add(group.num_rows()).filter(|end| *end > next_row).ok_or(MISCOUNTED)?;
        next_row = rows.end;
        groups.push(RowGroup { index, rows, bytes: start..end, chunks });
    }
    if parquet.file_metadata().num_rows() == next_row - 1 { Ok(groups) } else { Err(MISCOUNTED) }
}

fn chunk_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    Some(start..start.checked_add(u64::try_from(chunk.compressed_size()).ok()?)?)
        .filter(|_| chunk.file_path().is_none())
}

/// Some writers gave a field of their own a number that the format later used for another.
fn undecoded(file: &InputFile, cause: &parquet::errors::ParquetError) -> Error {
    match cause.to_string().contains("Expected list element type") {
        true => super::unsupported(
            file,
            "has a footer in which its writer gave a field another type than the format does",
            "read it and save it again with another program, such as pyarrow",
        ),
        false => damaged(file, cause),
    }
}
