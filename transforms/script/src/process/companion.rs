//! A child process that cannot outlive its attempt. This needs Unix's process groups.

use std::io::{self, PipeReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStderr, ChildStdout, Command};

/// Waits for the end of its input, which comes only when this process dies, and then kills its own group.
const GUARD_SCRIPT: &str = "trap '' HUP INT TERM; read line; kill -s KILL 0";
/// A reader may stop short of the marker that ends a stream, and have missed no row.
const END_MARKER_BYTES: u64 = 8;

pub(crate) struct Companion {
    child: Child,
    /// Leads the group, so that the group's number is not used again until the guard has been waited for.
    guard: Option<process::Child>,
    /// Our own handle on the program's input, to see what it left there.
    unread: PipeReader,
}

pub(crate) struct Pipes {
    pub(crate) stdin: pipe::Sender,
    pub(crate) stdout: ChildStdout,
    pub(crate) stderr: ChildStderr,
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

impl Companion {
    pub(crate) fn start(program: &Path, arguments: &[String], folder: &Path) -> io::Result<(Self, Pipes)> {
        let (unread, stdin) = io::pipe()?;
        let stdin = pipe::Sender::from_owned_fd(stdin.into())?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(folder).kill_on_drop(true);
        command.stdin(unread.try_clone()?).stdout(Stdio::piped()).stderr(Stdio::piped());

        let mut guard = start_guard()?;
        let started = command.process_group(guard.as_ref().map_or(0, |guard| guard.id().cast_signed())).spawn();
        let child = started.inspect_err(|_| drop(guard.as_mut().map(process::Child::wait)))?;
        let mut companion = Self { child, guard, unread };
        match (companion.child.stdout.take(), companion.child.stderr.take()) {
            (Some(stdout), Some(stderr)) => Ok((companion, Pipes { stdin, stdout, stderr })),
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    pub(crate) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    pub(crate) fn left_input_unread(&self) -> bool {
        rustix::io::ioctl_fionread(&self.unread).is_ok_and(|bytes| bytes > END_MARKER_BYTES)
    }

    /// Kills the program and all that it started.
    pub(crate) fn kill(&mut self) {
        let leader = self.guard.as_ref().map(process::Child::id).or(self.child.id());
        if let Some(group) = leader.and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        // It may have left the group.
        let _ = self.child.start_kill();
    }
}

/// On a system with no shell there is no guard, and only the program itself can be relied on to end.
fn start_guard() -> io::Result<Option<process::Child>> {
    let mut guard = process::Command::new("/bin/sh");
    guard.args(["-c", GUARD_SCRIPT]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    match guard.spawn() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        started => started.map(Some),
    }
}

impl Drop for Companion {
    fn drop(&mut self) {
        self.kill();
        if let Some(guard) = &mut self.guard {
            let _ = guard.wait();
        }
        // A retry must not meet the old process. One that is stuck in the kernel is left for tokio to reap.
        for _ in 0..1000 {
            if !matches!(self.child.try_wait(), Ok(None)) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
