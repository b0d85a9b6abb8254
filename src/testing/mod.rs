//! Tools for proving that a sink keeps the commit contract.

mod fail_point;

pub use fail_point::fail_point;
