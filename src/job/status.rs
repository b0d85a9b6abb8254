//! What a job's journal holds, as `status` shows it.

use std::collections::BTreeMap;

use super::Job;
use crate::dag::Role;
use crate::error::catch_panic;
use crate::incremental::Inquiry;
use crate::journal::{JobLock, Journal};
use crate::output::RunContext;
use crate::report::Report;
use crate::source::{Lag, Purpose};
use crate::state::StateSummary;
use crate::table::Tables;
use crate::{Error, Result};

/// What a job's journal holds.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Status {
    /// Where the journal is.
    pub journal: String,
    /// Whether a process holds the job's lock.
    pub running: bool,
    /// The recent runs, oldest first.
    pub runs: Vec<Report>,
    /// What the latest commit left for the next run, or why that cannot be read.
    pub state: Result<StateSummary, Error>,
}

impl Job {
    /// Asks each source that has a place in a log how far it is behind, by the source's name.
    pub async fn lags(&self) -> Result<BTreeMap<String, Lag>> {
        let ((tables, journal_id), mut lags) = (self.spec.latest_state().await?, BTreeMap::new());
        let inquiry = Inquiry { purpose: Purpose::Check, journal_id, ..Inquiry::default() };
        for vertex in &self.spec.vertices {
            let Role::Source(source) = &vertex.role else { continue };
            let lag = catch_panic(source.lag(&inquiry.since(&self.spec, &tables, &vertex.name)?)).await;
            lags.extend(lag.map_err(|error| error.at(vertex.place()))?.map(|lag| (vertex.name.clone(), lag)));
        }
        Ok(lags)
    }

    /// Whether a source reads a log of changes.
    pub fn reads_log(&self) -> bool {
        self.spec.reads_log()
    }

    /// Names what runs have staged and not yet removed: each run whose outputs have not all cleaned up, and each file in
    /// the journal's staging. It changes nothing.
    pub async fn leftovers(&self) -> Result<Vec<String>> {
        let store = self.spec.journal_store()?;
        let Some(journal) = Journal::open(&store, &self.spec.host).await? else { return Ok(Vec::new()) };
        let (history, staging) = (journal.history().await?, RunContext::staging_root(&store));
        let runs =
            history.runs.values().filter(|run| !run.done).map(|run| format!("what run {} staged", run.begin.run));
        let files = staging.list().await?.into_iter().map(|file| format!("{}/{}", staging.location(), file.key));
        Ok(runs.chain(files).collect())
    }

    /// Reads the journal without taking the job's lock.
    pub async fn status(&self) -> Result<Status> {
        let store = self.spec.journal_store()?;
        let (mut runs, mut state) = (Vec::new(), Ok(StateSummary::default()));
        if let Some(journal) = Journal::open(&store, &self.spec.host).await? {
            let history = journal.history().await?;
            runs = history.runs.values().map(|run| Report::of(&self.spec.name, run)).collect();
            state = Tables::latest_unlocked(&journal).await.map(|tables| StateSummary::of(&tables));
        }
        Ok(Status { journal: store.location(), running: JobLock::is_held(&store, &self.spec.host).await?, runs, state })
    }
}
