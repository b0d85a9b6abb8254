//! What a job tells its observer.

use std::sync::Arc;
use std::time::Duration;

use super::Report;
use crate::Error;
use crate::counters::Counters;
use crate::output::{Listener, Wait};

/// Something that has happened in a job.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The job has moved to another step.
    Phase(Phase),
    /// The run's tasks are known.
    #[non_exhaustive]
    Planned {
        /// The run's id.
        run: &'a str,
        /// How many there are.
        tasks: usize,
        /// The size of all the sources' splits: bytes, for files.
        size: u64,
    },
    /// The sources have read more. It may be less than before, when an attempt has failed.
    #[non_exhaustive]
    Read {
        /// How much of the planned size.
        done: u64,
    },
    /// The run's counters have changed; told a few times a second at most. They include attempts that are still
    /// running in this process, so they fall when one is tried again. The run's report has the final ones.
    #[non_exhaustive]
    Counted {
        /// All that the run has counted so far.
        counters: &'a Counters,
    },
    /// A task's attempt was accepted.
    #[non_exhaustive]
    TaskDone {
        /// How many tasks are done.
        done: usize,
    },
    /// An attempt failed, and its task will be tried again.
    #[non_exhaustive]
    Retrying {
        /// Why it failed.
        error: &'a Error,
    },
    /// A step is waiting for an output; told twice a second for as long as that lasts.
    #[non_exhaustive]
    Awaiting {
        /// The output's name.
        output: &'a str,
        /// The time since it was called.
        lasted: Duration,
        /// If it is loading rows: how much is done, and of how much.
        loaded: Option<(u64, u64)>,
    },
    /// That wait is over, in whatever way.
    #[non_exhaustive]
    Answered {
        /// The output's name.
        output: &'a str,
    },
    /// Something that the user should know, which does not fail the run.
    Warning(&'a str),
    /// A run has ended, in whatever way. One that was recovered comes before the new one.
    RunEnded(&'a Report),
    /// A following job has looked at its sources, and has nothing to do.
    #[non_exhaustive]
    Idle {
        /// What has to appear before the job can be planned, such as a first file to infer the schema from.
        waiting_for: Option<&'a str>,
    },
    /// The epoch that is about to begin leaves some of a source's input for later ones. A source that is not named
    /// before an epoch has no backlog.
    #[non_exhaustive]
    Backlog {
        /// The source's name.
        source: &'a str,
        /// About how much is left: files, for a source of files, and otherwise rows.
        left: u64,
    },
    /// A source that reads a log has looked at it.
    #[non_exhaustive]
    Lag {
        /// The source's name.
        source: &'a str,
        /// The bytes of log after the committed position.
        bytes: u64,
    },
    /// A following job cannot reach a source, an output or its journal, and will try again.
    #[non_exhaustive]
    Outage {
        /// Why the latest try failed.
        error: &'a Error,
        /// The time since the first try failed.
        lasted: Duration,
        /// How many tries have failed in a row.
        failures: u32,
    },
    /// An outage is over.
    #[non_exhaustive]
    Resumed {
        /// The time since its first try failed.
        lasted: Duration,
    },
}

/// The steps of a job, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Finishing or undoing an earlier run.
    Recovering,
    /// Finding the inputs and checking the destinations.
    Checking,
    /// Running tasks.
    Running,
    /// Asking every output whether it can publish.
    Preparing,
    /// Making the committed rows visible.
    Publishing,
    /// Removing staged data.
    CleaningUp,
}

type Callback = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Observer(Option<Callback>);

impl Observer {
    pub(super) fn new(callback: Callback) -> Self {
        Self(Some(callback))
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn notify(&self, event: &Event<'_>) {
        match (&self.0, event) {
            (Some(callback), _) => callback(event),
            (None, Event::Warning(warning)) => tracing::warn!("{warning}"),
            (None, Event::Retrying { error }) => tracing::warn!("retrying a task: {error}"),
            (None, Event::Outage { error, .. }) => tracing::warn!("trying again after an outage: {error}"),
            (None, _) => {}
        }
    }

    pub(crate) fn listener(&self) -> Listener {
        Listener(self.0.clone().map(|callback| {
            Arc::new(move |Wait { output, loaded }: &Wait, lasted: Option<Duration>| {
                callback(&lasted.map_or(Event::Answered { output }, |lasted| Event::Awaiting {
                    output,
                    lasted,
                    loaded: *loaded,
                }));
            }) as _
        }))
    }

    pub(crate) fn warn(&self, warning: impl AsRef<str>) {
        self.notify(&Event::Warning(warning.as_ref()));
    }
}
