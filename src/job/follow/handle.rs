//! Steers a following job from another task.

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{Error, ErrorKind, Job, Result};

/// Ends or replaces a job that is [following](Job::follow) its sources.
#[derive(Debug, Clone)]
pub struct FollowHandle {
    pub(super) finishing: CancellationToken,
    reloads: mpsc::UnboundedSender<Reload>,
}

pub(super) struct Reload {
    pub(super) job: Job,
    pub(super) verdict: oneshot::Sender<Result<()>>,
}

/// The job's end of its handles.
pub(crate) struct Requests {
    pub(super) handle: FollowHandle,
    pub(super) reloads: mpsc::UnboundedReceiver<Reload>,
}

impl Default for Requests {
    fn default() -> Self {
        let (sender, reloads) = mpsc::unbounded_channel();
        Self { handle: FollowHandle { finishing: CancellationToken::new(), reloads: sender }, reloads }
    }
}

impl FollowHandle {
    /// Lets the epoch that is under way commit, and starts no other.
    pub fn finish(&self) {
        self.finishing.cancel();
    }

    /// Goes on with `job` from the next epoch, if it has the same name and journal, passes its checks and fits the
    /// state. After an error the old job goes on.
    ///
    /// The old job's handles steer the new one, which also keeps the old observer unless it has its own.
    pub async fn reload(&self, job: Job) -> Result<()> {
        let ended = || Error::new(ErrorKind::Stopped, "the job is no longer following its sources");
        let (verdict, answer) = oneshot::channel();
        self.reloads.send(Reload { job, verdict }).map_err(|_| ended())?;
        answer.await.unwrap_or_else(|_| Err(ended()))
    }
}
