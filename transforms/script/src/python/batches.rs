//! A function that takes a batch at a time.

use fanfold::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use fanfold::arrow::compute::{concat_batches, sort};
use fanfold::arrow::datatypes::{DataType, Float64Type, Schema, SchemaRef};
use fanfold::runtime::{Collector, Rejection, Rows};
use fanfold::{Error, Result};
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
        let batch = batch.project(&meant_columns(batch, given.batch().schema_ref(), schema))?;
        check_nothing_is_assumed(&batch, schema)?;
        conform(&batch, schema, "the function returned")
    });
    let batch = concat_batches(schema, &returned.collect::<Result<Vec<_>>>()?)?;
    if batch.num_rows() < given.len() {
        out.count("dropped", (given.len() - batch.num_rows()) as u64);
    }
    if batch.num_rows() == given.len() && is_in_order(given.batch(), &batch) {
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

/// Refuses the conversions that come back unchanged, and still may not be what was meant.
fn check_nothing_is_assumed(batch: &RecordBatch, schema: &Schema) -> Result<()> {
    for field in schema.fields() {
        let Some(column) = batch.column_by_name(field.name()) else { continue };
        let is_beyond_whole_numbers =
            || column.as_primitive::<Float64Type>().iter().flatten().any(|n| n.abs() >= 2_f64.powi(53));
        let (problem, help) = match (column.data_type(), field.data_type()) {
            _ if column.logical_null_count() == column.len() => continue,
            (DataType::Timestamp(_, None), DataType::Timestamp(_, Some(_))) => ("has no time zone", "give it one"),
            (DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, None)) => {
                ("has a time zone", "declare it timestamptz")
            }
            (DataType::Float64, wanted) if wanted.is_integer() && is_beyond_whole_numbers() => (
                "is a float that is too large to be exact",
                "pandas turns integers with nulls into floats, unless `to_pandas` has `types_mapper=pd.ArrowDtype`",
            ),
            _ => continue,
        };
        return Err(Error::data(format!("the returned column `{}` {problem}", field.name())).with_help(help));
    }
    Ok(())
}

/// Whether a column shows that each row is still in its place, and none that they were moved, as by a join.
fn is_in_order(given: &RecordBatch, returned: &RecordBatch) -> bool {
    let rest = given.num_rows() - 1;
    let columns = given.schema_ref().fields().iter().zip(given.columns());
    let pairs = columns.filter_map(|(field, before)| Some((before, returned.column_by_name(field.name())?)));
    let (kept, changed): (Vec<_>, Vec<_>) =
        pairs.partition(|(before, after)| shares_values(before, after) || before == after);
    let varies = |(column, _): (&ArrayRef, &ArrayRef)| *column.slice(0, rest) != *column.slice(1, rest);
    let is_shuffled = |(before, after): (&ArrayRef, &ArrayRef)| {
        sort(before, None).ok().zip(sort(after, None).ok()).is_some_and(|(before, after)| before == after)
    };
    rest == 0 || (kept.into_iter().any(varies) && !changed.into_iter().any(is_shuffled))
}

/// Spares comparing a column that was passed through, which still lies where it did.
fn shares_values(before: &ArrayRef, after: &ArrayRef) -> bool {
    let start = |column: &ArrayRef| {
        let data = column.to_data();
        data.buffers().first().map(|buffer| (buffer.as_ptr(), data.offset()))
    };
    start(before).is_some_and(|start_before| start(after) == Some(start_before))
}
