//! A function that takes a batch at a time.

use fanfold::Result;
use fanfold::arrow::array::{ArrayRef, RecordBatch};
use fanfold::arrow::compute::{concat_batches, sort};
use fanfold::arrow::datatypes::{Schema, SchemaRef};
use fanfold::runtime::{Collector, Rejection, Rows};
use fanfold_formats::names::is_unnamed_index;

use super::{Mapper, REASON};
use crate::conform::conform;

/// A batch for which the function raises is halved until the rows at fault stand alone.
pub(super) async fn map(mapper: &mut dyn Mapper, rows: Rows, schema: &SchemaRef, out: &Collector) -> Result<()> {
    let mut waiting = vec![rows];
    while let Some(rows) = waiting.pop() {
        match mapper.map_batch(rows.batch().clone()).await? {
            Ok(returned) => emit(&rows, &returned, schema, out).await?,
            Err(message) if rows.len() == 1 => {
                out.reject_rows(&rows, vec![(0, Rejection::new(REASON, message))]).await?
            }
            Err(_) => waiting.extend([rows.slice(rows.len() / 2, rows.len()), rows.slice(0, rows.len() / 2)]),
        }
    }
    Ok(())
}

async fn emit(given: &Rows, returned: &[RecordBatch], schema: &SchemaRef, out: &Collector) -> Result<()> {
    let returned = returned.iter().filter(|batch| batch.num_rows() > 0).map(|batch| {
        conform(
            &batch.project(&meant_columns(batch, given.batch().schema_ref(), schema))?,
            schema,
            "the function returned",
        )
    });
    let batch = concat_batches(schema, &returned.collect::<Result<Vec<_>>>()?)?;
    if batch.num_rows() < given.len() {
        out.count("dropped", (given.len() - batch.num_rows()) as u64);
    }
    if batch.num_rows() == given.len() && !is_reordered(given.batch(), &batch) {
        out.emit(given.with_batch(batch)?).await
    } else {
        out.emit(batch).await
    }
}

/// `schema` may leave the input's own columns behind.
fn meant_columns(batch: &RecordBatch, input: &Schema, output: &Schema) -> Vec<usize> {
    let is_meant = |name: &str| {
        output.column_with_name(name).is_some() || !(input.column_with_name(name).is_some() || is_unnamed_index(name))
    };
    (0..batch.num_columns()).filter(|&index| is_meant(batch.schema_ref().field(index).name())).collect()
}

/// Whether a column has the same values in another order, as after a join. Each row would then get another's line.
fn is_reordered(given: &RecordBatch, returned: &RecordBatch) -> bool {
    let is_shuffled = |before: &ArrayRef, after: &ArrayRef| {
        before.data_type() == after.data_type()
            && !before.to_data().ptr_eq(&after.to_data())
            && before != after
            && sort(before, None).ok().zip(sort(after, None).ok()).is_some_and(|(before, after)| before == after)
    };
    let mut columns = given.schema_ref().fields().iter().zip(given.columns());
    columns.any(|(field, before)| returned.column_by_name(field.name()).is_some_and(|after| is_shuffled(before, after)))
}
