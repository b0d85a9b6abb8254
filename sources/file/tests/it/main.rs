//! The file source, as a library user meets it.
#![cfg(test)]

mod json;
mod json_properties;
mod parquet;
mod structured;
