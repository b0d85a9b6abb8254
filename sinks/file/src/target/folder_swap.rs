//! Builds the folder's next state beside it, from hard links, and exchanges the two.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fanfold::Result;
use fanfold::testing::fail_point;
use rustix::fs::{CWD, RenameFlags, XattrFlags, getxattr, listxattr, renameat_with, setxattr};

use super::LocalFile;
use super::disk::{failed, if_present, sync_folder};
use super::folder::Folder;
use crate::names::is_hidden;

/// The most that Linux allows for a file's attribute names, and for one value.
const ATTRIBUTE_BYTES: usize = 64 << 10;

impl Folder {
    /// Whatever keeps it from that leaves the folder as it is.
    pub(super) fn swap_with(&self, next: &Path, files: &[LocalFile], doomed: &HashSet<String>) -> Result<()> {
        let is_published =
            |file: &LocalFile| self.root.join(&file.key).exists() || !self.staging_in.join(&file.staged_as).exists();
        let is_begun = files.iter().any(is_published);
        let is_in_use = std::env::current_dir().is_ok_and(|here| here.starts_with(&self.root));
        if is_begun || is_in_use || self.root.parent() != Some(&self.staging_in) {
            return Ok(());
        }
        let swapped = self.build(next, files, doomed).and_then(|()| {
            fail_point("file.next_built");
            Ok(renameat_with(CWD, next, CWD, &self.root, RenameFlags::EXCHANGE)?)
        });
        if swapped.is_err() {
            // Cleaning up tries again.
            let _ = fs::remove_dir_all(next);
            return Ok(());
        }
        fail_point("file.swapped");
        // Something may have arrived since the links were made.
        let mut folders = BTreeSet::from([self.staging_in.clone()]);
        if_present(link_kept(next, &self.root, "", doomed, &mut folders))
            .map_err(failed("keep the files of", &self.root))?;
        folders.iter().try_for_each(|folder| sync_folder(folder))?;
        // While they are staged, a stale driver could publish them again.
        let unstage = |file: &LocalFile| if_present(fs::remove_file(self.staging_in.join(&file.staged_as))).map(drop);
        files.iter().try_for_each(unstage).map_err(failed("clean", &self.staging_in))
    }

    fn build(&self, next: &Path, files: &[LocalFile], doomed: &HashSet<String>) -> io::Result<()> {
        create_like(&self.root, next)?;
        let mut folders = BTreeSet::from([next.to_owned()]);
        link_kept(&self.root, next, "", doomed, &mut folders)?;
        for file in files {
            link(&self.staging_in.join(&file.staged_as), (&self.root, next), &file.key, &mut folders)?;
        }
        folders.iter().try_for_each(|folder| fs::File::open(folder)?.sync_all())
    }
}

/// Links every file under a prefix that is not doomed, and that `to` lacks.
fn link_kept(
    from: &Path,
    to: &Path,
    prefix: &str,
    doomed: &HashSet<String>,
    folders: &mut BTreeSet<PathBuf>,
) -> io::Result<()> {
    for entry in fs::read_dir(from.join(prefix))? {
        let entry = entry?;
        let name = entry.file_name().into_string().map_err(|_| io::ErrorKind::InvalidFilename)?;
        let key = format!("{prefix}{name}");
        match entry.file_type()?.is_dir() {
            // It may be a journal, or another program's work, which is in use.
            true if is_hidden(&name) || name == "lost+found" => return Err(io::ErrorKind::ResourceBusy.into()),
            true => link_kept(from, to, &format!("{key}/"), doomed, folders)?,
            false if doomed.contains(&key) || to.join(&key).symlink_metadata().is_ok() => {}
            false => link(&entry.path(), (from, to), &key, folders)?,
        }
    }
    Ok(())
}

/// Its folders are made like those of `model`, where that has them.
fn link(file: &Path, (model, to): (&Path, &Path), key: &str, folders: &mut BTreeSet<PathBuf>) -> io::Result<()> {
    folders.insert(to.to_owned());
    for folder in key.match_indices('/').map(|(end, _)| &key[..end]) {
        if folders.insert(to.join(folder)) && !to.join(folder).is_dir() {
            if model.join(folder).is_dir() {
                create_like(&model.join(folder), &to.join(folder))
            } else {
                fs::create_dir(to.join(folder))
            }?;
        }
    }
    fs::hard_link(file, to.join(key))
}

/// With the same owner, permissions, ACLs and other attributes.
fn create_like(model: &Path, folder: &Path) -> io::Result<()> {
    let attributes = |folder: &Path| {
        let mut buffer = vec![0; ATTRIBUTE_BYTES];
        let length = listxattr(folder, &mut buffer[..]).unwrap_or(0);
        let names = Vec::from_iter(
            buffer[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(<[u8]>::to_vec),
        );
        let with_value = |name: Vec<u8>| {
            getxattr(folder, &name[..], &mut buffer[..]).map(|length| (name, buffer[..length].to_vec()))
        };
        names.into_iter().map(with_value).collect::<Result<Vec<_>, _>>()
    };
    let (wanted, wanted_attributes) = (model.metadata()?, attributes(model)?);
    fs::create_dir(folder)?;
    std::os::unix::fs::chown(folder, Some(wanted.uid()), Some(wanted.gid()))?;
    let inherited = attributes(folder)?;
    for (name, _) in inherited.iter().filter(|(name, _)| wanted_attributes.iter().all(|(other, _)| other != name)) {
        rustix::fs::removexattr(folder, &name[..])?;
    }
    for (name, value) in wanted_attributes.iter().filter(|attribute| !inherited.contains(attribute)) {
        setxattr(folder, &name[..], value, XattrFlags::empty())?;
    }
    fs::set_permissions(folder, wanted.permissions())?;
    // The system drops the setgid bit for a user outside the group.
    if folder.metadata()?.mode() == wanted.mode() { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}
