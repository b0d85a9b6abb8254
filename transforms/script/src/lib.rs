//! Transforms that run a user's own code: [`JavaScript`] inside the process, a [`Python`] function, or any program as a
//! [`Command`].
//!
//! ```
//! use fanfold::Vertex;
//! use fanfold_transform_script::JavaScript;
//!
//! let script = "function transform(row, emit) { emit({ ...row, email: row.email.toLowerCase() }); }";
//! let tidy = Vertex::transform("tidy", JavaScript::new(script)).input("raw");
//! ```

mod command;
mod conform;
mod javascript;
mod kinds;
mod process;
mod python;

pub use command::Command;
pub use javascript::JavaScript;
pub use kinds::kinds;
pub use python::Python;

/// What a program needs in order to run functions in an interpreter of its own.
#[cfg(feature = "internal-api")]
pub mod hosting {
    pub use crate::kinds::{python_in, python_with};
    pub use crate::python::{Function, Interpreter, MODULES, Mapped, Mapper, as_json};
}
