//! What a run's tasks and its commit know of the rows that a replay takes out of the quarantines.

use std::collections::{BTreeMap, HashMap};

use twox_hash::XxHash3_128;

use super::Rejection;
use crate::output::Deleted;

#[derive(Debug, Default)]
pub(crate) struct Replay {
    runs: Vec<String>,
    /// The place among those of each row's run, by a hash of its place with and without its record. `None` where rows of
    /// several runs have one place.
    rows: HashMap<u128, Option<usize>>,
    /// By quarantine, how many of its rows are deleted, whether or not they are written again.
    pub(crate) deleted: BTreeMap<String, u64>,
}

impl Replay {
    pub(crate) fn add(&mut self, run: &str, row: &Rejection) {
        if self.runs.last().is_none_or(|last| last != run) {
            self.runs.push(run.to_owned());
        }
        for hash in hashes(row) {
            let known = self.rows.entry(hash).or_insert(Some(self.runs.len() - 1));
            known.take_if(|known| self.runs[*known] != run);
        }
    }

    /// The run that first rejected a row which is rejected again. That run's commit knows how its file was written.
    pub(super) fn run_of(&self, row: &Rejection) -> Option<&str> {
        hashes(row).iter().find_map(|hash| *self.rows.get(hash)?).map(|run| self.runs[run].as_str())
    }

    /// A sink may not have counted what it deletes.
    pub(crate) fn count_deleted(&self, deleted: &mut BTreeMap<String, Deleted>) {
        for (output, rows) in &self.deleted {
            deleted.entry(output.clone()).or_default().rows.get_or_insert(*rows);
        }
    }
}

fn hashes(row: &Rejection) -> [u128; 2] {
    let place = format!("{:?}{:?}", row.source(), row.line());
    [XxHash3_128::oneshot((place.clone() + row.text()).as_bytes()), XxHash3_128::oneshot(place.as_bytes())]
}
