//! Footers in which early writers bent the format, in ways that leave no doubt about the rows.

use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader};

/// The most that a dictionary page's header takes.
const DICTIONARY_HEADER_BYTES: i64 = 100;

/// Decodes a footer that starts at `data_end`, and puts such mistakes right.
pub(super) fn decode_footer(bytes: &[u8], data_end: u64) -> Result<ParquetMetaData> {
    let metadata = ParquetMetaDataReader::decode_metadata(bytes)?;
    let file = metadata.file_metadata();
    let chunks = || metadata.row_groups().iter().flat_map(|group| group.columns());
    let omits_headers = omits_dictionary_headers(file.created_by());
    if file.num_rows() != 0 && !omits_headers && chunks().all(|chunk| chunk.dictionary_page_offset() != Some(0)) {
        return Ok(metadata);
    }

    let mut starts: Vec<i64> = chunks().map(start_of).chain([data_end.cast_signed()]).collect();
    starts.sort_unstable();
    let corrected = |chunk: &ColumnChunkMetaData| {
        let (start, size) = (start_of(chunk), chunk.compressed_size());
        let room = starts.get(starts.partition_point(|&other| other <= start)).map(|next| next.saturating_sub(start));
        let has_header =
            |room: &i64| omits_headers && (0..=DICTIONARY_HEADER_BYTES).contains(&room.saturating_sub(size));
        let builder = chunk.clone().into_builder().set_total_compressed_size(room.filter(has_header).unwrap_or(size));
        builder.set_dictionary_page_offset(chunk.dictionary_page_offset().filter(|&offset| offset != 0)).build()
    };
    let mut groups = Vec::new();
    for group in metadata.row_groups() {
        let chunks = group.columns().iter().map(corrected).collect::<Result<_>>()?;
        groups.push(group.clone().into_builder().set_column_metadata(chunks).build()?);
    }
    let counted = || groups.iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    let file = FileMetaData::new(
        file.version(),
        if file.num_rows() == 0 { counted() } else { file.num_rows() },
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups))
}

/// A dictionary offset of 0 stands for none.
fn start_of(chunk: &ColumnChunkMetaData) -> i64 {
    chunk.dictionary_page_offset().filter(|&offset| offset != 0).unwrap_or(chunk.data_page_offset())
}

/// Before version 1.2.9, parquet-mr left the dictionary page's header out of a column's size.
fn omits_dictionary_headers(created_by: Option<&str>) -> bool {
    let Some(rest) = created_by.and_then(|writer| writer.strip_prefix("parquet-mr")) else { return false };
    let version = rest.split(|character: char| !character.is_ascii_digit()).filter_map(|part| part.parse::<u32>().ok());
    version.take(3).lt([1, 2, 9])
}
