//! Which vertices and outputs take part in one pass of an incremental run, and what its tasks learn of partitions.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::seen_rejects::{RejectIds, SeenRejects};
use crate::Result;
use crate::dag::{Dag, lineage_of};
use crate::output::PartitionKey;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Pass {
    /// How many passes of the run came before it.
    pub(crate) number: usize,
    /// For each output.
    pub(super) gates: Vec<Gate>,
    /// For each node, whether it runs.
    pub(crate) active: Vec<bool>,
    /// Whether it gives committed files to an output that lacks them.
    pub(crate) catches_up: bool,
}

/// What an output takes of a pass.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Gate {
    Shut,
    /// Every row but those of these nodes, which are made from lookups that the output has had already.
    Open {
        withheld: BTreeSet<usize>,
    },
    /// Every row, and the pass notes the partitions that get some.
    Noted,
    /// The rejected rows that are not among these, which the pass notes.
    Unseen(SeenRejects),
    /// No rows, but the pass finds the partitions that each file feeds.
    Probe,
    /// The rows of these partitions, or of all.
    Rebuild(Option<BTreeSet<PartitionKey>>),
}

impl Pass {
    /// Runs what the gates need, and no more.
    pub(crate) fn new(dag: &Dag, number: usize, gates: Vec<Gate>) -> Result<Self> {
        let mut active = vec![false; dag.nodes.len()];
        for (feed, gate) in dag.feeds.iter().zip(&gates) {
            match gate {
                Gate::Shut => {}
                Gate::Probe => lineage_of(dag, feed)?.iter().for_each(|point| active[point.port.node] = true),
                Gate::Open { .. } | Gate::Noted | Gate::Unseen(_) | Gate::Rebuild(_) => {
                    let admitted = feed.from.iter().filter(|port| gate.admits(port.node));
                    admitted.for_each(|port| active[port.node] = true);
                }
            }
        }
        for (index, node) in dag.nodes.iter().enumerate().rev() {
            for link in &node.inputs {
                active[link.from.node] |= active[index];
            }
        }
        Ok(Self { number, gates, active, catches_up: false })
    }

    /// The only pass of a run that reads all its input.
    pub(crate) fn of_everything(dag: &Dag, gates: Vec<Gate>) -> Self {
        Self { number: 0, gates, active: vec![true; dag.nodes.len()], catches_up: false }
    }

    /// Reads these sources, and passes their rows to nothing.
    pub(crate) fn of_sources(dag: &Dag, sources: &[usize]) -> Self {
        let active = (0..dag.nodes.len()).map(|node| sources.contains(&node)).collect();
        Self { number: 0, gates: vec![Gate::Shut; dag.feeds.len()], active, catches_up: false }
    }
}

impl Gate {
    pub(super) fn admits(&self, node: usize) -> bool {
        match self {
            Self::Shut | Self::Probe => false,
            Self::Open { withheld } => !withheld.contains(&node),
            Self::Noted | Self::Unseen(_) | Self::Rebuild(_) => true,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Traces {
    /// By the output's number.
    pub(crate) outputs: BTreeMap<usize, OutputTrace>,
    /// By node, the wrapping sum of the hashes of the rows of each lookup that lists no files.
    pub(crate) digests: BTreeMap<usize, u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct OutputTrace {
    /// The partitions that each file's rows can fall in, by its location.
    pub(crate) by_input: BTreeMap<String, BTreeSet<PartitionKey>>,
    /// Whether some row did not show its file or its partition.
    pub(crate) has_untraced_rows: bool,
    /// The partitions that got rows.
    pub(crate) written: BTreeSet<PartitionKey>,
    /// The rejected rows that it got.
    pub(crate) rejects: RejectIds,
}

impl Traces {
    pub(crate) fn merge(&mut self, other: Self) {
        for (output, trace) in other.outputs {
            let own = self.outputs.entry(output).or_default();
            own.has_untraced_rows |= trace.has_untraced_rows;
            own.written.extend(trace.written);
            for (source, rows) in trace.rejects {
                own.rejects.entry(source).or_default().extend(rows);
            }
            for (input, keys) in trace.by_input {
                own.by_input.entry(input).or_default().extend(keys);
            }
        }
        other.digests.into_iter().for_each(|(node, digest)| self.add_digest(node, digest));
    }

    pub(super) fn add_digest(&mut self, node: usize, part: u64) {
        let sum = self.digests.entry(node).or_default();
        *sum = sum.wrapping_add(part);
    }
}
