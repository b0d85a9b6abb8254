//! A store under an S3 prefix.

mod client;
mod credentials;
mod requirements;
mod settings;
#[cfg(test)]
mod tests;
mod transport;
mod upload_writer;
mod uploads;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use tokio::sync::OnceCell;

use self::client::Client;
pub use self::settings::S3Settings;
use self::transport::{ErrorResponse, was_refused_with};
use self::upload_writer::StreamedObject;
use super::uploads::DelayedPublishing;
use super::{Backend, ObjectInfo, ObjectWriter, Put};
use crate::{Error, Result};

const MAX_KEY_BYTES: usize = 1024;
const REQUESTS_AT_ONCE: usize = 16;

/// A bucket, which is connected to on first use. Clones share the connections.
#[derive(Clone)]
pub(crate) struct Bucket(Arc<Shared>);

struct Shared {
    name: String,
    settings: S3Settings,
    client: OnceCell<Client>,
}

impl Bucket {
    /// Splits `bucket/prefix`. The prefix is plain text, not percent-encoded, and comes back without a last slash.
    pub(super) fn parse<'a>(location: &'a str, settings: &S3Settings) -> Result<(Self, &'a str)> {
        let (name, prefix) = location.split_once('/').unwrap_or((location, ""));
        let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        if !is_name {
            // The name is left out, since it may be `key:secret@bucket`.
            return Err(Error::invalid("an s3:// location must start with a bucket's name")
                .with_help("write s3://bucket/prefix, and give credentials in the AWS_* variables"));
        }
        let prefix = prefix.trim_end_matches('/');
        if !prefix.is_empty() {
            path_of(prefix).map_err(|error| error.with_kind(crate::ErrorKind::Invalid))?;
        }
        let shared = Shared { name: name.to_owned(), settings: settings.clone(), client: OnceCell::new() };
        Ok((Self(Arc::new(shared)), prefix))
    }

    async fn client(&self) -> Result<&Client> {
        self.0.client.get_or_try_init(|| Box::pin(Client::connect(&self.0.name, &self.0.settings))).await
    }

    async fn read(&self, key: &str, options: GetOptions) -> Result<Bytes> {
        let (client, path) = (self.client().await?, path_of(key)?);
        let bytes = async { client.objects.get_opts(&path, options).await?.bytes().await };
        bytes.await.map_err(|cause| client.failure("read", key, cause))
    }

    async fn write(&self, key: &str, content: PutPayload, mode: PutMode) -> Result<()> {
        let client = self.client().await?;
        let written = client.objects.put_opts(&path_of(key)?, content, mode.into()).await;
        written.map(drop).map_err(|cause| client.failure("write", key, cause))
    }
}

#[async_trait]
impl Backend for Bucket {
    fn location(&self, key: &str) -> String {
        format!("s3://{}{}{key}", self.0.name, if key.is_empty() { "" } else { "/" })
    }

    async fn endpoint(&self) -> Result<Option<String>> {
        Ok(self.client().await?.server.endpoint.clone())
    }

    fn delayed_publishing(&self) -> Option<Arc<dyn DelayedPublishing>> {
        Some(Arc::new(self.clone()))
    }

    fn may_ignore_conditions(&self) -> bool {
        true
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        if_present(self.read(key, GetOptions::default()).await)
    }

    async fn get_range(&self, key: &str, stamp: &str, range: Range<u64>) -> Result<Bytes> {
        let (wanted, if_match) = (range.end - range.start, (!stamp.is_empty()).then(|| stamp.to_owned()));
        match self.read(key, GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() }).await {
            Ok(bytes) if bytes.len() as u64 == wanted => Ok(bytes),
            Err(error) if !was_refused_with(&error, ErrorResponse::is_unmet_condition) => Err(error),
            _ => Err(Error::data(format!("cannot read {}: it changed while it was being read", self.location(key)))),
        }
    }

    async fn head(&self, key: &str) -> Result<Option<ObjectInfo>> {
        // Neither the bucket nor a folder is an object.
        if key.is_empty() || key.ends_with('/') {
            return Ok(None);
        }
        let client = self.client().await?;
        let found = client.objects.head(&path_of(key)?).await.map_err(|cause| client.failure("look at", key, cause));
        Ok(if_present(found)?.map(|object| ObjectInfo {
            key: key.to_owned(),
            size: object.size,
            modified: object.last_modified.into(),
            stamp: object.e_tag.unwrap_or_default(),
        }))
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        let listed = self.client().await?.list(folder, None, None).await?.contents.into_iter();
        // Consoles mark a folder with an empty object whose key ends in a slash.
        let objects = listed.filter(|object| object.key.starts_with(folder) && !object.key.ends_with('/'));
        Ok(objects.map(ObjectInfo::from).collect())
    }

    async fn list_after(&self, folder: &str, name: &str) -> Result<Vec<ObjectInfo>> {
        let listed = self.client().await?.list(folder, Some("/"), Some(&format!("{folder}{name}"))).await?.contents;
        Ok(listed.into_iter().filter(|object| object.key.starts_with(folder)).map(ObjectInfo::from).collect())
    }

    async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let listed = self.client().await?.list(folder, Some("/"), None).await?.common_prefixes;
        let names = listed.iter().filter_map(|inner| inner.prefix.strip_prefix(folder)?.strip_suffix('/'));
        Ok(names.filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    async fn list_names(&self, folder: &str, start: &str) -> Result<Vec<String>> {
        let listed = self.client().await?.list(&format!("{folder}{start}"), Some("/"), None).await?.contents;
        let names = listed.iter().filter_map(|object| object.key.strip_prefix(folder));
        Ok(names.filter(|name| !name.is_empty() && !name.contains('/')).map(str::to_owned).collect())
    }

    async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.write(key, bytes.into(), PutMode::Overwrite).await
    }

    async fn put_if_absent(&self, key: &str, bytes: Bytes) -> Result<Put> {
        match self.write(key, bytes.into(), PutMode::Create).await {
            Err(error) if was_refused_with(&error, ErrorResponse::is_unmet_condition) => Ok(Put::AlreadyExists),
            written => written.map(|()| Put::Created),
        }
    }

    async fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        path_of(key)?;
        Ok(Box::new(StreamedObject::new(self, key)))
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.delete_many(vec![key.to_owned()]).await
    }

    async fn delete_many(&self, keys: Vec<String>) -> Result<()> {
        let Some(first) = keys.first() else { return Ok(()) };
        let (client, paths) = (self.client().await?, keys.iter().map(|key| path_of(key)).collect::<Result<Vec<_>>>()?);
        let deleted = client.objects.delete_stream(stream::iter(paths.into_iter().map(Ok)).boxed());
        deleted.map_ok(drop).try_collect().await.map_err(|cause| client.failure("delete", first, cause))
    }

    async fn delete_all(&self, folder: &str) -> Result<()> {
        let objects = self.list(folder).await?;
        let streamed = objects.iter().filter(|object| StreamedObject::may_have_upload(object.size));
        let aborts: Vec<_> = streamed.map(|object| self.abort(&object.key)).collect();
        stream::iter(aborts).buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
        self.delete_many(objects.into_iter().map(|object| object.key).collect()).await
    }
}

/// `Path::from` would percent-encode some characters, and so name another key.
fn path_of(key: &str) -> Result<Path> {
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::refused(format!("the key {key:?} is longer than S3's limit of {MAX_KEY_BYTES} bytes")));
    }
    Path::parse(key).ok().filter(|path| !key.is_empty() && path.as_ref() == key).ok_or_else(|| {
        Error::refused(format!("{key:?} cannot be used as an S3 key"))
            .with_help("leave out control characters, doubled slashes, and folders named `.` or `..`")
    })
}

fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if was_refused_with(&error, ErrorResponse::is_missing) => Ok(None),
        other => other.map(Some),
    }
}
