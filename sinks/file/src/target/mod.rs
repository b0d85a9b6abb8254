//! What differs between a folder and an S3 prefix: how files are staged, published and discarded.

mod bucket;
mod disk;
mod folder;
mod folder_check;
mod folder_list;
mod folder_stage;
#[cfg(target_os = "linux")]
mod folder_swap;
mod notes;

use std::hash::Hasher;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use fanfold::output::{Destination, JobContext, Published};
use fanfold::store::{PendingUpload, Store};
use fanfold::{Error, ErrorKind, Result, async_trait};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::names::hash;

/// Syncs and requests mostly wait, so many more run at once than there are cores.
pub(crate) const AT_ONCE: usize = 32;

/// A file that readers of the destination see.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) key: String,
    /// Changes when the file is written again. It may be empty for a file of fanfold's, which never is.
    pub(crate) stamp: String,
    /// This and the time are known once [`Target::stat`] has been asked.
    #[serde(skip)]
    pub(crate) size: u64,
    #[serde(skip)]
    pub(crate) modified: Option<SystemTime>,
}

/// A whole, durable file that no reader sees yet. Receipts and plans hold these.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StagedFile {
    Local(LocalFile),
    Upload(PendingUpload),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LocalFile {
    key: String,
    /// Relative to the recorded staging place.
    staged_as: String,
    size: u64,
}

/// What a receipt says of one file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct WrittenFile {
    pub(crate) file: StagedFile,
    pub(crate) checksum: String,
    pub(crate) size: u64,
    /// As a Delta log has them.
    pub(crate) statistics: Option<String>,
}

/// Of a file's bytes. The history stores it, so it may never change.
#[derive(Default)]
pub(crate) struct Checksum {
    hash: XxHash3_64,
    pub(crate) bytes: u64,
}

impl Checksum {
    pub(crate) fn add(&mut self, bytes: &[u8]) {
        self.hash.write(bytes);
        self.bytes += bytes.len() as u64;
    }

    pub(crate) fn finish(&self) -> String {
        format!("{:016x}", self.hash.finish())
    }
}

impl StagedFile {
    pub(crate) fn key(&self) -> &str {
        match self {
            Self::Local(file) => &file.key,
            Self::Upload(upload) => upload.key(),
        }
    }
}

/// Whose staged files to discard.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    Attempt(&'a str),
    Run,
    RunAndEarlier,
}

#[async_trait]
pub(crate) trait Target: Send + Sync {
    fn store(&self) -> &Store;

    /// The files at any depth, in key order, without the hidden ones.
    async fn list(&self) -> Result<Vec<Entry>>;

    /// Enough of those files to show how they are partitioned.
    async fn sample(&self) -> Result<Vec<Entry>> {
        self.list().await
    }

    /// Adds the sizes and times that a listing left out, and drops the files that have gone since.
    async fn stat(&self, files: Vec<Entry>) -> Result<Vec<Entry>> {
        Ok(files)
    }

    /// What the destination shows when its listing is empty.
    async fn when_bare(&self) -> Result<Published>;

    /// Where one attempt stages its files. It does no I/O yet.
    fn stage(&self, job: &JobContext, attempt: &str) -> Box<dyn Stage>;

    /// Refuses unless these files could be published now, these keys deleted, and a marker of this name left.
    async fn verify(&self, files: &[StagedFile], doomed: &[&str], marker: &str) -> Result<()>;

    /// Makes the files visible, durably. Gives the keys of those that are neither staged nor visible.
    async fn publish(&self, files: &[StagedFile]) -> Result<Vec<String>>;

    /// Puts these files in the place of the doomed ones in one step, if it can. Publishing and deleting must still follow.
    async fn swap(&self, _job: &JobContext, _files: &[StagedFile], _doomed: &[String]) -> Result<()> {
        Ok(())
    }

    /// Deletes files, and the folders that this empties.
    async fn delete(&self, keys: &[&str]) -> Result<()>;

    /// Makes sure of an empty `_SUCCESS`, and of the marker with this name.
    async fn mark_success(&self, marker: Option<&str>) -> Result<()>;

    async fn discard(&self, job: &JobContext, scope: Scope<'_>) -> Result<()>;
}

#[async_trait]
pub(crate) trait Stage: Send {
    /// Is told of every key before its file is created.
    async fn announce(&mut self, _keys: &[String]) -> Result<()> {
        Ok(())
    }

    fn create(&mut self, key: &str) -> Result<Box<dyn StagingFile>>;

    /// Follows the attempt's last file, also on the way to an abort.
    async fn seal(&mut self) -> Result<()>;
}

#[async_trait]
pub(crate) trait StagingFile: Send {
    async fn write(&mut self, bytes: Bytes) -> Result<()>;
    async fn finish(self: Box<Self>) -> Result<StagedFile>;
}

/// What the journal records of a destination besides its location.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Details {
    Folder {
        staging_in: PathBuf,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        in_nanoseconds: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        table: Option<serde_json::Value>,
    },
    S3 {
        endpoint: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        in_nanoseconds: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        table: Option<serde_json::Value>,
    },
}

pub(crate) fn nanosecond_columns(destination: &Destination) -> Result<Vec<String>> {
    let (Details::Folder { in_nanoseconds, .. } | Details::S3 { in_nanoseconds, .. }) = destination.details()?;
    Ok(in_nanoseconds)
}

pub(crate) fn with_nanosecond_columns(destination: Destination, columns: Vec<String>) -> Result<Destination> {
    let mut details: Details = destination.details()?;
    let (Details::Folder { in_nanoseconds, .. } | Details::S3 { in_nanoseconds, .. }) = &mut details;
    *in_nanoseconds = columns;
    destination.with_details(&details)
}

/// What a Delta output has recorded of its table.
#[cfg(feature = "delta")]
pub(crate) fn table_of<T: serde::de::DeserializeOwned>(destination: &Destination) -> Result<T> {
    let (Details::Folder { table, .. } | Details::S3 { table, .. }) = destination.details()?;
    serde_json::from_value(table.unwrap_or_default())
        .map_err(|cause| Error::new(ErrorKind::Damaged, "cannot read the run's record of its table").because(cause))
}

#[cfg(feature = "delta")]
pub(crate) fn with_table(destination: Destination, recorded: &impl Serialize) -> Result<Destination> {
    let mut details: Details = destination.details()?;
    let (Details::Folder { table, .. } | Details::S3 { table, .. }) = &mut details;
    *table = Some(
        serde_json::to_value(recorded).map_err(|cause| Error::invalid("cannot describe the table").because(cause))?,
    );
    destination.with_details(&details)
}

/// For work that the driver stages itself.
pub(crate) fn new_attempt(lead: &str) -> String {
    format!("{lead}{:012x}", fastrand::u64(..1 << 48))
}

pub(crate) async fn describe(store: &Store) -> Result<Destination> {
    let (location, endpoint) = (store.location(), store.endpoint().await?);
    let identity = endpoint.as_ref().map_or(location.clone(), |endpoint| format!("{location} at {endpoint}"));
    let details = match store.local_path() {
        Some(folder) => Details::Folder {
            staging_in: folder_stage::choose_place(&folder)?,
            in_nanoseconds: Vec::new(),
            table: None,
        },
        None => Details::S3 { endpoint, in_nanoseconds: Vec::new(), table: None },
    };
    Destination::new(location).identified_by(identity).with_details(&details)
}

/// `store` is the destination's location, opened with today's settings.
pub(crate) async fn reopen(store: Store, destination: &Destination) -> Result<Arc<dyn Target>> {
    match (destination.details()?, store.local_path(), store.uploads()) {
        (Details::Folder { staging_in, .. }, Some(root), _) => Ok(Arc::new(folder::Folder { store, root, staging_in })),
        (Details::S3 { endpoint, .. }, _, Some(uploads)) => {
            let present = store.endpoint().await?;
            if present != endpoint {
                let [recorded, present] = [endpoint, present].map(|server| server.unwrap_or_else(|| "AWS".to_owned()));
                let location = destination.location();
                return Err(Error::refused(format!("the run wrote to {location} at {recorded}, not at {present}"))
                    .with_help("set AWS_ENDPOINT_URL, or Azure's account and endpoint, as for that run"));
            }
            Ok(Arc::new(bucket::Bucket { store, uploads }))
        }
        _ => Err(mismatch()),
    }
}

fn mismatch() -> Error {
    Error::new(ErrorKind::Damaged, "the run's records mix up a folder and S3")
}

/// The folders in which attempts stage, or note what they stage: `<journal id>-<destination>-<sequence>-<attempt>`.
struct AttemptFolders {
    prefix: String,
    sequence: u64,
}

impl AttemptFolders {
    fn new(lead: &str, job: &JobContext) -> Self {
        let prefix = format!("{lead}{}-{}-", job.run().journal_id(), hash(job.destination().identity()));
        Self { prefix, sequence: job.run().sequence() }
    }

    fn name(&self, attempt: &str) -> String {
        format!("{}{}-{attempt}", self.prefix, self.sequence)
    }

    fn includes(&self, name: &str, scope: Scope<'_>) -> bool {
        let sequence = name.strip_prefix(&self.prefix).and_then(|rest| rest.split_once('-')?.0.parse::<u64>().ok());
        match scope {
            Scope::Attempt(attempt) => name == self.name(attempt),
            Scope::Run => sequence == Some(self.sequence),
            Scope::RunAndEarlier => sequence.is_some_and(|sequence| sequence <= self.sequence),
        }
    }
}

/// Runs steps side by side. After an error it starts no more, and waits for those under way.
async fn concurrently<T, F: Future<Output = Result<T>>>(steps: Vec<F>) -> Result<Vec<T>> {
    let mut waiting = steps.into_iter();
    let mut running: stream::FuturesUnordered<_> = waiting.by_ref().take(AT_ONCE).collect();
    let mut results = Vec::new();
    while let Some(result) = running.next().await {
        match result {
            Ok(value) => results.push(value),
            Err(error) => {
                running.count().await;
                return Err(error);
            }
        }
        running.extend(waiting.next());
    }
    Ok(results)
}
