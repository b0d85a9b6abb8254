//! The process's stdout and stderr. Writing to them never panics, whoever has closed them.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fanfold::{Error, Result};
use fanfold_jobfile::{Secrets, printable};
use indicatif::{ProgressBar, ProgressDrawTarget};

const REDRAW_EVERY: Duration = Duration::from_millis(100);

/// What a line on stderr is.
#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Error,
    Warning,
    Note,
}

#[derive(Clone)]
pub(crate) struct Console {
    secrets: Secrets,
    bar: Arc<Mutex<Option<ProgressBar>>>,
    is_terminal: bool,
    has_colour: bool,
}

impl Console {
    pub(crate) fn new(secrets: Secrets) -> Self {
        let is_terminal = io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let has_colour = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { secrets, bar: Arc::default(), is_terminal, has_colour }
    }

    pub(crate) fn has_colour(&self) -> bool {
        self.has_colour
    }

    /// A message from the library or a server, with no secret and nothing that would steer a terminal.
    pub(crate) fn scrub(&self, message: &str) -> String {
        printable(&self.secrets.scrub(message))
    }

    /// Prints a command's result on stdout. A reader that has seen enough, as `head` does, is no error.
    pub(crate) fn print(&self, text: &str) -> Result<()> {
        match self.write_line(io::stdout(), text) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Error::io("cannot write to stdout", cause)),
            _ => Ok(()),
        }
    }

    /// Prints text on stderr as it is.
    pub(crate) fn log(&self, text: &str) {
        // There is nowhere left to report this.
        let _ = self.write_line(io::stderr(), text);
    }

    /// Prints a scrubbed message on stderr, after its label.
    pub(crate) fn say(&self, tone: Tone, message: &str) {
        let (label, colour) = match tone {
            Tone::Error => ("error", 31),
            Tone::Warning => ("warning", 33),
            Tone::Note => ("note", 36),
        };
        let label = if self.has_colour { format!("\x1b[1;{colour}m{label}\x1b[0m") } else { label.to_owned() };
        self.log(&format!("{label}: {}", self.scrub(message)));
    }

    /// The progress bar, which appears at the first call. There is none unless stderr is a terminal.
    pub(crate) fn progress(&self) -> Option<ProgressBar> {
        let start = || {
            let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
            bar.enable_steady_tick(REDRAW_EVERY);
            bar
        };
        self.is_terminal.then(|| lock(&self.bar).get_or_insert_with(start).clone())
    }

    pub(crate) fn hide_progress(&self) {
        if let Some(bar) = lock(&self.bar).take() {
            bar.finish_and_clear();
        }
    }

    fn write_line(&self, mut stream: impl Write, text: &str) -> io::Result<()> {
        let line = format!("{}\n", text.trim_end_matches('\n'));
        let mut write = || stream.write_all(line.as_bytes()).and_then(|()| stream.flush());
        let bar = lock(&self.bar).clone();
        match bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
