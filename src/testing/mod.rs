//! Tools for testing jobs, and for proving that a sink keeps the commit contract.
//!
//! To test a sink, implement [`SinkFixture`] and pass it to [`check_sink`]. `examples/custom_sink.rs` does both.
//! [`check_compiler`] compares a compiler's runs after changes with its full run.

mod compiler_check;
mod conformance;

mod memory_output;

pub use compiler_check::check_compiler;
pub use conformance::{SinkFixture, assert_no_leftovers, check_commit_group, check_sink};
pub use memory_output::MemoryOutput;

pub use crate::fail_point::fail_point;
