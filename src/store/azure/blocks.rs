//! Blocks that one process stages and another, later, commits. Until then no listing shows their blob.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Method;
use object_store::multipart::{MultipartStore, PartId};
use tokio_util::task::AbortOnDropHandle;

use super::{Container, path_of};
use crate::store::uploads::{DelayedPublishing, PartWriter};
use crate::store::{Backend, Completion, ObjectWriter, PendingUpload};
use crate::{Error, ErrorKind, Result};

/// A blob has 50,000 blocks at most.
const BLOCK_BYTES: usize = 8 << 20;

/// Sends one block while it gathers the next.
pub(super) struct BlockWriter {
    container: Container,
    full_key: String,
    upload: PendingUpload,
    next: Vec<u8>,
    sending: Option<AbortOnDropHandle<Result<String>>>,
    /// Set from the start of a write until its success.
    is_spoiled: bool,
}

impl BlockWriter {
    pub(super) fn new(container: &Container, key: &str, upload: PendingUpload) -> Self {
        Self {
            container: container.clone(),
            full_key: key.to_owned(),
            upload,
            next: Vec::new(),
            sending: None,
            is_spoiled: false,
        }
    }

    fn spoil(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.is_spoiled, true) {
            true => {
                Err(Error::refused(format!("an earlier write to {} failed", self.container.location(&self.full_key))))
            }
            false => Ok(()),
        }
    }

    /// Waits for the block that is on its way, and starts the next if it has any bytes.
    async fn send(&mut self) -> Result<()> {
        if let Some(sending) = self.sending.take() {
            self.upload
                .parts
                .push(sending.await.map_err(|cause| Error::transient("cannot stage a block").because(cause))??);
        }
        let (container, key, block) = (self.container.clone(), self.full_key.clone(), std::mem::take(&mut self.next));
        self.sending = (!block.is_empty()).then(|| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                let staged = container.client()?.blobs.put_part(&path_of(&key)?, &String::new(), 0, block.into()).await;
                staged.map(|block| block.content_id).map_err(|cause| container.failure("stage a block of", &key, cause))
            }))
        });
        Ok(())
    }
}

#[async_trait]
impl PartWriter for BlockWriter {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.spoil()?;
        self.upload.size += bytes.len() as u64;
        self.next.extend_from_slice(&bytes);
        if self.next.len() >= BLOCK_BYTES {
            self.send().await?;
        }
        self.is_spoiled = false;
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<PendingUpload> {
        self.spoil()?;
        self.send().await?;
        self.send().await.map(|()| self.upload)
    }
}

#[async_trait]
impl ObjectWriter for BlockWriter {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        PartWriter::write(self, bytes).await
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        let (container, key) = (self.container.clone(), self.full_key.clone());
        if self.upload.size == self.next.len() as u64 {
            self.spoil()?;
            return container.put(&key, self.next.into()).await;
        }
        container.commit(&key, &PartWriter::finish(self).await?).await
    }
}

impl Container {
    async fn commit(&self, key: &str, upload: &PendingUpload) -> Result<()> {
        let blocks = upload.parts.iter().map(|id| PartId { content_id: id.clone() }).collect();
        let committed = self.client()?.blobs.complete_multipart(&path_of(key)?, &String::new(), blocks).await;
        committed.map(drop).map_err(|cause| self.failure("commit the blocks of", key, cause))
    }

    /// Committing again would change the ETag under a reader.
    async fn commit_once(&self, key: &str, upload: &PendingUpload) -> Result<()> {
        if self.is_committed(key, upload).await? { Ok(()) } else { self.commit(key, upload).await }
    }

    async fn is_committed(&self, key: &str, upload: &PendingUpload) -> Result<bool> {
        Ok(self.head(key).await?.is_some() && self.has_blocks(key, upload, "committed").await?)
    }

    /// The XML that names a blob's blocks, or nothing.
    async fn blocks(&self, key: &str, which: &str) -> Result<String> {
        let query = format!("comp=blocklist&blocklisttype={which}");
        let listed = self.client()?.send("list the blocks of", Method::GET, key, Some(&query)).await?;
        Ok(String::from_utf8_lossy(&listed.unwrap_or_default()).into_owned())
    }

    /// Their ids are random, so no other upload has them.
    async fn has_blocks(&self, key: &str, upload: &PendingUpload, which: &str) -> Result<bool> {
        let listed = self.blocks(key, which).await?;
        Ok(upload.parts.iter().all(|id| listed.contains(&format!("<Name>{}</Name>", BASE64_STANDARD.encode(id)))))
    }
}

#[async_trait]
impl DelayedPublishing for Container {
    fn writer(&self, key: &str, upload: PendingUpload) -> Box<dyn PartWriter> {
        Box::new(BlockWriter::new(self, key, upload))
    }

    async fn verify(&self, key: &str, upload: &PendingUpload) -> Result<()> {
        match self.has_blocks(key, upload, "uncommitted").await? {
            true => Ok(()),
            false => Err(Error::refused(format!("the pending upload of {} is gone", self.location(key)))),
        }
    }

    async fn complete(&self, key: &str, upload: &PendingUpload) -> Result<Completion> {
        let Err(refusal) = self.commit_once(key, upload).await else { return Ok(Completion::Visible) };
        if refusal.kind() == ErrorKind::Transient {
            Err(refusal)
        } else if self.is_committed(key, upload).await? {
            // Another driver came first.
            Ok(Completion::Visible)
        } else if self.has_blocks(key, upload, "all").await? {
            Err(refusal)
        } else {
            Ok(Completion::Gone)
        }
    }

    async fn is_pending(&self, key: &str) -> Result<bool> {
        Ok(self.blocks(key, "uncommitted").await?.contains("<Name>"))
    }

    // Deleting a blob that has only uncommitted blocks frees them. No run aborts a key that may still be completed.
    async fn abort(&self, key: &str) -> Result<()> {
        if path_of(key).is_err() || self.head(key).await?.is_some() { Ok(()) } else { self.delete(key).await }
    }
}
