//! Keeps the journal small: forgets old runs, and removes what no run needs.

use futures::future::try_join_all;

use super::records::Floor;
use super::{History, Journal, Kind};
use crate::Result;
use crate::output::RunContext;
use crate::store::local::PARTIAL_PREFIX;
use crate::testing::fail_point;

impl Journal {
    /// Raises the floor once twice as many runs as are worth keeping have gathered, and deletes what is below it.
    pub(crate) async fn prune(&self, history: &mut History, keep: u64) -> Result<()> {
        let next = history.next_sequence();
        let first_not_done = history.runs.values().find(|run| !run.done).map_or(next, |run| run.sequence);
        let floor = first_not_done.min(next.saturating_sub(keep.max(1)));
        let latest_commit = history.latest_commit().map(|run| run.sequence);
        if floor >= history.floor + keep.max(1) {
            let keeps = latest_commit.filter(|&commit| commit < floor);
            // The floor that stands may be another driver's, which saw a later commit and so keeps less.
            let Floor { keeps } = self.write_once(Kind::Floor.at(floor), Floor { keeps }).await?;
            history.floor = floor;
            history
                .runs
                .retain(|&sequence, _| sequence >= floor || Some(sequence) == keeps || Some(sequence) == latest_commit);
        }
        let records = self.records();
        let forgotten = self.list().await?.into_iter().filter(|key| {
            let is_kept = key.kind != Kind::Floor && history.runs.contains_key(&key.sequence);
            key.sequence < history.floor && key.kind != Kind::Identity && !is_kept
        });
        let names: Vec<_> = forgotten.map(|key| key.to_string()).collect();
        try_join_all(names.iter().map(|name| records.delete(name))).await?;
        fail_point("journal.pruned");
        Ok(())
    }

    /// Removes state files that the latest commit does not name, once no run is unfinished. Those of later runs are
    /// not this driver's to judge.
    pub(crate) async fn collect_state(&self, history: &History) -> Result<()> {
        let state = history.latest_commit().and_then(|run| run.commit()).map(|commit| &commit.state);
        let files = self.state_files();
        for file in files.list().await? {
            let sequence = file.key.split('-').next().and_then(|number| number.parse::<u64>().ok());
            let is_named = state.is_some_and(|state| state.names(&file.key));
            if sequence.is_some_and(|sequence| sequence < history.next_sequence()) && !is_named {
                files.delete(&file.key).await?;
            }
        }
        Ok(())
    }

    /// Removes what late attempts of ended runs staged, and the files that a killed process left half written.
    pub(crate) async fn sweep(&self, history: &History) -> Result<()> {
        let staging = RunContext::staging_root(&self.store);
        for folder in staging.list_folders().await? {
            let has_ended = |sequence| history.runs.get(&sequence).map_or(sequence < history.floor, |run| run.done);
            if folder.parse().is_ok_and(has_ended) {
                staging.child(&folder).delete_all().await?;
            }
        }
        // A local journal's lock is certain, so no other process is writing these.
        for folder in [self.records(), self.state_files()].iter().filter(|folder| folder.local_path().is_some()) {
            for file in folder.list().await?.iter().filter(|file| file.key.starts_with(PARTIAL_PREFIX)) {
                folder.delete(&file.key).await?;
            }
        }
        Ok(())
    }

    /// Makes durable the records of a process that died before it could, since recovery is about to act on them.
    pub(crate) async fn sync(&self) -> Result<()> {
        self.records().sync().await
    }
}
