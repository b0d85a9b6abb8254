//! Timers, and the order in which a task fires them.

use std::collections::BTreeSet;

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

/// How far a task has come in firing its timers, which go by their names in the table.
#[derive(Default)]
pub(super) struct Firing {
    pub(super) round: Round,
    /// A timer that is set before this waits for another round, so that every round ends.
    pub(super) next: Vec<u8>,
    /// Those that were set during the last round.
    pub(super) too_late: BTreeSet<Vec<u8>>,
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
