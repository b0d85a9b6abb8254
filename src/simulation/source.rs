//! The model source: one row for each task, which names the process that read it.

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use async_trait::async_trait;

use super::world::Row;
use crate::Result;
use crate::runtime::Collector;
use crate::source::{Discovery, Source, SourceInput, Split};

static SCHEMA: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("row", DataType::UInt64, false)])));

pub(super) fn batch_of((process, task): Row) -> RecordBatch {
    RecordBatch::try_new(SCHEMA.clone(), vec![Arc::new(UInt64Array::from(vec![(process * 10 + task) as u64]))]).unwrap()
}

pub(super) fn row_of(batch: &RecordBatch) -> Row {
    let value = batch.column(0).as_primitive::<UInt64Type>().value(0) as usize;
    (value / 10, value % 10)
}

pub(super) struct ModelSource {
    pub(super) process: usize,
    pub(super) tasks: usize,
    /// The file that it claims to read, for the ledger to remember.
    pub(super) file: Option<String>,
}

#[async_trait]
impl Source for ModelSource {
    async fn discover(&self) -> Result<Discovery> {
        let discovery = Discovery::new(SCHEMA.clone());
        Ok(match &self.file {
            // Each process finds the file touched.
            Some(file) => discovery.with_inputs(vec![SourceInput::new(file, 1, self.process.to_string())]),
            None => discovery,
        })
    }

    async fn splits(&self, _: &Discovery, _: usize) -> Result<Vec<Split>> {
        (0..self.tasks).map(|task| Split::new(&task, 1)).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        out.emit(batch_of((self.process, split.decode()?))).await
    }

    async fn fingerprint(&self, _: &SourceInput, _: u64) -> Result<u128> {
        Ok(1)
    }
}
