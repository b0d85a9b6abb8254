//! A [fanfold] source that reads files, from a path, a folder, a glob or S3.
//!
//! How each file was saved is detected. A row that cannot be read exactly goes to the port `rejected` with its
//! line, and a file that could be read in two ways is refused with the name of the setting that decides.
//!
//! ```
//! use fanfold::Vertex;
//! use fanfold_source_file::FileSource;
//!
//! let schema = fanfold::schema::parse("order_id bigint not null, amount decimal(12,2)")?;
//! let orders = Vertex::source("orders", FileSource::new("incoming/*.csv").schema(schema).null_values(["NA"]));
//! # Ok::<(), fanfold::Error>(())
//! ```

mod avro;
mod bad_files;
mod columnar;
mod columns;
mod csv;
mod emitter;
mod examine;
mod format;
mod frame;
mod identity;
mod input;
mod json;
mod kinds;
mod listing;
mod parquet;
mod partitions;
mod plan;
mod records;
mod renames;
mod replay;
mod settings;
mod since;
mod source;
mod writers;

pub use bad_files::BadFiles;
pub use columns::NewColumns;
pub use fanfold::source::{DuplicateFiles, RemovedFiles};
pub use format::Format;
pub use frame::{Frame, FrameSource};
pub use kinds::kinds;
pub use source::FileSource;
