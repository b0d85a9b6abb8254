//! Reading a file of this machine on the caller's own thread, where its bytes then are in the processor's cache.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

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

    /// Appends all of a range and says so, or else appends nothing.
    pub(super) fn append(&mut self, range: Range<u64>, bytes: &mut Vec<u8>) -> bool {
        let before = bytes.len();
        let is_whole = self.read(range, bytes).unwrap_or(false);
        if !is_whole {
            bytes.truncate(before);
        }
        is_whole
    }

    fn read(&mut self, range: Range<u64>, bytes: &mut Vec<u8>) -> io::Result<bool> {
        let wanted = range.end - range.start;
        bytes.reserve(wanted as usize);
        self.file.seek(SeekFrom::Start(range.start))?;
        let length = (&self.file).take(wanted).read_to_end(bytes)?;
        Ok(length as u64 == wanted && version(&self.file.metadata()?) == version(&self.at_first))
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
