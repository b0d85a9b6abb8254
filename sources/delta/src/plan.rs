//! Which of a table's files a run reads.

use fanfold::source::{Discovery, Since};
use fanfold::{Error, Result};
use fanfold_delta::{Add, Metadata, Table, arrow_schema};
use serde::{Deserialize, Serialize};

/// How many bytes of rows a byte of Parquet usually holds.
const EXPANSION: u64 = 3;
const RELOAD: &str = "empty the outputs that append, and run once with `--reset-state`";

#[derive(Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) metadata: Metadata,
    pub(crate) files: Vec<Add>,
}

/// The last version that was read. The state keeps it, so later releases must be able to read it.
#[derive(Serialize, Deserialize)]
struct Position {
    table: String,
    version: u64,
}

pub(crate) fn plan(table: &mut Table, since: &Since) -> Result<Discovery> {
    let (committed, location) = (since.memory::<Position>()?, table.storage.location());
    let (mut files, version) = match &committed {
        None => {
            let mut files = Vec::from_iter(table.files()?.values().cloned());
            files.sort_by_key(|file| file.modification_time);
            (files, table.version)
        }
        Some(position) if position.table != table.metadata.id || position.version > table.version => {
            return Err(Error::refused(format!(
                "{location} is not the table that was read up to version {}: it is another, or older",
                position.version
            ))
            .with_help(RELOAD));
        }
        Some(position) => appended(table, position.version, since.limit())?,
    };
    let rows: u64 = files.iter().filter_map(Add::rows).sum();
    let versions_read = version - committed.as_ref().map_or(0, |position| position.version);
    let backlog = (table.version - version) * (rows / versions_read.max(1)).max(1);
    files.iter_mut().for_each(|file| file.stats = None);
    Discovery::new(arrow_schema(&table.metadata.columns()?)?)
        .with_note(format!("version {}", table.version))
        // Passing versions that add no rows keeps the position within the log's retention.
        .resuming(committed.is_none_or(|position| position.version < version))
        .with_backlog(backlog)
        .with_memory(&Position { table: table.metadata.id.clone(), version })?
        .with_details(&Work { metadata: table.metadata.clone(), files })
}

/// The files of whole versions after one, up to about a limit, and the last of those versions.
fn appended(table: &Table, mut version: u64, limit: Option<u64>) -> Result<(Vec<Add>, u64)> {
    let (location, mut files, mut bytes) = (table.storage.location(), Vec::new(), 0);
    while version < table.version && (files.is_empty() || limit.is_none_or(|limit| bytes * EXPANSION < limit)) {
        version += 1;
        let gone = || {
            Error::refused(format!("the log of {location} no longer has version {version}, which was not yet read"))
                .with_help(RELOAD)
        };
        for action in table.storage.entry(version)?.ok_or_else(gone)? {
            if action.remove.is_some_and(|remove| remove.data_change) {
                return Err(Error::refused(format!("version {version} of {location} changes or deletes rows, and an incremental job reads only appended ones"))
                    .with_help(format!("read the table whole, without `incremental`; or {RELOAD}")));
            }
            // A compaction moves rows that were read already.
            let added = action.add.filter(|add| add.data_change);
            bytes += added.as_ref().map_or(0, |add| add.size);
            files.extend(added);
        }
    }
    Ok((files, version))
}
