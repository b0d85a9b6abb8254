//! Writes a run's entries to the log, however often it is called and whoever else writes. Every call blocks.

use std::collections::HashSet;
use std::time::SystemTime;

use fanfold::output::Mode;
use fanfold::testing::fail_point;
use fanfold::{Error, Result};
use fanfold_delta::{Action, Add, Table, Transaction};
use serde_json::json;

use super::change::{Change, NewFile};
use super::columns::Fit;
use super::committer::Work;
use super::rewrite::Workshop;

/// After this many lost races, the commit's own retries take over, which pause.
const TRIES: usize = 50;

/// Its transactions' versions are the runs' sequence numbers.
pub(super) fn application(journal_id: &str) -> String {
    format!("fanfold-{journal_id}")
}

pub(super) fn milliseconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

impl Workshop {
    /// `work` is gone once the run has been cleaned up.
    pub(super) fn publish(&self, work: Option<Work>, is_marked: bool, table: &mut Option<Table>) -> Result<()> {
        let Some(work) = work else {
            if !is_marked || self.is_logged(table)? {
                return Ok(());
            }
            return Err(Error::refused(format!("the run's staged data in {} is gone", self.job.scratch().location()))
                .with_help("make sure that nothing else changes or cleans the journal's folder"));
        };
        if let Some(change) = &work.change {
            self.commit_rows(&work, change, table)?;
            self.delete(&work.tombstones.delete)?;
        }
        if let Some(compaction) = &work.compaction {
            self.commit_compaction(compaction, table)?;
        }
        let Some(table) = table else { return Ok(()) };
        if !work.expired.is_empty() {
            // Another writer may have restored an earlier version.
            let live = table.files()?;
            self.delete(&Vec::from_iter(work.expired.into_iter().filter(|key| !live.contains_key(key))))?;
        }
        match table.checkpoint() {
            Ok(true) => fail_point("delta.checkpointed"),
            Ok(false) => {}
            Err(error) => {
                tracing::warn!("cannot write a checkpoint of {}: {}", self.storage.location(), error.message())
            }
        }
        Ok(())
    }

    fn commit_rows(&self, work: &Work, planned: &Change, table: &mut Option<Table>) -> Result<()> {
        let (mut change, mode) = (planned.clone(), self.mode());
        let mut published = HashSet::from_iter(planned.adds.iter().map(|file| file.add.key()));
        let given: HashSet<_> = work.input.files.iter().map(|file| &file.add.path).collect();
        for tries in 0.. {
            if self.is_logged(table)? {
                break;
            } else if tries == TRIES {
                return Err(Error::transient(format!("other writers keep committing to {}", self.storage.location())));
            } else if table.is_none() && planned.base.is_some() {
                return Err(Error::refused(format!(
                    "the Delta table {} has gone since the run began",
                    self.storage.location()
                ))
                .with_help("put it back"));
            }
            let staged = work.input.files.iter().map(|file| &file.staged).chain(&work.tombstones.publish);
            if let Some(lost) = self.runtime.block_on(self.target.publish(&Vec::from_iter(staged.cloned())))?.first() {
                self.refresh(table)?;
                if self.is_logged(table)? {
                    break;
                }
                return Err(Error::refused(format!("{lost} is neither staged nor in {}", self.storage.location()))
                    .with_help("a cleaner, a lifecycle rule or a VACUUM has removed it; the table is as it was"));
            }
            let fit = Fit::new(&self.recorded.settings, &self.recorded.rows, mode, table.as_ref())?;
            let holds = change.base == Change::on(table.as_ref(), &fit.metadata).base
                || (mode == Mode::Upsert
                    && table
                        .as_mut()
                        .map_or(Ok(false), |table| self.still_holds(&change, &work.input, &fit, table))?);
            let own = |change: &Change| {
                Vec::from_iter(change.adds.iter().filter(|file| !given.contains(&file.add.path)).cloned())
            };
            if !holds || !self.make_visible(&own(&change))? {
                change = self.change(&work.input, &fit, table.as_mut())?.0;
                published.extend(change.adds.iter().map(|file| file.add.key()));
                fail_point("delta.redone");
                if !self.make_visible(&own(&change))? {
                    self.refresh(table)?;
                    continue;
                }
            }
            fail_point("delta.files_published");
            let is_committed = self.write_entry(&change, Some(&fit), table)?;
            if is_committed && published.len() == change.adds.len() {
                return Ok(());
            }
        }
        self.delete_unlogged(published, planned, table)
    }

    fn commit_compaction(&self, change: &Change, table: &mut Option<Table>) -> Result<()> {
        for _ in 0..TRIES {
            let Some(current) = table else { return Ok(()) };
            // A column that was added since is null in the merged files, as it was in theirs.
            if !change.finds_its_files(current)? {
                return self.delete_unlogged(change.adds.iter().map(|file| file.add.key()).collect(), change, table);
            }
            if !self.make_visible(&change.adds)? || self.write_entry(change, None, table)? {
                return Ok(());
            }
        }
        Err(Error::transient(format!("other writers keep committing to {}", self.storage.location())))
    }

    /// Says whether it won the next version. Without a `fit` it changes no rows.
    fn write_entry(&self, change: &Change, fit: Option<&Fit>, table: &mut Option<Table>) -> Result<bool> {
        let (run, now, data_change) = (self.job.run(), milliseconds(SystemTime::now()), fit.is_some());
        let (operation, parameters) = match self.mode() {
            _ if !data_change => ("OPTIMIZE", json!({})),
            Mode::Upsert | Mode::Mirror => ("MERGE", json!({})),
            Mode::Append => ("WRITE", json!({ "mode": "Append" })),
            _ => ("WRITE", json!({ "mode": "Overwrite" })),
        };
        let info = json!({
            "timestamp": now,
            "operation": operation,
            "operationParameters": parameters,
            "isBlindAppend": data_change && self.mode() == Mode::Append && change.removes.is_empty(),
            "engineInfo": concat!("fanfold/", env!("CARGO_PKG_VERSION")),
            "userMetadata": format!("run {} of job {}", run.run_id(), run.job()),
        });
        let mut actions = vec![Action { commit_info: Some(info), ..Action::default() }];
        if let Some(Fit { protocol, metadata, .. }) = fit {
            let protocol = table.as_ref().is_none_or(|table| table.protocol != *protocol).then(|| protocol.clone());
            let metadata = table.as_ref().is_none_or(|table| table.metadata != *metadata).then(|| metadata.clone());
            let transaction = Transaction { app_id: application(run.journal_id()), version: run.sequence() as i64 };
            actions.extend(protocol.map(|protocol| Action { protocol: Some(protocol), ..Action::default() }));
            actions.extend(metadata.map(|metadata| Action { meta_data: Some(metadata), ..Action::default() }));
            actions.push(Action { txn: Some(transaction), ..Action::default() });
        }
        actions.extend(
            change
                .removes
                .iter()
                .map(|file| Action { remove: Some(file.removal(now, data_change)), ..Action::default() }),
        );
        actions.extend(
            change
                .adds
                .iter()
                .map(|file| Action { add: Some(Add { data_change, ..file.add.clone() }), ..Action::default() }),
        );
        let has_won = self.storage.write_entry(table.as_ref().map_or(0, |table| table.version + 1), &actions)?;
        fail_point(if data_change { "delta.committed" } else { "delta.compacted" });
        self.refresh(table).map(|()| has_won)
    }

    /// Says whether all of them are there.
    fn make_visible(&self, files: &[NewFile]) -> Result<bool> {
        let staged = Vec::from_iter(files.iter().map(|file| file.staged.clone()));
        Ok(staged.is_empty() || self.runtime.block_on(self.target.publish(&staged))?.is_empty())
    }

    /// Deletes the files of changes that were given up. No process can log them any more, and any doubt keeps them.
    fn delete_unlogged(&self, mut unlogged: HashSet<String>, first: &Change, table: &Option<Table>) -> Result<()> {
        let is_same = |table: &&Table| {
            first.base.as_ref().is_none_or(|(id, version)| *id == table.metadata.id && *version <= table.version)
        };
        let Some(table) = table.as_ref().filter(is_same) else { return Ok(()) };

        for version in first.base.as_ref().map_or(0, |(_, base)| base + 1)..=table.version {
            let Some(actions) = self.storage.entry(version)?.filter(|_| !unlogged.is_empty()) else { return Ok(()) };
            actions.iter().filter_map(|action| action.add.as_ref()).for_each(|add| _ = unlogged.remove(&add.key()));
        }
        self.delete(&Vec::from_iter(unlogged))
    }

    fn delete(&self, keys: &[String]) -> Result<()> {
        if keys.is_empty() {
            Ok(())
        } else {
            self.runtime.block_on(self.target.delete(&Vec::from_iter(keys.iter().map(String::as_str))))
        }
    }

    /// Whether this run or a later one of its journal is in the log.
    fn is_logged(&self, table: &mut Option<Table>) -> Result<bool> {
        let last =
            table.as_mut().map(|table| table.transaction(&application(self.job.run().journal_id()))).transpose()?;
        Ok(last.flatten().is_some_and(|last| last >= self.job.run().sequence() as i64))
    }

    fn refresh(&self, table: &mut Option<Table>) -> Result<()> {
        *table = Table::latest(&self.storage, table.take())?;
        Ok(())
    }
}
