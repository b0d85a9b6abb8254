//! A store in a folder. Files and the folders that name them are synced before a write returns.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;

use super::private::{Access, close_to_others};
use super::{Backend, ObjectInfo, ObjectWriter, Put};
use crate::{Error, Result};

/// Starts the name of a file that is not whole yet.
pub(crate) const PARTIAL_PREFIX: &str = ".partial-";

/// Makes a path absolute and follows the links in the part that exists, so that one place has one name.
pub fn resolve_path(path: &Path) -> Result<PathBuf> {
    let failed = |cause| Error::io(format!("cannot resolve the path {}", path.display()), cause);
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path).map_err(failed)?.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(component);
        if resolved.is_symlink() {
            resolved = resolved.canonicalize().map_err(failed)?;
        }
    }
    Ok(resolved)
}

/// Opens a lock file at the top of a private folder, and makes sure that the folder exists and is private.
pub(crate) fn open_lock_file(path: &Path) -> io::Result<File> {
    let folder = Folder::private(parent(path));
    folder.create_folder(&folder.root)?;
    close_to_others(&folder.root);
    folder.audience_of(path).files().create(true).append(true).open(path)
}

#[derive(Clone)]
pub(super) struct Folder {
    root: Arc<Path>,
    is_private: bool,
}

impl Folder {
    pub(super) fn new(root: PathBuf) -> Self {
        Self { root: root.into(), is_private: false }
    }

    pub(super) fn private(root: &Path) -> Self {
        Self { root: root.into(), is_private: true }
    }

    fn path(&self, key: &str) -> PathBuf {
        if key.is_empty() { self.root.to_path_buf() } else { self.root.join(key) }
    }

    /// The folders above the root may hold outputs too, so they are never private.
    fn audience_of(&self, path: &Path) -> Access {
        if !self.is_private || !path.starts_with(&self.root) {
            Access::Anyone
        } else if *path == *self.root {
            Access::of_new_folder_in(parent(path))
        } else {
            Access::inside(parent(path))
        }
    }

    /// Creates a folder and those above it, syncing each new one into its own parent.
    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        if folder.is_dir() {
            return Ok(());
        }
        self.create_folder(parent(folder))?;
        match self.audience_of(folder).folders().create(folder) {
            Err(error) if !(error.kind() == io::ErrorKind::AlreadyExists && folder.is_dir()) => Err(error),
            _ => sync_parent(folder),
        }
    }

    fn write_beside(&self, path: &Path, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
        self.create_folder(parent(path))?;
        // A temporary file would be readable by its owner alone, whoever the store is for.
        let create = |partial: &Path| self.audience_of(path).files().write(true).create_new(true).open(partial);
        let mut file = tempfile::Builder::new().prefix(PARTIAL_PREFIX).make_in(parent(path), create)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        Ok(file)
    }
}

#[async_trait]
impl Backend for Folder {
    fn location(&self, key: &str) -> String {
        self.path(key).display().to_string()
    }

    fn local_path(&self, key: &str) -> Option<PathBuf> {
        Some(self.path(key))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        blocking("read", self.path(key), |path| Ok(if_present(fs::read(path))?.map(Bytes::from))).await
    }

    async fn get_range(&self, key: &str, stamp: &str, range: Range<u64>) -> Result<Bytes> {
        let expected = stamp.to_owned();
        let unchanged = blocking("read", self.path(key), move |path| {
            let mut file = File::open(path)?;
            let wanted = range.end - range.start;
            let mut bytes = Vec::with_capacity(wanted as usize);
            file.seek(SeekFrom::Start(range.start))?;
            (&mut file).take(wanted).read_to_end(&mut bytes)?;
            Ok((bytes.len() as u64 == wanted && stamp_of(&file.metadata()?) == expected).then(|| bytes.into()))
        });
        unchanged.await?.ok_or_else(|| {
            let location = self.location(key);
            Error::data(format!("cannot read {location}: it changed while it was being read")).until_a_later_run()
        })
    }

    async fn head(&self, key: &str) -> Result<Option<ObjectInfo>> {
        let key = key.to_owned();
        blocking("look at", self.path(&key), |path| {
            Ok(if_present(fs::metadata(path))?.filter(Metadata::is_file).map(|file| describe(key, &file)))
        })
        .await
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        let folder = folder.to_owned();
        blocking("list", self.path(&folder), move |path| {
            let mut found = Vec::new();
            walk(path, &folder, &mut found)?;
            Ok(found)
        })
        .await
    }

    async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        blocking("list", self.path(folder), |path| {
            let entries = if_present(fs::read_dir(path))?.into_iter().flatten().collect::<io::Result<Vec<_>>>()?;
            let folders = entries.iter().filter(|entry| entry.path().is_dir());
            Ok(folders.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
        })
        .await
    }

    async fn list_names(&self, folder: &str, start: &str) -> Result<Vec<String>> {
        let start = start.to_owned();
        blocking("list", self.path(folder), move |path| {
            let mut names = Vec::new();
            for entry in if_present(fs::read_dir(path))?.into_iter().flatten() {
                let name = entry?.file_name().into_string().ok();
                names.extend(name.filter(|name| name.starts_with(&start) && path.join(name).is_file()));
            }
            Ok(names)
        })
        .await
    }

    async fn list_after(&self, folder: &str, after: &str) -> Result<Vec<ObjectInfo>> {
        let (prefix, after) = (folder.to_owned(), after.to_owned());
        blocking("list", self.path(folder), move |path| {
            let mut found = Vec::new();
            for entry in if_present(fs::read_dir(path))?.into_iter().flatten() {
                let Some(name) = entry?.file_name().into_string().ok().filter(|name| *name > after) else { continue };
                let file = if_present(fs::metadata(path.join(&name)))?.filter(Metadata::is_file);
                found.extend(file.map(|file| describe(format!("{prefix}{name}"), &file)));
            }
            Ok(found)
        })
        .await
    }

    async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        let folder = self.clone();
        blocking("write", self.path(key), move |path| {
            folder.write_beside(path, &bytes)?.persist(path)?;
            sync_parent(path)
        })
        .await
    }

    async fn put_if_absent(&self, key: &str, bytes: Bytes) -> Result<Put> {
        let folder = self.clone();
        blocking("write", self.path(key), move |path| {
            Ok(match folder.write_beside(path, &bytes)?.persist_noclobber(path) {
                Ok(_) => sync_parent(path).map(|()| Put::Created)?,
                Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Put::AlreadyExists,
                Err(failure) => return Err(failure.error),
            })
        })
        .await
    }

    async fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        let (folder, path) = (self.clone(), self.path(key));
        let file = blocking("create", path.clone(), move |path| {
            folder.create_folder(parent(path))?;
            folder.audience_of(path).files().write(true).create(true).truncate(true).open(path)
        });
        Ok(Box::new(FileWriter { file: Arc::new(file.await?), path }))
    }

    async fn delete(&self, key: &str) -> Result<()> {
        blocking("delete", self.path(key), |path| if_present(fs::remove_file(path)).map(drop)).await
    }

    async fn delete_all(&self, folder: &str) -> Result<()> {
        blocking("delete", self.path(folder), |path| if_present(fs::remove_dir_all(path)).map(drop)).await
    }
}

struct FileWriter {
    file: Arc<File>,
    path: PathBuf,
}

#[async_trait]
impl ObjectWriter for FileWriter {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let file = self.file.clone();
        blocking("write", self.path.clone(), move |_| (&*file).write_all(&bytes)).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Self { file, path } = *self;
        blocking("sync", path, move |path| file.sync_all().and_then(|()| sync_parent(path))).await
    }
}

pub(super) async fn sync_folder(folder: PathBuf) -> Result<()> {
    blocking("sync", folder, |folder| if_present(sync_parent(&folder.join("any"))).map(drop)).await
}

async fn blocking<T: Send + 'static>(
    verb: &'static str,
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(move || {
        work(&path).map_err(|cause| Error::io(format!("cannot {verb} {}", path.display()), cause))
    });
    done.await.map_err(|cause| Error::transient(format!("cannot {verb} a file")).because(cause))?
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn walk(folder: &Path, prefix: &str, found: &mut Vec<ObjectInfo>) -> io::Result<()> {
    for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let key = format!("{prefix}{}", entry.file_name().to_string_lossy());
        match if_present(fs::metadata(entry.path()))? {
            Some(metadata) if metadata.is_dir() => walk(&entry.path(), &format!("{key}/"), found)?,
            Some(metadata) => found.push(describe(key, &metadata)),
            None => {}
        }
    }
    Ok(())
}

pub(super) fn describe(key: String, file: &Metadata) -> ObjectInfo {
    let modified = file.modified().unwrap_or(SystemTime::UNIX_EPOCH);
    ObjectInfo { key, size: file.len(), modified, stamp: stamp_of(file) }
}

#[cfg(unix)]
fn stamp_of(file: &Metadata) -> String {
    use std::os::unix::fs::MetadataExt;
    // The change time catches a rewrite that puts the old modification time back.
    format!(
        "{}-{}.{}-{}.{}-{}",
        file.len(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
        file.ino()
    )
}

#[cfg(not(unix))]
fn stamp_of(file: &Metadata) -> String {
    format!("{}-{:?}", file.len(), file.modified().ok())
}

fn sync_parent(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(parent(path))?.sync_all() } else { Ok(()) }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
