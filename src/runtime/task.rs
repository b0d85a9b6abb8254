//! A task's description and its result: plain values that can cross between processes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::exchange::{ExchangeHandle, ExchangeId};
use super::pass::Traces;
use super::reject_share::check_rejected;
use super::{Counters, RejectLog, TaskConfig};
use crate::Result;
use crate::dag::Dag;
use crate::output::{Receipt, Replaced, merge_replaced};
use crate::source::Split;
use crate::table::{StateChanges, merge_changes};

/// One attempt at one partition of a stage.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct TaskSpec {
    pub(super) stage: usize,
    pub(super) index: usize,
    /// From 1.
    pub(super) attempt: u32,
    pub(super) splits: Vec<Split>,
    /// For each exchange that the stage reads, what the accepted producers left.
    pub(super) inputs: Vec<(ExchangeId, Arc<Vec<ExchangeHandle>>)>,
    /// By output, the receipts that its judges must see.
    #[serde(skip)]
    pub(super) staged: Arc<BTreeMap<String, Vec<Receipt>>>,
    /// The highest event time among the rows that reach any task of the root, if it is keyed.
    pub(super) latest_event: Option<i64>,
    pub(super) memory: usize,
}

impl TaskSpec {
    pub(super) fn handles(&self, exchange: ExchangeId) -> &[ExchangeHandle] {
        self.inputs.iter().find(|(id, _)| *id == exchange).map_or(&[], |(_, handles)| handles)
    }
}

/// What a successful attempt made, or the sum of several.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct TaskResult {
    pub(super) receipts: Vec<Receipt>,
    pub(super) exchanges: Vec<(ExchangeId, ExchangeHandle)>,
    pub(super) counters: Counters,
    pub(super) rejects: RejectLog,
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
        self.rejects.merge(other.rejects);
    }

    pub(super) fn add_event(&mut self, node: usize, time: i64) {
        self.latest_events.entry(node).and_modify(|latest| *latest = time.max(*latest)).or_insert(time);
    }

    /// Fails if a node has rejected more than it may.
    pub(super) fn check_rejected(&self, dag: &Dag, node: usize, task_config: &TaskConfig) -> Result<()> {
        check_rejected(dag, node, (&self.counters, &self.rejects), task_config)
    }
}
