//! The commit: the journal, the delegating committer, and the steps that join them.
//!
//! The [`driver`] holds the job's lock. A new [`run`] has its [`tasks`] stage the rows, gets an [`outcome`], and is
//! published or undone in [`finish`]. [`recovery`] takes the runs of earlier processes to that same end.

mod committer;
mod delegate;
mod deletions;
mod driver;
mod finish;
pub(crate) mod journal;
mod outcome;
mod preload;
mod recovery;
mod run;
mod skip;
mod tasks;

pub use committer::MultipleOutputsCommitter;
pub(crate) use committer::find_destinations;
pub(crate) use driver::Driver;
pub(crate) use run::ReadyRun;
