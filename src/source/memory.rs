//! A source of batches that the program already holds.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

use super::{Discovery, Source, Split};
use crate::Result;
use crate::collector::Collector;

/// A source of batches that the program already holds. Each batch is a split.
#[derive(Debug, Clone)]
pub struct MemorySource {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl MemorySource {
    /// A source of batches that all have this schema.
    pub fn new(schema: SchemaRef, batches: impl IntoIterator<Item = RecordBatch>) -> Self {
        Self { schema, batches: batches.into_iter().collect() }
    }
}

impl From<RecordBatch> for MemorySource {
    fn from(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), [batch])
    }
}

#[async_trait]
impl Source for MemorySource {
    fn declared_schema(&self) -> Option<SchemaRef> {
        Some(self.schema.clone())
    }

    async fn discover(&self) -> Result<Discovery> {
        Ok(Discovery::new(self.schema.clone()))
    }

    async fn splits(&self, _: &Discovery, _: usize) -> Result<Vec<Split>> {
        self.batches.iter().enumerate().map(|(index, batch)| Split::new(&index, batch.num_rows() as u64)).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        match self.batches.get(split.decode::<usize>()?) {
            Some(batch) => out.emit(batch.clone()).await.map(|()| out.advance(split.size())),
            None => Err(crate::Error::invalid("the split belongs to another source")),
        }
    }
}
