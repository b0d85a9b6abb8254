//! Spares the epochs of an append from listing a folder that grows with each of them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fanfold::arrow::datatypes::SchemaRef;
use fanfold::output::{JobContext, Mode};

/// That the destination holds rows which an epoch's files were found to fit. The next epoch's files are like them, and
/// another job checks its own against them. Clones share it.
#[derive(Debug, Clone, Default)]
pub(crate) struct KnownFit(Arc<Mutex<Option<Fit>>>);

#[derive(Debug)]
struct Fit {
    journal_id: String,
    destination: String,
    schema: SchemaRef,
    latest_sequence: u64,
}

impl KnownFit {
    /// `latest_sequence` is the highest among the job's files there.
    pub(super) fn remember(&self, job: &JobContext, latest_sequence: u64) {
        *self.lock() = is_appending_epoch(job).then(|| Fit {
            journal_id: job.run().journal_id().to_owned(),
            destination: job.destination().identity().to_owned(),
            schema: job.schema().clone(),
            latest_sequence,
        });
    }

    pub(crate) fn clear(&self) {
        *self.lock() = None;
    }

    /// What was remembered, if it holds for this run too.
    pub(super) fn latest_sequence(&self, job: &JobContext) -> Option<u64> {
        let holds = |fit: &&Fit| {
            is_appending_epoch(job)
                && fit.journal_id == job.run().journal_id()
                && fit.destination == job.destination().identity()
                && fit.schema == *job.schema()
        };
        self.lock().as_ref().filter(holds).map(|fit| fit.latest_sequence)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Fit>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_appending_epoch(job: &JobContext) -> bool {
    job.run().is_epoch() && job.mode() == Mode::Append
}
