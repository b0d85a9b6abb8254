//! A column's finished pages, and what the footer says of them.

use std::collections::VecDeque;
use std::io::{self, Read};

use bytes::{Buf, Bytes};
use parquet::basic::{Compression, Encoding, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::PAGE_BYTES;
use crate::encode::Chunks;

const MOST_HEADER_BYTES: usize = 48;
/// After a large page that shrinks by less than an eighth, as hashes and tokens do, so many are stored as they are.
const UNTRIED_PAGES: usize = 7;

#[derive(Default)]
pub(super) struct Pages {
    /// In the order of the file, where a dictionary comes first.
    stored: VecDeque<StoredPage>,
    size: usize,
    uncompressed_size: usize,
    untried_pages: usize,
}

struct StoredPage {
    /// With its header.
    bytes: Bytes,
    page_type: PageType,
    encoding: Encoding,
    values: u32,
}

impl Pages {
    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn add_data(&mut self, body: &[u8], rows: usize, encoding: Encoding) -> Result<()> {
        let page = self.store(body, |buf| Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        self.stored.push_back(page);
        Ok(())
    }

    pub(super) fn add_dictionary(&mut self, body: &[u8], values: usize) -> Result<()> {
        let (num_values, encoding) = (values as u32, Encoding::PLAIN);
        let page = self.store(body, |buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false })?;
        self.stored.push_front(page);
        Ok(())
    }

    pub(super) fn append_to(
        self,
        group: &mut SerializedRowGroupWriter<'_, Chunks>,
        column: ColumnDescPtr,
        statistics: Option<Statistics>,
    ) -> Result<()> {
        let (mut index, mut counts) = (OffsetIndexBuilder::new(), Vec::<PageEncodingStats>::new());
        let (mut offset, mut rows) = (0, 0);
        for &StoredPage { ref bytes, page_type, encoding, values } in &self.stored {
            match counts.last_mut().filter(|last| (last.page_type, last.encoding) == (page_type, encoding)) {
                Some(last) => last.count += 1,
                None => counts.push(PageEncodingStats { page_type, encoding, count: 1 }),
            }
            if page_type == PageType::DATA_PAGE {
                index.append_row_count(values.into());
                index.append_offset_and_size(offset, bytes.len() as i32);
                rows += u64::from(values);
            }
            offset += bytes.len() as i64;
        }
        let dictionary = self.stored.front().filter(|page| page.page_type == PageType::DICTIONARY_PAGE);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::SNAPPY)
            .set_encodings(counts.iter().map(|count| count.encoding).chain([Encoding::RLE]).collect())
            .set_page_encoding_stats(counts)
            .set_num_values(rows as i64)
            .set_total_compressed_size(self.size as i64)
            .set_total_uncompressed_size(self.uncompressed_size as i64)
            .set_dictionary_page_offset(dictionary.map(|_| 0))
            .set_data_page_offset(dictionary.map_or(0, |page| page.bytes.len() as i64));
        let close = ColumnCloseResult {
            bytes_written: self.size as u64,
            rows_written: rows,
            metadata: statistics.into_iter().fold(metadata, |builder, known| builder.set_statistics(known)).build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: Some(index.build()),
        };
        group.append_column(&self, close)
    }

    fn compress(&mut self, body: &[u8]) -> Result<Vec<u8>> {
        let is_large = body.len() >= PAGE_BYTES / 2;
        if is_large && self.untried_pages > 0 {
            self.untried_pages -= 1;
            return Ok(as_literal(body));
        }
        let compressed = snap::raw::Encoder::new().compress_vec(body)?;
        self.untried_pages = if is_large && compressed.len() > body.len() / 8 * 7 { UNTRIED_PAGES } else { 0 };
        Ok(compressed)
    }

    fn store(&mut self, body: &[u8], page: impl FnOnce(Bytes) -> Page) -> Result<StoredPage> {
        // A page's header holds its sizes in 32 bits.
        i32::try_from(MOST_HEADER_BYTES + snap::raw::max_compress_len(body.len()))?;
        let page = page(self.compress(body)?.into());
        let (page_type, encoding, values) = (page.page_type(), page.encoding(), page.num_values());
        let mut bytes = TrackedWrite::new(Vec::with_capacity(MOST_HEADER_BYTES + page.buffer().len()));
        let sizes = SerializedPageWriter::new(&mut bytes).write_page(CompressedPage::new(page, body.len()))?;
        self.size += sizes.compressed_size;
        self.uncompressed_size += sizes.uncompressed_size;
        Ok(StoredPage { bytes: bytes.into_inner()?.into(), page_type, encoding, values })
    }
}

/// Snappy with no back references: the length as a varint, then a literal whose length takes four bytes.
fn as_literal(body: &[u8]) -> Vec<u8> {
    const LONG_LITERAL: u8 = 63 << 2;
    let (mut stream, mut length) = (Vec::with_capacity(body.len() + 10), body.len());
    while length >= 0x80 {
        stream.push(length as u8 | 0x80);
        length >>= 7;
    }
    stream.extend([length as u8, LONG_LITERAL]);
    stream.extend((body.len() as u32 - 1).to_le_bytes());
    stream.extend_from_slice(body);
    stream
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.size as u64
    }
}

/// How the row group takes the pages, which saves joining them first.
impl ChunkReader for Pages {
    type T = InOrder;

    fn get_read(&self, start: u64) -> Result<InOrder> {
        let mut bytes = InOrder(self.stored.iter().map(|page| page.bytes.clone()).collect());
        io::copy(&mut bytes.by_ref().take(start), &mut io::sink())?;
        Ok(bytes)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let mut bytes = vec![0; length];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

pub(super) struct InOrder(VecDeque<Bytes>);

impl Read for InOrder {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        self.0.pop_front_if(|page| page.is_empty());
        self.0.front_mut().map_or(Ok(0), |page| page.reader().read(to))
    }
}
