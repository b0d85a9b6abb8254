//! The one error type, sorted by what the caller has to do about it.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

use arrow::error::ArrowError;
use futures::FutureExt;

/// The result of a fanfold call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller has to do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job is wrong in itself: fix its settings or its DAG.
    Invalid,
    /// Rows cannot be accepted as they are: fix them or send them to a quarantine.
    Data,
    /// A source or destination said no, and would again: a missing file, a wrong password, a missing column.
    Refused,
    /// The same call may succeed later. Tasks and commit steps retry these.
    Transient,
    /// Code panicked. A task that panics is retried.
    Panic,
    /// The run was stopped on request.
    Stopped,
    /// Another process is running this job: wait for it.
    Busy,
    /// A run is not fully published, or its outcome is unknown: recover the job.
    Unfinished,
    /// The journal or the state is damaged, or from a newer version: restore it or upgrade.
    Damaged,
}

/// The part of a job that an [`Error`] is about.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// A source, by name.
    Source(String),
    /// A transform, by name.
    Transform(String),
    /// An output, by name.
    Output(String),
    /// The job's journal.
    Journal,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(name) => write!(f, "source `{name}`"),
            Self::Transform(name) => write!(f, "transform `{name}`"),
            Self::Output(name) => write!(f, "output `{name}`"),
            Self::Journal => f.write_str("journal"),
        }
    }
}

/// A failure: its kind, its place, its cause and the next step.
///
/// The runtime fills in the place, so sources, transforms and sinks need not know their own names. `Display` gives
/// the place and the message; `Debug` adds the help and the other errors found at the same time.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    /// Whether a later run may get past it. This holds when the kind is changed to say what became of the run.
    is_transient: bool,
    message: String,
    place: Option<Place>,
    setting: Option<String>,
    help: Option<String>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
    others: Vec<Error>,
    /// The row at fault, and the attempt that staged it unless that is the caller.
    row: Option<(u64, Option<String>)>,
}

impl Error {
    /// An error of any kind. The message starts in lower case and must hold no secret.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let (is_transient, message) = (kind == ErrorKind::Transient, message.into());
        let (place, setting, help, cause, others) = Default::default();
        Self(Box::new(Details { kind, is_transient, message, place, setting, help, cause, others, row: None }))
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of kind [`ErrorKind::Data`].
    pub fn data(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    /// An error of kind [`ErrorKind::Refused`].
    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// An error of kind [`ErrorKind::Transient`].
    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    /// A failed I/O call, such as `Error::io("cannot read orders.csv", cause)`. The cause decides the kind.
    pub fn io(message: impl Into<String>, cause: io::Error) -> Self {
        use io::ErrorKind as Io;
        let error = match cause.kind() {
            Io::StorageFull | Io::QuotaExceeded => Self::refused(message).with_help("free some space on that disk"),
            Io::PermissionDenied | Io::ReadOnlyFilesystem => {
                Self::refused(message).with_help("check the permissions on that path")
            }
            Io::NotFound
            | Io::AlreadyExists
            | Io::NotADirectory
            | Io::IsADirectory
            | Io::InvalidFilename
            | Io::InvalidInput
            | Io::FileTooLarge
            | Io::CrossesDevices
            | Io::Unsupported => Self::refused(message),
            Io::InvalidData => Self::data(message),
            _ => Self::transient(message),
        };
        error.because(cause)
    }

    /// Joins errors that were found together, so that all are shown at once. Gives `Ok` for none.
    pub fn all(errors: impl IntoIterator<Item = Error>) -> Result<()> {
        let mut errors = errors.into_iter().flat_map(|mut error| {
            let others = std::mem::take(&mut error.0.others);
            std::iter::once(error).chain(others)
        });
        let Some(mut first) = errors.next() else { return Ok(()) };
        first.0.others = errors.collect();
        Err(first)
    }

    /// Appends a cause's text to the message, and keeps the cause for [`Error::cause`].
    #[must_use]
    pub fn because(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.message = format!("{}: {cause}", self.0.message);
        self.0.cause = Some(Arc::new(cause));
        self
    }

    /// Says what the user can do next.
    #[must_use]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Names the setting at fault as a job file spells it, such as `partition_by` or `rules.has_email`.
    #[must_use]
    pub fn with_setting(mut self, setting: impl Into<String>) -> Self {
        self.0.setting = Some(setting.into());
        self
    }

    /// For a writer: gives the index in its batch of the row at fault, so that the message can show its file and line.
    #[must_use]
    pub fn in_row(mut self, row: usize) -> Self {
        self.0.row = Some((row as u64, None));
        self
    }

    /// For a committer: as [`Error::in_row`], with the index among the rows that an attempt wrote to the error's output.
    #[must_use]
    pub fn in_staged_row(mut self, attempt_id: &str, row: u64) -> Self {
        self.0.row = Some((row, Some(attempt_id.to_owned())));
        self
    }

    /// Adds a line to the message. The journal keeps only the first, so the others may quote rows.
    #[must_use]
    pub fn with_line(mut self, line: impl fmt::Display) -> Self {
        self.0.message = format!("{}\n{line}", self.0.message);
        self
    }

    /// Adds the line that `describe` gives for the row at fault and its attempt, if the error names a row.
    pub(crate) fn showing_row(mut self, describe: impl FnOnce(u64, Option<&str>) -> Option<String>) -> Self {
        let line = self.0.row.take().and_then(|(row, attempt)| describe(row, attempt.as_deref()));
        line.into_iter().fold(self, |error, line| error.with_line(format_args!("  {line}")))
    }

    /// Sets the place of this error and of those joined to it, where they have none yet.
    #[must_use]
    pub fn at(mut self, place: Place) -> Self {
        self.0.others = self.0.others.into_iter().map(|other| other.at(place.clone())).collect();
        self.0.place.get_or_insert(place);
        self
    }

    /// What the caller has to do.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The message, with its cause and without its place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The part of the job that failed.
    pub fn place(&self) -> Option<&Place> {
        self.0.place.as_ref()
    }

    /// The setting at fault.
    pub fn setting(&self) -> Option<&str> {
        self.0.setting.as_deref()
    }

    /// The next step.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The underlying error, whose text is already part of the message.
    pub fn cause(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.0.cause.as_deref()
    }

    /// This error, then the others that were found with it.
    pub fn iter(&self) -> impl Iterator<Item = &Error> {
        std::iter::once(self).chain(&self.0.others)
    }

    pub(crate) fn stopped() -> Self {
        Self::new(ErrorKind::Stopped, "the run was stopped")
    }

    /// What the journal may store. A message's later lines may show rows, and a vertex's message may quote its query
    /// or script, with any secret that the user put there.
    pub(crate) fn headline(&self) -> String {
        match self.place() {
            Some(place @ (Place::Source(_) | Place::Transform(_))) if self.kind() != ErrorKind::Stopped => {
                format!("{place} failed")
            }
            _ => self.to_string().lines().next().unwrap_or_default().to_owned(),
        }
    }

    /// Whether waiting may fix all that failed, even where that has left a run unfinished.
    pub(crate) fn is_outage(&self) -> bool {
        self.iter().all(|error| error.0.is_transient)
    }

    /// Marks what no retry within the run can fix, but a run that is planned afresh may.
    pub(crate) fn until_a_later_run(mut self) -> Self {
        self.0.is_transient = true;
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.is_transient = kind == ErrorKind::Transient || (self.0.is_transient && kind == ErrorKind::Unfinished);
        self.0.kind = kind;
        self
    }

    pub(crate) fn prefixed(mut self, prefix: impl fmt::Display) -> Self {
        self.0.message = format!("{prefix}: {}", self.0.message);
        self
    }

    fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Self::new(ErrorKind::Panic, format!("panicked: {}", text.unwrap_or("no message")))
    }
}

/// Runs code that others wrote, turning its panic into an error.
pub(crate) async fn catch_panic<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(future).catch_unwind().await.unwrap_or_else(|payload| Err(Error::from_panic(&*payload)))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place() {
            Some(place) => write!(f, "{place}: {}", self.message()),
            None => f.write_str(self.message()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, error) in self.iter().enumerate() {
            write!(f, "{}{error}", if index == 0 { "" } else { "\n" })?;
            if let Some(help) = error.help() {
                write!(f, "\n  help: {help}")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, cause) => Self::io("cannot move rows", cause),
            ArrowError::ExternalError(cause) => match cause.downcast::<Error>() {
                Ok(own) => *own,
                Err(other) => Self::data(other.to_string()),
            },
            other => Self::data(other.to_string()),
        }
    }
}

/// For a record or a state file that cannot be trusted.
pub(crate) fn damaged(message: String) -> Error {
    Error::new(ErrorKind::Damaged, format!("damaged: {message}"))
        .with_help("no data was touched; restore the journal from a backup")
        .at(Place::Journal)
}
