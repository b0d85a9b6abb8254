//! Parquet, with row groups that fit the writer's memory.

mod choice;
mod text;
mod writer;

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::compute::concat_batches;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::{Error, Result};
use parquet::basic::{self, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

pub(super) use self::choice::can_store;
use self::choice::{ENOUGH_ROWS, SAMPLE_ROWS, choose_encodings};
use self::writer::FileWriter;
use super::Encoder;
use crate::encode::{Compression, bytes_in};

/// Encoded, so about a quarter of a million usual rows. More would cost memory and gain readers little.
const ROW_GROUP_BYTES: usize = 8 << 20;
const ROW_GROUP_ROWS: usize = 1 << 20;
/// A wide table's encoders take memory before they hold any row, which must not make every row a group.
const LEAST_ROW_GROUP_ROWS: usize = 1024;
/// A page is copied twice and compressed, and at this size it stays in the processor's cache meanwhile.
const PAGE_BYTES: usize = 128 << 10;
const ZSTD_LEVEL: i32 = 3;

#[derive(Clone)]
pub(super) struct ParquetSettings {
    compression: basic::Compression,
    memory: usize,
    /// The first choice that rested on enough rows, which the writer's later files reuse.
    chosen: Arc<OnceLock<WriterProperties>>,
}

pub(super) struct ParquetEncoder {
    schema: SchemaRef,
    settings: ParquetSettings,
    /// The first rows, which wait until there are enough to choose encodings by.
    sample: Vec<RecordBatch>,
    sample_rows: usize,
    sample_bytes: usize,
    writer: Option<FileWriter>,
}

impl ParquetSettings {
    pub(super) fn new(compression: Compression, memory: usize) -> Self {
        let compression = match compression {
            Compression::None => basic::Compression::UNCOMPRESSED,
            Compression::Snappy => basic::Compression::SNAPPY,
            Compression::Gzip => basic::Compression::GZIP(Default::default()),
            Compression::Zstd => basic::Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL).unwrap_or_default()),
            Compression::Lz4 => basic::Compression::LZ4_RAW,
            Compression::Brotli => basic::Compression::BROTLI(Default::default()),
        };
        Self { compression, memory, chosen: Arc::default() }
    }

    /// A finished row group is copied out before it is freed, so it gets half of the memory.
    fn row_group_bytes(&self) -> usize {
        ROW_GROUP_BYTES.min(self.memory / 2)
    }

    fn properties(&self, schema: &SchemaRef, sample: &[RecordBatch]) -> Result<WriterProperties> {
        if let Some(chosen) = self.chosen.get() {
            return Ok(chosen.clone());
        }
        let sample = concat_batches(schema, sample)?;
        let common = WriterProperties::builder()
            .set_compression(self.compression)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_write_batch_size(4096);
        let properties = choose_encodings(common, &sample)?.build();
        if sample.num_rows() >= ENOUGH_ROWS {
            self.chosen.get_or_init(|| properties.clone());
        }
        Ok(properties)
    }
}

impl ParquetEncoder {
    pub(super) fn new(schema: &SchemaRef, settings: &ParquetSettings) -> Self {
        let (schema, settings) = (schema.clone(), settings.clone());
        Self { schema, settings, sample: Vec::new(), sample_rows: 0, sample_bytes: 0, writer: None }
    }

    fn started(&mut self) -> Result<&mut FileWriter> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            unstarted => {
                let properties = self.settings.properties(&self.schema, &self.sample)?;
                unstarted.insert(FileWriter::new(&self.schema, properties).map_err(failed)?)
            }
        };
        for batch in self.sample.drain(..) {
            writer.write(&batch).map_err(failed)?;
        }
        Ok(writer)
    }
}

impl Encoder for ParquetEncoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let limit = self.settings.row_group_bytes();
        self.sample.push(batch.clone());
        if self.writer.is_none() {
            self.sample_rows += batch.num_rows();
            self.sample_bytes += bytes_in(batch);
            if self.sample_rows < SAMPLE_ROWS && self.sample_bytes < limit / 2 {
                return Ok(());
            }
        }
        let memory = self.settings.memory;
        let writer = self.started()?;
        let is_over_budget = writer.open_rows() >= LEAST_ROW_GROUP_ROWS && writer.memory() >= memory;
        if writer.open_bytes() >= limit || writer.open_rows() >= ROW_GROUP_ROWS || is_over_budget {
            writer.end_row_group().map_err(failed)?;
        }
        Ok(())
    }

    fn size(&self) -> u64 {
        self.writer.as_ref().map_or(self.sample_bytes, |writer| writer.written_bytes() + writer.open_bytes()) as u64
    }

    fn settle(&mut self) -> Result<()> {
        self.started()?.end_row_group().map_err(failed)
    }

    fn take(&mut self) -> Vec<Bytes> {
        self.writer.as_mut().map(|writer| writer.output().take_full()).unwrap_or_default()
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<Bytes>> {
        let writer = self.started()?;
        writer.finish().map_err(failed)?;
        Ok(writer.output().take_all())
    }
}

fn failed(cause: ParquetError) -> Error {
    Error::data("cannot encode rows as Parquet").because(cause)
}
