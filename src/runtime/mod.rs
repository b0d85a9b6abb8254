//! What a running vertex sees, and the machinery that runs it.

mod attempt;
mod briefing;
#[doc(hidden)]
pub mod cluster;
mod coalesce;
mod collector;
mod counters;
mod early_receipts;
mod engine;
mod exchange;
mod footprint;
mod groups;
mod inputs;
mod keys;
mod origins;
mod pass;
mod reject_log;
mod reject_share;
mod rejection;
mod rows;
mod schedule;
mod scheduler;
mod seen_rejects;
mod sieve;
mod sort;
mod spare_cores;
mod spill;
mod tally;
mod task;

pub(crate) use briefing::{Briefing, Reading};
pub use collector::Collector;
pub use counters::{Counters, VertexCounters};
pub(crate) use early_receipts::{Accepted, early_receipts};
pub use groups::Group;
pub use inputs::{Input, Inputs, Interleaved};
pub use origins::Origin;
pub(crate) use pass::{Gate, OutputTrace, Pass, Traces};
pub(crate) use reject_log::{RejectLog, show_samples};
pub(crate) use reject_share::{DEFAULT_PERCENT, RejectShare, Unjudged, default_limit_help, records_read};
pub use rejection::Rejection;
pub(crate) use rejection::rejected_schema;
pub use rows::Rows;
pub(crate) use schedule::Schedule;
pub(crate) use scheduler::{Limits, RunInputs, TasksDone, run_tasks};
pub(crate) use seen_rejects::SeenRejects;
