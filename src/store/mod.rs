//! A folder, or a prefix on S3 or Azure, behind one set of calls.

#[cfg(feature = "azure")]
mod azure;
mod backend;
pub(crate) mod local;
mod private;
#[cfg(feature = "s3")]
mod s3;
mod uploads;

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
pub(crate) use backend::Backend;
/// The shared buffer in which a store takes and gives bytes without copying them.
#[doc(no_inline)]
pub use bytes::Bytes;
pub use local::resolve_path;
pub use private::create_private_folder;
pub(crate) use private::create_private_folders;
#[cfg(feature = "s3")]
pub use s3::S3Settings;
pub use uploads::{Completion, PendingUpload, UploadWriter, Uploads};

use crate::{Error, Result};

/// A folder, or a prefix on S3 or Azure. Keys are relative to it and use `/`.
///
/// Writes are durable when they return. Cloning is cheap.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    /// Empty, or ending in `/`.
    prefix: String,
}

/// What is known of a stored object without reading it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectInfo {
    /// The key, relative to the store that was asked.
    pub key: String,
    /// The size in bytes.
    pub size: u64,
    /// When it was last written.
    pub modified: SystemTime,
    /// Changes whenever the content may have: the ETag, or a file's times and inode.
    pub stamp: String,
}

impl ObjectInfo {
    /// What a store on this machine says of a file, for code that walks a folder itself.
    #[cfg(feature = "internal-api")]
    pub fn of_file(key: String, metadata: &std::fs::Metadata) -> Self {
        local::describe(key, metadata)
    }
}

/// The result of [`Store::put_if_absent`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Put {
    /// This call wrote the object.
    Created,
    /// The key was taken, perhaps by an earlier try of this very call.
    AlreadyExists,
}

/// An object being written by [`Store::create`]. Until `finish` returns it may be missing or partial.
#[async_trait]
pub trait ObjectWriter: Send {
    /// Appends bytes.
    async fn write(&mut self, bytes: Bytes) -> Result<()>;
    /// Makes the object whole and durable.
    async fn finish(self: Box<Self>) -> Result<()>;
}

impl Store {
    /// Opens a folder's path, `s3://bucket/prefix` or `az://container/prefix`, without touching it. S3 and Azure are set
    /// up from the environment.
    pub fn open(location: &str) -> Result<Self> {
        match location.split_once("://") {
            None => Self::local(location),
            #[cfg(feature = "s3")]
            Some((scheme, _)) if scheme.eq_ignore_ascii_case("s3") => {
                Self::open_with(location, &S3Settings::from_env())
            }
            #[cfg(feature = "azure")]
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("az") => {
                let (container, prefix) = azure::Container::parse(rest)?;
                let store = Self::on(Arc::new(container));
                Ok(if prefix.is_empty() { store } else { store.child(prefix) })
            }
            Some((scheme, _)) => {
                let help = match cfg!(all(feature = "s3", feature = "azure")) {
                    true => "give a folder's path, or an s3:// or az:// prefix",
                    false => "give a folder's path; an s3:// prefix needs the feature `s3`, and an az:// one `azure`",
                };
                Err(Error::invalid(format!("`{scheme}://` locations are not supported")).with_help(help))
            }
        }
    }

    /// Like [`Store::open`], with settings for S3. They do not matter to a folder.
    #[cfg(feature = "s3")]
    pub fn open_with(location: &str, s3: &S3Settings) -> Result<Self> {
        let Some((_, rest)) = location.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("s3")) else {
            return Self::open(location);
        };
        let (bucket, prefix) = s3::Bucket::parse(rest, s3)?;
        let store = Self::on(Arc::new(bucket));
        Ok(if prefix.is_empty() { store } else { store.child(prefix) })
    }

    /// Opens a folder, which is created by the first write.
    pub fn local(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::on(Arc::new(local::Folder::new(resolve_path(path.as_ref())?))))
    }

    pub(crate) fn on(backend: Arc<dyn Backend>) -> Self {
        Self { backend, prefix: String::new() }
    }

    /// The same place, where a folder and all that is written to it are kept from other users.
    pub(crate) fn private(self) -> Self {
        self.local_path().map_or(self, |folder| Self::on(Arc::new(local::Folder::private(&folder))))
    }

    /// The store for a subfolder.
    #[must_use]
    pub fn child(&self, name: &str) -> Self {
        Self { backend: self.backend.clone(), prefix: format!("{}{}/", self.prefix, name.trim_matches('/')) }
    }

    /// The absolute path or the `s3://` URL, with no slash at its end. It holds no secret.
    pub fn location(&self) -> String {
        self.backend.location(self.prefix.trim_end_matches('/'))
    }

    /// The folder, if the store is on this machine.
    pub fn local_path(&self) -> Option<PathBuf> {
        self.backend.local_path(self.prefix.trim_end_matches('/'))
    }

    /// The URL of the server, unless that is AWS itself or the store is a folder. It holds no secret. Two stores
    /// of one location are the same place only if this is the same too.
    pub async fn endpoint(&self) -> Result<Option<String>> {
        self.backend.endpoint().await
    }

    /// Its delayed uploads, if the store is on S3 or Azure.
    pub fn uploads(&self) -> Option<Uploads> {
        self.backend.delayed_publishing().map(|backend| Uploads { backend, prefix: self.prefix.clone() })
    }

    /// Reads a whole object, or gives `None` if there is none.
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.backend.get(&self.full_key(key)).await
    }

    /// Reads exactly `range` of an object. It is an error if the object has changed since it was described.
    pub async fn get_range(&self, key: &str, stamp: &str, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        self.backend.get_range(&self.full_key(key), stamp, range).await
    }

    /// Describes an object, or gives `None` if there is none.
    pub async fn head(&self, key: &str) -> Result<Option<ObjectInfo>> {
        let found = self.backend.head(&self.full_key(key)).await?;
        Ok(found.map(|object| ObjectInfo { key: key.to_owned(), ..object }))
    }

    /// Every object at any depth, in key order. A missing folder is empty.
    pub async fn list(&self) -> Result<Vec<ObjectInfo>> {
        let mut objects = self.backend.list(&self.prefix).await?;
        for object in &mut objects {
            object.key.drain(..self.prefix.len());
        }
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(objects)
    }

    /// The names of the folders directly inside, in order.
    pub async fn list_folders(&self) -> Result<Vec<String>> {
        let mut names = self.backend.list_folders(&self.prefix).await?;
        names.sort();
        Ok(names)
    }

    /// The names of the objects directly inside that start with this text, in order. S3 finds them without listing the
    /// others, while a folder is read whole.
    pub async fn list_names(&self, start: &str) -> Result<Vec<String>> {
        let mut names = self.backend.list_names(&self.prefix, start).await?;
        names.sort();
        Ok(names)
    }

    /// The objects directly inside whose names sort after this one, in order. It costs little however many come before.
    pub async fn list_after(&self, name: &str) -> Result<Vec<ObjectInfo>> {
        let mut objects = self.backend.list_after(&self.prefix, name).await?;
        objects.iter_mut().for_each(|object| drop(object.key.drain(..self.prefix.len())));
        objects.retain(|object| object.key.as_str() > name && !object.key.is_empty() && !object.key.contains('/'));
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(objects)
    }

    /// Writes a whole object in one step, replacing any other of that key.
    pub async fn put(&self, key: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.backend.put(&self.full_key(key), bytes.into()).await
    }

    /// Writes a whole object in one step, unless the key is taken. After an error it may or may not be there.
    pub async fn put_if_absent(&self, key: &str, bytes: impl Into<Bytes>) -> Result<Put> {
        self.backend.put_if_absent(&self.full_key(key), bytes.into()).await
    }

    /// Whether [`Store::put_if_absent`] can be relied on, which some S3 servers ignore. It writes and deletes `probe`.
    pub async fn writes_once(&self, probe: &str) -> Result<bool> {
        if !self.backend.may_ignore_conditions() {
            return Ok(true);
        }
        let puts = [self.put_if_absent(probe, "1").await?, self.put_if_absent(probe, "2").await?];
        self.delete(probe).await.map(|()| puts[1] == Put::AlreadyExists)
    }

    /// Refuses such a server for a journal.
    pub(crate) async fn check_writes_once(&self) -> Result<()> {
        if self.writes_once("probe").await? {
            return Ok(());
        }
        let server = self.endpoint().await?.unwrap_or_else(|| "the S3 server".to_owned());
        let location = self.location();
        Err(Error::refused(format!(
            "{server} ignores `If-None-Match`, so a journal at {location} could both commit and abort a run"
        ))
        .with_help("set `journal` to a folder, or to a server with conditional writes; outputs may stay on this one"))
    }

    /// Starts an object that is too large to hold in memory. What a drop or a crash leaves, `delete_all` removes.
    pub async fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        self.backend.create(&self.full_key(key)).await
    }

    /// Deletes an object. A missing one is no error.
    pub async fn delete(&self, key: &str) -> Result<()> {
        self.backend.delete(&self.full_key(key)).await
    }

    /// Deletes objects in as few requests as the store allows. After an error, any of them may be left.
    pub async fn delete_many(&self, keys: &[impl AsRef<str> + Sync]) -> Result<()> {
        self.backend.delete_many(keys.iter().map(|key| self.full_key(key.as_ref())).collect()).await
    }

    /// Deletes everything in the store, and its folder.
    pub async fn delete_all(&self) -> Result<()> {
        self.backend.delete_all(&self.prefix).await
    }

    /// Makes durable the names in a local folder, whose writers may have died or failed before they did.
    pub(crate) async fn sync(&self) -> Result<()> {
        match self.local_path() {
            Some(folder) => local::sync_folder(folder).await,
            None => Ok(()),
        }
    }

    fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.location()).finish()
    }
}
