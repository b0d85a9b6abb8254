//! The rows on which a vertex's `max_rejected` is judged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::counters::{READ, REJECTED, ROWS};
use super::{Briefing, Counters, Reading};
use crate::dag::RejectLimit;

/// An epoch may hold a single row, of which any percentage is all or nothing.
const FEWEST_JUDGED: u64 = 1000;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct RejectShare {
    pub(super) rejected: u64,
    pub(super) judged: u64,
}

/// By vertex, the rows of the latest epochs, where they were too few to judge a percentage on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Unjudged(BTreeMap<String, RejectShare>);

impl RejectShare {
    /// The rows that `limit` is judged on, or `None` while there are too few.
    pub(super) fn to_judge(limit: RejectLimit, vertex: &str, counters: &Counters, briefing: &Briefing) -> Option<Self> {
        match limit {
            RejectLimit::Percent(_) if briefing.reading == Reading::Epoch => {
                Some(briefing.unjudged.with(vertex, counters)).filter(|share| share.judged >= FEWEST_JUDGED)
            }
            _ => Some(Self::of(vertex, counters)),
        }
    }

    fn of(vertex: &str, counters: &Counters) -> Self {
        let counters = counters.vertex(vertex);
        let rejected = counters.get(REJECTED);
        // A transform may drop or multiply its rows, so it is judged on those that it read.
        let judged = if counters.get(READ) > 0 { counters.get(READ) } else { rejected + counters.get(ROWS) };
        Self { rejected, judged }
    }
}

impl Unjudged {
    /// Takes in a committed epoch. A vertex that it brought to a judgement starts afresh.
    pub(crate) fn add(&mut self, counters: &Counters) {
        for (vertex, _) in counters.iter() {
            self.0.insert(vertex.to_owned(), self.with(vertex, counters));
        }
        self.0.retain(|_, share| share.judged < FEWEST_JUDGED);
    }

    fn with(&self, vertex: &str, counters: &Counters) -> RejectShare {
        let (earlier, new) = (self.0.get(vertex).copied().unwrap_or_default(), RejectShare::of(vertex, counters));
        RejectShare { rejected: earlier.rejected + new.rejected, judged: earlier.judged + new.judged }
    }
}
