//! The commands inside another program, whose streams, signals and exit are not theirs to take.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use clap::Parser;
use fanfold::Error;
use fanfold::config::Registry;
use fanfold_jobfile::{Diagnostics, Loader};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing::level_filters::LevelFilter;

use crate::args::Args;
use crate::console::{Capture, Console, Tone, lock};
use crate::{SHUTDOWN_GRACE, commands, failure, logging, run_process, spark};

/// The calls that are under way. A log event does not say whose it is, so it is scrubbed of the secrets of all.
static CALLS: Mutex<Vec<Arc<Listener>>> = Mutex::new(Vec::new());

/// What a line of text is.
#[derive(Debug, Clone, Copy)]
pub enum Channel {
    /// What the command prints on stdout.
    Result,
    /// What a user's program or function has printed.
    Printed,
    /// A detail of a step.
    Debug,
    /// A step, a note or a summary.
    Info,
    /// Something that does not fail the call.
    Warning,
}

/// One use of a job.
#[derive(Clone)]
pub struct Call {
    listener: Arc<Listener>,
    stop: CancellationToken,
    abandon: CancellationToken,
}

struct Listener {
    loader: Loader,
    hear: Box<dyn Fn(Channel, String) + Send + Sync>,
}

/// Why a call failed.
pub struct Failure(failure::Failure);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error.into())
    }
}

impl From<Diagnostics> for Failure {
    fn from(diagnostics: Diagnostics) -> Self {
        Self(diagnostics.into())
    }
}

impl Call {
    /// `hear` gets the text, with no secret, on any thread.
    pub fn new(loader: Loader, hear: impl Fn(Channel, String) + Send + Sync + 'static) -> Self {
        let listener = Arc::new(Listener { loader, hear: Box::new(hear) });
        Self { listener, stop: CancellationToken::new(), abandon: CancellationToken::new() }
    }

    /// Does what Ctrl-C does to the command: the first stops the job cleanly, and the second leaves it as a crash would.
    pub fn interrupt(&self) {
        if self.stop.is_cancelled() { self.abandon.cancel() } else { self.stop.cancel() }
    }

    /// Runs a command, given the words after `fanfold`. An error is the exit status with the message.
    pub fn command(&self, words: Vec<OsString>) -> Result<(), (u8, String)> {
        let args = Args::try_parse_from(["fanfold".into()].into_iter().chain(words)).map_err(|cause| {
            let text = cause.to_string();
            self.explain(Error::invalid(text.lines().next().unwrap_or_default().trim_start_matches("error: ")).into())
        })?;
        let (loader, listener) = (&self.listener.loader, self.listener.clone());
        let speaker = listener.clone();
        let capture = Capture {
            print: Arc::new(move |text| (listener.hear)(Channel::Result, text.to_owned())),
            say: Arc::new(move |tone, text| {
                let channel = if matches!(tone, Tone::Note) { Channel::Info } else { Channel::Warning };
                (speaker.hear)(channel, text.trim_end().to_owned());
            }),
            stop: self.stop.clone(),
        };
        let console = Console::captured(loader.secrets().clone(), capture);
        let may_publish = args.command.may_publish();
        self.block_on(may_publish, async { commands::execute(args.command, loader, &console).await.map_err(Failure) })
    }

    /// Runs work that publishes nothing, and so may be dropped at the first interrupt.
    pub fn read<T>(&self, work: impl AsyncFnOnce(&Loader) -> Result<T, Failure>) -> Result<T, (u8, String)> {
        self.block_on(false, work(&self.listener.loader))
    }

    fn block_on<T>(
        &self,
        may_publish: bool,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, (u8, String)> {
        static SUBSCRIBED: std::sync::Once = std::sync::Once::new();
        SUBSCRIBED.call_once(|| logging::subscribe(LevelFilter::DEBUG, LevelFilter::OFF, pass_on));
        let runtime = tokio::runtime::Runtime::new()
            .map_err(|cause| self.explain(Error::io("cannot start threads", cause).into()))?;
        let end = if may_publish { &self.abandon } else { &self.stop };
        lock(&CALLS).push(self.listener.clone());
        let result = catch_unwind(AssertUnwindSafe(|| runtime.block_on(end.run_until_cancelled(Box::pin(work)))));
        runtime.shutdown_timeout(SHUTDOWN_GRACE);
        lock(&CALLS).retain(|listener| !Arc::ptr_eq(listener, &self.listener));
        let result =
            result.unwrap_or_else(|panic| Some(Err(Failure(failure::Failure::from_panic(&*panic, may_publish)))));
        let interrupted = || Err(Error::new(fanfold::ErrorKind::Stopped, "interrupted").into());
        result.unwrap_or_else(interrupted).map_err(|failure| self.explain(failure))
    }

    fn explain(&self, Failure(failure): Failure) -> (u8, String) {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let gathered = lines.clone();
        let say = Arc::new(move |_, text: &str| lock(&gathered).push(text.trim_end().to_owned()));
        let capture = Capture { print: Arc::new(|_| {}), say, stop: self.stop.clone() };
        failure.show(&Console::captured(self.listener.loader.secrets().clone(), capture));
        (failure.exit as u8, lock(&lines).join("\n"))
    }
}

fn pass_on(event: &tracing::Metadata<'_>, text: &str) {
    let calls = lock(&CALLS).clone();
    let channel = match *event.level() {
        _ if event.target() == logging::STDERR => Channel::Printed,
        Level::ERROR | Level::WARN => Channel::Warning,
        Level::INFO => Channel::Info,
        _ => Channel::Debug,
    };
    let text = calls.iter().fold(text.to_owned(), |text, call| call.loader.secrets().scrub(&text));
    calls.last().inspect(|call| (call.hear)(channel, fanfold_jobfile::printable(&text)));
}

/// As [`main`](crate::main), for a process whose arguments are an interpreter's. Gives the exit status.
pub fn main(registry: Registry, words: Vec<OsString>) -> u8 {
    run_process(registry, words)
}

/// Says that this code is a Python extension in this file, which a cluster's executors then load with that interpreter.
pub fn set_extension(library: PathBuf, python: PathBuf) {
    let _ = spark::EXTENSION.set((library, python));
}
