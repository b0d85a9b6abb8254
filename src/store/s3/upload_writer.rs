//! Cuts a stream of bytes into parts, and sends them in the background.

use std::collections::VecDeque;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::multipart::MultipartStore;
use object_store::{Attributes, PutMode, PutMultipartOptions, PutPayload};
use tokio_util::task::AbortOnDropHandle;

use super::uploads::OWNER;
use super::{Bucket, path_of};
use crate::fail_point::fail_point;
use crate::store::uploads::{Completion, DelayedPublishing, PartWriter, PendingUpload};
use crate::store::{Backend, ObjectWriter};
use crate::{Error, ErrorKind, Result};

/// The least that S3 takes for any part but the last.
const FIRST_PART_BYTES: usize = 5 << 20;
const MAX_PARTS: usize = 10_000;
/// Cloudflare R2 completes an upload only if its parts are of one size, so they grow only when their numbers run out.
const EQUAL_PARTS: usize = 9_000;
/// Doubling this often then reaches 1 TB.
const PARTS_PER_DOUBLING: usize = 100;
const PARTS_IN_FLIGHT: usize = 3;

/// Sends one object as a multipart upload.
pub(super) struct MultipartWriter {
    bucket: Bucket,
    full_key: String,
    /// Its id is empty until it has started.
    upload: PendingUpload,
    next_part: Vec<Bytes>,
    next_part_bytes: usize,
    sending: VecDeque<AbortOnDropHandle<Result<String>>>,
    /// Set from the start of a write until its success.
    spoiled: bool,
}

impl MultipartWriter {
    pub(super) fn new(bucket: &Bucket, key: &str, upload: PendingUpload) -> Self {
        Self {
            bucket: bucket.clone(),
            full_key: key.to_owned(),
            upload,
            next_part: Vec::new(),
            next_part_bytes: 0,
            sending: VecDeque::new(),
            spoiled: false,
        }
    }

    fn spoil(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.spoiled, true) {
            return Err(Error::refused(format!("an earlier write to {} failed", self.location())));
        }
        Ok(())
    }

    fn location(&self) -> String {
        self.bucket.location(&self.full_key)
    }

    fn parts_begun(&self) -> usize {
        self.upload.parts.len() + self.sending.len()
    }

    fn take_part(&mut self) -> PutPayload {
        self.next_part_bytes = 0;
        self.next_part.drain(..).collect()
    }

    async fn send_part(&mut self) -> Result<()> {
        let index = self.parts_begun();
        if index == MAX_PARTS {
            return Err(Error::refused(format!("{} is past S3's limit of {MAX_PARTS} parts", self.location())));
        }
        if index == EQUAL_PARTS
            && self.bucket.endpoint().await?.is_some_and(|url| url.contains(".r2.cloudflarestorage."))
        {
            return Err(Error::refused(format!("{} is past the limit of 44 GiB for an object on R2", self.location())));
        }
        if index == 0 {
            self.start().await?;
        }
        self.wait_until_sending(PARTS_IN_FLIGHT - 1).await?;
        let part =
            put_part(self.bucket.clone(), self.full_key.clone(), self.upload.id.clone(), index, self.take_part());
        self.sending.push_back(AbortOnDropHandle::new(tokio::spawn(part)));
        Ok(())
    }

    async fn start(&mut self) -> Result<()> {
        let client = self.bucket.client().await?;
        let attributes = Attributes::from_iter([(OWNER, self.upload.owner.clone())]);
        let options = PutMultipartOptions { attributes, ..PutMultipartOptions::default() };
        let id = client.objects.create_multipart_opts(&path_of(&self.full_key)?, options).await;
        self.upload.id = id.map_err(|cause| client.failure("start an upload to", &self.full_key, cause))?;
        fail_point("s3.upload_started");
        Ok(())
    }

    async fn wait_until_sending(&mut self, at_most: usize) -> Result<()> {
        while self.sending.len() > at_most
            && let Some(oldest) = self.sending.pop_front()
        {
            let etag = oldest.await.map_err(|cause| Error::transient("cannot upload a part").because(cause))??;
            self.upload.parts.push(etag);
        }
        Ok(())
    }
}

#[async_trait]
impl PartWriter for MultipartWriter {
    async fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        self.spoil()?;
        self.upload.size += bytes.len() as u64;
        while !bytes.is_empty() {
            let room = part_bytes(self.parts_begun()) - self.next_part_bytes;
            let piece = bytes.split_to(room.min(bytes.len()));
            let fills_part = piece.len() == room;
            self.next_part_bytes += piece.len();
            self.next_part.push(piece);
            if fills_part {
                self.send_part().await?;
            }
        }
        self.spoiled = false;
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<PendingUpload> {
        self.spoil()?;
        if self.next_part_bytes > 0 || self.parts_begun() == 0 {
            self.send_part().await?;
        }
        self.wait_until_sending(0).await?;
        Ok(self.upload)
    }
}

fn part_bytes(index: usize) -> usize {
    FIRST_PART_BYTES << (index + 1).saturating_sub(EQUAL_PARTS).div_ceil(PARTS_PER_DOUBLING)
}

async fn put_part(bucket: Bucket, key: String, id: String, index: usize, content: PutPayload) -> Result<String> {
    let (client, path) = (bucket.client().await?, path_of(&key)?);
    let send = || async {
        let part = client.objects.put_part(&path, &id, index, content.clone()).await;
        part.map(|part| part.content_id).map_err(|cause| client.failure("upload a part of", &key, cause))
    };
    match send().await {
        // A slow part outlasts the client's own retries, and its failure would cost the whole attempt.
        Err(error) if error.kind() == ErrorKind::Transient => send().await,
        sent => sent,
    }
}

/// What `Store::create` gives. A small object takes one request. A large one first puts an empty object at its key,
/// by which `delete_all` finds the upload.
pub(super) struct StreamedObject(MultipartWriter);

impl StreamedObject {
    pub(super) fn new(bucket: &Bucket, key: &str) -> Self {
        Self(MultipartWriter::new(bucket, key, PendingUpload::new(key, "none")))
    }

    /// A finished object may have one too, if the request that started its upload was retried.
    pub(super) fn may_have_upload(size: u64) -> bool {
        size == 0 || size >= FIRST_PART_BYTES as u64
    }
}

#[async_trait]
impl ObjectWriter for StreamedObject {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let Self(writer) = self;
        if writer.parts_begun() == 0 && writer.next_part_bytes + bytes.len() >= FIRST_PART_BYTES {
            writer.spoil()?;
            writer.bucket.put(&writer.full_key, Bytes::new()).await?;
            writer.spoiled = false;
        }
        writer.write(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Self(mut writer) = *self;
        let (bucket, key) = (writer.bucket.clone(), writer.full_key.clone());
        if writer.parts_begun() == 0 {
            writer.spoil()?;
            return bucket.write(&key, writer.take_part(), PutMode::Overwrite).await;
        }
        let location = writer.location();
        let completed = async { bucket.complete(&key, &Box::new(writer).finish().await?).await }.await;
        if let Ok(Completion::Visible) = completed {
            return Ok(());
        }
        // The empty object may have been deleted meanwhile, and then nothing else would find the upload.
        let _ = bucket.abort(&key).await;
        completed.and(Err(Error::refused(format!("cannot write {location}: its upload was aborted"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_equal_for_44_gib_and_10_000_of_them_hold_a_terabyte() {
        assert!((0..EQUAL_PARTS).all(|index| part_bytes(index) == FIRST_PART_BYTES));
        assert!((0..10_000).map(part_bytes).sum::<usize>() > 1_000_000_000_000 && part_bytes(9_999) <= 5 << 30);
    }
}
