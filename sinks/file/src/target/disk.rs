//! Small steps on the local file system.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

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

/// Refuses unless these files, which lie directly in the folder, can be deleted.
pub(super) fn check_deletable(folder: &Path, files: &[PathBuf]) -> Result<()> {
    check_writable(nearest_existing(folder)?)?;
    let Some((file, reason)) = first_undeletable(folder, files) else { return Ok(()) };
    Err(Error::refused(format!("cannot delete {}: {reason}", file.display()))
        .with_help("move or delete it yourself, and run the job again"))
}

#[cfg(target_os = "linux")]
fn first_undeletable<'a>(folder: &Path, files: &'a [PathBuf]) -> Option<(&'a Path, &'static str)> {
    use rustix::fs::{AtFlags, CWD, Mode, Statx, StatxAttributes, StatxFlags, statx};
    let look = |path: &Path| statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::MODE | StatxFlags::UID).ok();
    let is_locked = |it: &Statx| it.stx_attributes.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND);
    let (user, folder) = (rustix::process::geteuid(), look(folder));
    let is_others = |it: &Statx| !user.is_root() && it.stx_uid != user.as_raw();
    let is_sticky = |it: &Statx| Mode::from_raw_mode(it.stx_mode.into()).contains(Mode::SVTX) && is_others(it);
    let reason = |file: &Path| match look(file).zip(folder) {
        // A listing puts this character for bytes that are not UTF-8.
        None => file.to_string_lossy().contains(char::REPLACEMENT_CHARACTER).then_some("its name is not UTF-8"),
        Some((file, folder)) if is_locked(&file) || is_locked(&folder) => Some("it is immutable or append-only"),
        Some((file, folder)) => {
            (is_sticky(&folder) && is_others(&file)).then_some("it is another user's, in a sticky folder")
        }
    };
    files.iter().find_map(|file| Some((file.as_path(), reason(file)?)))
}

#[cfg(not(target_os = "linux"))]
fn first_undeletable<'a>(_folder: &Path, _files: &'a [PathBuf]) -> Option<(&'a Path, &'static str)> {
    None
}

/// What a file system has room for.
pub(super) struct Capacity {
    /// The bytes of one name.
    pub(super) name: u64,
    /// The new files and folders.
    pub(super) entries: u64,
}

impl Capacity {
    #[cfg(unix)]
    pub(super) fn at(folder: &Path) -> Option<Self> {
        let disk = rustix::fs::statvfs(folder).ok()?;
        // A file system that has no such limit, or does not say, gives a total of zero.
        let known = |total: u64, free: u64| if total == 0 { u64::MAX } else { free };
        let blocks = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
        let entries = known(disk.f_blocks, blocks).min(known(disk.f_files, disk.f_ffree));
        Some(Self { name: known(disk.f_namemax, disk.f_namemax), entries })
    }

    #[cfg(not(unix))]
    pub(super) fn at(_folder: &Path) -> Option<Self> {
        None
    }
}

/// All about a folder that decides the group and the permissions of what is made in it.
#[cfg(unix)]
pub(super) fn inheritance(folder: &Path) -> Option<(u32, u32, Vec<Vec<u8>>)> {
    use std::os::unix::fs::MetadataExt;
    const SETGID_AND_GROUP_WRITE: u32 = 0o2020;
    let found = folder.metadata().ok()?;
    Some((found.gid(), found.mode() & SETGID_AND_GROUP_WRITE, acls_of(folder)))
}

#[cfg(not(unix))]
pub(super) fn inheritance(_folder: &Path) -> Option<()> {
    None
}

#[cfg(target_os = "linux")]
fn acls_of(folder: &Path) -> Vec<Vec<u8>> {
    let read = |name| {
        let mut acl = vec![0_u8; rustix::fs::getxattr(folder, name, &mut [0_u8; 0]).ok()?];
        rustix::fs::getxattr(folder, name, &mut acl[..]).ok().map(|_| acl)
    };
    ["system.posix_acl_default", "system.nfs4_acl"].into_iter().filter_map(read).collect()
}

#[cfg(all(unix, not(target_os = "linux")))]
fn acls_of(_folder: &Path) -> Vec<Vec<u8>> {
    Vec::new()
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
