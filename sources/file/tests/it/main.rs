//! The file source, used through its public API on files that each test writes.
#![cfg(test)]

mod csv;
mod files;
mod harness;
mod json;
mod json_properties;
mod parquet;
mod prefixes;
mod structured;
mod writers;
