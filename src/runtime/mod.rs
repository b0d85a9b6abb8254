//! What a running vertex sees, and the machinery that runs it.

mod attempt;
mod collector;
mod counters;
mod engine;
mod exchange;
mod inputs;
mod rejection;
mod rows;
mod schedule;
mod scheduler;
mod task;

pub use collector::Collector;
pub use counters::{Counters, VertexCounters};
pub use inputs::{Input, Inputs};
pub use rejection::{Rejection, rejected_schema};
pub use rows::{Origin, Rows};
pub(crate) use schedule::Schedule;
pub(crate) use scheduler::{Limits, run_tasks};
