//! Tests of the library through its public API.
#![cfg(test)]

mod commit;
mod compiler;
mod conformance;
mod dag;
mod deletions;
mod incremental;
mod keyed;
mod memory_output;
mod s3_store;
