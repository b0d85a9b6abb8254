//! A folder on this machine, into which staged files are renamed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use fanfold::output::{JobContext, Published};
use fanfold::store::Store;
use fanfold::{Error, Result, async_trait, fail_point};

use super::disk::{blocking, failed, if_present, size_of_file, sync_folder};
use super::folder_list::{list, sample};
use super::folder_stage::FolderStage;
use super::{AT_ONCE, AttemptFolders, Entry, LocalFile, Scope, Stage, StagedFile, Target, concurrently, mismatch};
use crate::names::{SUCCESS, folder_of};

const STAGING_LEAD: &str = ".fanfold-";
/// Starts the attempt's name in that of a folder which is to be swapped with the output.
const NEXT: &str = "next";

#[derive(Clone)]
pub(super) struct Folder {
    pub(super) store: Store,
    pub(super) root: PathBuf,
    /// The root, or a folder above it.
    pub(super) staging_in: PathBuf,
}

#[async_trait]
impl Target for Folder {
    fn store(&self) -> &Store {
        &self.store
    }

    async fn list(&self) -> Result<Vec<Entry>> {
        list(self.root.clone()).await
    }

    async fn sample(&self) -> Result<Vec<Entry>> {
        sample(self.root.clone()).await
    }

    async fn stat(&self, files: Vec<Entry>) -> Result<Vec<Entry>> {
        let stat = |folder: &Self, file: &Entry| {
            let path = folder.root.join(&file.key);
            let found = if_present(path.symlink_metadata()).map_err(failed("look at", &path))?;
            Ok(found.map(|found| Entry { size: found.len(), modified: found.modified().ok(), ..file.clone() }))
        };
        Ok(self.for_each(files, stat).await?.into_iter().flatten().collect())
    }

    async fn when_bare(&self) -> Result<Published> {
        let (root, bare) = (self.root.clone(), Published::new(Vec::new()));
        blocking(move || {
            let Some(mut entries) = if_present(fs::read_dir(&root)).map_err(failed("list", &root))? else {
                return Ok(bare.missing());
            };
            Ok(match root.metadata().and_then(|folder| folder.created()) {
                Ok(time) if entries.next().is_none() => bare.empty_and_created_at(time),
                _ => bare,
            })
        })
        .await
    }

    fn stage(&self, job: &JobContext, attempt: &str) -> Box<dyn Stage> {
        Box::new(FolderStage::new(&self.root, &self.staging_in, AttemptFolders::new(STAGING_LEAD, job).name(attempt)))
    }

    async fn verify(&self, files: &[StagedFile], doomed: &[&str], marker: &str) -> Result<()> {
        self.check(local(files)?, doomed, marker).await
    }

    async fn publish(&self, files: &[StagedFile]) -> Result<Vec<String>> {
        let missing = self.for_each(local(files)?, Self::publish_file).await?;
        self.sync_above(files.iter().map(StagedFile::key).collect(), &self.staging_in).await?;
        Ok(missing.into_iter().flatten().collect())
    }

    #[cfg(target_os = "linux")]
    async fn swap(&self, job: &JobContext, files: &[StagedFile], doomed: &[String]) -> Result<()> {
        let next = self.staging_in.join(AttemptFolders::new(STAGING_LEAD, job).name(&super::new_attempt(NEXT)));
        let (folder, files, doomed) = (self.clone(), local(files)?, doomed.iter().cloned().collect());
        blocking(move || folder.swap_with(&next, &files, &doomed)).await
    }

    async fn delete(&self, keys: &[&str]) -> Result<()> {
        self.for_each(keys.iter().map(|key| self.root.join(key)).collect(), |folder, path| folder.delete_file(path))
            .await?;
        self.sync_above(keys.to_vec(), &self.root).await
    }

    async fn mark_success(&self, marker: Option<&str>) -> Result<()> {
        let root = self.root.clone();
        let paths: Vec<_> = marker.into_iter().chain([SUCCESS]).map(|name| root.join(name)).collect();
        blocking(move || {
            for path in paths {
                if size_of_file(&path)? != Some(0) {
                    // Truncating would follow a link, and empty whatever it points to.
                    if_present(fs::remove_file(&path)).map_err(failed("replace", &path))?;
                    // A folder that has been deleted stays so, for the next run to notice.
                    if_present(File::create(&path)).map_err(failed("create", &path))?;
                }
            }
            sync_folder(&root)
        })
        .await
    }

    async fn discard(&self, job: &JobContext, scope: Scope<'_>) -> Result<()> {
        let folders = AttemptFolders::new(STAGING_LEAD, job);
        let names = match scope {
            Scope::Attempt(attempt) => vec![self.staging_in.join(folders.name(attempt))],
            Scope::Run => self.for_each(vec![self.staging_in.clone()], |_, place| staging_in(place)).await?.concat(),
            // An earlier run may have staged higher up, before the folders in between existed, or died while its
            // staging folder was still inside the output.
            Scope::RunAndEarlier => {
                let places = self.root.ancestors().map(Path::to_owned).collect();
                self.for_each(places, |_, place| Ok(staging_in(place).unwrap_or_default())).await?.concat()
            }
        };
        let is_chosen =
            |path: &PathBuf| path.file_name().is_some_and(|name| folders.includes(&name.to_string_lossy(), scope));
        let remove = |_: &Self, path: &PathBuf| {
            // A paused driver could otherwise swap it in while it is being emptied.
            let gone = path.with_extension("gone");
            let is_next = path.file_name().is_some_and(|name| {
                name.to_string_lossy().rsplit('-').next().is_some_and(|attempt| attempt.starts_with(NEXT))
            });
            let path = if is_next && if_present(fs::rename(path, &gone)).map_err(failed("remove", path))?.is_some() {
                &gone
            } else {
                path
            };
            if_present(fs::remove_dir_all(path)).map_err(failed("remove", path))?;
            fail_point("file.discarded");
            Ok(())
        };
        self.for_each(names.into_iter().filter(is_chosen).collect(), remove).await.map(drop)
    }
}

impl Folder {
    /// Shares blocking steps among a few threads. The results come in any order.
    pub(super) async fn for_each<I: Send + 'static, T: Send + 'static>(
        &self,
        mut items: Vec<I>,
        step: fn(&Self, &I) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (per_thread, mut shares) = (items.len().div_ceil(AT_ONCE), Vec::new());
        while !items.is_empty() {
            let (folder, share) = (self.clone(), items.split_off(items.len().saturating_sub(per_thread)));
            shares.push(blocking(move || share.iter().map(|item| step(&folder, item)).collect::<Result<Vec<_>>>()));
        }
        Ok(concurrently(shares).await?.into_iter().flatten().collect())
    }

    /// It is an error if the file is there but has been altered.
    pub(super) fn is_staged(&self, file: &LocalFile) -> Result<bool> {
        has_size(&self.staging_in.join(&file.staged_as), file.size)
    }

    /// Gives the key if the file is missing. Folders are made only for a file that is there to move into them.
    fn publish_file(&self, file: &LocalFile) -> Result<Option<String>> {
        let (from, to) = (self.staging_in.join(&file.staged_as), self.root.join(&file.key));
        if self.is_staged(file)? {
            let folder = self.root.join(folder_of(&file.key));
            if !folder.is_dir() {
                fs::create_dir_all(&folder).map_err(failed("create", &folder))?;
                fail_point("file.folder_created");
            }
            if if_present(fs::rename(&from, &to)).map_err(failed("publish", &to))?.is_some() {
                fail_point("file.published");
                return Ok(None);
            }
            // Either another process has moved the file, or another job has removed the folder while it was empty.
            if self.is_staged(file)? {
                return Err(Error::transient(format!("{} was removed while publishing", folder.display())));
            }
        }
        Ok((!has_size(&to, file.size)?).then(|| file.key.clone()))
    }

    fn delete_file(&self, path: &Path) -> Result<()> {
        if_present(fs::remove_file(path)).map_err(failed("delete", path))?;
        fail_point("file.deleted");
        for folder in path.ancestors().skip(1).take_while(|folder| *folder != self.root) {
            if if_present(fs::remove_dir(folder)).is_err() {
                break;
            }
        }
        Ok(())
    }

    /// Syncs every folder from these files up to `top`.
    async fn sync_above(&self, keys: Vec<&str>, top: &Path) -> Result<()> {
        let mut folders = BTreeSet::new();
        for path in keys.into_iter().map(|key| self.root.join(key)) {
            folders.extend(path.ancestors().skip(1).take_while(|above| above.starts_with(top)).map(Path::to_owned));
        }
        self.for_each(folders.into_iter().collect(), |_, folder| sync_folder(folder)).await.map(drop)
    }
}

fn has_size(path: &Path, expected: u64) -> Result<bool> {
    match size_of_file(path)? {
        Some(size) if size != expected => {
            Err(Error::refused(format!("{} has {size} bytes, but {expected} were written", path.display())))
        }
        found => Ok(found.is_some()),
    }
}

fn local(files: &[StagedFile]) -> Result<Vec<LocalFile>> {
    let local = |file: &StagedFile| match file {
        StagedFile::Local(file) => Ok(file.clone()),
        StagedFile::Upload(_) => Err(mismatch()),
    };
    files.iter().map(local).collect()
}

/// Every job's staging folders in a place.
fn staging_in(place: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in if_present(fs::read_dir(place)).map_err(failed("list", place))?.into_iter().flatten() {
        let entry = entry.map_err(failed("list", place))?;
        if entry.file_name().as_encoded_bytes().starts_with(STAGING_LEAD.as_bytes()) {
            found.push(entry.path());
        }
    }
    Ok(found)
}
