//! Keeps a server's connection open from one epoch to the next.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, PoisonError, Weak};
use std::time::Duration;

use fanfold::Result;
use fanfold_database::Dialect;
use futures::future::BoxFuture;
use tokio::sync::Mutex;

use crate::engine;
use crate::session::Session;
use crate::target::Target;

/// A connection that a firewall has dropped never answers.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

type ByJob = Mutex<HashMap<String, Session>>;

/// At most one connection for each job, which is in no transaction and holds no lock.
#[derive(Clone)]
pub(crate) struct WarmSession(Arc<ByJob>);

impl WarmSession {
    /// Outputs with one URL share the connection, so that a job with many tables still keeps only one.
    pub(crate) fn of(url: &str) -> Self {
        static BY_URL: std::sync::Mutex<BTreeMap<String, Weak<ByJob>>> = std::sync::Mutex::new(BTreeMap::new());
        let mut by_url = BY_URL.lock().unwrap_or_else(PoisonError::into_inner);
        by_url.retain(|_, sessions| sessions.strong_count() > 0);
        let sessions = by_url.get(url).and_then(Weak::upgrade).unwrap_or_default();
        by_url.insert(url.to_owned(), Arc::downgrade(&sessions));
        Self(sessions)
    }

    /// Takes a session whose transaction has committed.
    pub(crate) async fn keep(&self, job: &str, mut session: Session) {
        session.waits.be_prompt();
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
            self.0.lock().await.insert(job.to_owned(), session);
        } else {
            session.close().await;
        }
    }

    /// Takes a session that has inspected one of many tables, for the next. SQLite reads its whole schema at every opening.
    pub(crate) async fn lend(&self, job: &str, session: Session) {
        self.0.lock().await.insert(job.to_owned(), session);
    }

    /// The kept session, if it still answers.
    pub(crate) async fn take_any(&self, job: &str) -> Option<Session> {
        let mut session = self.0.lock().await.remove(job)?;
        tokio::time::timeout(ANSWER_LIMIT, session.execute("SELECT 1")).await.ok()?.ok().map(|()| session)
    }

    /// The kept session, if it still answers and leads to the target's database.
    pub(crate) async fn take(&self, job: &str, target: &Target) -> Option<Session> {
        let mut session = self.0.lock().await.remove(job).filter(|session| session.dialect() == target.dialect)?;
        let identifying = engine::catalog(target.dialect).identify(&mut session);
        let server = tokio::time::timeout(ANSWER_LIMIT, identifying).await.ok()?.ok()?;
        (server.database == target.database).then_some(session)
    }

    /// Reads through the kept session, if there is one and it still works.
    pub(crate) async fn ask<T>(
        &self,
        job: &str,
        target: &Target,
        question: impl FnOnce(&mut Session) -> BoxFuture<'_, Result<T>>,
    ) -> Option<T> {
        let mut sessions = self.0.lock().await;
        let mut session = sessions.remove(job).filter(|session| session.dialect() == target.dialect)?;
        let answer = tokio::time::timeout(ANSWER_LIMIT, question(&mut session)).await.ok()?.ok()?;
        sessions.insert(job.to_owned(), session);
        Some(answer)
    }
}
