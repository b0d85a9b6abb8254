//! One read-only snapshot of any of the databases, and the connection that is kept between epochs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fanfold::{Error, Result};
use fanfold_database::{Connection, DatabaseUrl, Dialect, Locale, SqliteAccess, Watchdog};
use serde::de::DeserializeOwned;
use sqlx::{AssertSqlSafe, Connection as _, raw_sql};

use crate::binary_copy;
use crate::cell::Cell;
use crate::column::{Column, Kind};
use crate::postgres::Declared;
use crate::selection::{Selection, text_literal};
use crate::{mysql, postgres, sqlite};

/// A connection that a firewall has dropped never answers.
pub(crate) const ANSWER_LIMIT: Duration = Duration::from_secs(5);

/// Takes a result's rows as they arrive.
pub(crate) trait Receiver: Send {
    fn receive(&mut self, cells: &[Cell<'_>]) -> impl Future<Output = Result<()>> + Send;
}

struct Each<F>(F);

impl<F: FnMut(&[Cell<'_>]) -> Result<()> + Send> Receiver for Each<F> {
    async fn receive(&mut self, cells: &[Cell<'_>]) -> Result<()> {
        self.0(cells)
    }
}

/// Connections that are in no transaction. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct IdleConnections(Arc<Mutex<Vec<Connection>>>);

impl IdleConnections {
    fn all(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Option<Connection> {
        self.all().pop()
    }

    pub(crate) async fn close(&self) {
        while let Some(connection) = self.take() {
            close(connection).await;
        }
    }
}

/// A connection in an open transaction, between two sessions.
pub(crate) struct OpenTransaction {
    connection: Connection,
    watchdog: Watchdog,
}

impl OpenTransaction {
    pub(crate) fn resume<'a>(self, url: &'a DatabaseUrl, selection: &'a Selection) -> Session<'a> {
        Session { url, selection, locale: Locale::default(), connection: self.connection, watchdog: self.watchdog }
    }

    /// Every row has arrived by now, so a failure costs nothing.
    pub(crate) async fn end(mut self, keep_in: Option<&IdleConnections>) {
        match keep_in {
            Some(idle) if is_left_idle(&mut self.connection, "ROLLBACK").await => idle.all().push(self.connection),
            _ => close(self.connection).await,
        }
    }
}

async fn close(connection: Connection) {
    let closing = async {
        match connection {
            Connection::Sqlite(connection) => connection.close().await,
            Connection::Postgres(connection) => connection.close().await,
            Connection::MySql(connection) => connection.close().await,
        }
    };
    let _ = tokio::time::timeout(ANSWER_LIMIT, closing).await;
}

pub(crate) struct Session<'a> {
    pub(crate) url: &'a DatabaseUrl,
    pub(crate) selection: &'a Selection,
    /// For PostgreSQL. It applies from the next snapshot on.
    pub(crate) locale: Locale,
    connection: Connection,
    watchdog: Watchdog,
}

impl<'a> Session<'a> {
    pub(crate) async fn open(url: &'a DatabaseUrl, selection: &'a Selection, idle: &IdleConnections) -> Result<Self> {
        if let Some(mut connection) = idle.take()
            && is_left_idle(&mut connection, "SELECT 1").await
        {
            return Ok(Self { url, selection, locale: Locale::default(), connection, watchdog: Watchdog::new(url) });
        }
        if let Some(path) = url.sqlite_path()?.filter(|path| !path.exists()) {
            return Err(Error::refused(format!("there is no SQLite database at {}", path.display()))
                .with_help("check the path; a relative one starts at the job file's folder")
                .with_setting("url"));
        }
        let connection = url.connect(SqliteAccess::Read).await?;
        Ok(Self { url, selection, locale: Locale::default(), connection, watchdog: Watchdog::new(url) })
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.url.dialect()
    }

    /// Takes the time zone and the order of dates that the database's other clients have.
    pub(crate) async fn adopt_locale(&mut self) -> Result<()> {
        if let Connection::Postgres(connection) = &mut self.connection {
            let locale = self.watchdog.promptly(Locale::of(self.url, connection)).await?;
            self.locale = locale.map_err(|cause| self.selection.failed(cause))?;
        }
        Ok(())
    }

    /// Begins a snapshot.
    pub(crate) async fn begin(&mut self) -> Result<()> {
        let begin = match self.dialect() {
            Dialect::Sqlite => "BEGIN",
            Dialect::Postgres => &format!("{}; {}", postgres::BEGIN, self.locale.statements()),
            Dialect::MySql => mysql::BEGIN,
        };
        self.execute(begin).await?;
        self.watchdog.identify(&mut self.connection).await
    }

    /// Begins in the snapshot that another PostgreSQL session has exported.
    pub(crate) async fn import(&mut self, snapshot: &str) -> Result<()> {
        let (begin, settings) = postgres::BEGIN.split_once(';').unwrap_or_default();
        let snapshot = text_literal(snapshot, Dialect::Postgres);
        self.execute(&format!(
            "{begin}; SET TRANSACTION SNAPSHOT {snapshot}; {settings}; {}",
            self.locale.statements()
        ))
        .await?;
        self.watchdog.identify(&mut self.connection).await
    }

    /// Ends the snapshot, so that another can begin.
    pub(crate) async fn end(&mut self) -> Result<()> {
        self.watchdog.forget();
        self.execute("ROLLBACK").await
    }

    pub(crate) async fn execute(&mut self, statement: &str) -> Result<()> {
        let done = self.watchdog.promptly(execute(&mut self.connection, statement)).await?;
        done.map_err(|cause| self.selection.failed(cause))
    }

    /// Finds the columns. One whose type only its values show keeps its `known` type.
    pub(crate) async fn describe(&mut self, known: &[Column]) -> Result<Vec<Column>> {
        match &mut self.connection {
            Connection::Sqlite(connection) => sqlite::describe(connection, self.selection, known).await,
            Connection::Postgres(connection) => postgres::describe(connection, &self.watchdog, self.selection).await,
            Connection::MySql(connection) => mysql::describe(connection, &self.watchdog, self.selection).await,
        }
    }

    pub(crate) async fn scan(&mut self, sql: &str, out: &mut impl Receiver) -> Result<()> {
        match &mut self.connection {
            Connection::Sqlite(connection) => sqlite::scan(connection, self.selection, sql, out).await,
            Connection::Postgres(connection) => {
                postgres::scan(connection, &self.watchdog, self.selection, sql, out).await
            }
            Connection::MySql(connection) => mysql::scan(connection, &self.watchdog, self.selection, sql, out).await,
        }
    }

    /// As [`Session::scan`], for many rows of the selection, which has these columns.
    pub(crate) async fn scan_in_bulk(&mut self, sql: &str, columns: &[Column], out: &mut impl Receiver) -> Result<()> {
        if let Connection::Postgres(connection) = &mut self.connection
            && binary_copy::scan(connection, &self.watchdog, (self.selection, columns), sql, out).await?
        {
            return Ok(());
        }
        self.scan(sql, out).await
    }

    pub(crate) async fn for_each(
        &mut self,
        sql: &str,
        visit: impl FnMut(&[Cell<'_>]) -> Result<()> + Send,
    ) -> Result<()> {
        self.scan(sql, &mut Each(visit)).await
    }

    /// One column of a short result, as text.
    pub(crate) async fn texts(&mut self, sql: &str, column: usize) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        self.for_each(sql, |cells| {
            texts.extend(cells.get(column).map(Cell::to_string));
            Ok(())
        })
        .await?;
        Ok(texts)
    }

    /// The first columns of a short result, as text.
    pub(crate) async fn rows<const WIDTH: usize>(&mut self, sql: &str) -> Result<Vec<[String; WIDTH]>> {
        let mut rows = Vec::new();
        self.for_each(sql, |cells| {
            rows.push(std::array::from_fn(|index| cells.get(index).map(Cell::to_string).unwrap_or_default()));
            Ok(())
        })
        .await?;
        Ok(rows)
    }

    /// The kind of column that a PostgreSQL type gives.
    pub(crate) async fn kind_of(&mut self, declared: Declared) -> Result<Kind> {
        let Connection::Postgres(connection) = &mut self.connection else { return Ok(Kind::Text) };
        self.watchdog
            .watch(postgres::resolve(connection, declared))
            .await?
            .map_err(|cause| self.selection.failed(cause))
    }

    pub(crate) async fn for_each_message(
        &mut self,
        sql: &str,
        visit: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<()> {
        let Connection::Postgres(connection) = &mut self.connection else { return Ok(()) };
        postgres::scan_bytes(connection, &self.watchdog, sql, visit).await
    }

    /// The one JSON value that a query gives.
    pub(crate) async fn json<T: DeserializeOwned>(&mut self, sql: &str) -> Result<T> {
        serde_json::from_str(&self.texts(sql, 0).await?.concat())
            .map_err(|cause| Error::data("cannot read the server's catalog").because(cause))
    }

    /// Runs PostgreSQL statements in a transaction of their own.
    pub(crate) async fn commit(&mut self, statements: &str) -> Result<()> {
        let begin = "BEGIN READ WRITE; SELECT set_config('lock_timeout', '30s', true) WHERE current_setting('lock_timeout') = '0'";
        let done = self.for_each(&format!("{begin}; {statements}; COMMIT"), |_| Ok(())).await;
        if done.is_err() {
            let _ = self.execute("ROLLBACK").await;
        }
        done
    }

    pub(crate) fn suspend(self) -> OpenTransaction {
        OpenTransaction { connection: self.connection, watchdog: self.watchdog }
    }

    /// Ends the snapshot.
    pub(crate) async fn finish(self, keep_in: Option<&IdleConnections>) {
        self.suspend().end(keep_in).await;
    }
}

async fn execute(connection: &mut Connection, statement: &str) -> sqlx::Result<()> {
    let statement = AssertSqlSafe(statement);
    match connection {
        Connection::Sqlite(connection) => raw_sql(statement).execute(connection).await.map(drop),
        Connection::Postgres(connection) => raw_sql(statement).execute(connection).await.map(drop),
        Connection::MySql(connection) => raw_sql(statement).execute(connection).await.map(drop),
    }
}

/// Whether the connection is worth keeping, and has run the statement.
async fn is_left_idle(connection: &mut Connection, statement: &str) -> bool {
    // Opening a SQLite file costs little, and notices that it was replaced.
    !matches!(connection, Connection::Sqlite(_))
        && tokio::time::timeout(ANSWER_LIMIT, execute(connection, statement)).await.is_ok_and(|done| done.is_ok())
}
