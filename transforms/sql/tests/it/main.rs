//! The SQL transforms, through whole jobs.
#![cfg(test)]

mod conditions;
mod grouping;
mod numbers;
mod origins;
mod postgres;
mod queries;
mod row_ids;
mod splitting;
mod support;
mod windows;
