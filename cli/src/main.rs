//! The `fanfold` command: runs job files.

#[cfg(target_os = "linux")]
mod allocator;
mod args;
mod commands;
mod console;
mod failure;
mod job_file;
mod logging;
mod monitor;
mod report;
mod secrets;
mod signals;
mod spark;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use fanfold::Error;

use crate::args::{Args, Command};
use crate::console::Console;
use crate::failure::Failure;

#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: allocator::MappingLarge<mimalloc::MiMalloc> = allocator::MappingLarge(mimalloc::MiMalloc);

#[cfg(not(target_os = "linux"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long a blocking call that nothing waits for any more, such as a name look-up, may delay the exit.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    let args = Args::parse();
    let console = Console::new();
    logging::start(&console, args.verbose);
    let may_publish = matches!(args.command, Command::Run(_) | Command::Recover(_));
    let result = catch_unwind(AssertUnwindSafe(|| execute(args.command, &console)));
    console.hide_progress();
    match result.unwrap_or_else(|panic| Err(Failure::from_panic(&*panic, may_publish))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            failure.show(&console);
            ExitCode::from(failure.exit as u8)
        }
    }
}

fn execute(command: Command, console: &Console) -> Result<(), Failure> {
    let runtime = tokio::runtime::Runtime::new().map_err(|cause| Error::io("cannot start threads", cause))?;
    let result = runtime.block_on(commands::execute(command, console));
    runtime.shutdown_timeout(SHUTDOWN_GRACE);
    result
}
