//! Tests of the library through its public API.
#![cfg(test)]

mod conformance;
mod memory_output;
