//! The process's stdout and stderr. Writing to them never panics, whoever has closed them.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fanfold::{Error, Result};
use fanfold_jobfile::{Secrets, printable};
use indicatif::{ProgressBar, ProgressDrawTarget};
use tokio_util::sync::CancellationToken;

const REDRAW_EVERY: Duration = Duration::from_millis(100);

/// What a line on stderr is.
#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Error,
    Warning,
    Note,
}

type Say = dyn Fn(Tone, &str) + Send + Sync;

/// Where a console's text goes when the command runs inside another program.
#[derive(Clone)]
pub(crate) struct Capture {
    pub(crate) print: Arc<dyn Fn(&str) + Send + Sync>,
    pub(crate) say: Arc<Say>,
    /// Takes the place of Ctrl-C.
    pub(crate) stop: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct Console {
    secrets: Secrets,
    pub(crate) capture: Option<Capture>,
    bar: Arc<Mutex<Option<ProgressBar>>>,
    is_terminal: bool,
    has_colour: bool,
}

impl Console {
    pub(crate) fn new(secrets: Secrets) -> Self {
        let is_terminal = io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let has_colour = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { secrets, capture: None, bar: Arc::default(), is_terminal, has_colour }
    }

    #[cfg(feature = "internal-api")]
    pub(crate) fn captured(secrets: Secrets, capture: Capture) -> Self {
        Self { secrets, capture: Some(capture), bar: Arc::default(), is_terminal: false, has_colour: false }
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
        if let Some(capture) = &self.capture {
            (capture.print)(text);
            return Ok(());
        }
        match self.write_line(io::stdout(), text) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Error::io("cannot write to stdout", cause)),
            _ => Ok(()),
        }
    }

    /// Prints text on stderr as it is.
    pub(crate) fn log(&self, text: &str) {
        if let Some(capture) = &self.capture {
            return (capture.say)(Tone::Note, text);
        }
        // There is nowhere left to report this.
        let _ = self.write_line(io::stderr(), text);
    }

    /// Prints a scrubbed message on stderr, after its label.
    pub(crate) fn say(&self, tone: Tone, message: &str) {
        if let Some(capture) = &self.capture {
            return (capture.say)(tone, &self.scrub(message));
        }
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
