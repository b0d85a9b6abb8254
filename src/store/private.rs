//! Keeps journals, spills and staged rows from other users. A group gets in only where a folder was set up for it.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::path::Path;

/// Creates a folder for rows that are not published yet, which only its owner can open.
///
/// If the parent is set up for a group to write to, with the setgid bit or an ACL, that group gets what the umask or
/// the ACL allows, so that its members can run one job together.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    Access::of_new_folder_in(path.parent().unwrap_or(path)).folders().create(path)
}

/// Creates a folder and any that are missing above it, no more open than the one in which they lie.
pub(crate) fn create_private_folders(path: &Path) -> io::Result<()> {
    let nearest = path.ancestors().find(|folder| folder.is_dir()).unwrap_or(path);
    Access::inside(nearest).folders().recursive(true).create(path)
}

/// Who may open a new file or folder, as far as the umask or a default ACL lets them.
#[derive(Clone, Copy)]
pub(super) enum Access {
    Owner = 0o700,
    Group = 0o770,
    Anyone = 0o777,
}

#[cfg(unix)]
mod bits {
    pub(super) const SETGID: u32 = 0o2000;
    pub(super) const STICKY: u32 = 0o1000;
    pub(super) const GROUP: u32 = 0o070;
    pub(super) const GROUP_WRITE: u32 = 0o020;
    pub(super) const OTHERS: u32 = 0o007;
}

#[cfg(unix)]
impl Access {
    /// Of a private folder that is made in one of the user's.
    pub(super) fn of_new_folder_in(parent: &Path) -> Self {
        let mode = mode_of(parent);
        if mode & bits::GROUP_WRITE != 0 && names_a_group(parent, mode) { Self::Group } else { Self::Owner }
    }

    /// Of what is made in a private folder, which its owner may have opened to a group.
    pub(super) fn inside(folder: &Path) -> Self {
        let mode = mode_of(folder);
        // Everyone may write to the temporary folder, which makes them no group.
        let is_shared = mode & (bits::GROUP_WRITE | bits::STICKY) == bits::GROUP_WRITE;
        if is_shared || (mode & bits::GROUP != 0 && names_a_group(folder, mode)) { Self::Group } else { Self::Owner }
    }

    pub(super) fn folders(self) -> DirBuilder {
        let mut builder = DirBuilder::new();
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, self as u32);
        builder
    }

    pub(super) fn files(self) -> OpenOptions {
        let mut options = File::options();
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, self as u32 & 0o666);
        options
    }
}

/// Closes a journal that an earlier release, a copy or a restore left open. Only its owner can.
#[cfg(unix)]
pub(super) fn close_to_others(folder: &Path) {
    let closed = match Access::inside(folder) {
        Access::Owner => bits::GROUP | bits::OTHERS,
        _ => bits::OTHERS,
    };
    let mode = mode_of(folder);
    if mode & closed != 0 {
        let _ = std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(mode & !closed));
    }
}

#[cfg(unix)]
fn mode_of(folder: &Path) -> u32 {
    folder.metadata().map_or(0, |found| std::os::unix::fs::MetadataExt::mode(&found) & 0o7777)
}

#[cfg(unix)]
fn names_a_group(folder: &Path, mode: u32) -> bool {
    mode & bits::SETGID != 0 || has_acl(folder)
}

#[cfg(target_os = "linux")]
fn has_acl(folder: &Path) -> bool {
    // An empty buffer asks for the size alone.
    let has = |name| rustix::fs::getxattr(folder, name, &mut [0_u8; 0]).is_ok();
    has("system.posix_acl_default") || has("system.posix_acl_access")
}

#[cfg(all(unix, not(target_os = "linux")))]
fn has_acl(_folder: &Path) -> bool {
    false
}

#[cfg(not(unix))]
impl Access {
    pub(super) fn of_new_folder_in(_parent: &Path) -> Self {
        Self::Owner
    }

    pub(super) fn inside(_folder: &Path) -> Self {
        Self::Owner
    }

    pub(super) fn folders(self) -> DirBuilder {
        DirBuilder::new()
    }

    pub(super) fn files(self) -> OpenOptions {
        File::options()
    }
}

#[cfg(not(unix))]
pub(super) fn close_to_others(_folder: &Path) {}
