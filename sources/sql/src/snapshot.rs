//! The one snapshot in which a run reads a database.
//!
//! The driver holds it open. PostgreSQL exports it, so that each task has a connection of its own. Elsewhere the tasks take
//! turns on the driver's.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use fanfold::source::RunScope;
use fanfold::{Error, Result};
use fanfold_database::{DatabaseUrl, Dialect, Locale};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{MutexGuard, OnceCell};

use crate::selection::Selection;
use crate::session::{ANSWER_LIMIT, IdleConnections, OpenTransaction, Session};

/// TRUNCATE and a rewrite hide a table's rows from an older snapshot, without an error. The locks show what was read.
const REWRITTEN: &str = "
    SELECT relation::regclass FROM pg_catalog.pg_locks LEFT JOIN pg_catalog.pg_class ON oid = relation
    WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384
      AND CASE WHEN oid IS NULL THEN pg_get_indexdef(relation) IS NULL
          ELSE relkind IN ('r', 'm') AND relfilenode <> pg_relation_filenode(relation) END";

/// By database.
#[derive(Default)]
struct Snapshots(Mutex<HashMap<String, Arc<SharedSnapshot>>>);

#[derive(Default)]
pub(crate) struct SharedSnapshot {
    readers: AtomicUsize,
    /// What must be done before it begins.
    preparations: Mutex<Vec<BoxFuture<'static, Result<()>>>>,
    /// Empty before it begins, and once it has ended or is lost.
    holder: tokio::sync::Mutex<Option<OpenTransaction>>,
    access: OnceCell<Access>,
    idle: IdleConnections,
    /// Whether `idle` serves the next epoch too.
    is_following: bool,
}

/// How a task gets its snapshot.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Access {
    /// It alone reads the database.
    #[default]
    Own,
    Exported(String),
    /// Through the driver's connection. A task in another process has its own.
    Lent,
}

impl SharedSnapshot {
    pub(crate) fn new(following: Option<&IdleConnections>) -> Self {
        Self { idle: following.cloned().unwrap_or_default(), is_following: following.is_some(), ..Self::default() }
    }

    /// Counts one more reader of a database.
    pub(crate) fn join(scope: &mut RunScope, database: String, following: Option<&IdleConnections>) -> Arc<Self> {
        let all = scope.shared::<Snapshots>();
        let mut all = all.0.lock().unwrap_or_else(PoisonError::into_inner);
        let snapshot = all.entry(database).or_insert_with(|| Arc::new(Self::new(following))).clone();
        snapshot.enlist(scope);
        snapshot
    }

    pub(crate) fn enlist(self: &Arc<Self>, scope: &mut RunScope) {
        if self.readers.fetch_add(1, Ordering::Relaxed) == 0 {
            let snapshot = self.clone();
            scope.on_end(|| async move { snapshot.end().await });
        }
    }

    pub(crate) fn has_several_readers(&self) -> bool {
        self.readers.load(Ordering::Relaxed) > 1
    }

    pub(crate) fn prepare_with(&self, preparation: BoxFuture<'static, Result<()>>) {
        self.preparations.lock().unwrap_or_else(PoisonError::into_inner).push(preparation);
    }

    /// Takes a snapshot that has begun already.
    pub(crate) async fn hold(&self, session: Session<'_>) {
        *self.holder.lock().await = Some(session.suspend());
    }

    /// Begins it, unless it has begun.
    pub(crate) async fn access(&self, url: &DatabaseUrl) -> Result<Access> {
        self.access.get_or_try_init(|| self.share(url)).await.cloned()
    }

    async fn share(&self, url: &DatabaseUrl) -> Result<Access> {
        let preparations = std::mem::take(&mut *self.preparations.lock().unwrap_or_else(PoisonError::into_inner));
        for preparation in preparations {
            preparation.await?;
        }
        let (catalog, mut holder) = (Selection::of_catalog(), self.holder.lock().await);
        let mut session = match holder.take() {
            Some(open) => open.resume(url, &catalog),
            None => {
                let mut session = Session::open(url, &catalog, &self.idle).await?;
                session.begin().await.map(|()| session)?
            }
        };
        let mut access = Access::Lent;
        match url.dialect() {
            // Its snapshot begins with the first read.
            Dialect::Sqlite => session.execute("SELECT count(*) FROM sqlite_master").await?,
            Dialect::MySql => {}
            Dialect::Postgres => {
                session.execute("SET LOCAL idle_in_transaction_session_timeout = 0").await?;
                let exported = session.texts("SELECT pg_export_snapshot()", 0).await?.concat();
                // A pooler may have no second connection, or lead it to another server.
                let importing = async {
                    let mut second = Session::open(url, &catalog, &self.idle).await?;
                    second.import(&exported).await?;
                    second.finish(Some(&self.idle)).await;
                    Result::<_>::Ok(())
                };
                if let Ok(Ok(())) = tokio::time::timeout(ANSWER_LIMIT, importing).await {
                    access = Access::Exported(exported);
                }
            }
        }
        *holder = Some(session.suspend());
        Ok(access)
    }

    pub(crate) async fn end(&self) {
        if let Some(holder) = self.holder.lock().await.take() {
            holder.end(self.is_following.then_some(&self.idle)).await;
        }
        if !self.is_following {
            self.idle.close().await;
        }
    }
}

/// A task's session in its snapshot. If it is dropped while it has the driver's connection, the snapshot is lost.
pub(crate) struct Reading<'a> {
    pub(crate) session: Session<'a>,
    shared: Option<&'a SharedSnapshot>,
    turn: Option<MutexGuard<'a, Option<OpenTransaction>>>,
    is_older_than_task: bool,
}

impl<'a> Reading<'a> {
    /// `Access::Own` is left for the caller to begin.
    pub(crate) async fn open(
        (url, selection): (&'a DatabaseUrl, &'a Selection),
        locale: &Locale,
        access: &Access,
        shared: Option<&'a SharedSnapshot>,
    ) -> Result<Self> {
        let (mut turn, unshared) = (None, IdleConnections::default());
        let mut session = match shared {
            Some(shared) if *access == Access::Lent => {
                turn.insert(shared.holder.lock().await).take().ok_or_else(lost)?.resume(url, selection)
            }
            _ => Session::open(url, selection, shared.map_or(&unshared, |shared| &shared.idle)).await?,
        };
        session.locale = locale.clone();
        match access {
            Access::Own => {}
            Access::Exported(snapshot) => session.import(snapshot).await.map_err(|error| lost().because(error))?,
            Access::Lent if turn.is_none() => session.begin().await?,
            Access::Lent if url.dialect() == Dialect::Postgres => session.execute(&locale.statements()).await?,
            Access::Lent => {}
        }
        Ok(Self { session, shared, turn, is_older_than_task: *access != Access::Own })
    }

    pub(crate) async fn finish(mut self) -> Result<()> {
        if self.is_older_than_task
            && self.session.dialect() == Dialect::Postgres
            && let Some(table) = self.session.texts(REWRITTEN, 0).await?.first()
        {
            return Err(rewritten(table));
        }
        match self.turn {
            Some(mut turn) => *turn = Some(self.session.suspend()),
            None => self.session.finish(self.shared.map(|shared| &shared.idle)).await,
        }
        Ok(())
    }
}

pub(crate) fn rewritten(table: &str) -> Error {
    Error::transient(format!("table {table} was truncated, rewritten or replaced after the run's snapshot"))
        .with_help("run the job again")
}

fn lost() -> Error {
    Error::transient("the run's snapshot of the database is lost").with_help("run the job again")
}
