//! What a source of files tells the job, so that a file is known by its content and taken only when whole.

use async_trait::async_trait;

use super::{Discovery, SourceInput};
use crate::Result;
use crate::store::Bytes;

/// The part of a [`Source`](super::Source) by which a job knows a file that was moved, copied or extended. A source that
/// offers it must honour [`SourceInput::start`] and [`SourceInput::duplicate_of`] in what it
/// [selects](super::Source::select), from `discover`'s listing as well as from `discover_since`'s.
#[async_trait]
pub trait InputFiles: Send + Sync {
    /// What becomes of a new file whose content an appending output already has.
    fn duplicate_files(&self) -> DuplicateFiles;

    /// What becomes of the partitions that a removed file fed, in an incremental job.
    fn removed_files(&self) -> RemovedFiles {
        RemovedFiles::Remove
    }

    /// Whether `now` is the very file that had this stamp, perhaps under another name, rather than a copy of it. The
    /// job asks only where `now` starts with that file's content. `None` where the storage cannot tell, as S3 cannot.
    fn is_same_file(&self, stamp: &str, now: &SourceInput) -> Option<bool>;

    /// Whether a [compaction](crate::Job::compact) made the file from others of its folder.
    fn is_merged(&self, _input: &SourceInput) -> bool {
        false
    }

    /// For each file, whether its writer has yet to finish it. The job asks of new and changed files only.
    async fn being_written(&self, inputs: &[&SourceInput]) -> Result<Vec<bool>>;

    /// The first `length` stored bytes of a file, which has at least that many.
    async fn head(&self, input: &SourceInput, length: u64) -> Result<Bytes>;

    /// What the first `length` stored bytes of a listed file hold. They may be all of it.
    async fn prefix(&self, listing: &Discovery, input: &SourceInput, length: u64) -> Result<Prefix>;
}

/// What becomes of a new file with rows whose content an appending output already has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DuplicateFiles {
    /// Those rows are not loaded, and one rejected row, `duplicate_file`, names both files.
    #[default]
    Reject,
    /// Those rows are not loaded.
    Skip,
    /// They are loaded again.
    Load,
}

/// What becomes of the partitions that a removed file fed, in an incremental job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemovedFiles {
    /// They are rebuilt without it, and removed if that leaves them empty.
    #[default]
    Remove,
    /// They stay as they are. A run that would have to rebuild one of them is refused.
    Keep,
}

/// What the first bytes of a file hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prefix {
    /// No record, good or bad: at most a header.
    NoRows,
    /// Whole records, and the rest of the file, if there is any, can be read without them.
    WholeRows,
    /// Something else, such as half a record or part of a compressed stream.
    Partial,
}
