//! What an executor answers: a task's result, or the error that fails its run.

use serde::{Deserialize, Serialize};

use crate::runtime::task::TaskResult;
use crate::{Error, ErrorKind, Place, Result};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Done(Box<TaskResult>),
    Failed(Vec<Fault>),
}

#[derive(Serialize, Deserialize)]
struct Fault {
    kind: String,
    message: String,
    /// The kind of part, and its name.
    place: Option<(String, String)>,
    setting: Option<String>,
    help: Option<String>,
}

/// The kinds that mean the same to the driver. It takes any other for a refusal.
const KINDS: [(&str, ErrorKind); 5] = [
    ("invalid", ErrorKind::Invalid),
    ("data", ErrorKind::Data),
    ("transient", ErrorKind::Transient),
    ("panic", ErrorKind::Panic),
    ("damaged", ErrorKind::Damaged),
];

pub(super) fn success_reply(result: TaskResult) -> Result<String> {
    serde_json::to_string(&Reply::Done(Box::new(result)))
        .map_err(|cause| Error::refused("cannot serialize a task's result").because(cause))
}

/// The reply that makes the driver fail the run with this error. `scrub` takes the secrets out of a text.
pub fn failure_reply(errors: &Error, scrub: impl Fn(&str) -> String) -> String {
    let fault = |error: &Error| Fault {
        kind: KINDS.iter().find(|(_, kind)| *kind == error.kind()).map_or("refused", |(name, _)| name).to_owned(),
        message: scrub(error.message()),
        place: error.place().map(|place| match place {
            Place::Source(name) => ("source".to_owned(), name.clone()),
            Place::Transform(name) => ("transform".to_owned(), name.clone()),
            Place::Output(name) => ("output".to_owned(), name.clone()),
            Place::Journal => ("journal".to_owned(), String::new()),
        }),
        setting: error.setting().map(str::to_owned),
        help: error.help().map(&scrub),
    };
    serde_json::to_string(&Reply::Failed(errors.iter().map(fault).collect())).unwrap_or_default()
}

pub(super) fn read_reply(reply: &str) -> Result<TaskResult> {
    let unreadable = || {
        Error::refused("cannot read an executor's reply")
            .with_help("give the driver and the executors the same build of fanfold")
    };
    match serde_json::from_str(reply).map_err(|cause| unreadable().because(cause))? {
        Reply::Done(result) => Ok(*result),
        Reply::Failed(faults) => Error::all(faults.into_iter().map(Fault::into_error)).and(Err(unreadable())),
    }
}

impl Fault {
    fn into_error(self) -> Error {
        let kind = KINDS.iter().find(|(name, _)| *name == self.kind).map_or(ErrorKind::Refused, |(_, kind)| *kind);
        let place = self.place.map(|(part, name)| match part.as_str() {
            "source" => Place::Source(name),
            "transform" => Place::Transform(name),
            "output" => Place::Output(name),
            _ => Place::Journal,
        });
        let error = place.into_iter().fold(Error::new(kind, self.message), Error::at);
        let error = self.setting.into_iter().fold(error, Error::with_setting);
        self.help.into_iter().fold(error, Error::with_help)
    }
}
