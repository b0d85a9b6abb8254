//! Stages files in a hidden folder of the attempt's own, under names without a data extension.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use fanfold::store::create_private_folder;
use fanfold::{Error, Result, async_trait, fail_point};
use tokio::task::JoinHandle;

use super::disk::{blocking, check_writable, failed, inheritance, nearest_existing, share_mount, sync_folder};
use super::{LocalFile, Stage, StagedFile, StagingFile};

/// Syncing as the file grows leaves little to wait for at its end.
const SYNC_EVERY_BYTES: u64 = 16 << 20;

/// The existing folder in which to stage for `output`. Nothing else is created before publishing, so an abort has no
/// parent folder to remove, which another job might have begun to use.
pub(super) fn choose_place(output: &Path) -> Result<PathBuf> {
    let nearest = nearest_existing(output)?;
    check_writable(nearest)?;
    let beside = output
        .parent()
        .filter(|parent| nearest == output && share_mount(parent, output) && check_writable(parent).is_ok());
    Ok(beside.unwrap_or(nearest).to_owned())
}

pub(super) struct FolderStage {
    output: PathBuf,
    place: PathBuf,
    name: String,
    files: u64,
}

struct OpenFile {
    file: Arc<File>,
    path: PathBuf,
    described: LocalFile,
    synced: u64,
    /// Its result must be seen, since the system reports a failed write to one sync only.
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl FolderStage {
    pub(super) fn new(output: &Path, place: &Path, name: String) -> Self {
        Self { output: output.to_owned(), place: place.to_owned(), name, files: 0 }
    }

    /// A file takes its group and ACL from the folder in which it is made, and keeps them when it is moved. So where
    /// the output would give others than the staging place, the folder is made in the output and moved out empty.
    fn create_folder(&self, folder: &Path) -> Result<()> {
        let model = nearest_existing(&self.output)?;
        if inheritance(model) != inheritance(&self.place) {
            let inside = model.join(&self.name);
            match create_private_folder(&inside) {
                // A task on a cluster may run as a user who can write beside the output, and not to it.
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {}
                created => {
                    created.map_err(failed("create", &inside))?;
                    fail_point("file.staging_created_inside");
                    let moved = fs::rename(&inside, folder).inspect_err(|_| drop(fs::remove_dir(&inside)));
                    return moved.map_err(failed("create", folder));
                }
            }
        }
        create_private_folder(folder).map_err(failed("create", folder))
    }
}

#[async_trait]
impl Stage for FolderStage {
    fn create(&mut self, key: &str) -> Result<Box<dyn StagingFile>> {
        let folder = self.place.join(&self.name);
        if self.files == 0 && !folder.is_dir() {
            self.create_folder(&folder)?;
            fail_point("file.staging_created");
        }
        let described = LocalFile { key: key.to_owned(), staged_as: format!("{}/{}", self.name, self.files), size: 0 };
        self.files += 1;
        let path = self.place.join(&described.staged_as);
        let file = Arc::new(File::create(&path).map_err(failed("create", &path))?);
        Ok(Box::new(OpenFile { file, path, described, synced: 0, syncing: None }))
    }

    async fn seal(&mut self) -> Result<()> {
        let (folder, place) = (self.place.join(&self.name), self.place.clone());
        blocking(move || sync_folder(&folder).and_then(|()| sync_folder(&place))).await
    }
}

impl OpenFile {
    async fn wait_for_sync(&mut self) -> Result<()> {
        let Some(syncing) = self.syncing.take() else { return Ok(()) };
        let synced = syncing.await.map_err(|cause| Error::transient("a sync died").because(cause))?;
        synced.map_err(failed("sync", &self.path))
    }
}

#[async_trait]
impl StagingFile for OpenFile {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        (&*self.file).write_all(&bytes).map_err(failed("write", &self.path))?;
        self.described.size += bytes.len() as u64;
        let is_due = self.described.size - self.synced >= SYNC_EVERY_BYTES;
        if is_due && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.wait_for_sync().await?;
            let file = self.file.clone();
            self.syncing = Some(tokio::task::spawn_blocking(move || file.sync_data()));
            self.synced = self.described.size;
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<StagedFile> {
        self.wait_for_sync().await?;
        let Self { file, path, described, .. } = *self;
        blocking(move || file.sync_all().map_err(failed("sync", &path))).await?;
        Ok(StagedFile::Local(described))
    }
}
