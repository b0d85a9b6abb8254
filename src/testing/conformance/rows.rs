//! The rows that the kit writes, and what each mode makes of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::output::{Deleted, Mode};
use crate::{Error, Result};

pub(super) type Row = (i64, String);

pub(super) fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, false), Field::new("label", DataType::Utf8, false)]))
}

pub(super) fn batch(rows: &[Row]) -> Result<RecordBatch> {
    let ids = Int64Array::from_iter_values(rows.iter().map(|(id, _)| *id));
    let labels = StringArray::from_iter_values(rows.iter().map(|(_, label)| label));
    Ok(RecordBatch::try_new(schema(), vec![Arc::new(ids), Arc::new(labels)])?)
}

/// One task's rows for one output. An id's digits tell its run, output and task. Each run shares one label with the
/// next, and in an upsert one id with all the others, so that every mode has rows to keep and rows to replace.
pub(super) fn of_task(run: i64, output: usize, task: usize, mode: Mode) -> Vec<Row> {
    let place = (output * 100 + task * 10) as i64;
    let first = run * 1000 + place;
    let shared = if matches!(mode, Mode::Upsert | Mode::Mirror) { place } else { first };
    vec![(shared, label(run)), (first + 1, label(run)), (first + 2, label(run + 1))]
}

pub(super) fn label(number: i64) -> String {
    format!("p{number}")
}

/// Changes `rows` as publishing `new` should, and gives those that it deletes. An update is no deletion.
pub(super) fn publish(rows: &mut Vec<Row>, new: &[Row], mode: Mode) -> Vec<Row> {
    let gone = rows.extract_if(.., |(old_id, old_label)| match mode {
        Mode::Append => false,
        Mode::Replace | Mode::Mirror => true,
        Mode::ReplacePartitions => new.iter().any(|(_, label)| label == old_label),
        Mode::Upsert => new.iter().any(|(id, _)| id == old_id),
    });
    let is_updated = |id: &i64| matches!(mode, Mode::Upsert | Mode::Mirror) && new.iter().any(|(new, _)| new == id);
    let deleted = gone.filter(|(id, _)| !is_updated(id)).collect();
    rows.extend_from_slice(new);
    deleted
}

/// Compares what a plan said that it deletes with the rows that went. A plan that gives no count passes.
pub(super) fn compare_deleted(said: Deleted, gone: &[Row], mode: Mode) -> Result<()> {
    let (rows, labels) = (gone.len() as u64, gone.iter().map(|(_, label)| label).collect::<BTreeSet<_>>().len() as u64);
    let is_right = said.is_nothing() == gone.is_empty()
        && said.rows.is_none_or(|said| said == rows)
        && (mode != Mode::ReplacePartitions || said.partitions.is_none_or(|said| said == labels));
    if is_right || said == Deleted::new() {
        return Ok(());
    }
    Err(Error::refused(format!("publishing deleted {rows} rows with {labels} labels, but the plan said {said:?}")))
}

/// Compares rows in any order, counting repeats.
pub(super) fn compare(seen: Vec<Row>, expected: &[Row]) -> Result<()> {
    let mut missing = expected.to_vec();
    let mut extra = Vec::new();
    for row in seen {
        match missing.iter().position(|wanted| *wanted == row) {
            Some(index) => drop(missing.remove(index)),
            None => extra.push(row),
        }
    }
    let faults = [("sees rows that it should not", extra), ("misses rows", missing)];
    let faults = faults.iter().filter(|(_, rows)| !rows.is_empty()).map(|(fault, rows)| format!("{fault}: {rows:?}"));
    match faults.collect::<Vec<_>>().join(", and ") {
        faults if faults.is_empty() => Ok(()),
        faults => Err(Error::refused(format!("a reader {faults}"))),
    }
}
