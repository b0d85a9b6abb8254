//! An S3 prefix. Files are uploaded to their final keys, and published by completing the uploads.

use bytes::Bytes;
use fanfold::output::{JobContext, Published};
use fanfold::store::{Completion, ObjectInfo, PendingUpload, Store, UploadWriter, Uploads};
use fanfold::{Result, async_trait, fail_point};

use super::notes::{self, Notes};
use super::{Entry, Scope, Stage, StagedFile, StagingFile, Target, concurrently, mismatch};
use crate::names::{SUCCESS, is_hidden};

/// Never written. Deleting it shows whether deleting is allowed.
const PROBE: &str = "_fanfold_probe";

pub(super) struct Bucket {
    pub(super) store: Store,
    pub(super) uploads: Uploads,
}

struct BucketStage {
    uploads: Uploads,
    run_id: String,
    notes: Notes,
}

#[async_trait]
impl Target for Bucket {
    fn store(&self) -> &Store {
        &self.store
    }

    async fn list(&self) -> Result<Vec<Entry>> {
        let visible = self.store.list().await?.into_iter().filter(|object| !object.key.split('/').any(is_hidden));
        let entry =
            |ObjectInfo { key, stamp, size, modified, .. }| Entry { key, stamp, size, modified: Some(modified) };
        Ok(visible.map(entry).collect())
    }

    async fn when_bare(&self) -> Result<Published> {
        let bare = Published::new(Vec::new());
        Ok(if self.store.list().await?.is_empty() { bare.missing() } else { bare })
    }

    fn stage(&self, job: &JobContext, attempt: &str) -> Box<dyn Stage> {
        let (uploads, run_id) = (self.uploads.clone(), job.run().run_id().to_owned());
        Box::new(BucketStage { uploads, run_id, notes: Notes::new(job, attempt) })
    }

    async fn verify(&self, files: &[StagedFile], doomed: &[&str], marker: &str) -> Result<()> {
        concurrently(uploads(files)?.into_iter().map(|upload| self.uploads.verify(upload)).collect()).await?;
        // The store cannot name some keys that others can write, and that must show before the outcome.
        for key in doomed.iter().filter(|key| key.contains("//") || key.contains(char::is_control)) {
            self.store.head(key).await?;
        }
        // The uploads show that keys of their length are allowed.
        if !files.is_empty() && files.iter().all(|file| file.key().len() < marker.len()) {
            self.store.head(marker).await?;
        }
        if doomed.is_empty() { Ok(()) } else { self.store.delete(PROBE).await }
    }

    async fn publish(&self, files: &[StagedFile]) -> Result<Vec<String>> {
        let missing = concurrently(uploads(files)?.into_iter().map(|upload| self.complete(upload)).collect()).await?;
        Ok(missing.into_iter().flatten().collect())
    }

    async fn delete(&self, keys: &[&str]) -> Result<()> {
        self.store.delete_many(keys).await?;
        fail_point("file.deleted");
        Ok(())
    }

    async fn mark_success(&self, marker: Option<&str>) -> Result<()> {
        let has_success = self.store.head(SUCCESS).await?.is_some_and(|success| success.size == 0);
        let names = marker.into_iter().chain((!has_success).then_some(SUCCESS));
        let puts: Vec<_> = names.map(|name| self.store.put(name, Bytes::new())).collect();
        concurrently(puts).await.map(drop)
    }

    async fn discard(&self, job: &JobContext, scope: Scope<'_>) -> Result<()> {
        notes::abort_noted_uploads(job, scope, &self.uploads).await
    }
}

impl Bucket {
    /// Gives the key if there is neither upload nor object.
    async fn complete(&self, upload: &PendingUpload) -> Result<Option<String>> {
        let completion = self.uploads.complete(upload).await?;
        fail_point("file.published");
        Ok((completion != Completion::Visible).then(|| upload.key().to_owned()))
    }
}

fn uploads(files: &[StagedFile]) -> Result<Vec<&PendingUpload>> {
    let uploads = files.iter().map(|file| match file {
        StagedFile::Upload(upload) => Ok(upload),
        StagedFile::Local(_) => Err(mismatch()),
    });
    uploads.collect()
}

#[async_trait]
impl Stage for BucketStage {
    async fn announce(&mut self, keys: &[String]) -> Result<()> {
        self.notes.add(keys).await
    }

    fn create(&mut self, key: &str) -> Result<Box<dyn StagingFile>> {
        Ok(Box::new(self.uploads.writer(key, &self.run_id)))
    }

    async fn seal(&mut self) -> Result<()> {
        self.notes.end().await
    }
}

#[async_trait]
impl StagingFile for UploadWriter {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        Self::write(self, bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<StagedFile> {
        Self::finish(*self).await.map(StagedFile::Upload)
    }
}
