//! A file's footer, checked against the file's size before anything trusts it.

use std::ops::Range;
use std::sync::Arc;

use fanfold::arrow::datatypes::Fields;
use fanfold::{Error, Result};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::{damaged, guard, int96};
use crate::input::InputFile;
use crate::limits::{self, COLUMNS};

/// The first read from a file's end, which holds most footers whole.
const TAIL_BYTES: u64 = 64 << 10;
const FOOTER_BYTES: u64 = 64 << 20;

/// Arrow cannot store a schema that is much deeper.
const NESTING: usize = 48;

/// A footer is followed by its length and the format's mark.
const TRAILER_BYTES: u64 = 8;

pub(super) struct Footer {
    pub(super) metadata: ArrowReaderMetadata,
    /// The same with INT96 timestamps in nanoseconds, if there are any.
    pub(super) in_nanoseconds: Option<ArrowReaderMetadata>,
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
        self.metadata.schema().fields()
    }

    /// Those that have rows.
    pub(super) fn row_groups(&self) -> &[RowGroup] {
        &self.row_groups
    }

    fn decode(file: &InputFile, bytes: &[u8], data_end: u64) -> Result<Self> {
        let failed = |cause| damaged(file, cause);
        let parquet = Arc::new(ParquetMetaDataReader::decode_metadata(bytes).map_err(failed)?);
        let leaves = parquet.file_metadata().schema_descr().columns();
        if leaves.len() > COLUMNS {
            return Err(limits::too_many_columns(file.location()));
        }
        if leaves.iter().any(|leaf| leaf.path().parts().len() > NESTING) {
            return Err(Error::data(format!("a column of {file} passes the nesting limit of {NESTING} levels"))
                .with_help("save it with less nesting"));
        }
        let row_groups = locate_row_groups(&parquet, data_end).map_err(|why| damaged(file, why))?;
        let native = ArrowReaderMetadata::try_new(parquet.clone(), ArrowReaderOptions::new()).map_err(failed)?;
        Ok(match int96::schema_in_microseconds(&native) {
            None => Self { metadata: native, in_nanoseconds: None, row_groups },
            Some(schema) => {
                let metadata = ArrowReaderMetadata::try_new(parquet, ArrowReaderOptions::new().with_schema(schema));
                Self { metadata: metadata.map_err(failed)?, in_nanoseconds: Some(native), row_groups }
            }
        })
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
    // Some old writers left the total at zero.
    if [0, next_row - 1].contains(&parquet.file_metadata().num_rows()) { Ok(groups) } else { Err(MISCOUNTED) }
}

fn chunk_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    Some(start..start.checked_add(u64::try_from(chunk.compressed_size()).ok()?)?)
        .filter(|_| chunk.file_path().is_none())
}
