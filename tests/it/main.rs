//! Tests of the library through its public API.
#![cfg(test)]

mod memory_output;
