//! `--listen`: a read-only page, JSON, metrics and a health check for the job that this process runs.
//!
//! The job's events update a [`Board`]. Each request takes a [`Snapshot`] of it, so every route tells the same facts.

mod address;
mod board;
mod health;
mod metrics;
mod page;
mod routes;
mod server;
mod snapshot;
mod totals;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fanfold::{Error, ErrorKind, Event, Job, Result};
use fanfold_jobfile::{JobFile, Outlet, Outline};
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::address::Address;
use self::board::Board;
use self::snapshot::Snapshot;
use crate::console::{Console, Tone, lock};
use crate::failure::Failure;

/// The job does not wait longer than this for the earlier runs to be listed.
const HISTORY_WAIT: Duration = Duration::from_secs(2);
/// An open page asks more often than this, even on a busy machine.
const PAGE_INTERVAL: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct MonitorArgs {
    /// Serve a live page, metrics and a health check on PORT (of loopback) or HOST:PORT
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Fail the health check after this long without progress [default: 10m, or 30s with --follow]
    #[arg(long, value_name = "DURATION", requires = "listen", value_parser = humantime::parse_duration)]
    stuck_after: Option<Duration>,
}

#[derive(Clone)]
pub(crate) struct Monitor {
    board: Arc<Mutex<Board>>,
    /// When `/api/status` was last answered.
    looked: watch::Sender<Option<Instant>>,
}

impl Monitor {
    /// Serves until the process ends, if `--listen` is given.
    pub(crate) async fn start(
        args: &MonitorArgs,
        is_following: bool,
        job: &Job,
        file: &JobFile,
        console: &Console,
    ) -> Result<Option<Self>, Failure> {
        let Some(wanted) = &args.listen else { return Ok(None) };
        // A journal that cannot be read is the run's to report.
        let history = tokio::time::timeout(HISTORY_WAIT, job.status()).await.ok().and_then(Result::ok);
        let is_locked = history.as_ref().is_some_and(|history| history.running);
        let cannot_listen =
            |cause| Failure::from(cannot_listen(wanted, cause, is_locked)).with_state("nothing was run");
        let listener = TcpListener::bind(wanted.as_str()).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;

        let mut board = Board::new(job.name(), is_following, args.stuck_after, Instant::now());
        (board.outline, board.lookups) = drawing(file, job);
        history.iter().flat_map(|history| &history.runs).for_each(|run| board.remember(run));
        let monitor = Self { board: Arc::new(Mutex::new(board)), looked: watch::Sender::new(None) };

        let is_local = address.ip().to_canonical().is_loopback();
        tokio::spawn(server::serve(listener, routes::router(monitor.clone(), is_local)));
        console.say(Tone::Note, &format!("the monitor is at http://{address}/"));
        if !is_local {
            console.say(Tone::Note, "the monitor has no login: whoever can reach that address sees names and counts");
        }
        Ok(Some(monitor))
    }

    pub(crate) fn observe(&self, event: &Event<'_>) {
        lock(&self.board).apply(event, Instant::now());
    }

    /// Draws a job file that was reloaded.
    pub(crate) fn show(&self, drawing: Drawing) {
        let mut board = lock(&self.board);
        (board.outline, board.lookups) = drawing;
    }

    /// Lets a page that is open see how the job ended.
    pub(crate) async fn close(&self, failure: Option<&Failure>) {
        lock(&self.board).end(failure, Instant::now());
        let mut looked = self.looked.subscribe();
        let is_watched = looked.borrow().is_some_and(|time| time.elapsed() < PAGE_INTERVAL);
        if is_watched && tokio::time::timeout(PAGE_INTERVAL, looked.changed()).await.is_ok() {
            // The answer has been made, but not yet sent.
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot::of(&lock(&self.board), Instant::now())
    }
}

/// The job's outline, and the sources whose rows are only looked up.
type Drawing = (Outline, BTreeSet<String>);

pub(crate) fn drawing(file: &JobFile, job: &Job) -> Drawing {
    let mut outline = file.outline();
    let listed = outline.transforms.iter().chain(&outline.outputs).flat_map(|part| &part.inputs);
    let listed = BTreeSet::from_iter(listed.filter(|outlet| outlet.port.is_none()).map(|outlet| outlet.vertex.clone()));
    let mut lookups = BTreeSet::new();
    for (name, is_lookup, implied) in job.wiring() {
        lookups.extend(is_lookup.then(|| name.to_owned()));
        let Some(part) = outline.transforms.iter_mut().find(|part| part.name == name) else { continue };
        for outlet in implied.into_iter().map(Outlet::named) {
            lookups.extend((!listed.contains(&outlet.vertex)).then(|| outlet.vertex.clone()));
            part.inputs.extend((!part.inputs.contains(&outlet)).then_some(outlet));
        }
    }
    (outline, lookups)
}

/// A second process of one job has the same `--listen` too, and must end as it would have without it.
fn cannot_listen(address: &Address, cause: std::io::Error, is_locked: bool) -> Error {
    if is_locked && cause.kind() == std::io::ErrorKind::AddrInUse {
        return Error::new(ErrorKind::Busy, format!("another process is running this job, and {address} is in use"))
            .with_help("wait for it to end");
    }
    Error::refused(format!("the monitor cannot listen on {address}"))
        .because(cause)
        .with_help("give `--listen` a free port and an address of this machine; the port 0 picks any free one")
}
