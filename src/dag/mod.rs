//! The edges between a job's vertices, and the traits behind a transform.

mod columns;
mod dependence;
mod edge;
mod graph;
mod lineage;
mod program_files;
mod quarantine;
mod reach;
mod resolve;
mod transform;
pub(crate) mod vertex;
mod volatility;
mod wiring;

pub(crate) use columns::{align_columns, common_type, union_schema};
pub use dependence::Dependence;
pub(crate) use dependence::{KeyColumn, Need};
pub use edge::Edge;
pub(crate) use edge::{Order, Partitioner, Routing, SortColumn};
pub(crate) use graph::{Dag, Feed, Link, Node, PortId, Stage, Work};
#[doc(hidden)]
pub use lineage::OriginsKept;
pub(crate) use program_files::{ProgramFile, judge_program_files, verdicts_table};
pub(crate) use quarantine::check_quarantines;
pub(crate) use resolve::{Reach, resolve, resolve_found};
pub use transform::{Blueprint, InputSchemas, Processor, Transform};
pub(crate) use transform::{Port, PortKind, unknown_input};
pub use vertex::RejectLimit;
pub(crate) use vertex::{Output, Role, Vertex};
#[doc(hidden)]
pub use volatility::{VolatileCall, Volatility};

/// The name of the port that an input reads when it names a vertex alone.
pub(crate) const MAIN_PORT: &str = "";
/// The name of the port for bad rows.
pub(crate) const REJECTED_PORT: &str = "rejected";
