//! `fanfold._engine`: the command and its library, for the Python package beside this crate.

mod batches;
mod callable;
mod frame;
mod job;
mod rehearsal;
mod waiting;

use std::ffi::OsString;
use std::path::PathBuf;

use fanfold::config::Registry;
use fanfold_cli::embedded;
use fanfold_transform_script::hosting::{Interpreter, python_in};
use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: fanfold_cli::Allocator = fanfold_cli::Allocator;

#[pymodule]
mod _engine {
    #[pymodule_export]
    use super::{
        batches::Batches,
        job::Job,
        main,
        waiting::{Failure, stop_all},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

/// Runs the `fanfold` command, which takes the process over, and gives its exit status.
#[pyfunction]
#[pyo3(pass_module)]
fn main(module: &Bound<'_, PyModule>, arguments: Vec<OsString>) -> PyResult<u8> {
    // Python's handler would note Ctrl-C for an interpreter that never runs again.
    let signal = module.py().import("signal")?;
    signal.call_method1("signal", (signal.getattr("SIGINT")?, signal.getattr("SIG_DFL")?))?;
    let registry = registry(module.py(), module.filename()?.extract()?, Vec::new())?;
    Ok(module.py().detach(|| embedded::main(registry, ["fanfold".into()].into_iter().chain(arguments).collect())))
}

/// Named functions and Spark's tasks run under this interpreter. `library` is this extension's file.
fn registry(py: Python<'_>, library: PathBuf, path: Vec<String>) -> PyResult<Registry> {
    let program: Option<PathBuf> = py.import("sys")?.getattr("executable")?.extract()?;
    let program = program.filter(|program| !program.as_os_str().is_empty());
    embedded::set_extension(library, program.clone().unwrap_or("python3".into()));
    Ok(fanfold_cli::registry().transform(python_in(Interpreter { program, path })))
}
