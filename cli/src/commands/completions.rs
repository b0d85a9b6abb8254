//! `fanfold completions`.

use clap::CommandFactory;

use crate::args::{Args, CompletionsArgs};
use crate::console::Console;
use crate::failure::Failure;

pub(super) fn execute(args: &CompletionsArgs, console: &Console) -> Result<(), Failure> {
    // The generator would panic on a closed stdout.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Args::command(), "fanfold", &mut script);
    Ok(console.print(&String::from_utf8_lossy(&script))?)
}
