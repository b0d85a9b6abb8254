//! Keeps the records few: moves old commits to the history, forgets other old runs, and removes what no run needs.

use futures::future::try_join_all;

use super::records::{FIRST_SEQUENCE, Floor, Key};
use super::{History, Journal, Kind};
use crate::Result;
use crate::fail_point::fail_point;
use crate::output::RunContext;
use crate::store::local::PARTIAL_PREFIX;

impl Journal {
    /// Raises the floor once twice as many runs as are worth keeping have gathered, and deletes what is below it.
    pub(crate) async fn prune(&self, history: &mut History, keep: u64) -> Result<()> {
        let (runs, keep) =
            (Vec::from_iter(history.runs.range(history.floor..).map(|(_, run)| run)), keep.max(1) as usize);
        let forgotten = runs.iter().take(runs.len().saturating_sub(keep)).take_while(|run| run.done).count();
        let old_floor = history.floor;
        let latest_commit = history.latest_commit().map(|run| run.sequence);
        without!(KeepingTheLatestCommit, let latest_commit = None);
        if let Some(floor) = runs.get(forgotten).map(|run| run.sequence).filter(|_| forgotten >= keep) {
            let archived = Vec::from_iter(history.runs.range(..floor).map(|(_, run)| run));
            self.archive(&archived, history.floor, floor - 1).await?;
            without!(FloorBeforeDelete, self.delete_below(floor, latest_commit).await?);
            let keeps = latest_commit.filter(|&commit| commit < floor);
            self.write_once(Kind::Floor.at(floor), Floor { keeps }).await?;
            history.floor = floor;
        }
        // A commit that lies below the floor for its state was archived with its neighbours, unless that was in format 1.
        for (&sequence, run) in history
            .runs
            .range(..history.floor)
            .filter(|(sequence, _)| Some(**sequence) != latest_commit && **sequence < old_floor)
        {
            self.archive(&[run], sequence, sequence).await?;
        }
        history.runs.retain(|&sequence, _| sequence >= history.floor || Some(sequence) == latest_commit);
        self.delete_below(history.floor, latest_commit).await?;
        fail_point("journal.pruned");
        Ok(())
    }

    async fn delete_below(&self, floor: u64, spared_run: Option<u64>) -> Result<()> {
        if floor == FIRST_SEQUENCE {
            return Ok(());
        }
        let is_spared = |key: &Key| key.kind != Kind::Floor && Some(key.sequence) == spared_run;
        let mut keys = self.list().await?;
        keys.retain(|key| (FIRST_SEQUENCE..floor).contains(&key.sequence) && !is_spared(key));
        let (records, names) = (self.records(), Vec::from_iter(keys.iter().map(Key::to_string)));
        try_join_all(names.iter().map(|name| records.delete(name))).await.map(drop)
    }

    /// Removes state files that the latest commit does not name, once no run is unfinished. Those of later runs are
    /// not this driver's to judge.
    pub(crate) async fn collect_state(&self, history: &History) -> Result<()> {
        let state = history.latest_commit().and_then(|run| run.commit()).map(|commit| &commit.state);
        let files = self.state_files();
        for file in files.list().await? {
            let sequence = file.key.split('-').next().and_then(|number| number.parse::<u64>().ok());
            let is_named = state.is_some_and(|state| state.names(&file.key));
            without!(SparingLaterState, let sequence = Some(0));
            if sequence.is_some_and(|sequence| sequence < history.next_sequence()) && !is_named {
                files.delete(&file.key).await?;
            }
        }
        Ok(())
    }

    /// Removes what late attempts of ended runs staged, and the files that a killed process left half written.
    pub(crate) async fn sweep(&self, history: &History) -> Result<()> {
        without!(SweepOfScratch, return Ok(()));
        let staging = RunContext::staging_root(&self.store);
        for folder in staging.list_folders().await? {
            let has_ended = |sequence| history.runs.get(&sequence).map_or(sequence < history.floor, |run| run.done);
            if folder.parse().is_ok_and(has_ended) {
                staging.child(&folder).delete_all().await?;
            }
        }
        // A local journal's lock is certain, so no other process is writing these.
        for folder in [self.records(), self.state_files(), self.recent(), self.older()]
            .iter()
            .filter(|folder| folder.local_path().is_some())
        {
            for file in folder.list().await?.iter().filter(|file| file.key.starts_with(PARTIAL_PREFIX)) {
                folder.delete(&file.key).await?;
            }
        }
        Ok(())
    }
}
