//! What a running vertex sees, and the machinery that runs it.

mod attempt;
pub(crate) mod cluster;
mod constraint_pass;
mod early_receipts;
mod engine;
mod exchange;
mod live_counters;
mod pass;
mod pass_filter;
mod reject_log;
mod reject_share;
mod replay;
mod schedule;
mod scheduler;
mod seen_rejects;
mod spare_cores;
mod task;
mod task_config;
mod vertex;

pub(crate) use early_receipts::{Accepted, early_receipts};
pub(crate) use pass::{Gate, OutputTrace, Pass, Traces};
pub(crate) use reject_log::{RejectLog, show_samples};
pub(crate) use reject_share::{DEFAULT_PERCENT, PendingRejectCounts, RejectShare, default_limit_help, records_read};
pub(crate) use replay::Replay;
pub(crate) use schedule::Schedule;
pub(crate) use scheduler::{Limits, RunInputs, TasksDone, run_tasks};
pub(crate) use seen_rejects::SeenRejects;
pub(crate) use task_config::TaskConfig;

pub use crate::collector::Collector;
pub use crate::counters::{Counters, VertexCounters};
pub use crate::input::{Group, Input, Inputs, Interleaved};
pub use crate::rows::{Origin, Rejection, Rows};
