//! What a kind of storage does for a [`Store`](super::Store), whose methods state the contract.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::uploads::DelayedPublishing;
use super::{ObjectInfo, ObjectWriter, Put};
use crate::Result;

/// Keys here include the store's prefix. A `folder` is empty or ends in `/`.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn location(&self, key: &str) -> String;
    fn local_path(&self, _key: &str) -> Option<PathBuf> {
        None
    }
    async fn endpoint(&self) -> Result<Option<String>> {
        Ok(None)
    }
    fn delayed_publishing(&self) -> Option<Arc<dyn DelayedPublishing>> {
        None
    }
    /// Whether some servers of this kind let `put_if_absent` overwrite an object.
    fn may_ignore_conditions(&self) -> bool {
        false
    }
    async fn get(&self, key: &str) -> Result<Option<Bytes>>;
    async fn get_range(&self, key: &str, stamp: &str, range: Range<u64>) -> Result<Bytes>;
    async fn head(&self, key: &str) -> Result<Option<ObjectInfo>>;
    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>>;
    async fn list_folders(&self, folder: &str) -> Result<Vec<String>>;
    async fn list_names(&self, folder: &str, start: &str) -> Result<Vec<String>>;
    /// It may give more than it must.
    async fn list_after(&self, folder: &str, _name: &str) -> Result<Vec<ObjectInfo>> {
        self.list(folder).await
    }

    async fn put(&self, key: &str, bytes: Bytes) -> Result<()>;
    async fn put_if_absent(&self, key: &str, bytes: Bytes) -> Result<Put>;
    async fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>>;
    async fn delete(&self, key: &str) -> Result<()>;
    async fn delete_many(&self, keys: Vec<String>) -> Result<()> {
        for key in keys {
            self.delete(&key).await?;
        }
        Ok(())
    }
    async fn delete_all(&self, folder: &str) -> Result<()>;
}
