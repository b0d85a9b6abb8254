//! Lists a local output folder.

use std::path::PathBuf;
use std::{fs, io};

use fanfold::Result;

use super::disk::{blocking, failed, if_present};
use super::{Entry, concurrently};
use crate::names::{PartName, is_hidden};

/// Fewer would not pay for starting a thread.
const FOLDERS_PER_THREAD: usize = 256;

#[derive(Default)]
struct Listing {
    files: Vec<Entry>,
    /// Those not yet read, each with the start of its files' keys.
    folders: Vec<(PathBuf, String)>,
}

/// Every file, in order.
pub(super) async fn list(root: PathBuf) -> Result<Vec<Entry>> {
    let (mut files, mut level) = (Vec::new(), vec![(root, String::new())]);
    while !level.is_empty() {
        let shares = level.chunks(FOLDERS_PER_THREAD).map(<[_]>::to_vec);
        let reads = shares.map(|share| blocking(move || Listing::of(&share))).collect();
        level.clear();
        for listing in concurrently(reads).await? {
            files.extend(listing.files);
            level.extend(listing.folders);
        }
    }
    files.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(files)
}

/// The files down to the first innermost folder that holds any, in order.
pub(super) async fn sample(root: PathBuf) -> Result<Vec<Entry>> {
    blocking(move || {
        let (mut files, mut unread) = (Vec::new(), vec![(root, String::new())]);
        while let Some(folder) = unread.pop() {
            let listing = Listing::of(&[folder])?;
            let is_enough = listing.folders.is_empty() && !listing.files.is_empty();
            files.extend(listing.files);
            unread.extend(listing.folders);
            if is_enough {
                break;
            }
        }
        files.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(files)
    })
    .await
}

impl Listing {
    /// What lies directly in these folders.
    fn of(folders: &[(PathBuf, String)]) -> Result<Self> {
        let mut listing = Self::default();
        for (folder, prefix) in folders {
            let entries = if_present(fs::read_dir(folder)).map_err(failed("list", folder))?;
            let mut entries = entries.into_iter().flatten();
            entries.try_for_each(|entry| listing.add(&entry?, prefix)).map_err(failed("list", folder))?;
        }
        Ok(listing)
    }

    /// A link counts as a file, so that a replace never reaches outside the folder.
    fn add(&mut self, entry: &fs::DirEntry, prefix: &str) -> io::Result<()> {
        let name = entry.file_name().to_string_lossy().into_owned();
        // A mounted disk has `lost+found`, which only root may list.
        if is_hidden(&name) || name == "lost+found" {
            return Ok(());
        }
        let key = format!("{prefix}{name}");
        let Some(kind) = if_present(entry.file_type())? else { return Ok(()) };
        if kind.is_dir() {
            self.folders.push((entry.path(), key + "/"));
        } else if PartName::parse(&key).is_some() {
            self.files.push(Entry { key, ..Entry::default() });
        } else if let Some(file) = if_present(entry.metadata())? {
            let written = file.modified()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
            let stamp = format!("{}-{}", file.len(), written.as_nanos());
            self.files.push(Entry { key, stamp, ..Entry::default() });
        }
        Ok(())
    }
}
