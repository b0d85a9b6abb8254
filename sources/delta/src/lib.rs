//! A [fanfold] source that reads a Delta Lake table: one version of it, or in an incremental job the appended rows.
//!
//! ```
//! use fanfold::Vertex;
//! use fanfold_source_delta::DeltaSource;
//!
//! let orders = Vertex::source("orders", DeltaSource::new("s3://lake/orders").version(12));
//! ```

mod plan;
mod source;

use fanfold::config::{Key, Kind, Registry};
pub use source::DeltaSource;

/// Lets a job file have sources of the type `delta`.
pub fn kinds() -> Registry {
    let path = Key::path("path", "The table's folder; local, s3:// or az://.");
    let version = Key::count("version", "The version to read. Default: the latest.");
    Registry::new().source(Kind::new("delta", path, DeltaSource::new).key(version, DeltaSource::version))
}
