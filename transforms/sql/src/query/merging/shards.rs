//! Rows on disk, sorted into shards by a hash of their keys.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::mem::take;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use datafusion::common::internal_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use fanfold::Error;
use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::buffer::Buffer;
use fanfold::arrow::datatypes::{DataType, Schema};
use fanfold::arrow::ipc::MetadataVersion;
use fanfold::arrow::ipc::reader::StreamDecoder;
use fanfold::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

use crate::errors::external;
use crate::query::feed::lock;

const SHARDS: usize = 256;

pub(super) struct Shards {
    file: File,
    bytes: usize,
    partitioner: BatchPartitioner,
    /// The batches form one IPC stream. It has no dictionaries, so they can be decoded in any order.
    encoder: StreamWriter<Vec<u8>>,
    decoder: StreamDecoder,
    /// For each shard, where its batches are in the file.
    places: Vec<Vec<Range<usize>>>,
}

impl Shards {
    /// A slice of a dictionary or of views would be written with the values of all other slices.
    pub(super) fn can_hold(data_type: &DataType) -> bool {
        use DataType::*;
        match data_type {
            List(item) => Self::can_hold(item.data_type()),
            Struct(fields) => fields.iter().all(|field| Self::can_hold(field.data_type())),
            other => other.is_primitive() || matches!(other, Boolean | Utf8 | Binary),
        }
    }

    pub(super) fn new(schema: &Schema, keys: Vec<Arc<dyn PhysicalExpr>>, folder: &Path) -> Result<Self> {
        let options = IpcWriteOptions::try_new(size_of::<i128>(), false, MetadataVersion::V5)?;
        let mut encoder = StreamWriter::try_new_with_options(Vec::new(), schema, options)?;
        let mut decoder = StreamDecoder::new();
        decoder.decode(&mut Buffer::from_vec(take(encoder.get_mut())))?;
        let partitioner = BatchPartitioner::new_hash_partitioner(keys, SHARDS, Time::new())?;
        let file = tempfile::tempfile_in(folder).map_err(failed)?;
        Ok(Self { file, bytes: 0, partitioner, encoder, decoder, places: vec![Vec::new(); SHARDS] })
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn add(&mut self, rows: RecordBatch) -> Result<()> {
        for share in self.partitioner.partition_iter(rows)? {
            let ((shard, rows), start) = (share?, self.bytes + self.encoder.get_ref().len());
            self.encoder.write(&rows)?;
            self.places[shard].push(start..self.bytes + self.encoder.get_ref().len());
        }
        let encoded = take(self.encoder.get_mut());
        self.bytes += encoded.len();
        self.file.write_all(&encoded).map_err(failed)
    }

    /// The batches of each shard that has any, in the order in which they were added.
    pub(super) fn read(mut self) -> impl Iterator<Item = impl Iterator<Item = Result<RecordBatch>>> {
        let (places, all) = (take(&mut self.places), Arc::new(Mutex::new(self)));
        places.into_iter().filter(|places| !places.is_empty()).map(move |places| {
            let all = all.clone();
            places.into_iter().map(move |place| lock(&all).load(place))
        })
    }

    fn load(&mut self, place: Range<usize>) -> Result<RecordBatch> {
        let mut bytes = vec![0; place.len()];
        self.file.seek(SeekFrom::Start(place.start as u64)).map_err(failed)?;
        self.file.read_exact(&mut bytes).map_err(failed)?;
        let rows = self.decoder.decode(&mut Buffer::from_vec(bytes))?;
        rows.ok_or_else(|| internal_datafusion_err!("a spilled batch is missing"))
    }
}

fn failed(cause: io::Error) -> DataFusionError {
    external(Error::io("the query cannot spill to disk", cause))
}
