//! Small steps on the local file system.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use fanfold::{Error, Result};

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::transient("a file step died").because(cause))?
}

pub(super) fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::io(format!("cannot {verb} {}", path.display()), cause)
}

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn size_of_file(path: &Path) -> Result<Option<u64>> {
    Ok(if_present(fs::metadata(path)).map_err(failed("look at", path))?.map(|file| file.len()))
}

/// Makes a folder's list of names durable.
pub(super) fn sync_folder(folder: &Path) -> Result<()> {
    if !cfg!(unix) {
        return Ok(());
    }
    if_present(File::open(folder).and_then(|open| open.sync_all())).map(drop).map_err(failed("sync", folder))
}

/// The folder itself if it exists, or else the nearest above it, in which it would be created.
pub(super) fn nearest_existing(folder: &Path) -> Result<&Path> {
    let found = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(folder);
    if !found.is_dir() {
        return Err(Error::refused(format!("{} is not a folder", found.display()))
            .with_help("an output is a folder of files; choose another path, or move what is in its way"));
    }
    Ok(found)
}

#[cfg(unix)]
pub(super) fn check_writable(folder: &Path) -> Result<()> {
    use rustix::fs::{Access, access};
    // Syncing a folder needs it to be readable too.
    let allowed = access(folder, Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK);
    allowed.map_err(|cause| failed("write to", folder)(cause.into()))
}

#[cfg(not(unix))]
pub(super) fn check_writable(_folder: &Path) -> Result<()> {
    Ok(())
}

/// Whether a file can be renamed from one folder into the other.
pub(super) fn share_mount(a: &Path, b: &Path) -> bool {
    mount_of(a) == mount_of(b)
}

/// A rename cannot leave a bind mount, although both sides are on one device.
#[cfg(target_os = "linux")]
fn mount_of(folder: &Path) -> Option<(u64, Option<u64>)> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, stat, statx};
    let mount = statx(CWD, folder, AtFlags::empty(), StatxFlags::MNT_ID).ok();
    let mount = mount.filter(|found| found.stx_mask & StatxFlags::MNT_ID.bits() != 0);
    Some((stat(folder).ok()?.st_dev, mount.map(|found| found.stx_mnt_id)))
}

#[cfg(all(unix, not(target_os = "linux")))]
fn mount_of(folder: &Path) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::dev(&fs::metadata(folder).ok()?))
}

#[cfg(not(unix))]
fn mount_of(folder: &Path) -> Option<std::path::Component<'_>> {
    folder.components().next()
}
