//! Reads and verifies every record that the journal still keeps.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::records::{FIRST_SEQUENCE, Floor, Key, PublishedCommit};
use super::{Abandoned, Begin, Commit, Journal, Kind, Mark, Verdict, floor_of};
use crate::{Error, ErrorKind, Place, Result};

/// How often the records are read again when another process changes them meanwhile.
const READINGS: usize = 8;

#[derive(Debug)]
pub(crate) struct History {
    pub(super) floor: u64,
    /// The runs from the floor on, and the latest commit.
    pub(crate) runs: BTreeMap<u64, RunRecords>,
}

#[derive(Debug, Clone)]
pub(crate) struct RunRecords {
    pub(crate) sequence: u64,
    pub(crate) begin: Begin,
    pub(crate) outcome: Option<Verdict>,
    pub(crate) abandoned: Vec<Abandoned>,
    pub(crate) published: bool,
    pub(crate) published_at: Option<SystemTime>,
    pub(crate) done: bool,
}

impl RunRecords {
    pub(crate) fn begun(sequence: u64, begin: Begin) -> Self {
        Self {
            sequence,
            begin,
            outcome: None,
            abandoned: Vec::new(),
            published: false,
            published_at: None,
            done: false,
        }
    }

    /// The number of the run after it.
    pub(crate) fn next(&self) -> u64 {
        self.begin.next.unwrap_or(self.sequence + 1)
    }

    pub(crate) fn commit(&self) -> Option<&Commit> {
        match &self.outcome {
            Some(Verdict::Commit(commit)) => Some(commit),
            _ => None,
        }
    }

    /// Whether the run has yet to be undone or published, and so blocks the next.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.outcome.is_none() || (self.commit().is_some() && !self.published)
    }

    pub(crate) fn has_abandoned(&self, output: &str) -> bool {
        self.abandoned.iter().any(|group| group.outputs.iter().any(|name| name == output))
    }
}

impl History {
    pub(crate) fn has_unfinished_run(&self) -> bool {
        self.runs.values().any(RunRecords::is_unfinished)
    }

    pub(crate) fn next_sequence(&self) -> u64 {
        self.runs.values().next_back().map_or(self.floor, |last| self.floor.max(last.next()))
    }

    pub(crate) fn is_below_floor(&self, sequence: u64) -> bool {
        sequence < self.floor
    }

    pub(crate) fn latest_commit(&self) -> Option<&RunRecords> {
        self.runs.values().rev().find(|run| run.commit().is_some())
    }
}

impl Journal {
    /// Refuses a journal with a record that is missing, cut short, altered or too new.
    pub(crate) async fn history(&self) -> Result<History> {
        let mut keys = self.list().await?;
        for _ in 0..READINGS {
            let history = self.read_history(&keys).await;
            let before = std::mem::replace(&mut keys, self.list().await?);
            match history {
                // Under a floor that moved, what was read may be a stale driver's.
                Ok(history) if history.floor == floor_of(&keys) => return Ok(history),
                Err(error) if error.kind() != ErrorKind::Damaged || before == keys => return Err(error),
                _ => {}
            }
        }
        Err(Error::new(ErrorKind::Busy, "another process keeps changing it").at(Place::Journal))
    }

    async fn read_history(&self, keys: &[Key]) -> Result<History> {
        let floor = floor_of(keys);
        let is_pruned = floor > FIRST_SEQUENCE;
        let Floor { keeps } = if is_pruned { self.require(Kind::Floor.at(floor)).await? } else { Floor::default() };
        let of_runs = || keys.iter().filter(|key| !matches!(key.kind, Kind::Identity | Kind::Floor));
        // Pruning always leaves the run at the floor.
        let last = of_runs().map(|key| key.sequence).max().unwrap_or(0).max(if is_pruned { floor } else { 0 });
        let read = |sequence| {
            let kinds = of_runs().filter(|key| key.sequence == sequence).map(|key| key.kind).collect();
            self.read_run(sequence, kinds, sequence < last)
        };
        let begun = of_runs().filter(|key| key.kind == Kind::Begin && key.sequence >= floor);
        let reads = Vec::from_iter(begun.map(|key| read(key.sequence)));
        let mut runs: Vec<RunRecords> = stream::iter(reads).buffered(self.at_once()).try_collect().await?;
        let mut expected = floor;
        for run in &runs {
            expected = if run.sequence == expected { run.next() } else { break };
        }
        if expected <= last {
            return Err(self.missing(Kind::Begin.at(expected)));
        }
        // A slow driver's floor may name a commit that a later one has superseded, and that is gone.
        if let Some(kept) = keeps.filter(|_| runs.iter().all(|run| run.commit().is_none())) {
            runs.push(read(kept).await?);
        }
        Ok(History { floor, runs: runs.into_iter().map(|run| (run.sequence, run)).collect() })
    }

    async fn read_run(&self, sequence: u64, kinds: Vec<Kind>, has_successor: bool) -> Result<RunRecords> {
        let mut run = RunRecords::begun(sequence, self.require(Kind::Begin.at(sequence)).await?);
        if kinds.contains(&Kind::Published) {
            let PublishedCommit { state, rows, deleted, marked_cells, counters } =
                self.require(Kind::Outcome.at(sequence)).await?;
            run.outcome = Some(Verdict::Commit(Commit {
                plans: Vec::new(),
                state,
                rows,
                deleted,
                marked_cells,
                counters,
                provenance: None,
            }));
        } else if has_successor || kinds.iter().any(|kind| *kind != Kind::Begin) {
            run.outcome = Some(self.require(Kind::Outcome.at(sequence)).await?);
        }
        for kind in kinds {
            match kind {
                Kind::Abandoned(_) => run.abandoned.push(self.require(kind.at(sequence)).await?),
                Kind::Published => {
                    let Mark { time } = self.require(kind.at(sequence)).await?;
                    (run.published, run.published_at) = (true, Some(time.into()));
                }
                Kind::Done => run.done = self.require::<Mark>(kind.at(sequence)).await.map(|_| true)?,
                _ => {}
            }
        }
        if run.is_unfinished() && (run.done || has_successor) {
            return Err(self.missing(Kind::Published.at(sequence)));
        }
        Ok(run)
    }

    async fn require<T: DeserializeOwned>(&self, key: Key) -> Result<T> {
        self.read(key).await?.ok_or_else(|| self.missing(key))
    }
}
