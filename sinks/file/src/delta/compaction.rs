//! Which of a table's files are merged, and which old ones removed.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime};

use fanfold::Result;
use fanfold_delta::{Add, LOG, Table};

use super::publish::milliseconds;
use crate::names::is_hidden;

/// A following job merges files once a partition has this many of about one size. So a row is written again only a few
/// times, and an epoch's cost does not grow with the table.
const FILES_PER_TIER: usize = 10;
/// Files up to this size are all of one tier.
const SMALLEST_TIER_BYTES: u64 = 64 << 10;
/// Another writer's file may wait this long for the entry that names it.
const UNLOGGED_GRACE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The groups of small files that are to be merged, oldest first in each. Unless it is `thorough`, only full tiers.
pub(super) fn choose(table: &mut Table, removed: &[Add], file_size: u64, is_thorough: bool) -> Result<Vec<Vec<Add>>> {
    let removed: HashSet<&str> = removed.iter().map(|file| file.path.as_str()).collect();
    let mut groups = BTreeMap::<_, Vec<&Add>>::new();
    for file in
        table.files()?.values().filter(|file| file.size < file_size / 2 && !removed.contains(file.path.as_str()))
    {
        let tier = if is_thorough { 0 } else { (file.size * 8 / SMALLEST_TIER_BYTES).max(1).ilog(8) };
        groups.entry((&file.partition_values, tier)).or_default().push(file);
    }
    let full = groups.into_values().filter(|files| files.len() >= if is_thorough { 2 } else { FILES_PER_TIER });
    let by_age = |mut files: Vec<&Add>| {
        files.sort_by_key(|file| file.modification_time);
        files.into_iter().cloned().collect()
    };
    Ok(full.map(by_age).collect())
}

/// The keys of the data files that were removed longer ago than `retain`, and of the log's entries that have expired.
pub(super) fn expired(table: &mut Table, retain: Duration) -> Result<Vec<String>> {
    let listed = table.storage.wait(|store| async move { store.list().await })?;
    let (removals, (remembered, of_log), now) = (table.removals()?, table.retentions(), SystemTime::now());
    let is_older = |time: SystemTime, age: Duration| now.duration_since(time).is_ok_and(|since| since >= age);
    let removed_before = milliseconds(now).saturating_sub(retain.as_millis().try_into().unwrap_or(i64::MAX));
    let live = table.files()?;
    let data = listed.iter().filter(|file| {
        file.key.ends_with(".parquet") && !file.key.split('/').any(is_hidden) && !live.contains_key(&file.key)
    });
    let data = data.filter(|file| match removals.get(&file.key) {
        Some(&time) => time <= removed_before,
        // It was removed before all that the log remembers, or never added.
        None => retain <= remembered && is_older(file.modified, remembered.max(UNLOGGED_GRACE)),
    });
    // Every version from an expired checkpoint on stays readable.
    let log =
        Vec::from_iter(listed.iter().filter_map(|file| Some((file.key.strip_prefix(LOG)?.strip_prefix('/')?, file))));
    let checkpoints = log.iter().filter(|(name, file)| {
        name.get(20..) == Some(".checkpoint.parquet") && is_older(file.modified, of_log.max(retain))
    });
    let oldest_kept = checkpoints.map(|(name, _)| &name[..20]).max().unwrap_or_default();
    let entries = log.iter().filter(|(name, _)| name.starts_with('0') && *name < oldest_kept).map(|(_, file)| *file);
    Ok(data.chain(entries).map(|file| file.key.clone()).collect())
}
