//! Transforms that run a user's own code: [`JavaScript`] inside the process, or any program as a [`Command`].
//!
//! ```
//! use fanfold::Vertex;
//! use fanfold_transform_script::JavaScript;
//!
//! let script = "function transform(row, emit) { emit({ ...row, email: row.email.toLowerCase() }); }";
//! let tidy = Vertex::transform("tidy", JavaScript::new(script)).input("raw");
//! ```

mod command;
mod javascript;
mod kinds;

pub use command::Command;
pub use javascript::JavaScript;
pub use kinds::kinds;
