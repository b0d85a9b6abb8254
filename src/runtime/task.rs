//! A task's description and its result: plain values that can cross between processes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::exchange::{ExchangeHandle, ExchangeId};
use super::pass::Traces;
use super::reject_share::RejectShare;
use super::{Briefing, Counters, Rejection};
use crate::dag::Node;
use crate::output::{Receipt, Replaced, merge_replaced};
use crate::source::Split;
use crate::state::{StateChanges, merge_changes};
use crate::{Error, Result};

/// How many rejected rows an error shows.
const SAMPLES: usize = 5;

/// One attempt at one partition of a stage.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct TaskSpec {
    pub(super) stage: usize,
    pub(super) index: usize,
    /// From 1.
    pub(super) attempt: u32,
    pub(super) splits: Vec<Split>,
    /// For each input of the stage's root, what the accepted producers left.
    pub(super) inputs: Vec<Arc<Vec<ExchangeHandle>>>,
    /// The highest event time among the rows that reach any task of the root, if it is keyed.
    pub(super) latest_event: Option<i64>,
    pub(super) memory: usize,
}

/// What a successful attempt made, or the sum of several.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct TaskResult {
    pub(super) receipts: Vec<Receipt>,
    pub(super) exchanges: Vec<(ExchangeId, ExchangeHandle)>,
    pub(super) counters: Counters,
    /// The first rejected rows of each node.
    samples: BTreeMap<usize, Vec<Rejection>>,
    /// The source's node, the input's location, and a part of its fingerprint.
    pub(super) fingerprints: Vec<(usize, String, u128)>,
    pub(super) changes: StateChanges,
    /// For each keyed node, the highest event time that was sent to it.
    pub(super) latest_events: BTreeMap<usize, i64>,
    pub(super) replaced: Replaced,
    pub(super) traces: Traces,
}

impl TaskResult {
    pub(super) fn merge(&mut self, other: Self) {
        self.receipts.extend(other.receipts);
        self.exchanges.extend(other.exchanges);
        self.counters.merge(&other.counters);
        self.fingerprints.extend(other.fingerprints);
        merge_changes(&mut self.changes, other.changes);
        self.traces.merge(other.traces);
        merge_replaced(&mut self.replaced, other.replaced);
        for (node, time) in other.latest_events {
            self.add_event(node, time);
        }
        for (node, samples) in other.samples {
            self.add_samples(node, &samples);
        }
    }

    pub(super) fn add_event(&mut self, node: usize, time: i64) {
        self.latest_events.entry(node).and_modify(|latest| *latest = time.max(*latest)).or_insert(time);
    }

    pub(super) fn add_samples(&mut self, node: usize, rejections: &[Rejection]) {
        let samples = self.samples.entry(node).or_default();
        samples.extend(rejections.iter().take(SAMPLES - samples.len()).cloned());
    }

    /// Fails if a node has rejected more than it may.
    pub(super) fn check_rejected(&self, index: usize, node: &Node, briefing: &Briefing) -> Result<()> {
        let Some(limit) = node.max_rejected else { return Ok(()) };
        let share = RejectShare::to_judge(limit, &node.name, &self.counters, briefing);
        let Some(RejectShare { rejected, judged }) =
            share.filter(|share| limit.is_passed(share.rejected, share.judged))
        else {
            return Ok(());
        };
        let samples: String = self.samples.get(&index).into_iter().flatten().map(|row| format!("\n  {row}")).collect();
        // Those of earlier epochs are in the quarantine.
        let lead = if samples.is_empty() { "" } else { "; the first were:" };
        Err(Error::data(format!("it rejected {rejected} of {judged} rows, and max_rejected is {limit}{lead}{samples}"))
            .with_help("mend the input, or raise `max_rejected`")
            .at(node.place()))
    }
}
