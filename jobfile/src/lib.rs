//! Reads fanfold's job files: text and a [`Registry`](fanfold::config::Registry) in, a [`Job`](fanfold::Job) out.
//!
//! ```
//! use fanfold::config::{Key, Kind, Registry};
//! use fanfold::source::IterSource;
//! use fanfold::testing::MemoryOutput;
//! use fanfold_jobfile::{Loader, Scope};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Row {
//!     id: i64,
//! }
//!
//! const JOB: &str = r#"
//!     name = "series"
//!     sources.ids = { type = "series", rows = "${ROWS}" }
//!     outputs.kept = { type = "memory", inputs = ["ids"] }
//! "#;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let rows = Key::count("rows", "How many rows to make.");
//! let registry = Registry::new()
//!     .source(Kind::new("series", rows, |rows: i64| IterSource::new(move || (0..rows).map(|id| Row { id }))))
//!     .output(Kind::new("memory", (), |()| MemoryOutput::new()));
//! let loader = Loader::new(registry).variables([("ROWS", "3")]);
//! let (file, job) = loader.parse("job.toml", JOB, folder.path(), Scope::Everything).await?;
//! let report = job.run().await.map_err(|error| file.explain(&error))?;
//! assert_eq!(report.output("kept").map(|output| output.rows), Some(3));
//! # Ok(())
//! # }
//! ```

mod diagnostics;
mod document;
mod excerpt;
mod job_file;
mod json_schema;
mod loader;
mod outline;
mod parts;
mod placeholder;
mod portable;
mod secrets;
mod section;
mod stand_ins;
mod top_level;
mod variables;

pub use diagnostics::{Diagnostic, Diagnostics, printable};
pub use excerpt::Excerpt;
pub use job_file::JobFile;
pub use json_schema::json_schema;
pub use loader::{Loader, Scope};
pub use outline::{Outlet, Outline, Part};
pub use portable::PortableJob;
pub use secrets::{Secrets, url_passwords};
pub use section::is_url;
