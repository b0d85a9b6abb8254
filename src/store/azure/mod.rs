//! A store under a prefix of an Azure Blob Storage container.

mod blocks;
mod client;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};

use self::blocks::BlockWriter;
use self::client::Client;
use super::uploads::DelayedPublishing;
use super::{Backend, ObjectInfo, ObjectWriter, PendingUpload, Put};
use crate::{Error, ErrorKind, Result};

const MAX_NAME_CHARS: usize = 1024;
const REQUESTS_AT_ONCE: usize = 16;

/// It is connected to on first use. Clones share the connections.
#[derive(Clone)]
pub(super) struct Container {
    name: Arc<str>,
    client: Arc<OnceLock<Result<Client>>>,
}

impl Container {
    /// Splits `container/prefix`.
    pub(super) fn parse(location: &str) -> Result<(Self, &str)> {
        let (name, prefix) = location.split_once('/').unwrap_or((location, ""));
        if name.is_empty() || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
            // The name is left out, since it may hold a key.
            return Err(Error::invalid("an az:// location must start with a container's name")
                .with_help("write az://container/prefix, and give the account in the AZURE_* variables"));
        }
        let prefix = prefix.trim_end_matches('/');
        if !prefix.is_empty() {
            path_of(prefix).map_err(|error| error.with_kind(ErrorKind::Invalid))?;
        }
        Ok((Self { name: name.into(), client: Arc::default() }, prefix))
    }

    fn client(&self) -> Result<&Client> {
        self.client.get_or_init(|| Client::new(&self.name)).as_ref().map_err(Error::clone)
    }

    fn failure(&self, verb: &str, key: &str, cause: object_store::Error) -> Error {
        self.client().map_or_else(|error| error, |client| client.failure(verb, key, &cause))
    }

    fn if_present<T>(&self, verb: &str, key: &str, result: object_store::Result<T>) -> Result<Option<T>> {
        match result {
            Err(cause @ object_store::Error::NotFound { .. }) if !cause.to_string().contains("ContainerNotFound") => {
                Ok(None)
            }
            other => other.map(Some).map_err(|cause| self.failure(verb, key, cause)),
        }
    }

    async fn listing(&self, prefix: &str, is_flat: bool, after: Option<String>) -> Result<ListResult> {
        let (blobs, mut page_token) = (&self.client()?.blobs, None);
        let mut all = ListResult { common_prefixes: Vec::new(), objects: Vec::new(), extensions: Default::default() };
        loop {
            let options = PaginatedListOptions {
                delimiter: is_flat.then(|| "/".into()),
                page_token,
                offset: after.clone(),
                ..Default::default()
            };
            let page = blobs.list_paginated(Some(prefix).filter(|prefix| !prefix.is_empty()), options).await;
            let page = page.map_err(|cause| self.failure("list", prefix, cause))?;
            // A blob that marks the folder itself loses its last slash.
            all.objects
                .extend(page.result.objects.into_iter().filter(|blob| blob.location.as_ref().starts_with(prefix)));
            all.common_prefixes.extend(page.result.common_prefixes);
            page_token = page.page_token.filter(|token| !token.is_empty());
            if page_token.is_none() {
                return Ok(all);
            }
        }
    }
}

#[async_trait]
impl Backend for Container {
    fn location(&self, key: &str) -> String {
        format!("az://{}{}{key}", self.name, if key.is_empty() { "" } else { "/" })
    }

    async fn endpoint(&self) -> Result<Option<String>> {
        Ok(Some(self.client()?.endpoint.to_string()))
    }

    fn delayed_publishing(&self) -> Option<Arc<dyn DelayedPublishing>> {
        Some(Arc::new(self.clone()))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let (blobs, path) = (&self.client()?.blobs, path_of(key)?);
        self.if_present("read", key, async { blobs.get(&path).await?.bytes().await }.await)
    }

    async fn get_range(&self, key: &str, stamp: &str, range: Range<u64>) -> Result<Bytes> {
        let (blobs, path, wanted) = (&self.client()?.blobs, path_of(key)?, range.end - range.start);
        let if_match = (!stamp.is_empty()).then(|| format!("\"{stamp}\""));
        let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
        match async { blobs.get_opts(&path, options).await?.bytes().await }.await {
            Ok(bytes) if bytes.len() as u64 == wanted => Ok(bytes),
            Err(cause) if !matches!(cause, object_store::Error::Precondition { .. }) => {
                Err(self.failure("read", key, cause))
            }
            _ => Err(Error::data(format!("cannot read {}: it changed while it was being read", self.location(key)))),
        }
    }

    async fn head(&self, key: &str) -> Result<Option<ObjectInfo>> {
        if key.is_empty() || key.ends_with('/') {
            return Ok(None);
        }
        Ok(self.if_present("look at", key, self.client()?.blobs.head(&path_of(key)?).await)?.map(describe))
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        Ok(self.listing(folder, false, None).await?.objects.into_iter().map(describe).collect())
    }

    async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let inner = self.listing(folder, true, None).await?.common_prefixes;
        Ok(inner.iter().filter_map(|inner| inner.as_ref().strip_prefix(folder)).map(str::to_owned).collect())
    }

    async fn list_names(&self, folder: &str, start: &str) -> Result<Vec<String>> {
        let blobs = self.listing(&format!("{folder}{start}"), true, None).await?.objects;
        Ok(blobs.iter().filter_map(|blob| blob.location.as_ref().strip_prefix(folder)).map(str::to_owned).collect())
    }

    async fn list_after(&self, folder: &str, name: &str) -> Result<Vec<ObjectInfo>> {
        Ok(self
            .listing(folder, true, Some(format!("{folder}{name}")))
            .await?
            .objects
            .into_iter()
            .map(describe)
            .collect())
    }

    async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.client()?
            .blobs
            .put(&path_of(key)?, bytes.into())
            .await
            .map(drop)
            .map_err(|cause| self.failure("write", key, cause))
    }

    async fn put_if_absent(&self, key: &str, bytes: Bytes) -> Result<Put> {
        match self.client()?.blobs.put_opts(&path_of(key)?, bytes.into(), PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
                Ok(Put::AlreadyExists)
            }
            written => written.map(|_| Put::Created).map_err(|cause| self.failure("write", key, cause)),
        }
    }

    async fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        path_of(key)?;
        Ok(Box::new(BlockWriter::new(self, key, PendingUpload::new(key, "none"))))
    }

    // object_store deletes in batches, which tell of a missing blob by an error.
    async fn delete(&self, key: &str) -> Result<()> {
        path_of(key)?;
        self.client()?.send("delete", Method::DELETE, key, None).await.map(drop)
    }

    async fn delete_many(&self, keys: Vec<String>) -> Result<()> {
        stream::iter(keys)
            .map(|key| async move { self.delete(&key).await })
            .buffer_unordered(REQUESTS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn delete_all(&self, folder: &str) -> Result<()> {
        self.delete_many(self.list(folder).await?.into_iter().map(|blob| blob.key).collect()).await
    }
}

/// A listing gives the ETag without its quotes, and other answers with them.
fn describe(blob: ObjectMeta) -> ObjectInfo {
    let stamp = blob.e_tag.unwrap_or_default().trim_matches('"').to_owned();
    ObjectInfo { key: blob.location.into(), size: blob.size, modified: blob.last_modified.into(), stamp }
}

fn path_of(key: &str) -> Result<Path> {
    let is_name = |path: &Path| {
        path.as_ref() == key && (1..=MAX_NAME_CHARS).contains(&key.chars().count()) && !key.contains('\\')
    };
    Path::parse(key).ok().filter(is_name).ok_or_else(|| {
        Error::refused(format!("{key:?} cannot be used as a blob's name"))
            .with_help("keep to 1,024 characters, with no control character, backslash or doubled slash")
    })
}
