//! One running Spark application, and the lines of JSON that pass to and from `program.py`.

use std::collections::HashMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::log::Log;
use crate::console::lock;

const PROGRAM: &str = include_str!("program.py");
/// How long Spark may take to cancel a job, or to stop.
const PATIENCE: Duration = Duration::from_secs(20);
const LAST_LINES: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Replied { index: usize, reply: String },
    Ended { slots: Option<usize> },
    Failed(String),
}

#[derive(Deserialize)]
struct Answer {
    id: u64,
    event: Event,
}

#[derive(Serialize)]
struct Request<'a, T> {
    id: u64,
    r#do: &'a str,
    name: &'a str,
    #[serde(flatten)]
    details: T,
}

/// Who waits for the answers to each request. `None` once the application has ended.
type Listeners = Arc<Mutex<Option<HashMap<u64, UnboundedSender<Event>>>>>;

pub(super) struct Session {
    lines: UnboundedSender<Vec<u8>>,
    listeners: Listeners,
    next_id: AtomicU64,
    log: Log,
    closing: CancellationToken,
    supervisor: Mutex<Option<JoinHandle<()>>>,
}

impl Session {
    /// Returns at once. Requests wait until Spark is up.
    pub(super) fn start(mut spark_submit: Command, executor: &impl Serialize) -> Result<Self> {
        let failed = |cause| Error::io("cannot start `spark-submit`", cause);
        // The folder is its owner's alone, and so is the socket in it.
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix("fanfold-spark-").permissions(private).tempdir().map_err(failed)?;
        let (program, socket) = (folder.path().join("fanfold_spark.py"), folder.path().join("socket"));
        std::fs::write(&program, PROGRAM).map_err(failed)?;
        let listener = UnixListener::bind(&socket).map_err(failed)?;
        // In a group of its own it does not hear the terminal's Ctrl-C, and so is still there to cancel the job.
        spark_submit.arg(program).arg(socket).process_group(0).kill_on_drop(true);
        let child = spark_submit.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let child = child.map_err(failed)?;

        let (lines, to_send) = unbounded_channel();
        let (listeners, log, closing) =
            (Arc::new(Mutex::new(Some(HashMap::new()))), Log::default(), CancellationToken::new());
        let supervising = supervise(child, listener, to_send, listeners.clone(), log.clone(), closing.clone());
        let supervisor = tokio::spawn(async move {
            supervising.await;
            drop(folder);
        });
        let session = Self { lines, listeners, next_id: 0.into(), log, closing, supervisor: Some(supervisor).into() };
        session.send(executor)?;
        Ok(session)
    }

    /// Gives the number of slots, if that was asked for.
    pub(super) async fn ask(
        &self,
        (action, name, details): (&str, &str, impl Serialize),
        mut on_reply: impl FnMut(usize, &str),
        stop: &CancellationToken,
    ) -> Result<Option<usize>> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (listener, mut events) = unbounded_channel();
        lock(&self.listeners).as_mut().ok_or_else(|| self.log.ended())?.insert(id, listener);
        self.send(&Request { id, r#do: action, name, details })?;
        while let Some(event) = stop.run_until_cancelled(events.recv()).await {
            match event.ok_or_else(|| self.log.ended())? {
                Event::Replied { index, reply } => {
                    self.log.forget();
                    on_reply(index, &reply);
                }
                Event::Ended { slots } => return Ok(slots),
                // Spark stopped the application, and only its log says why.
                Event::Failed(reason) if reason.contains("SparkContext") => {
                    self.close().await;
                    return Err(self.log.ended());
                }
                Event::Failed(reason) => {
                    // The executors may be at fault, so the next run gets new ones.
                    self.closing.cancel();
                    return Err(Error::transient(format!("Spark gave up on \"{name}\": {reason}"))
                        .with_help("the executors' logs may say more; a task that is killed may need more memory"));
                }
            }
        }
        self.send(&json!({ "id": id, "do": "cancel" }))?;
        let _ = timeout(PATIENCE, async { while events.recv().await.is_some() {} }).await;
        Err(Error::new(fanfold::ErrorKind::Stopped, "the run was stopped"))
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.closing.is_cancelled() && lock(&self.listeners).is_some()
    }

    /// Stops the application, and waits for `spark-submit` to exit.
    pub(super) async fn close(&self) {
        self.closing.cancel();
        let supervisor = lock(&self.supervisor).take();
        if let Some(supervisor) = supervisor {
            let _ = supervisor.await;
        }
    }

    fn send(&self, message: &impl Serialize) -> Result<()> {
        let mut line =
            serde_json::to_vec(message).map_err(|cause| Error::refused("cannot describe a stage").because(cause))?;
        line.push(b'\n');
        // If the application has ended, its listeners hear of that.
        let _ = self.lines.send(line);
        Ok(())
    }
}

async fn supervise(
    mut child: Child,
    listener: UnixListener,
    to_send: UnboundedReceiver<Vec<u8>>,
    listeners: Listeners,
    log: Log,
    closing: CancellationToken,
) {
    let logs = [tokio::spawn(log.clone().read(child.stdout.take())), tokio::spawn(log.read(child.stderr.take()))];
    tokio::select! {
        _ = converse(listener, to_send, &listeners) => {}
        _ = child.wait() => {}
        () = closing.cancelled() => {}
    }
    // The socket is closed now, which ends the program.
    if timeout(PATIENCE, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
    for log in logs {
        let _ = timeout(LAST_LINES, log).await;
    }
    *lock(&listeners) = None;
}

async fn converse(
    listener: UnixListener,
    mut to_send: UnboundedReceiver<Vec<u8>>,
    listeners: &Listeners,
) -> std::io::Result<()> {
    let (reading, mut writing) = listener.accept().await?.0.into_split();
    let send = async {
        while let Some(line) = to_send.recv().await {
            writing.write_all(&line).await?;
        }
        Ok(())
    };
    let receive = async {
        let mut lines = BufReader::new(reading).lines();
        while let Some(line) = lines.next_line().await? {
            let Answer { id, event } = serde_json::from_str(&line)?;
            let mut listeners = lock(listeners);
            let Some(listeners) = listeners.as_mut() else { break };
            let is_last = !matches!(event, Event::Replied { .. });
            let listener = if is_last { listeners.remove(&id) } else { listeners.get(&id).cloned() };
            let _ = listener.map(|listener| listener.send(event));
        }
        Ok(())
    };
    tokio::select! {
        sent = send => sent,
        received = receive => received,
    }
}
