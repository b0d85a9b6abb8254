//! Tools for testing jobs, and for proving that a sink keeps the commit contract.

mod fail_point;
mod memory_output;

pub use fail_point::fail_point;
pub use memory_output::MemoryOutput;
