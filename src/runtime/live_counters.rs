//! A run's counters while its tasks still run.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::Counters;
use super::attempt::Attempt;
use crate::Event;
use crate::events::Observer;
use crate::host::lock;

const REPORT_EVERY: Duration = Duration::from_millis(250);

/// Reads the attempts' own counters now and then, so that a batch of rows pays nothing for being watched.
/// An attempt in another process counts once it is accepted.
#[derive(Default)]
pub(super) struct LiveCounters(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    accepted: Counters,
    /// By stage and task: its latest attempt, and what that had counted when it was last read.
    running: BTreeMap<(usize, usize), (Weak<Attempt>, Counters)>,
}

impl LiveCounters {
    /// Counts an attempt in place of any earlier one at the same task.
    pub(super) fn watch(&self, attempt: &Arc<Attempt>) {
        let task = (attempt.spec.stage, attempt.spec.index);
        lock(&self.0).running.insert(task, (Arc::downgrade(attempt), Counters::default()));
    }

    pub(super) fn accept(&self, stage: usize, index: usize, counters: &Counters) {
        let mut counts = lock(&self.0);
        counts.running.remove(&(stage, index));
        counts.accepted.merge(counters);
    }

    /// Tells the observer of every change in the total until `tasks` ends, and then of the last.
    pub(super) async fn report_during<T>(&self, tasks: impl Future<Output = T>, observer: &Observer) -> T {
        let (mut tasks, mut reported) = (pin!(tasks), Counters::default());
        loop {
            let ended = tokio::time::timeout(REPORT_EVERY, &mut tasks).await;
            let counters = self.total();
            if counters != reported {
                observer.notify(&Event::Counted { counters: &counters });
                reported = counters;
            }
            if let Ok(result) = ended {
                return result;
            }
        }
    }

    fn total(&self) -> Counters {
        let mut counts = lock(&self.0);
        let mut total = counts.accepted.clone();
        for (attempt, last_read) in counts.running.values_mut() {
            // An attempt that has handed over its result, and waits to be accepted, has no counters left.
            let current = attempt.upgrade().map(|attempt| lock(&attempt.result).counters.clone());
            if let Some(current) = current.filter(|counters| counters.iter().next().is_some()) {
                *last_read = current;
            }
            total.merge(last_read);
        }
        total
    }
}
