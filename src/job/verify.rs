//! Checks a job's outputs without taking its lock.

use super::Job;
use crate::journal::{History, JobLock, Journal, RunRecords};
use crate::verify::{Verification, verify};
use crate::{Error, ErrorKind, Result};

impl Job {
    /// Reads the outputs back, and compares each with the history and those that have the same inputs with each other.
    /// It changes nothing. An `Ok` may hold differences: see [`Verification::agrees`].
    pub async fn verify(&self) -> Result<Verification> {
        let store = self.spec.journal_store()?;
        let Some(journal) = Journal::open(&store, &self.spec.host).await? else {
            return Err(Error::refused(format!(
                "there is no journal at {}, and so no history to check against",
                store.location()
            ))
            .with_help("run the job first, or point `journal` to its journal"));
        };
        let before = journal.history().await?;
        let is_publishing = before.latest_commit().is_some_and(RunRecords::is_unfinished);
        if is_publishing && !JobLock::is_held(&store, &self.spec.host).await? {
            return Err(Error::new(ErrorKind::Unfinished, "a run is committed, and not fully published")
                .with_help("recover the job first"));
        }
        let found = self.spec.unless_stopped(Box::pin(verify(&self.spec, &journal, &before))).await;
        let latest = |history: &History| history.latest_commit().map(|run| run.sequence);
        if !found.as_ref().is_ok_and(Verification::agrees)
            && (is_publishing || latest(&journal.history().await?) != latest(&before))
        {
            return Err(Error::new(ErrorKind::Busy, "the job published a run while its outputs were read")
                .with_help("verify it while it is stopped, or has nothing new"));
        }
        found
    }
}
