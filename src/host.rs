//! What the protocol takes from its surroundings. A simulation passes its own, so that a seed replays a failure.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const BRIEF: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) random: Arc<dyn Fn() -> u64 + Send + Sync>,
    pub(crate) clock: Arc<dyn Fn() -> SystemTime + Send + Sync>,
    /// Whether tasks get threads of their own, or share the driver's.
    pub(crate) task_threads: bool,
    /// How long a step of the commit is retried.
    pub(crate) retry_for: Duration,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            random: Arc::new(|| getrandom::u64().unwrap_or_else(|_| fastrand::u64(..))),
            clock: Arc::new(SystemTime::now),
            task_threads: true,
            retry_for: Duration::from_secs(30),
        }
    }
}

impl Host {
    /// Sixteen random hexadecimal digits.
    pub(crate) fn new_id(&self) -> String {
        format!("{:016x}", (self.random)())
    }

    pub(crate) fn now(&self) -> SystemTime {
        (self.clock)()
    }

    /// The wait after a number of failures in a row: doubling, with jitter so that clients drift apart.
    pub(crate) fn pause_after(&self, failures: u32) -> Duration {
        let full = FIRST_PAUSE.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(LONGEST_PAUSE);
        full.mul_f64(0.5 + ((self.random)() % 512) as f64 / 1024.0)
    }

    pub(crate) fn backoff(&self) -> Backoff<'_> {
        Backoff { host: self, limit: self.retry_for, started: None, failures: 0, stop: None }
    }

    pub(crate) fn brief_backoff(&self) -> Backoff<'_> {
        Backoff { limit: self.retry_for.min(BRIEF), ..self.backoff() }
    }

    /// Calls `step` until it gives something other than a transient error, or time is up.
    pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(&self, step: impl Fn() -> F) -> Result<T> {
        let mut backoff = self.backoff();
        loop {
            let result = step().await;
            if !backoff.wait_to_retry(&result).await {
                return result;
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Backoff<'a> {
    host: &'a Host,
    limit: Duration,
    /// The first failure: a long step that fails late still gets its retries.
    started: Option<Instant>,
    failures: u32,
    stop: Option<CancellationToken>,
}

impl Backoff<'_> {
    /// Gives up early on a request to stop.
    pub(crate) fn until(self, stop: &CancellationToken) -> Self {
        Self { stop: Some(stop.clone()), ..self }
    }

    /// Waits and says yes if a step that ended like this is worth another try.
    pub(crate) fn wait_to_retry<T>(&mut self, result: &Result<T>) -> impl Future<Output = bool> + use<T> {
        let error = result.as_ref().err().filter(|error| error.kind() == ErrorKind::Transient);
        let error = error.filter(|_| self.started.get_or_insert_with(Instant::now).elapsed() < self.limit);
        let pause = error.map(|error| {
            tracing::info!("retrying after: {error}");
            self.failures += 1;
            self.host.pause_after(self.failures)
        });
        let stop = self.stop.clone();
        async move {
            let Some(pause) = pause else { return false };
            stop.unwrap_or_default().run_until_cancelled(tokio::time::sleep(pause)).await.is_some()
        }
    }
}

/// Locks a mutex even after a panic, which fails the attempt that owns the data anyway.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
