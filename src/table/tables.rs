//! The state's named tables, and their way to and from the journal.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;

use super::{StateChanges, Table};
use crate::error::damaged;
use crate::journal::{History, Journal, RunRecords, TableFiles};
use crate::{Error, ErrorKind, Result};

const UNLOCKED_RETRIES: u32 = 5;

/// The tables as one commit left them. An empty table is the same as none.
///
/// Clones share the tables. A table that is still shared when a run changes it gets copied, so let go of it first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tables(BTreeMap<String, Arc<Table>>);

impl Tables {
    /// Reads files that the commit with this sequence number names.
    pub(crate) async fn load(journal: &Journal, sequence: u64, files: &TableFiles) -> Result<Self> {
        let tables = files.0.iter().map(|(name, files)| async move {
            let contents = try_join_all(files.iter().map(|file| journal.read_table_file(sequence, file))).await?;
            let mut table = Table::default();
            for (file, content) in files.iter().zip(contents) {
                let malformed = || damaged(format!("the state file {file} is malformed"));
                table.read_file(file.clone(), content).ok_or_else(malformed)?;
            }
            Ok((name.clone(), Arc::new(table)))
        });
        let tables = try_join_all(tables).await.map_err(|error: Error| match error.kind() {
            // State that a newer version wrote is whole, and needs only that version.
            ErrorKind::Damaged if error.message().starts_with("damaged") => error.with_help(
                "no data was touched; restore the journal from a copy, or start over with `run --reset-state`",
            ),
            _ => error,
        });
        tables.map(|tables| Self(tables.into_iter().collect()))
    }

    /// Reads the tables that the latest commit left.
    pub(crate) async fn latest(journal: &Journal, history: &History) -> Result<Self> {
        match history.latest_commit().and_then(|run| Some((run.sequence, run.commit()?))) {
            Some((sequence, commit)) => Self::load(journal, sequence, &commit.state.tables).await,
            None => Ok(Self::default()),
        }
    }

    /// As `latest`, without the job's lock, so that a running job may remove the files meanwhile.
    pub(crate) async fn latest_unlocked(journal: &Journal) -> Result<Self> {
        let mut tries = 0;
        loop {
            match Self::latest(journal, &journal.history().await?).await {
                Err(error) if error.kind() == ErrorKind::Busy && tries < UNLOCKED_RETRIES => tries += 1,
                settled => return settled,
            }
        }
    }

    pub(crate) fn get(&self, name: &str) -> Arc<Table> {
        self.0.get(name).cloned().unwrap_or_default()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Table)> {
        self.0.iter().map(|(name, table)| (name.as_str(), table.as_ref()))
    }

    pub(crate) fn files(&self) -> TableFiles {
        TableFiles(self.iter().map(|(name, table)| (name.to_owned(), table.files())).collect())
    }

    /// What a run's tasks see: a table that its driver clears is empty already.
    pub(crate) fn without_cleared(&self, changes: &StateChanges) -> Self {
        let mut kept = self.clone();
        kept.0.retain(|name, _| changes.get(name).is_none_or(|changes| !changes.clears));
        kept
    }

    /// Shows the changes to the tables whose names start with `prefix`. The result is not for storing.
    pub(crate) fn preview(&mut self, changes: &StateChanges, prefix: &str) {
        for (name, changes) in changes.iter().filter(|(name, _)| name.starts_with(prefix)) {
            let table = Arc::make_mut(self.0.entry(name.clone()).or_default());
            changes.edits.iter().for_each(|(key, value)| _ = table.edit(key.clone(), value.clone()));
        }
    }

    /// Applies a run's changes and writes the files that hold them. They count only once an outcome names them.
    pub(crate) async fn store(mut self, changes: StateChanges, journal: &Journal, run: &RunRecords) -> Result<Self> {
        let mut new_files = Vec::new();
        for (name, changes) in changes.into_iter().filter(|(_, changes)| !changes.is_empty()) {
            let file = format!("{:012}-{}-{}.table", run.sequence, run.begin.run, new_files.len());
            let content = Arc::make_mut(self.0.entry(name).or_default()).apply(changes, &file)?;
            new_files.extend(content.map(|content| (file, content)));
        }
        self.0.retain(|_, table| !table.is_empty());
        try_join_all(new_files.iter().map(|(file, content)| journal.write_table_file(file, content))).await?;
        Ok(self)
    }
}
