//! Window functions that need all of a partition, one partition at a time. DataFusion would hold every partition at once.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::windows::WindowAggExec;
use fanfold::arrow::array::{ArrayRef, RecordBatch};
use fanfold::arrow::compute::{concat, partition};
use fanfold::arrow::datatypes::SchemaRef;
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt, stream};

use super::fragment::{HiddenOperators, Plan};
use super::grouping::in_slices;

#[derive(Debug, Clone)]
pub(super) struct Partitionwise {
    window: Arc<WindowAggExec>,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
}

impl Partitionwise {
    pub(super) fn replacing(node: &Plan, unlisted: &HiddenOperators) -> Option<Self> {
        let window = node.downcast_ref::<WindowAggExec>()?;
        let keys =
            window.window_expr().first().map(|call| call.partition_by().to_vec()).filter(|keys| !keys.is_empty())?;
        unlisted.add(window.input().clone());
        Some(Self { window: Arc::new(window.clone()), keys, schema: node.schema() })
    }

    fn keys(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.keys.iter().map(|key| key.evaluate(batch)?.into_array(batch.num_rows())).collect()
    }

    /// Reads up to the end of some partition. `held` has the start of the next one before and after.
    async fn next(
        &self,
        input: &mut Fuse<SendableRecordBatchStream>,
        held: &mut Vec<RecordBatch>,
    ) -> Result<Option<RecordBatch>> {
        while let Some(batch) = input.try_next().await? {
            let mut keys = self.keys(&batch)?;
            let last = held.last().map(|last| self.keys(&last.slice(last.num_rows() - 1, 1))).transpose()?;
            for (key, last) in keys.iter_mut().zip(last.iter().flatten()) {
                *key = concat(&[last, key])?;
            }
            let start = partition(&keys)?.ranges().last().map_or(0, |range| range.start);
            if start > 0 {
                let start = start - usize::from(last.is_some());
                let mut whole = std::mem::replace(held, vec![batch.slice(start, batch.num_rows() - start)]);
                whole.push(batch.slice(0, start));
                return self.evaluate(whole).map(Some);
            }
            held.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
        }
        (!held.is_empty()).then(|| self.evaluate(std::mem::take(held))).transpose()
    }

    fn evaluate(&self, partitions: Vec<RecordBatch>) -> Result<RecordBatch> {
        let rows = joined(self.window.input().schema(), partitions)?;
        let (ranges, mut columns) = (partition(&self.keys(&rows)?)?.ranges(), rows.columns().to_vec());
        for call in self.window.window_expr() {
            let values = ranges.iter().map(|range| call.evaluate(&rows.slice(range.start, range.len())));
            let values = values.collect::<Result<Vec<_>>>()?;
            columns.push(concat(&Vec::from_iter(values.iter().map(AsRef::as_ref)))?);
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

/// A column at a time, so that the rows are not held twice.
fn joined(schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<RecordBatch> {
    let mut unjoined = Vec::from_iter(batches.into_iter().map(|batch| batch.into_parts().1.into_iter()));
    let columns = schema.fields().iter().map(|_| {
        let parts = Vec::from_iter(unjoined.iter_mut().filter_map(Iterator::next));
        concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
}

impl PartitionStream for Partitionwise {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let own = self.clone();
        let wholes = stream::iter([self.window.input().execute(0, context)]).map_ok(move |input| {
            stream::try_unfold((own.clone(), input.fuse(), Vec::new()), |(own, mut input, mut held)| async {
                Ok::<_, DataFusionError>(own.next(&mut input, &mut held).await?.map(|rows| (rows, (own, input, held))))
            })
        });
        let slices = wholes.try_flatten().map_ok(in_slices);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), slices.try_flatten()))
    }
}
