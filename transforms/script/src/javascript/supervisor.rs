//! Keeps rows going past an engine that cannot go on.
//!
//! QuickJS looks at the time limit only between instructions, and one call such as `join` on a huge array can take
//! minutes. Nor can it drop the callbacks that promises have queued. In both cases a new engine takes over.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::thread::JoinHandle;
use std::time::Duration;

use fanfold::runtime::Rows;
use fanfold::{Error, ErrorKind, Result};
use tokio::sync::mpsc;

use super::engine::{Engine, Progress, Results, Script, Work};

/// A script that hangs on every row would otherwise take hours to reject them all. Each engine that is left behind
/// keeps a core busy until its call returns, so it is their limit too.
const MOST_TIMEOUTS: usize = 5;
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// `Ok(None)` marks the end, so that a thread that died is not taken for done.
type Message = Result<Option<Results>>;

/// Dropping it interrupts the script and ends its threads.
pub(super) struct Supervisor(mpsc::Receiver<Message>);

impl Supervisor {
    /// It ends when the sender is dropped.
    pub(super) fn start(script: Arc<Script>) -> Result<(mpsc::Sender<Rows>, Self)> {
        let (rows_sender, rows) = mpsc::channel(1);
        let (results, receiver) = mpsc::channel(1);
        std::thread::Builder::new()
            .spawn(move || drop(results.blocking_send(supervise(&script, rows, &results).map(|()| None))))
            .map_err(|cause| Error::io("cannot start the script's thread", cause))?;
        Ok((rows_sender, Self(receiver)))
    }

    /// Loads the script, and transforms no row.
    pub(super) async fn check(script: Arc<Script>) -> Result<()> {
        let (sender, mut supervisor) = Self::start(script)?;
        drop(sender);
        supervisor.next().await.map(drop)
    }

    pub(super) async fn next(&mut self) -> Message {
        self.0.recv().await.unwrap_or_else(|| Err(panicked()))
    }
}

fn supervise(script: &Arc<Script>, mut input: mpsc::Receiver<Rows>, results: &mpsc::Sender<Message>) -> Result<()> {
    let mut engine = load(script, results)?;
    let (mut timeouts_in_a_row, mut left_behind) = (0, Vec::<JoinHandle<()>>::new());
    while let Some(rows) = input.blocking_recv() {
        let mut work = Work { rows, start: 0, given_up: Vec::new() };
        engine.give(work.clone());
        while work.start < work.rows.len() {
            match wait(&engine, results)? {
                Ok(Progress::Done { results: done, end, timeout, is_spent }) => {
                    let follows = end == work.start + 1;
                    timeouts_in_a_row = timeout.as_ref().map_or(0, |_| if follows { timeouts_in_a_row + 1 } else { 1 });
                    if let Some(message) = timeout.filter(|_| timeouts_in_a_row >= MOST_TIMEOUTS) {
                        return Err(
                            Error::data(format!("for {MOST_TIMEOUTS} rows in a row: {message}")).with_help(ENDLESS)
                        );
                    }
                    results.blocking_send(Ok(Some(done))).map_err(|_| dropped())?;
                    work.start = end;
                    if !is_spent {
                        continue;
                    }
                }
                Ok(Progress::Loaded) => continue,
                Err(row) => {
                    work.given_up.push(row);
                    left_behind.retain(|thread| !thread.is_finished());
                    left_behind.extend(engine.leave_behind());
                    if left_behind.len() >= MOST_TIMEOUTS {
                        let message = format!("for {MOST_TIMEOUTS} rows: {}", script.too_slow());
                        return Err(Error::data(message).with_help(ENDLESS));
                    }
                }
            }
            engine = load(script, results)?;
            engine.give(work.clone());
        }
    }
    Ok(())
}

const ENDLESS: &str = "look for a loop that never ends";

fn load(script: &Arc<Script>, results: &mpsc::Sender<Message>) -> Result<Engine> {
    let engine = Engine::start(script.clone())?;
    wait(&engine, results)?.map_err(|_| Error::invalid(script.too_slow()))?;
    Ok(engine)
}

/// The inner error is the row on which the engine is stuck.
fn wait(engine: &Engine, results: &mpsc::Sender<Message>) -> Result<Result<Progress, usize>> {
    while !results.is_closed() {
        match engine.progress.recv_timeout(LOOK_EVERY) {
            Ok(progress) => return progress.map(Ok),
            Err(RecvTimeoutError::Disconnected) => return Err(panicked()),
            Err(RecvTimeoutError::Timeout) => {
                if let Some(row) = engine.stuck_row() {
                    return Ok(Err(row));
                }
            }
        }
    }
    Err(dropped())
}

fn dropped() -> Error {
    Error::new(ErrorKind::Stopped, "the attempt was dropped")
}

fn panicked() -> Error {
    Error::new(ErrorKind::Panic, "the script's engine panicked")
}
