//! The DAG, its runtime, and functions.

mod checks;
mod edges;
mod examples;
mod functions;
mod graph;
mod placement;
mod random;
mod rejects;
mod retries;
mod spare_cores;
mod support;
mod typed;
