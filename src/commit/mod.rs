//! The commit: the journal, the delegating committer, and the steps that join them.

mod committer;
mod delegate;
mod driver;
mod finish;
pub(crate) mod journal;
mod preload;
mod recovery;

pub use committer::MultipleOutputsCommitter;
pub(crate) use committer::find_destinations;
pub(crate) use driver::{Driver, ReadyRun};
