//! Finds out, before the outcome, what would keep a folder from being published to.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use fanfold::{Error, Result};

use super::LocalFile;
use super::disk::{Capacity, blocking, check_deletable, check_writable, nearest_existing, share_mount};
use super::folder::Folder;
use crate::names::{SUCCESS, folder_of};

/// How much of an overlong path an error shows.
const SHOWN_CHARACTERS: usize = 200;

impl Folder {
    pub(super) async fn check(&self, files: Vec<LocalFile>, doomed: &[&str], marker: &str) -> Result<()> {
        let keys = files.iter().map(|file| file.key.as_str()).chain([marker]);
        let longest = self.root.join(keys.max_by_key(|key| key.len()).unwrap_or(marker));
        let staging: BTreeSet<_> = files.iter().map(|file| self.staging_in.join(folder_of(&file.staged_as))).collect();
        let has_files = !files.is_empty();
        let new_folders = BTreeSet::from_iter(self.for_each(files, Self::check_file).await?.into_iter().flatten());
        // A task on a cluster may have made them as another user.
        self.for_each(Vec::from_iter(staging), |_, folder| check_writable(folder)).await?;

        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for key in doomed {
            by_folder.entry(self.root.join(folder_of(key))).or_default().push(self.root.join(key));
        }
        self.for_each(Vec::from_iter(by_folder), |_, (folder, files)| check_deletable(folder, files)).await?;

        let folder = self.clone();
        blocking(move || {
            folder.check_top()?;
            check_length(&longest)?;
            if has_files { folder.check_room(&new_folders) } else { Ok(()) }
        })
        .await
    }

    /// Gives the folders that publishing the file would create.
    fn check_file(&self, file: &LocalFile) -> Result<Vec<PathBuf>> {
        if !self.is_staged(file)? {
            let staged = self.staging_in.join(&file.staged_as);
            return Err(Error::refused(format!("the staged file {} is gone", staged.display()))
                .with_help("keep other programs away from .fanfold-* folders, and run the job again"));
        }
        // With a slash at its end, a link's path would stand for the folder behind it.
        let folder = self.root.join(folder_of(&file.key).trim_end_matches('/'));
        // Listing does not follow a link, so a replace would miss the files behind it.
        if let Some(link) = folder.ancestors().take_while(|above| *above != self.root).find(|above| above.is_symlink())
        {
            return Err(Error::refused(format!("the partition folder {} is a link", link.display()))
                .with_help("put a real folder in its place"));
        }
        let nearest = nearest_existing(&folder)?;
        if !share_mount(nearest, &self.staging_in) {
            return Err(Error::refused(format!("{} is on another file system", nearest.display()))
                .with_help("keep all of an output's partitions on one file system"));
        }
        check_writable(nearest)?;
        Ok(folder.ancestors().take_while(|above| *above != nearest).map(Path::to_owned).collect())
    }

    fn check_top(&self) -> Result<()> {
        check_writable(nearest_existing(&self.root)?)?;
        let success = self.root.join(SUCCESS);
        match success.symlink_metadata() {
            Ok(found) if found.is_dir() => Err(Error::refused(format!("{} is a folder", success.display()))
                .with_help("move it; publishing leaves an empty file of that name")),
            Ok(found) if found.len() > 0 => check_deletable(&self.root, &[success]),
            _ => Ok(()),
        }
    }

    fn check_room(&self, new_folders: &BTreeSet<PathBuf>) -> Result<()> {
        let Some(capacity) = Capacity::at(&self.staging_in) else { return Ok(()) };
        let is_too_long = |folder: &&PathBuf| folder.file_name().is_some_and(|name| name.len() as u64 > capacity.name);
        if let Some(folder) = new_folders.iter().find(is_too_long) {
            return Err(too_long(folder));
        }
        // Each folder takes a block and an inode, and so may the marker and `_SUCCESS`.
        if capacity.entries < new_folders.len() as u64 + 2 {
            let message = format!("the disk of {} is too full to publish the staged files", self.root.display());
            return Err(Error::refused(message).with_help("free some space or inodes, and run the job again"));
        }
        Ok(())
    }
}

/// The system judges a path's length before it looks for the file.
fn check_length(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::InvalidFilename => Err(too_long(path)),
        _ => Ok(()),
    }
}

fn too_long(path: &Path) -> Error {
    let (bytes, start): (_, String) =
        (path.as_os_str().len(), path.to_string_lossy().chars().take(SHOWN_CHARACTERS).collect());
    Error::refused(format!("a path of {bytes} bytes is too long for the file system\n  it starts {start}"))
        .with_help("choose a shorter `path`, or partition by fewer columns or shorter values")
}
