//! Reading a file of this machine on the caller's own thread, where its bytes then are in the processor's cache.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

/// Gives nothing once anything is amiss, and leaves it to the store to say what.
pub(super) struct OpenFile {
    file: File,
    at_first: Metadata,
}

impl OpenFile {
    /// The caller must check afterwards that the path still holds the file that was listed.
    pub(super) fn open(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        Some(Self { at_first: file.metadata().ok()?, file })
    }

    pub(super) fn read(&mut self, range: Range<u64>) -> Option<Bytes> {
        let wanted = range.end - range.start;
        let mut bytes = Vec::with_capacity(wanted as usize);
        self.file.seek(SeekFrom::Start(range.start)).ok()?;
        let length = (&self.file).take(wanted).read_to_end(&mut bytes).ok()?;
        let is_same = version(&self.file.metadata().ok()?) == version(&self.at_first);
        (is_same && length as u64 == wanted).then(|| bytes.into())
    }
}

/// The change time also moves when the file is renamed, removed or replaced.
#[cfg(unix)]
fn version(file: &Metadata) -> impl PartialEq + use<> {
    use std::os::unix::fs::MetadataExt;
    (file.len(), file.modified().ok(), file.ctime(), file.ctime_nsec())
}

#[cfg(not(unix))]
fn version(file: &Metadata) -> impl PartialEq + use<> {
    (file.len(), file.modified().ok())
}
