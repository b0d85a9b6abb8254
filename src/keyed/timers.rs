//! Timers, and the order in which a task fires them.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::layout::{EVENT_TIMER, PROCESSING_TIMER};

/// What a timer waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// The watermark. The timer fires in the run whose rows move the watermark past its time.
    Event,
    /// The driver's clock. The timer fires in the first run that starts at or after its time.
    Processing,
}

/// A timer that is firing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timer {
    /// What it waited for.
    pub clock: Clock,
    /// The time that it was set for.
    pub time: i64,
}

impl Clock {
    pub(super) fn kind(self) -> u8 {
        match self {
            Self::Event => EVENT_TIMER,
            Self::Processing => PROCESSING_TIMER,
        }
    }
}

/// The timers that a task has yet to fire in this run, by their names in the table.
#[derive(Default)]
pub(super) struct TimerQueue {
    pub(super) round: Round,
    pub(super) waiting: BTreeSet<Bytes>,
    /// A timer that is set at or before this one waits for another round, so that every round ends.
    pub(super) last_fired: Bytes,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Round {
    /// Rows are still being read.
    #[default]
    None,
    Due,
    /// The end of a full run, where all that were set when the round began fire.
    Remaining,
}
