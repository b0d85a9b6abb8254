//! Parquet, CSV and JSON Lines outputs for fanfold, in folders, on S3 and on Azure. The feature `delta` adds Delta Lake
//! tables.
//!
//! ```
//! use fanfold::Output;
//! use fanfold::output::Mode;
//! use fanfold_sink_file::{FileOutput, Format};
//!
//! let files = FileOutput::new("s3://lake/orders", Format::Parquet).partition_by(["country"]).mode(Mode::Replace);
//! let output = Output::new("lake", files).input("clean");
//! ```

mod commit;
mod compact;
#[cfg(feature = "delta")]
mod delta;
mod kinds;
mod layout;
mod names;
mod output;
mod read;
mod spellings;
mod target;
mod write;

#[cfg(feature = "delta")]
pub use delta::DeltaOutput;
pub use fanfold_formats::encode::{Compression, Format};
pub use kinds::kinds;
pub use output::FileOutput;
