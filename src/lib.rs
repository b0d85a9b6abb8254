//! Read once, write to many places, commit once.
//!
//! A [`Job`] is a DAG of [`Vertex`]es that write to named [`Output`]s. Whatever fails, and whenever the process
//! dies, every output gets the run's rows or none does.
//!
//! ```
//! use fanfold::source::IterSource;
//! use fanfold::testing::MemoryOutput;
//! use fanfold::{Job, Output, Vertex, function};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Order {
//!     id: i64,
//!     cents: i64,
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let orders = IterSource::new(|| (0..100).map(|id| Order { id, cents: id * 10 }));
//! let report = Job::new("orders")
//!     .journal(fanfold::store::Store::local(folder.path())?)
//!     .vertex(Vertex::source("raw", orders))
//!     .vertex(Vertex::transform("large", function::filter(|order: &Order| order.cents >= 900)).input("raw"))
//!     .output(Output::new("archive", MemoryOutput::new()).input("raw"))
//!     .output(Output::new("review", MemoryOutput::new()).input("large"))
//!     .run()
//!     .await?;
//! assert_eq!(report.output("review").map(|output| output.rows), Some(10));
//! # Ok(())
//! # }
//! ```
//!
//! - [`function`] makes a vertex from a closure or a few lines of Rust.
//! - [`keyed`] is the state and the timers that a function keeps from one run to the next.
//! - [`source`] and [`output`] hold the traits that connect a job to storage.
//! - [`dag`] describes edges and transforms, and [`runtime`] is what a running vertex sees.
//! - [`compiler`] builds derived data, such as map tiles, and rebuilds only what a change affects.
//! - [`store`] is a folder or S3 prefix, where the journal and staged data live.

pub use arrow;
pub use async_trait::async_trait;

#[macro_use]
mod safeguard;

mod commit;
pub mod compiler;
pub mod dag;
mod error;
pub mod function;
mod graph;
mod host;
mod incremental;
mod job;
mod json;
pub mod keyed;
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

pub use dag::vertex::{Output, Vertex};
pub use error::{Error, ErrorKind, Place, Result};
pub use graph::Graph;
pub use job::{
    Checked, CheckedPart, Event, FollowHandle, Job, Outcome, OutputReport, Phase, Report, RunOptions, StateSummary,
    Status, StopHandle,
};

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/compiler.md")]
struct CompilerManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/state.md")]
struct StateManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/continuous.md")]
struct ContinuousManual;
