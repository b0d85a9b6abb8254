//! Multipart uploads that one process sends and another, later, completes.

use std::time::Duration;

use async_trait::async_trait;
use object_store::multipart::MultipartStore;
use object_store::{Attribute, GetOptions, ObjectStore};
use serde::Deserialize;

use super::client::decode_key;
use super::upload_writer::MultipartWriter;
use super::{Bucket, if_present, path_of};
use crate::store::Backend;
use crate::store::uploads::{Completion, DelayedPublishing, PartWriter, PendingUpload};
use crate::{Error, ErrorKind, Result};

/// The metadata that tells whose upload an object came from.
pub(super) const OWNER: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("fanfold-run"));
/// While another process completes an upload, there may be neither upload nor object.
const LOOKS_FOR_OBJECT: u32 = 3;
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(150);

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

#[async_trait]
impl DelayedPublishing for Bucket {
    fn writer(&self, key: &str, upload: PendingUpload) -> Box<dyn PartWriter> {
        Box::new(MultipartWriter::new(self, key, upload))
    }

    async fn verify(&self, key: &str, upload: &PendingUpload) -> Result<()> {
        let client = self.client().await?;
        let damaged = |how| Error::refused(format!("the pending upload of {} {how}", self.location(key)));
        let mut parts: Vec<ListedPart> = Vec::new();
        loop {
            let marker = parts.last().map_or(0, |part| part.part_number).to_string();
            let query = [("uploadId", upload.id.as_str()), ("part-number-marker", &marker)];
            let page = if_present(client.query(("list the parts of", key), key, &query).await)?;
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

    async fn complete(&self, key: &str, upload: &PendingUpload) -> Result<Completion> {
        let client = self.client().await?;
        let Err(refusal) = client.complete_upload(key, &upload.id, &upload.parts).await else {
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
            if self.is_visible(key, upload).await? {
                return Ok(Completion::Visible);
            }
        }
        if_present::<()>(Err(refusal)).map(|_| Completion::Gone)
    }

    async fn is_pending(&self, key: &str) -> Result<bool> {
        Ok(!self.upload_ids(key).await?.is_empty())
    }

    async fn abort(&self, key: &str) -> Result<()> {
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

impl Bucket {
    async fn is_visible(&self, key: &str, upload: &PendingUpload) -> Result<bool> {
        let client = self.client().await?;
        let found = client.objects.get_opts(&path_of(key)?, GetOptions { head: true, ..GetOptions::default() }).await;
        Ok(if_present(found.map_err(|cause| client.failure("look at", key, cause)))?.is_some_and(|object| {
            object.meta.size == upload.size
                && object.attributes.get(&OWNER).is_some_and(|owner| owner.as_ref() == upload.owner)
        }))
    }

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
}
