//! Several paths that lead to one file.

use std::collections::HashSet;
use std::fs::Metadata;

use fanfold::store::ObjectInfo;

/// A file as one path shows it.
pub(super) struct Entry {
    object: ObjectInfo,
    /// Whether the path goes through a symbolic link.
    is_indirect: bool,
    has_hard_links: bool,
    /// The device and inode, where the system has them.
    id: Option<(u64, u64)>,
}

impl Entry {
    pub(super) fn new(name: String, file: &Metadata, is_indirect: bool) -> Self {
        #[cfg(unix)]
        let (id, has_hard_links) = {
            use std::os::unix::fs::MetadataExt;
            (Some((file.dev(), file.ino())), file.nlink() > 1)
        };
        #[cfg(not(unix))]
        let (id, has_hard_links) = (None, false);
        Self { object: ObjectInfo::of_file(name, file), is_indirect, has_hard_links, id }
    }

    pub(super) fn name(&self) -> &str {
        &self.object.key
    }

    /// Under other partition folders, the same file gives other rows.
    fn partition_folders(&self) -> Vec<String> {
        let folders = self.object.key.rsplit('/').skip(1).filter(|folder| folder.contains('='));
        let mut folders: Vec<_> = folders.map(str::to_owned).collect();
        folders.sort_unstable();
        folders
    }
}

/// Keeps one path to each file: one without symbolic links if there is any, and of those the first by name.
pub(super) fn each_file_once(mut entries: Vec<Entry>) -> Vec<ObjectInfo> {
    if entries.iter().any(|entry| entry.is_indirect || entry.has_hard_links) {
        entries.sort_unstable_by(|a, b| (a.is_indirect, &a.object.key).cmp(&(b.is_indirect, &b.object.key)));
        let mut seen = HashSet::new();
        // The stamp keeps files apart on a file system that makes up its inode numbers.
        entries.retain(|entry| {
            entry.id.is_none_or(|id| seen.insert((id, entry.object.stamp.clone(), entry.partition_folders())))
        });
    }
    entries.into_iter().map(|entry| entry.object).collect()
}
