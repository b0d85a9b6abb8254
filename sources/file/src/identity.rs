//! What a job asks in order to know a file that was moved, copied or extended.

use std::fs;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use fanfold::Result;
use fanfold::source::{Discovery, DuplicateFiles, InputFiles, Prefix, RemovedFiles, SourceInput};

use crate::FileSource;
use crate::input::is_member;
use crate::source::off_thread;
use crate::writers::Watch;

#[async_trait]
impl InputFiles for FileSource {
    fn duplicate_files(&self) -> DuplicateFiles {
        self.settings.duplicate_files
    }

    fn removed_files(&self) -> RemovedFiles {
        self.settings.removed_files
    }

    fn is_same_file(&self, stamp: &str, now: &SourceInput) -> Option<bool> {
        if now.location().contains("://") || is_member(stamp) || is_member(now.stamp()) {
            return None;
        }
        let (old, new) = (LocalStamp::parse(stamp)?, LocalStamp::parse(now.stamp())?);
        // A new file often gets the inode of one that was just removed.
        let is_younger =
            || fs::metadata(now.location()).and_then(|file| file.created()).is_ok_and(|at| at > old.changed);
        Some((old.size, old.modified) == (new.size, new.modified) || (old.inode == new.inode && !is_younger()))
    }

    fn is_merged(&self, input: &SourceInput) -> bool {
        // As in `part-<job>-<sequence>_<run>-merged<attempt>-<n>.parquet`.
        let name = input.location().rsplit('/').next().unwrap_or_default();
        matches!(Vec::from_iter(name.split('-'))[..], ["part", _, _, attempt, _] if attempt.starts_with("merged"))
    }

    async fn being_written(&self, inputs: &[&SourceInput]) -> Result<Vec<bool>> {
        self.find_unfinished(inputs.iter().copied(), Watch::BrokenOff).await
    }

    async fn head(&self, input: &SourceInput, length: u64) -> Result<Bytes> {
        if length == 0 {
            return Ok(Bytes::new());
        }
        let file = self.storage.open(input.clone())?;
        file.get_range(0..length)
            .await
            .or_else(|error| file.identity_if_damaged(error).map(|_| vec![0; length as usize].into()))
    }

    async fn prefix(&self, listing: &Discovery, input: &SourceInput, length: u64) -> Result<Prefix> {
        if length == 0 {
            return Ok(Prefix::NoRows);
        }
        off_thread(self.clone().examine_prefix(listing.schema().clone(), input.clone(), length)).await
    }
}

/// The stamp that a local store gives on Unix: `size-modified-changed-inode`, with times as `seconds.nanoseconds`.
struct LocalStamp<'a> {
    size: &'a str,
    modified: &'a str,
    changed: SystemTime,
    inode: &'a str,
}

impl<'a> LocalStamp<'a> {
    fn parse(stamp: &'a str) -> Option<Self> {
        // The modification time is taken last, since it may be negative.
        let (size, rest) = stamp.split_once('-')?;
        let (rest, inode) = rest.rsplit_once('-')?;
        let (modified, changed) = rest.rsplit_once('-')?;
        let (seconds, nanoseconds) = changed.split_once('.')?;
        let changed = Duration::from_secs(seconds.parse().ok()?);
        let changed = changed.checked_add(Duration::from_nanos(nanoseconds.parse().ok()?))?;
        Some(Self { size, modified, changed: SystemTime::UNIX_EPOCH.checked_add(changed)?, inode })
    }
}
