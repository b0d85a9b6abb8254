//! The library's conformance kit, in every mode.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fanfold::output::{Mode, OutputFormat};
use fanfold::testing::{SinkFixture, check_commit_group, check_sink};
use fanfold::{Result, async_trait};

use crate::support::Db;

on_every_database!(
    append_conforms,
    replace_conforms,
    upsert_conforms,
    mirror_conforms,
    replace_partitions_conforms,
    group_conforms
);

struct Fixture<'a> {
    db: &'a Db,
    table: String,
    mode: Mode,
}

fn fresh(db: &Db, mode: Mode) -> Fixture<'_> {
    static TABLES: AtomicUsize = AtomicUsize::new(0);
    Fixture { db, table: format!("t{}", TABLES.fetch_add(1, Ordering::Relaxed)), mode }
}

#[async_trait]
impl SinkFixture for Fixture<'_> {
    fn format(&self) -> Arc<dyn OutputFormat> {
        let table = self.db.table(&self.table).mode(self.mode);
        Arc::new(match self.mode {
            Mode::Upsert | Mode::Mirror => table.key(["id"]),
            Mode::ReplacePartitions => table.partition_by(["label"]),
            _ => table,
        })
    }

    async fn rows(&self) -> Result<Vec<(i64, String)>> {
        if !self.db.tables().await.contains(&self.table) {
            return Ok(Vec::new());
        }
        let rows = self.db.sql(&format!("select id, label from {}", self.table)).await;
        Ok(rows
            .iter()
            .filter_map(|row| row.split_once('|'))
            .map(|(id, label)| (id.parse().unwrap(), label.into()))
            .collect())
    }

    async fn leftovers(&self) -> Result<Vec<String>> {
        let mut names = self.db.tables().await;
        names.retain(|name| !name.starts_with('t') && name != "_fanfold_commits");
        let files = std::fs::read_dir(self.db.folder.path().join("out")).unwrap();
        names.extend(
            files.map(|file| file.unwrap().file_name().into_string().unwrap()).filter(|name| name != "test.db"),
        );
        Ok(names)
    }
}

async fn append_conforms(db: Db) {
    check_sink(async || fresh(&db, Mode::Append)).await.unwrap();
}

async fn replace_conforms(db: Db) {
    check_sink(async || fresh(&db, Mode::Replace)).await.unwrap();
}

async fn upsert_conforms(db: Db) {
    check_sink(async || fresh(&db, Mode::Upsert)).await.unwrap();
}

async fn mirror_conforms(db: Db) {
    check_sink(async || fresh(&db, Mode::Mirror)).await.unwrap();
}

/// As a group, since each member is told its own partitions.
async fn replace_partitions_conforms(db: Db) {
    let fresh = || fresh(&db, Mode::ReplacePartitions);
    check_commit_group(async || (fresh(), fresh())).await.unwrap();
}

async fn group_conforms(db: Db) {
    check_commit_group(async || (fresh(&db, Mode::Append), fresh(&db, Mode::Replace))).await.unwrap();
}
