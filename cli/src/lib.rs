//! The `fanfold` command as a library, for a binary that has connectors of its own.
//!
//! Give [`main`] the [`registry`] with your own kinds added, and make [`Allocator`] the global allocator.
//!
//! Each connector is a default feature: `source-file`, `source-sql`, `source-nats`, `source-kafka`, `source-delta`,
//! `transform-sql`, `transform-script`, `sink-file`, `sink-delta`, `sink-sql`, `sink-kafka` and `sink-cassandra`. So are
//! `s3` and `azure`.

#[cfg(target_os = "linux")]
mod allocator;
mod args;
mod commands;
mod console;
#[cfg(feature = "internal-api")]
pub mod embedded;
mod failure;
mod logging;
mod monitor;
mod report;
mod signals;
mod spark;
mod variables;

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Duration;

use fanfold::Error;
use fanfold::config::Registry;
use fanfold_jobfile::Loader;

use crate::args::{Args, Command};
use crate::console::Console;
use crate::failure::Failure;

#[cfg(not(target_os = "linux"))]
pub use mimalloc::MiMalloc as Allocator;

#[cfg(target_os = "linux")]
pub use crate::allocator::Allocator;

/// How long a blocking call that nothing waits for any more, such as a name look-up, may delay the exit.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// The kinds of the connectors that this build has.
pub fn registry() -> Registry {
    let connectors: &[fn() -> Registry] = &[
        #[cfg(feature = "source-file")]
        fanfold_source_file::kinds,
        #[cfg(feature = "source-sql")]
        fanfold_source_sql::kinds,
        #[cfg(feature = "source-nats")]
        fanfold_source_nats::kinds,
        #[cfg(feature = "source-kafka")]
        fanfold_source_kafka::kinds,
        #[cfg(feature = "source-delta")]
        fanfold_source_delta::kinds,
        #[cfg(feature = "transform-sql")]
        fanfold_transform_sql::kinds,
        #[cfg(feature = "transform-script")]
        fanfold_transform_script::kinds,
        #[cfg(feature = "sink-file")]
        fanfold_sink_file::kinds,
        #[cfg(feature = "sink-sql")]
        fanfold_sink_sql::kinds,
        #[cfg(feature = "sink-kafka")]
        fanfold_sink_kafka::kinds,
        #[cfg(feature = "sink-cassandra")]
        fanfold_sink_cassandra::kinds,
    ];
    connectors.iter().fold(Registry::new(), |all, kinds| all.with(kinds()))
}

/// Runs the command that this process's arguments name, for job files that use these kinds.
///
/// It takes the process over: it starts a Tokio runtime, and sets the logger, the panic hook and signal handlers.
pub fn main(registry: Registry) -> ExitCode {
    ExitCode::from(run_process(registry, std::env::args_os().collect()))
}

/// Gives the exit status.
fn run_process(registry: Registry, words: Vec<OsString>) -> u8 {
    let args = Args::of_words(words);
    let loader = Loader::new(registry);
    let console = Console::new(loader.secrets().clone());
    logging::start(&console, args.verbose);
    let may_publish = args.command.may_publish();
    let result = catch_unwind(AssertUnwindSafe(|| execute(args.command, &loader, &console)));
    console.hide_progress();
    match result.unwrap_or_else(|panic| Err(Failure::from_panic(&*panic, may_publish))) {
        Ok(()) => 0,
        Err(failure) => {
            failure.show(&console);
            failure.exit as u8
        }
    }
}

fn execute(command: Command, loader: &Loader, console: &Console) -> Result<(), Failure> {
    let loader = &command.job().map_or_else(|| Ok(loader.clone()), |job| variables::apply(job, loader))?;
    let runtime = tokio::runtime::Runtime::new().map_err(|cause| Error::io("cannot start threads", cause))?;
    let result = runtime.block_on(commands::execute(command, loader, console));
    runtime.shutdown_timeout(SHUTDOWN_GRACE);
    result
}

#[cfg(doctest)]
#[doc = include_str!("../connectors.md")]
struct ConnectorsManual;
