//! Tells which output a step is waiting for, and how far it has got.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::host::lock;

const TELL_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub(crate) struct Wait {
    pub(crate) output: String,
    /// How much it has loaded, and of how much.
    pub(crate) loaded: Option<(u64, u64)>,
}

/// It is given how long the wait has lasted, or `None` once it is over.
type Callback = dyn Fn(&Wait, Option<Duration>) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Listener(pub(crate) Option<Arc<Callback>>);

/// What a committer last said of its call.
pub(super) type Progress = Arc<Mutex<Option<Wait>>>;

/// Ends a wait that was told of, even if its call is dropped.
struct Told<'a>(&'a Callback, Wait);

impl Listener {
    pub(crate) async fn waiting<T>(&self, output: &str, call: impl Future<Output = T>) -> T {
        self.waiting_with(output, &Progress::default(), call).await
    }

    pub(super) async fn waiting_with<T>(&self, output: &str, progress: &Progress, call: impl Future<Output = T>) -> T {
        let Some(callback) = self.0.as_deref() else { return call.await };
        let (started, mut call, mut told) = (Instant::now(), std::pin::pin!(call), None::<Told<'_>>);
        *lock(progress) = None;
        loop {
            if let Ok(result) = tokio::time::timeout(TELL_EVERY, &mut call).await {
                return result;
            }
            let wait = lock(progress).clone().unwrap_or_else(|| Wait { output: output.to_owned(), loaded: None });
            told.take_if(|told| told.1.output != wait.output);
            callback(&wait, Some(started.elapsed()));
            told.get_or_insert_with(|| Told(callback, wait));
        }
    }
}

impl Drop for Told<'_> {
    fn drop(&mut self) {
        (self.0)(&self.1, None);
    }
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Listener")
    }
}
