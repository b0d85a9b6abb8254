//! Keeps from a quarantine the rejected rows that an earlier run of the same input gave it.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// Rejected rows by the `source` that they name, each as its line or a hash of its record.
pub(crate) type RejectIds = BTreeMap<String, BTreeSet<u64>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SeenRejects {
    /// Of the listed files.
    pub(crate) of_files: RejectIds,
    /// Of anything else, such as a table, a lookup or a total.
    pub(crate) others: BTreeSet<u64>,
    /// Whether a row's line tells it apart, as in a file. It then stays the same row when a query is edited.
    pub(crate) by_line: bool,
}

impl SeenRejects {
    /// Marks the rows that are not seen, and adds them to `new`.
    pub(super) fn admit(&self, batch: &RecordBatch, is_of_lookup: bool, passes: &mut [bool], new: &mut RejectIds) {
        let text = |name| batch.column_by_name(name).and_then(|column| column.as_string_opt::<i32>());
        let lines = batch.column_by_name("line").and_then(|column| column.as_primitive_opt::<Int64Type>());
        let (Some(sources), Some(lines), Some(records)) = (text("source"), lines, text("record")) else {
            return passes.fill(true);
        };
        for (row, passes) in passes.iter_mut().enumerate() {
            let source = if sources.is_valid(row) { sources.value(row) } else { "" };
            let id = match self.by_line && !is_of_lookup && lines.is_valid(row) {
                true => lines.value(row).cast_unsigned(),
                // The top bit keeps a hash apart from every line.
                false => XxHash3_64::oneshot(records.value(row).as_bytes()) | 1 << 63,
            };
            *passes = !self.of_files.get(source).unwrap_or(&self.others).contains(&id);
            if *passes {
                new.entry(source.to_owned()).or_default().insert(id);
            }
        }
    }
}
