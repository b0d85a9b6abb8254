//! The transforms' keys in a job file.

use fanfold::config::{JobFolder, Key, Kind, Registry, Role};

use crate::python::{Interpreter, read_modules};
use crate::{Command, JavaScript, Python};

/// Lets a job file have transforms of the types `javascript`, `python` and `command`.
pub fn kinds() -> Registry {
    Registry::new().transform(javascript()).transform(python_in(Interpreter::default())).transform(command())
}

fn javascript() -> Kind<JavaScript> {
    let script = Key::script("script", "JavaScript that defines `transform(row, emit)`.");
    let file = Key::script_file("file", "script", "A file of JavaScript that defines `transform(row, emit)`.");
    Kind::new("javascript", script.map(JavaScript::new).or(file.map(JavaScript::file)), |script| script)
        .key(Key::schema(), JavaScript::schema)
        .key(Key::texts("ports", "The ports for `emit(row, port)`."), JavaScript::ports)
        .key(Key::duration("time_limit", "How long the script may take over one row."), JavaScript::time_limit)
        .key(Key::memory("memory_limit", "How much memory the script may use."), JavaScript::memory_limit)
}

fn command() -> Kind<Command> {
    let argv = Key::texts("argv", "A program that reads and writes Arrow IPC streams, and its arguments.").code();
    Kind::new("command", (argv, JobFolder), |(argv, folder)| Command::new(argv).working_folder(folder))
        .key(Key::schema(), Command::schema)
}

/// The `python` transform, for functions that a job names.
#[cfg_attr(not(feature = "internal-api"), expect(unreachable_pub))]
pub fn python_in(interpreter: Interpreter) -> Kind<Python> {
    let function = Key::text("function", "As \"module:name\". The module is looked for beside the job file first.")
        .role(Role::Module { sent_as: "modules", read: read_modules });
    let modules = Key::named_texts("modules", "Python code by file name, in place of the files beside the job file.");
    let named = Kind::new("python", (function, JobFolder), |(function, folder)| Python::new(function).folder(folder))
        .key(modules.role(Role::Script), |python, modules| {
            python.modules(modules.into_iter().map(|module| (module.name, module.text)))
        });
    with_python_keys(named.map(move |python| python.interpreter(interpreter.clone())))
}

/// The `python` transform, for one function that the program holds.
#[cfg(feature = "internal-api")]
pub fn python_with(function: std::sync::Arc<dyn crate::python::Function>) -> Kind<Python> {
    with_python_keys(Kind::new("python", (), |()| ()).map(move |()| Python::hosted(function.clone())))
}

fn with_python_keys(kind: Kind<Python>) -> Kind<Python> {
    kind.key(Key::schema(), Python::schema)
        .key(Key::flag("batches", "The function maps Arrow batches, and not rows."), Python::batches)
}
