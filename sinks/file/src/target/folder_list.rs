//! Lists a local output folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use fanfold::Result;

use super::Entry;
use super::disk::{blocking, failed, if_present};
use crate::names::{PartName, is_hidden};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Everything,
    /// Up to the first folder that holds files.
    OneFolder,
}

pub(super) async fn list(root: PathBuf, extent: Extent) -> Result<Vec<Entry>> {
    blocking(move || {
        let mut found = Vec::new();
        walk(&root, "", extent, &mut found).map_err(failed("list", &root))?;
        found.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(found)
    })
    .await
}

/// A link counts as a file, so that a replace never reaches outside the folder.
fn walk(folder: &Path, prefix: &str, extent: Extent, found: &mut Vec<Entry>) -> io::Result<()> {
    for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // A mounted disk has `lost+found`, which only root may list.
        if is_hidden(&name) || name == "lost+found" {
            continue;
        }
        let (key, before) = (format!("{prefix}{name}"), found.len());
        let Some(kind) = if_present(entry.file_type())? else { continue };
        if kind.is_dir() {
            walk(&entry.path(), &format!("{key}/"), extent, found)?;
            if extent == Extent::OneFolder && found.len() > before {
                break;
            }
        } else if PartName::parse(&key).is_some() {
            found.push(Entry { key, stamp: String::new() });
        } else if let Some(file) = if_present(entry.metadata())? {
            let written = file.modified()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
            found.push(Entry { key, stamp: format!("{}-{}", file.len(), written.as_nanos()) });
        }
    }
    Ok(())
}
