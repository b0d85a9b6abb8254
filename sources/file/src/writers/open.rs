//! Asking Linux whether another process has a file open for writing.
//!
//! A read lease is refused while any process of the machine has, in whichever container, but only the file's owner or
//! a privileged user may ask for one. `/proc` shows the writers of anyone's file, but only those that we may inspect.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use libc::c_int;
use rustix::fs::{AtFlags, CWD, StatxFlags, fstatfs, makedev, statx};

use super::State;

/// The `libc` crate lacks it on most targets.
const F_SETSIG: c_int = 10;

/// The magic numbers of ext2 to ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs. Elsewhere a lease may say nothing:
/// NFS and SMB refuse one that their server has not granted, and FUSE does not know its remote writers.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];

/// A device and an inode.
type FileId = (u64, u64);

/// Answers for many files at one moment, and reads `/proc` once at most.
#[derive(Default)]
pub(super) struct Writers {
    is_local: HashMap<u64, bool>,
    ours: Option<HashSet<FileId>>,
    others: Option<HashSet<FileId>>,
}

impl Writers {
    /// `file` is open for reading only.
    pub(super) fn state(&mut self, file: &File, metadata: &Metadata) -> State {
        let id = (metadata.dev(), metadata.ino());
        let is_local = || fstatfs(file).is_ok_and(|system| LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)));
        let lease = self.is_local.entry(id.0).or_insert_with(is_local).then(|| try_lease(file));
        let unless_seen = match lease {
            Some(Ok(())) => return State::Closed,
            Some(Err(refusal)) if refusal.kind() == io::ErrorKind::WouldBlock => {
                // A program that runs a job on a file that it holds, such as a temporary one, knows it to be ready.
                let ours = self.ours.get_or_insert_with(|| written_by(Path::new("/proc/self")).collect());
                if !ours.contains(&id) {
                    return State::Open;
                }
                State::Closed
            }
            _ => State::Unverified,
        };
        if self.others.get_or_insert_with(written_by_others).contains(&id) { State::Open } else { unless_seen }
    }
}

/// Takes a read lease and gives it back at once, since it holds up any writer that comes.
fn try_lease(file: &File) -> io::Result<()> {
    let control = |command: c_int, argument: c_int| {
        // SAFETY: the descriptor is open, and these commands take an integer and touch no memory of ours.
        #[expect(unsafe_code, reason = "neither std nor rustix offers leases")]
        let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
        if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // Such a writer is announced by a signal. The usual SIGIO would end the process, whereas SIGURG is ignored.
    control(F_SETSIG, libc::SIGURG)?;
    control(libc::F_SETLEASE, libc::F_RDLCK)?;
    control(libc::F_SETLEASE, libc::F_UNLCK)
}

fn written_by_others() -> HashSet<FileId> {
    let own = fs::read_link("/proc/self").unwrap_or_default();
    let is_other = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        name != own.as_os_str() && name.as_encoded_bytes().iter().all(u8::is_ascii_digit)
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().filter(is_other);
    processes.flat_map(|process| written_by(&process.path())).collect()
}

/// The files that a process has open for writing. One that has ended or may not be inspected has none.
fn written_by(process: &Path) -> impl Iterator<Item = FileId> + use<> {
    let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    // The link's own permissions show how the file was opened.
    let for_writing = descriptors.filter(|link| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0));
    for_writing.filter_map(|link| {
        // The file may be on a server that does not answer.
        let file = statx(CWD, link.path(), AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok()?;
        Some((makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino))
    })
}
