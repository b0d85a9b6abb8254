//! How a connector declares its keys, so that job files can use it.
//!
//! A [`Kind`] is one value of `type` in a job file, with its [`Key`]s. Parsing, suggestions, the JSON Schema, the masking
//! of secrets and what a cluster's executors are sent all follow from that declaration. A [`Registry`] holds the kinds
//! that a job file may name.
//!
//! ```
//! use fanfold::config::{Key, Kind, Registry};
//! use fanfold::source::IterSource;
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Row {
//!     id: i64,
//! }
//!
//! let rows = Key::count("rows", "How many rows to make.");
//! let series = Kind::new("series", rows, |rows: i64| IterSource::new(move || (0..rows).map(|id| Row { id })));
//! let registry = Registry::new().source(series);
//! ```

mod key;
mod kind;
mod registry;
mod required;
mod shared;
mod spec;
mod suggest;
mod units;
mod values;

pub use key::Key;
pub use kind::Kind;
#[cfg(feature = "internal-api")]
pub use kind::OptionalKeys;
pub use registry::Registry;
pub use required::{JobFolder, OneOf, Required};
#[cfg(feature = "internal-api")]
pub use spec::KeySpec;
#[cfg(feature = "internal-api")]
pub use spec::Presence;
#[cfg(feature = "internal-api")]
pub use spec::Role;
#[cfg(feature = "internal-api")]
pub use spec::Shape;
#[cfg(feature = "internal-api")]
pub use suggest::nearest;
#[cfg(feature = "internal-api")]
pub use suggest::suggest;
pub use units::parse_duration;
pub use values::NamedText;
#[cfg(feature = "internal-api")]
pub use values::Value;
#[cfg(feature = "internal-api")]
pub use values::Values;
