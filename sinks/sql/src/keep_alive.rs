//! Holds a loaded transaction open while the outcome is written.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::engine::Limits;
use crate::session::Session;

/// Pings the server, which ends the transaction if this process freezes. Dropping it rolls the transaction back.
pub(crate) struct KeptAlive {
    stop: oneshot::Sender<()>,
    pinging: JoinHandle<Option<Session>>,
}

impl KeptAlive {
    pub(crate) fn new(session: Session, limits: &Limits) -> Self {
        let (stop, stopped) = oneshot::channel();
        Self { stop, pinging: tokio::spawn(ping(session, stopped, limits.ping_every, limits.idle)) }
    }

    /// Gives the session back, unless its connection was lost.
    pub(crate) async fn take(self) -> Option<Session> {
        drop(self.stop);
        self.pinging.await.ok().flatten()
    }
}

async fn ping(
    mut session: Session,
    mut stopped: oneshot::Receiver<()>,
    every: Duration,
    limit: Duration,
) -> Option<Session> {
    while tokio::time::timeout(every, &mut stopped).await.is_err() {
        tokio::time::timeout(limit, session.execute("SELECT 1")).await.ok()?.ok()?;
    }
    Some(session)
}
