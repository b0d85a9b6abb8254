//! Why a command failed, and how that is shown.

use std::any::Any;

use fanfold::{Error, ErrorKind};
use fanfold_jobfile::{Diagnostic, Diagnostics};

use crate::console::{Console, Tone};

/// More than this is a wall of text, most likely from a file that is no job file at all.
const MOST_SHOWN: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Failed = 1,
    Usage = 2,
    Unfinished = 3,
    Busy = 4,
}

impl From<ErrorKind> for Exit {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Invalid => Self::Usage,
            ErrorKind::Unfinished => Self::Unfinished,
            ErrorKind::Busy => Self::Busy,
            _ => Self::Failed,
        }
    }
}

pub(crate) struct Failure {
    pub(crate) exit: Exit,
    problems: Vec<Diagnostic>,
    /// What became of the data.
    state: Option<String>,
}

impl Failure {
    fn new(exit: Exit, problems: Vec<Diagnostic>) -> Self {
        Self { exit, problems, state: None }
    }

    pub(crate) fn with_state(self, state: impl Into<String>) -> Self {
        Self { state: Some(state.into()), ..self }
    }

    pub(crate) fn first_error(&self) -> Option<&Error> {
        self.problems.first().map(|problem| &problem.error)
    }

    pub(crate) fn from_panic(payload: &(dyn Any + Send), may_have_published: bool) -> Self {
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        let message = format!("fanfold has a bug, and stopped: {}", text.unwrap_or("no message"));
        let (kind, help) = if may_have_published {
            (ErrorKind::Unfinished, "run `fanfold recover` to finish or undo the run; `-v` shows where it stopped")
        } else {
            (ErrorKind::Panic, "`-v` shows where")
        };
        Error::new(kind, message).with_help(help).into()
    }

    pub(crate) fn show(&self, console: &Console) {
        let count = self.problems.len();
        let state = self.state.as_deref();
        for problem in self.problems.iter().take(MOST_SHOWN) {
            // Which vertex first heard of a stop is chance.
            let is_stop = problem.error.kind() == ErrorKind::Stopped;
            console.say(
                Tone::Error,
                &if is_stop { problem.error.message().to_owned() } else { problem.error.to_string() },
            );
            if let Some(excerpt) = &problem.excerpt {
                console.log(&excerpt.draw(console.has_colour()));
            }
            if let Some(state) = state.filter(|_| count == 1) {
                console.log(&format!("  {state}"));
            }
            if let Some(help) = problem.error.help() {
                console.log(&format!("  help: {}", console.scrub(help)));
            }
            if count > 1 {
                console.log("");
            }
        }
        if count > 1 {
            let cut =
                if count > MOST_SHOWN { format!(", of which the first {MOST_SHOWN} are shown") } else { "".into() };
            console.log(&format!("{count} errors{cut}{}", state.map(|state| format!("; {state}")).unwrap_or_default()));
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let problems = error.iter().map(|error| Diagnostic { error: error.clone(), excerpt: None }).collect();
        Self::new(error.kind().into(), problems)
    }
}

impl From<Diagnostics> for Failure {
    fn from(diagnostics: Diagnostics) -> Self {
        Self::new(diagnostics.kind().into(), diagnostics.into_vec())
    }
}
