//! Whether commits are stuck, in words that cannot hold a row or a secret.

use std::time::{Duration, Instant};

use fanfold::{Error, ErrorKind, Place};
use serde::Serialize;

use crate::report::waits::Waits;

/// An epoch is bounded, but a batch may sort, or load a table, for long without a sign.
const SILENT_EPOCH: Duration = Duration::from_secs(30);
const SILENT_BATCH: Duration = Duration::from_secs(10 * 60);

/// All that is kept of an error. Its message may quote rows, in a server's words or in ours.
#[derive(Clone, Serialize)]
pub(super) struct Fault {
    kind: &'static str,
    place: Option<String>,
}

impl Fault {
    pub(super) fn of(error: &Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Invalid => "invalid",
            ErrorKind::Data => "data",
            ErrorKind::Refused => "refused",
            ErrorKind::Transient => "transient",
            ErrorKind::Panic => "panic",
            ErrorKind::Stopped => "stopped",
            ErrorKind::Busy => "busy",
            ErrorKind::Unfinished => "unfinished",
            ErrorKind::Damaged => "damaged",
            _ => "other",
        };
        Self { kind, place: error.place().map(Place::to_string) }
    }
}

#[derive(Serialize)]
pub(super) struct Problem {
    reason: &'static str,
    pub(super) message: String,
    seconds: f64,
}

pub(super) struct Health {
    stuck_after: Duration,
    /// The last sign of progress; none while the job has nothing to do.
    pub(super) working: Option<Instant>,
    /// Since when tries have failed, and the latest one's fault.
    pub(super) outage: Option<(Instant, Fault)>,
    /// Since when this process has known of an unfinished run, and why it failed to finish it.
    pub(super) unfinished: Option<(Instant, Option<Fault>)>,
    /// The error with which the process is ending.
    pub(super) failure: Option<(Instant, Fault)>,
    pub(super) waits: Waits,
}

impl Health {
    pub(super) fn new(is_following: bool, stuck_after: Option<Duration>, now: Instant) -> Self {
        let stuck_after = stuck_after.unwrap_or(if is_following { SILENT_EPOCH } else { SILENT_BATCH });
        Self { stuck_after, working: Some(now), outage: None, unfinished: None, failure: None, waits: Waits::default() }
    }

    pub(super) fn problem(&self, now: Instant) -> Option<Problem> {
        let at = |fault: Option<&Fault>| {
            fault.and_then(|fault| fault.place.as_ref()).map(|place| format!(" at {place}")).unwrap_or_default()
        };
        let (reason, since, message) = if let Some((since, fault)) = &self.unfinished {
            let message =
                format!("a run is unfinished{}, and the outputs may differ until it is recovered", at(fault.as_ref()));
            ("unfinished", *since, message)
        } else if let Some((since, fault)) = &self.failure {
            ("failed", *since, format!("the job has failed{}", at(Some(fault))))
        } else if let Some((since, fault)) = &self.outage {
            ("outage", *since, format!("commits are failing{}, and are being tried again", at(Some(fault))))
        } else {
            let since = self.working.filter(|since| now.duration_since(*since) >= self.stuck_after)?;
            let limit = humantime::format_duration(self.stuck_after);
            let waits = self.waits.in_words().map(|outputs| format!(", waiting for {outputs}")).unwrap_or_default();
            ("stalled", since, format!("the job has made no progress for over {limit}{waits}"))
        };
        Some(Problem { reason, message, seconds: seconds(now.duration_since(since)) })
    }
}

/// To the millisecond.
pub(super) fn seconds(length: Duration) -> f64 {
    length.as_millis() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_a_stall_only_while_there_is_work() {
        let start = Instant::now();
        let reason = |health: &Health, seconds| Some(health.problem(start + Duration::from_secs(seconds))?.reason);
        let (mut epoch, batch) = (Health::new(true, None, start), Health::new(false, None, start));
        assert_eq!([reason(&epoch, 29), reason(&epoch, 30)], [None, Some("stalled")]);
        assert_eq!([reason(&batch, 599), reason(&batch, 600)], [None, Some("stalled")]);
        epoch.working = None;
        assert_eq!(reason(&epoch, 100_000), None);
    }
}
