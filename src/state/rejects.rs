//! The rejected rows that each quarantine has got from full runs, in the table `rejects`. A run that reads the same
//! input again, for its other outputs, then appends none of them twice.

use std::collections::BTreeSet;

use bytes::Buf;

use crate::table::{StateChanges, Tables, digest};

const REJECTS: &str = "rejects";

/// The rows of one input that a destination has, each by its line or a hash.
pub(crate) fn noted_rejects(tables: &Tables, destination: &str, input: &str) -> BTreeSet<u64> {
    let mut bytes = tables.get(REJECTS).get(key(destination, input).as_bytes()).cloned().unwrap_or_default();
    std::iter::from_fn(|| bytes.try_get_u64_le().ok()).collect()
}

pub(crate) fn note_rejects(changes: &mut StateChanges, destination: &str, input: &str, rows: &BTreeSet<u64>) {
    let bytes: Vec<u8> = rows.iter().flat_map(|row| row.to_le_bytes()).collect();
    changes.entry(REJECTS.to_owned()).or_default().put(key(destination, input), bytes);
}

fn key(destination: &str, input: &str) -> String {
    format!("{}/{input}", digest(destination.as_bytes()))
}
