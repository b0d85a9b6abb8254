//! Every commit that a job has made.

use std::collections::BTreeMap;

use super::Job;
use crate::Result;
use crate::journal::{Journal, RunRecords};
use crate::report::Report;
use crate::state::Ledger;
use crate::table::Tables;

/// One commit of a job's history.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PastCommit {
    /// What it gave each output and took from it.
    pub report: Report,
    /// The absolute paths or URLs of the files that it read, lookups aside.
    pub files: Vec<String>,
    /// Whether it was a [replay](Job::replay).
    pub is_replay: bool,
    /// Whether it was a [compaction](Job::compact).
    pub is_compaction: bool,
}

impl Job {
    /// Shows every commit, oldest first, without taking the job's lock. It needs only the job's name and journal.
    pub async fn history(&self, mut visit: impl FnMut(PastCommit) -> Result<()>) -> Result<()> {
        let Some(journal) = Journal::open(&self.spec.journal_store()?, &self.spec.host).await? else { return Ok(()) };
        // A commit of format version 1 names no files, but the state knows those whose rows it still accounts for.
        let mut in_state = match Tables::latest_unlocked(&journal).await {
            Ok(tables) => Ledger::new(&tables, &journal, &journal.history().await?)?.files_by_commit()?,
            Err(_) => BTreeMap::new(),
        };
        let show = |run: RunRecords| {
            let (files, is_replay) = match run.commit().and_then(|commit| commit.provenance.as_ref()) {
                Some(provenance) => (provenance.files.iter().cloned().collect(), provenance.is_replay),
                None => (in_state.remove(&run.sequence).unwrap_or_default(), false),
            };
            let is_compaction = run
                .commit()
                .and_then(|commit| commit.provenance.as_ref())
                .is_some_and(|provenance| provenance.is_compaction);
            visit(PastCommit { report: Report::of(&self.spec.name, &run), files, is_replay, is_compaction })
        };
        journal.each_commit(show).await.map(drop)
    }
}
