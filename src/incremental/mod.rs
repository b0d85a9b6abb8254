//! Runs that read only what changed since the last commit.
//!
//! The [`planner`] lists the inputs, finds the [`file_changes`] and decides what the [`outputs`] need. The run then goes
//! through the DAG in [`passes`], each with some files and some outputs: new files for the outputs that add rows, and
//! for those that replace partitions every file that the dependency graph says feeds them.
//! [`rules`] refuses a job for which that would not give what a full run does.

mod as_committed;
mod destinations;
mod discovery;
mod drift;
mod file_changes;
mod full_runs;
mod mirrors;
mod outputs;
mod passes;
mod planner;
mod preflight;
mod rebuild;
mod redelivery;
mod rules;

pub(crate) use as_committed::resolve_as_committed;
pub(crate) use discovery::Inquiry;
pub(crate) use full_runs::{committed_definition, full_run_definitions, note_partitions, plan_full_run_records};
pub(crate) use passes::{IncrementalRun, narrow};
pub(crate) use planner::{PlanCache, check_increments, plan_increment, take_first_look};
pub(crate) use preflight::preflight;
pub(crate) use rules::check_rules;
