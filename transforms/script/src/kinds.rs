//! The transforms' keys in a job file.

use fanfold::config::{JobFolder, Key, Kind, Registry};

use crate::{Command, JavaScript};

/// Lets a job file have transforms of the types `javascript` and `command`.
pub fn kinds() -> Registry {
    Registry::new().transform(javascript()).transform(command())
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
