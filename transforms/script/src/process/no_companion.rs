//! Stands in for the child process where there are no process groups to end it by, so that the crate still builds.

use std::io;
use std::path::Path;
use std::process::ExitStatus;

use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

pub(crate) enum Companion {}

pub(crate) struct Pipes {
    pub(crate) stdin: ChildStdin,
    pub(crate) stdout: ChildStdout,
    pub(crate) stderr: ChildStderr,
}

pub(crate) fn is_executable(_: &Path) -> bool {
    false
}

impl Companion {
    pub(crate) fn start(_: &Path, _: &[String], _: &Path) -> io::Result<(Self, Pipes)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) async fn wait(&mut self) -> io::Result<ExitStatus> {
        match *self {}
    }

    pub(crate) fn left_input_unread(&self) -> bool {
        match *self {}
    }

    pub(crate) fn kill(&mut self) {
        match *self {}
    }
}
