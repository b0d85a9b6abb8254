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
//! - [`config`] is how a connector declares its keys for job files.
//! - [`store`] is a folder or S3 prefix, where the journal and staged data live.
//!
//! # Features
//!
//! - `s3`, on by default, lets a store be an `s3://` prefix. Without it, no HTTP or TLS crate is built.
//! - `internal-api` is for fanfold's own crates. What it adds may change in any release.

// The runtime keeps its side of the internal API, whether or not anything can call it.
#![cfg_attr(not(feature = "internal-api"), allow(dead_code, unreachable_pub, unused_imports))]

pub use arrow;
pub use async_trait::async_trait;

#[macro_use]
mod safeguard;

#[cfg(feature = "internal-api")]
pub mod cluster;
mod collector;
mod commit;
pub mod compiler;
pub mod config;
#[cfg(feature = "internal-api")]
pub mod constraints;
#[cfg(not(feature = "internal-api"))]
mod constraints;
mod counters;
pub mod dag;
mod edge;
mod error;
mod events;
mod fail_point;
mod full;
pub mod function;
mod graph;
mod host;
mod incremental;
mod input;
mod job;
mod journal;
mod json;
pub mod keyed;
mod names;
mod options;
pub mod output;
mod reconcile;
mod report;
mod rows;
pub mod runtime;
pub mod schema;
#[cfg(test)]
mod simulation;
pub mod source;
mod spec;
mod state;
pub mod store;
mod table;
pub mod testing;
mod upkeep;
mod verify;

pub use dag::vertex::Vertex;
pub use error::{Error, ErrorKind, Place, Result};
pub use events::{Event, Phase};
pub use fail_point::fail_point;
pub use graph::Graph;
pub use job::{Checked, CheckedPart, FollowHandle, Job, PastCommit, Preview, Status, StopHandle};
pub use options::RunOptions;
pub use output::Output;
pub use report::{Outcome, OutputReport, Report};
pub use state::StateSummary;
pub use upkeep::ReplayOptions;
pub use verify::{Check, Verification};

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
