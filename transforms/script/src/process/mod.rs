//! The child processes of `command` and `python`, and what they print.

#[cfg_attr(not(unix), path = "no_companion.rs")]
mod companion;

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

pub(crate) use self::companion::{Companion, Pipes, is_executable};

/// How much of the end of stderr an error shows.
const STDERR_BYTES: usize = 4 << 10;
/// How long stderr is awaited after the program's end. Only a process that left its group can hold it open.
pub(crate) const STDERR_GRACE: Duration = Duration::from_secs(2);

/// Logs each line, and keeps the end for an error to show.
pub(crate) async fn log_stderr(stderr: impl AsyncRead + Unpin, vertex: &str, tail: &mut Vec<u8>) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    while (&mut stderr).take(STDERR_BYTES as u64).read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
        tracing::info!(target: "fanfold::stderr", "transform `{vertex}`: {}", String::from_utf8_lossy(&line).trim_end());
        tail.append(&mut line);
        tail.drain(..tail.len().saturating_sub(STDERR_BYTES));
    }
}

pub(crate) fn quote_stderr(tail: &[u8]) -> String {
    let printable = |line: &str| line.replace(|character: char| character.is_control() && character != '\t', " ");
    let lines: String =
        String::from_utf8_lossy(tail).lines().map(|line| format!("\n  | {}", printable(line))).collect();
    if lines.is_empty() { lines } else { format!("; its stderr ends with:{lines}") }
}
