//! Read once, write to many places, commit once.
//!
//! A [`Job`] is a DAG of [`Vertex`]es that write to named [`Output`]s. Whatever fails, and whenever the process
//! dies, every output gets the run's rows or none does.
//!
//! - [`source`] and [`output`] hold the traits that connect a job to storage.
//! - [`dag`] describes vertices and edges, and [`runtime`] is what a running vertex sees.
//! - [`store`] is a folder or S3 prefix, where the journal and staged data live.

pub use arrow;
pub use async_trait::async_trait;

#[macro_use]
mod safeguard;

mod commit;
pub mod dag;
mod error;
pub mod function;
pub mod graph;
mod host;
mod job;
mod names;
pub mod output;
pub mod runtime;
pub mod schema;
#[cfg(test)]
mod simulation;
pub mod source;
mod state;
pub mod store;
pub mod testing;

pub use dag::{Output, Vertex};
pub use error::{Error, ErrorKind, Place, Result};
pub use job::{Checked, CheckedPart, Event, Job, Outcome, OutputReport, Phase, Report, RunOptions, Status, StopHandle};
