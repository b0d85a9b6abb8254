//! Delayed publishing: objects that one process sends, and that another makes visible later.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Result;

/// A store's delayed uploads: objects that are sent to their final key, yet stay invisible until completed.
///
/// A pending upload outlives its process and is billed, and some servers find it by its exact key only. So a sink
/// notes each key, in [`JobContext::notes`](crate::output::JobContext::notes), before it writes to it.
#[derive(Clone)]
pub struct Uploads {
    pub(super) backend: Arc<dyn DelayedPublishing>,
    pub(super) prefix: String,
}

/// All that another process needs to complete an upload. It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingUpload {
    pub(super) key: String,
    pub(super) id: String,
    pub(super) owner: String,
    pub(super) size: u64,
    /// What the server calls the parts, such as their ETags, in order.
    pub(super) parts: Vec<String>,
}

/// The result of [`Uploads::complete`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Completion {
    /// The object is there, by this call or an earlier one.
    Visible,
    /// There is neither upload nor object: the upload expired or was aborted, or the object has been deleted.
    Gone,
}

/// Sends one object as a pending upload. On S3 it holds four parts at most, of 5 MiB each up to the first 44 GiB.
///
/// The upload starts with the first full part, or in `finish`. After an error or a drop it stays pending, until
/// [`Uploads::abort`].
pub struct UploadWriter(Box<dyn PartWriter>);

/// What a backend does for [`Uploads`], whose methods state the contract. Keys here include the store's prefix.
#[async_trait]
pub(crate) trait DelayedPublishing: Send + Sync {
    fn writer(&self, key: &str, upload: PendingUpload) -> Box<dyn PartWriter>;
    async fn verify(&self, key: &str, upload: &PendingUpload) -> Result<()>;
    async fn complete(&self, key: &str, upload: &PendingUpload) -> Result<Completion>;
    async fn is_pending(&self, key: &str) -> Result<bool>;
    async fn abort(&self, key: &str) -> Result<()>;
}

/// What a backend does for an [`UploadWriter`].
#[async_trait]
pub(crate) trait PartWriter: Send + Sync {
    async fn write(&mut self, bytes: Bytes) -> Result<()>;
    async fn finish(self: Box<Self>) -> Result<PendingUpload>;
}

impl PendingUpload {
    /// One that has not started, and so has no id.
    pub(super) fn new(key: &str, owner: &str) -> Self {
        Self { key: key.to_owned(), owner: owner.to_owned(), id: String::new(), size: 0, parts: Vec::new() }
    }

    /// The object's key, relative to its store.
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl Uploads {
    /// Gives the writer of an object, without any I/O. `owner`, such as the run's id, goes into the object's metadata
    /// and must be letters and digits.
    pub fn writer(&self, key: &str, owner: &str) -> UploadWriter {
        UploadWriter(self.backend.writer(&self.full_key(key), PendingUpload::new(key, owner)))
    }

    /// Refuses an upload that could not be completed now, because it or one of its parts is gone or altered.
    pub async fn verify(&self, upload: &PendingUpload) -> Result<()> {
        self.backend.verify(&self.full_key(&upload.key), upload).await
    }

    /// Makes the object visible. It may be called any number of times, also by two processes at once.
    pub async fn complete(&self, upload: &PendingUpload) -> Result<Completion> {
        self.backend.complete(&self.full_key(&upload.key), upload).await
    }

    /// Whether this exact key has a pending upload.
    pub async fn is_pending(&self, key: &str) -> Result<bool> {
        self.backend.is_pending(&self.full_key(key)).await
    }

    /// Aborts every pending upload to this exact key. It never touches an object.
    pub async fn abort(&self, key: &str) -> Result<()> {
        self.backend.abort(&self.full_key(key)).await
    }

    fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

impl UploadWriter {
    /// Appends bytes. It waits only when the network falls behind.
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.0.write(bytes).await
    }

    /// Sends the rest and waits for every part. Nothing becomes visible.
    pub async fn finish(self) -> Result<PendingUpload> {
        self.0.finish().await
    }
}
