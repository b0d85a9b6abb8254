//! Runs that read only what changed since the last commit.
//!
//! The [`planner`] lists the inputs, finds the [`news`] among them and compares the outputs' [`definitions`] with the
//! committed ones. The run then goes through the DAG in [`passes`], each with some files and some outputs: new files
//! for the outputs that add rows, and for those that replace partitions every file that the [`graph`] says feeds them.
//! [`rules`] refuses a job for which that would not give what a full run does.

mod definitions;
mod drift;
mod flow;
mod foresee;
mod graph;
mod news;
mod passes;
mod plain;
mod planner;
mod rebuild;
mod redelivery;
mod rules;
mod taps;
mod work;

pub(crate) use definitions::differences;
pub(crate) use foresee::foresee;
pub(crate) use graph::count_partitions;
pub(crate) use passes::{Increment, narrow};
pub(crate) use plain::{committed_definition, note_partitions, plain_definitions, plan_plain_records};
pub(crate) use planner::{Known, Planned};
pub(crate) use redelivery::Redelivery;
pub(crate) use rules::check_rules;
pub(crate) use taps::{Tap, taps_of};
