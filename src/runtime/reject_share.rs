//! A vertex's `max_rejected`, and the rows on which it is judged.

use std::collections::BTreeMap;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::{Counters, RejectLog, TaskConfig, show_samples};
use crate::counters::{READ, REASONS, REJECTED, ROWS};
use crate::dag::{Dag, RejectLimit};
use crate::names::quoted;
use crate::options::RunKind;
use crate::rows::WHOLE_FILE_REASONS;
use crate::{Error, Result};

/// The limit of a vertex whose rows take the place of an output's.
pub(crate) const DEFAULT_PERCENT: f64 = 50.0;
/// An epoch may hold a single row, of which any percentage is all or nothing.
const FEWEST_JUDGED: u64 = 1000;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct RejectShare {
    pub(crate) rejected: u64,
    pub(crate) judged: u64,
}

/// By vertex, the rows of the latest epochs, where they were too few to judge a percentage on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct PendingRejectCounts(BTreeMap<String, RejectShare>);

/// Fails if a node has rejected more than it may.
pub(super) fn check_rejected(
    dag: &Dag,
    index: usize,
    (counters, log): (&Counters, &RejectLog),
    task_config: &TaskConfig,
) -> Result<()> {
    let node = &dag.nodes[index];
    let limit = node.max_rejected.unwrap_or(RejectLimit::Percent(DEFAULT_PERCENT));
    let share = RejectShare::to_judge(limit, &node.name, counters, task_config);
    let Some(RejectShare { rejected, judged }) = share.filter(|share| limit.is_passed(share.rejected, share.judged))
    else {
        return Ok(());
    };
    let (why, help) = match node.max_rejected {
        Some(_) => (String::new(), "fix the input, or raise `max_rejected`".to_owned()),
        None => match dag.feeds.iter().find(|feed| feed.deletes() && dag.passing_rows_to(feed)[index]) {
            Some(feed) if !node.is_combiner => (
                format!(" by default, since its rows replace those of output `{}`", feed.output),
                default_limit_help([node.name.as_str()]),
            ),
            _ => return Ok(()),
        },
    };
    let samples = show_samples(log.samples(&node.name));
    Err(Error::data(format!("it rejected {rejected} of {judged} rows, and max_rejected is {limit}{why}{samples}"))
        .with_help(help)
        .at(node.place()))
}

pub(crate) fn default_limit_help<'a>(vertices: impl IntoIterator<Item = &'a str>) -> String {
    format!("fix the input, or set a limit on {}: `max_rejected = \"100%\"` accepts any share", quoted(vertices))
}

/// How many records a source read, good or bad, or `None` if it took no part in the run.
pub(crate) fn records_read(counters: &Counters, source: &str) -> Option<u64> {
    let has_run = counters.vertex(source).iter().any(|(name, _)| name == ROWS);
    has_run.then(|| RejectShare::of(source, counters).judged)
}

impl RejectShare {
    /// The rows that `limit` is judged on, or `None` while there are too few.
    fn to_judge(limit: RejectLimit, vertex: &str, counters: &Counters, task_config: &TaskConfig) -> Option<Self> {
        match limit {
            RejectLimit::Percent(_) if task_config.run_kind == RunKind::Epoch => {
                Some(task_config.pending_counts.with(vertex, counters)).filter(|share| share.judged >= FEWEST_JUDGED)
            }
            RejectLimit::Percent(_) => Some(Self::of(vertex, counters)),
            RejectLimit::Rows(_) => {
                let (rejected, share) = (counters.vertex(vertex).get(REJECTED), Self::of(vertex, counters));
                Some(Self { rejected, judged: share.judged + (rejected - share.rejected) })
            }
        }
    }

    pub(crate) fn of(vertex: &str, counters: &Counters) -> Self {
        let counters = counters.vertex(vertex);
        // A transform may drop or multiply its rows, so it is judged on those that it read.
        if counters.get(READ) > 0 {
            return Self { rejected: counters.get(REJECTED), judged: counters.get(READ) };
        }
        // A row that stands for a whole file is no part of a share of rows.
        let files: u64 = WHOLE_FILE_REASONS.iter().map(|reason| counters.get_in(REASONS, reason)).sum();
        let rejected = counters.get(REJECTED).saturating_sub(files);
        Self { rejected, judged: rejected + counters.get(ROWS) }
    }
}

impl Add for RejectShare {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { rejected: self.rejected + other.rejected, judged: self.judged + other.judged }
    }
}

impl PendingRejectCounts {
    /// Takes in a committed epoch. A vertex that it brought to a judgement starts afresh.
    pub(crate) fn add(&mut self, counters: &Counters) {
        for (vertex, _) in counters.iter() {
            self.0.insert(vertex.to_owned(), self.with(vertex, counters));
        }
        self.0.retain(|_, share| share.judged < FEWEST_JUDGED);
    }

    fn with(&self, vertex: &str, counters: &Counters) -> RejectShare {
        self.0.get(vertex).copied().unwrap_or_default() + RejectShare::of(vertex, counters)
    }
}
