//! The keys to which attempts may have started uploads, noted in the journal's store.
//!
//! Each attempt has a folder of JSON lists: one before each set of uploads, and `ended.json` after its last upload.

use std::collections::BTreeSet;
use std::time::Duration;

use fanfold::output::JobContext;
use fanfold::store::{ObjectInfo, Store, Uploads};
use fanfold::{Error, ErrorKind, Result, fail_point};
use futures::{StreamExt, stream};

use super::{AttemptFolders, Scope, concurrently};

const ATTEMPTS_AT_ONCE: usize = 8;
const ENDED: &str = "ended.json";
/// An attempt that never reported back may be only paused, between a note and its upload.
const GRACE: Duration = Duration::from_secs(60 * 60);

pub(super) struct Notes {
    folder: Store,
    keys: Vec<String>,
}

impl Notes {
    pub(super) fn new(job: &JobContext, attempt: &str) -> Self {
        Self { folder: job.notes().child(&AttemptFolders::new("", job).name(attempt)), keys: Vec::new() }
    }

    pub(super) async fn add(&mut self, keys: &[String]) -> Result<()> {
        if !keys.is_empty() {
            self.write(&format!("{}.json", self.keys.len()), keys).await?;
            self.keys.extend_from_slice(keys);
        }
        Ok(())
    }

    /// Repeats every key, since an attempt that was paused for longer than the grace has lost its earlier notes.
    pub(super) async fn end(&self) -> Result<()> {
        self.write(ENDED, &self.keys).await
    }

    async fn write(&self, name: &str, keys: &[String]) -> Result<()> {
        self.folder.put(name, serde_json::Value::from(keys).to_string()).await?;
        fail_point("file.noted");
        Ok(())
    }
}

pub(super) async fn abort_noted_uploads(job: &JobContext, scope: Scope<'_>, uploads: &Uploads) -> Result<()> {
    let (notes, folders) = (job.notes(), AttemptFolders::new("", job));
    let mut names = match scope {
        // A listing for each failed attempt would grow with the square of the tasks.
        Scope::Attempt(attempt) => vec![folders.name(attempt)],
        Scope::Run | Scope::RunAndEarlier => notes.list_folders().await?,
    };
    names.retain(|name| folders.includes(name, scope));
    let attempts = stream::iter(names).map(|name| abort_attempt(notes.child(&name), uploads));
    let results: Vec<_> = attempts.buffered(ATTEMPTS_AT_ONCE).collect().await;
    Error::all(results.into_iter().filter_map(Result::err))
}

async fn abort_attempt(folder: Store, uploads: &Uploads) -> Result<()> {
    let listed = folder.list().await?;
    let has_ended = listed.iter().any(|note| note.key == ENDED);
    let is_needed = |note: &&ObjectInfo| if has_ended { note.key == ENDED } else { note.key.ends_with(".json") };
    let notes = listed.iter().filter(is_needed).map(|note| read(&folder, &note.key)).collect();
    let keys: BTreeSet<String> = concurrently(notes).await?.into_iter().flatten().collect();
    concurrently(keys.iter().map(|key| uploads.abort(key)).collect()).await?;
    fail_point("file.discarded");

    let is_old = |note: &ObjectInfo| note.modified.elapsed().is_ok_and(|age| age > GRACE);
    if has_ended || (!listed.is_empty() && listed.iter().all(is_old)) {
        return folder.delete_all().await;
    }
    // The attempt died in the middle of a note, or is still there and fails without having uploaded to its keys.
    let halves: Vec<_> = listed.iter().map(|note| &note.key).filter(|key| !key.ends_with(".json")).collect();
    folder.delete_many(&halves).await?;
    if let Some(path) = folder.local_path() {
        let _ = std::fs::remove_dir(path);
    }
    Ok(())
}

async fn read(folder: &Store, name: &str) -> Result<Vec<String>> {
    let Some(note) = folder.get(name).await? else { return Ok(Vec::new()) };
    serde_json::from_slice(&note).map_err(|cause| {
        Error::new(ErrorKind::Damaged, format!("cannot read the note {}/{name}", folder.location()))
            .because(cause)
            .with_help("delete it, and abort the output's pending uploads yourself")
    })
}
