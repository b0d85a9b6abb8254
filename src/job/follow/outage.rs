//! A series of failed tries.

use std::time::Duration;

use tokio::time::Instant;

use crate::spec::JobSpec;
use crate::{Error, Event};

#[derive(Default)]
pub(super) struct Outage {
    since: Option<Instant>,
    failures: u32,
}

impl Outage {
    /// Tells of a failure, and gives the wait before the next try.
    pub(super) fn note(&mut self, job: &JobSpec, error: &Error) -> Duration {
        let lasted = self.since.get_or_insert_with(Instant::now).elapsed();
        self.failures = self.failures.saturating_add(1);
        job.observer.notify(&Event::Outage { error, lasted, failures: self.failures });
        job.host.pause_after(self.failures)
    }

    pub(super) fn end(&mut self, job: &JobSpec) {
        if let Some(since) = std::mem::take(self).since {
            job.observer.notify(&Event::Resumed { lasted: since.elapsed() });
        }
    }
}
