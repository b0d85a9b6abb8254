//! Multipart uploads that one process sends and another, later, completes.

use std::time::Duration;

use object_store::multipart::MultipartStore;
use object_store::{Attribute, GetOptions, ObjectStore};
use serde::{Deserialize, Serialize};

use super::client::decode_key;
use super::{Bucket, UploadWriter, if_present, path_of};
use crate::store::Backend;
use crate::{Error, ErrorKind, Result};

/// The metadata that tells whose upload an object came from.
pub(super) const OWNER: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("fanfold-run"));
/// While another process completes an upload, there may be neither upload nor object.
const LOOKS_FOR_OBJECT: u32 = 3;
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(150);

/// An S3 store's delayed uploads: objects that are sent to their final key, yet stay invisible until completed.
///
/// A pending upload outlives its process and is billed, and some servers find it by its exact key only. So a sink
/// notes each key, in [`JobContext::notes`](crate::output::JobContext::notes), before it writes to it.
#[derive(Clone)]
pub struct Uploads {
    pub(in crate::store) bucket: Bucket,
    pub(in crate::store) prefix: String,
}

/// All that another process needs to complete an upload. It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingUpload {
    pub(super) key: String,
    pub(super) id: String,
    pub(super) owner: String,
    pub(super) size: u64,
    /// The parts' ETags, in order.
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct UploadsPage {
    upload: Vec<ListedUpload>,
    encoding_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedUpload {
    key: String,
    upload_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct PartsPage {
    part: Vec<ListedPart>,
    is_truncated: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedPart {
    part_number: u32,
    size: u64,
    #[serde(rename = "ETag")]
    etag: String,
}

impl PendingUpload {
    /// The object's key, relative to its store.
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl Uploads {
    /// Gives the writer of an object, without any I/O. `owner`, such as the run's id, goes into the object's metadata
    /// and must be letters and digits.
    pub fn writer(&self, key: &str, owner: &str) -> UploadWriter {
        UploadWriter::new(&self.bucket, &self.prefix, key, owner)
    }

    /// Refuses an upload that could not be completed now, because it or one of its parts is gone or altered.
    pub async fn verify(&self, upload: &PendingUpload) -> Result<()> {
        let (key, client) = (self.whole(&upload.key), self.bucket.client().await?);
        let damaged = |how| Error::refused(format!("the pending upload of {} {how}", self.bucket.location(&key)));
        let mut parts: Vec<ListedPart> = Vec::new();
        loop {
            let marker = parts.last().map_or(0, |part| part.part_number).to_string();
            let query = [("uploadId", upload.id.as_str()), ("part-number-marker", &marker)];
            let page = if_present(client.query(("list the parts of", &key), &key, &query).await)?;
            let PartsPage { part, is_truncated } = page.ok_or_else(|| damaged("is gone"))?;
            let is_last = !is_truncated || part.is_empty();
            parts.extend(part);
            if is_last {
                break;
            }
        }
        let found = parts.iter().map(|part| part.etag.trim_matches('"'));
        let is_whole = found.eq(upload.parts.iter().map(|etag| etag.trim_matches('"')))
            && parts.iter().map(|part| part.size).sum::<u64>() == upload.size;
        if is_whole { Ok(()) } else { Err(damaged("does not have the parts that were sent")) }
    }

    /// Makes the object visible. It may be called any number of times, also by two processes at once.
    pub async fn complete(&self, upload: &PendingUpload) -> Result<Completion> {
        let (key, client) = (self.whole(&upload.key), self.bucket.client().await?);
        let Err(refusal) = client.complete_upload(&key, &upload.id, &upload.parts).await else {
            return Ok(Completion::Visible);
        };
        if refusal.kind() == ErrorKind::Transient {
            return Err(refusal);
        }
        // The server answers NoSuchUpload for finished and expired uploads alike.
        for look in 0..LOOKS_FOR_OBJECT {
            if look > 0 {
                tokio::time::sleep(PAUSE_BETWEEN_LOOKS).await;
            }
            if self.is_visible(upload).await? {
                return Ok(Completion::Visible);
            }
        }
        if_present::<()>(Err(refusal)).map(|_| Completion::Gone)
    }

    /// Whether this exact key has a pending upload.
    pub async fn is_pending(&self, key: &str) -> Result<bool> {
        Ok(!self.bucket.upload_ids(&self.whole(key)).await?.is_empty())
    }

    /// Aborts every pending upload to this exact key. It never touches an object.
    pub async fn abort(&self, key: &str) -> Result<()> {
        self.bucket.abort_uploads(&self.whole(key)).await
    }

    async fn is_visible(&self, upload: &PendingUpload) -> Result<bool> {
        let (key, client) = (self.whole(&upload.key), self.bucket.client().await?);
        let found = client.objects.get_opts(&path_of(&key)?, GetOptions { head: true, ..GetOptions::default() }).await;
        Ok(if_present(found.map_err(|cause| client.failure("look at", &key, cause)))?.is_some_and(|object| {
            object.meta.size == upload.size
                && object.attributes.get(&OWNER).is_some_and(|owner| owner.as_ref() == upload.owner)
        }))
    }

    fn whole(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

impl Bucket {
    /// A key has several uploads where the request that started one was retried.
    async fn upload_ids(&self, key: &str) -> Result<Vec<String>> {
        let query = [("uploads", ""), ("encoding-type", "url"), ("prefix", key)];
        let page: UploadsPage = self.client().await?.query(("list the uploads to", key), "", &query).await?;
        let is_encoded = page.encoding_type.is_some();
        // Keys come in order, so those that only start with this one come last.
        let exact = page.upload.into_iter().filter(|upload| match is_encoded {
            true => decode_key(&upload.key) == key,
            false => upload.key == key,
        });
        Ok(exact.map(|upload| upload.upload_id).collect())
    }

    pub(super) async fn abort_uploads(&self, key: &str) -> Result<()> {
        // A key that cannot be used never had an upload.
        let Ok(path) = path_of(key) else { return Ok(()) };
        let client = self.client().await?;
        for id in self.upload_ids(key).await? {
            let aborted = client.objects.abort_multipart(&path, &id).await;
            if_present(aborted.map_err(|cause| client.failure("abort the upload of", key, cause)))?;
        }
        Ok(())
    }
}
