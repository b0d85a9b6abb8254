//! The edges between a job's vertices, and the traits behind a transform.

mod constraints;
mod dependence;
mod flow;
mod graph;
mod lineage;
mod origins;
mod program_files;
mod quarantine;
mod reach;
mod resolve;
mod stages;
mod tables;
mod transform;
pub(crate) mod vertex;
mod volatility;
mod wiring;

pub(crate) use constraints::OrderedConstraints;
pub use dependence::Dependence;
pub(crate) use dependence::{InputScope, KeyColumn};
pub(crate) use flow::{Cause, Flow, flows};
pub(crate) use graph::{Dag, Feed, Link, Node, PortId, Work};
pub(crate) use lineage::{LineagePoint, lineage_of};
#[cfg(feature = "internal-api")]
pub use origins::OriginsKept;
pub(crate) use program_files::{ProgramFile, judge_program_files, verdicts_table};
pub(crate) use quarantine::check_quarantines;
pub(crate) use resolve::{CheckDepth, resolve, resolve_found, resolve_vertices};
pub(crate) use stages::Stage;
pub use transform::{Blueprint, InputSchemas, Processor, Transform};
pub(crate) use transform::{Port, PortKind};
pub use vertex::{OnChange, RejectLimit};
pub(crate) use vertex::{Role, Vertex};
#[cfg(feature = "internal-api")]
pub use volatility::VolatileCall;
#[cfg(feature = "internal-api")]
pub use volatility::Volatility;
pub(crate) use wiring::split_input;

pub use crate::edge::Edge;

/// The name of the port for bad rows.
pub(crate) const REJECTED_PORT: &str = "rejected";
