//! Stands in for the child process where there are no process groups to end it by, so that the crate still builds.

use std::io;
use std::path::Path;
use std::process::ExitStatus;

use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

pub(super) enum Companion {}

pub(super) struct Pipes {
    pub(super) stdin: ChildStdin,
    pub(super) stdout: ChildStdout,
    pub(super) stderr: ChildStderr,
}

pub(super) fn is_executable(_: &Path) -> bool {
    false
}

impl Companion {
    pub(super) fn start(_: &Path, _: &[String], _: &Path) -> io::Result<(Self, Pipes)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        match *self {}
    }

    pub(super) fn left_input_unread(&self) -> bool {
        match *self {}
    }

    pub(super) fn kill(&mut self) {
        match *self {}
    }
}
