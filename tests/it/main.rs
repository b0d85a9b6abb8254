//! Tests of the library through its public API.
#![cfg(test)]

mod commit;
mod compiler;
mod conformance;
mod dag;
mod deletions;
mod incremental;
mod keyed;
mod layers;
mod memory_output;
#[cfg(feature = "s3")]
mod s3_store;
