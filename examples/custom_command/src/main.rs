//! The whole `fanfold` command, with one more kind of output.
//!
//! Try it with `cargo run -p custom-command -- run examples/custom_command/job/cities.toml`.

#[path = "../../custom_sink.rs"]
#[expect(dead_code, reason = "the sink's example has a `main` of its own")]
mod custom_sink;

use std::process::ExitCode;

use fanfold::config::{Key, Kind};

use crate::custom_sink::JsonFolder;

#[global_allocator]
static ALLOCATOR: fanfold_cli::Allocator = fanfold_cli::Allocator;

fn main() -> ExitCode {
    let folder = Key::path("folder", "The folder that gets the JSON Lines files.");
    let json_folder = Kind::new("json_folder", folder, |folder| JsonFolder(folder.into()));
    fanfold_cli::main(fanfold_cli::registry().output(json_folder))
}
