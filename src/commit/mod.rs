//! The two-phase commit: the steps that join the journal and the delegating committer.
//!
//! The [`driver`] holds the job's lock. A new [`run`] has its [`tasks`] stage the rows, gets an [`outcome`], and is
//! published or undone in [`finish`]. [`recovery`] takes the runs of earlier processes to that same end.

mod deletions;
mod driver;
mod finish;
mod outcome;
mod preload;
mod recovery;
mod run;
mod skip;
mod strategy;
mod tasks;

pub(crate) use driver::Driver;
pub(crate) use run::{Planned, ReadyRun};
pub(crate) use strategy::{Redelivery, RunStrategy, StateUpdate};
pub(crate) use tasks::PassRunner;
