//! Keeps a server's connection open from one epoch to the next.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use fanfold_database::Dialect;

use crate::engine;
use crate::session::Session;
use crate::target::Target;

/// A connection that a firewall has dropped never answers.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

/// At most one connection, which is in no transaction and holds no lock. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct WarmSession(Arc<Mutex<Option<Session>>>);

impl WarmSession {
    /// Takes a session whose transaction has committed.
    pub(crate) async fn keep(&self, mut session: Session) {
        let is_reusable = match session.dialect() {
            Dialect::Postgres => true,
            // Its named locks outlast the transaction.
            Dialect::MySql => {
                let releasing = session.execute("DO RELEASE_ALL_LOCKS()");
                matches!(tokio::time::timeout(ANSWER_LIMIT, releasing).await, Ok(Ok(())))
            }
            // Opening the file costs little, and notices that it was moved.
            Dialect::Sqlite => false,
        };
        if is_reusable {
            self.swap(Some(session));
        } else {
            session.close().await;
        }
    }

    /// The kept session, if it still answers and leads to the target's database.
    pub(crate) async fn take(&self, target: &Target) -> Option<Session> {
        let mut session = self.swap(None).filter(|session| session.dialect() == target.dialect)?;
        let identifying = engine::catalog(target.dialect).identify(&mut session);
        let server = tokio::time::timeout(ANSWER_LIMIT, identifying).await.ok()?.ok()?;
        (server.database == target.database).then_some(session)
    }

    fn swap(&self, session: Option<Session>) -> Option<Session> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), session)
    }
}
