//! One connection, to any of the databases.

use std::time::Duration;

use fanfold::{Error, Result};
use fanfold_database::{Connection, DatabaseUrl, Dialect, SqliteAccess, database_error};
use futures::TryStreamExt;
use sqlx::{AssertSqlSafe, Connection as _, Executor, Row as _};

use crate::waits::Waits;

const CLOSE_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Session {
    /// Whoever uses a server's connection directly awaits it through `waits`.
    pub(crate) connection: Connection,
    pub(crate) waits: Waits,
    pub(crate) url: DatabaseUrl,
    /// What the statements are for, as errors put it: "cannot load table `orders`".
    doing: String,
}

/// A row of a query whose every column is text. Null reads as empty.
pub(crate) struct Row(Vec<String>);

/// Runs the same code on whichever driver's connection this is.
macro_rules! with_driver {
    ($connection:expr, $driver:ident => $body:expr) => {
        match $connection {
            Connection::Sqlite($driver) => $body,
            Connection::Postgres($driver) => $body,
            Connection::MySql($driver) => $body,
        }
    };
}

impl Session {
    /// Connects. SQLite is opened to write even for a look, since it may have to undo a dead process's transaction.
    pub(crate) async fn open(url: &DatabaseUrl, access: SqliteAccess) -> Result<Self> {
        let connection = url.connect(access).await?;
        Ok(Self { connection, waits: Waits::new(url), url: url.clone(), doing: format!("cannot use {url}") })
    }

    /// Lets the statements of a load take as long as the server is at work on them.
    pub(crate) async fn be_patient(&mut self) -> Result<()> {
        self.waits.be_patient(&mut self.connection).await
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.url.dialect()
    }

    /// Sets how the errors of the following statements begin.
    pub(crate) fn on_failure(&mut self, doing: String) {
        self.doing = doing;
    }

    pub(crate) fn error(&self, cause: sqlx::Error) -> Error {
        database_error(&self.doing, cause)
    }

    /// Runs statements in which every name is quoted and every value escaped.
    pub(crate) async fn execute(&mut self, sql: impl Into<String>) -> Result<()> {
        self.change(sql).await.map(drop)
    }

    /// Runs one such statement, and gives the number of rows that it inserted, updated or deleted.
    pub(crate) async fn change(&mut self, sql: impl Into<String>) -> Result<u64> {
        let sql = AssertSqlSafe(sql.into());
        let result = with_driver!(&mut self.connection, driver => self.waits.on(driver.execute(sql)).await?.map(|done| done.rows_affected()));
        result.map_err(|cause| self.error(cause))
    }

    /// Runs one statement with text parameters: `$1` in PostgreSQL, and `?` elsewhere.
    pub(crate) async fn query(&mut self, sql: impl Into<String>, parameters: &[&str]) -> Result<Vec<Row>> {
        if self.dialect() != Dialect::Postgres || self.waits.is_patient() {
            return self.fetch(sql.into(), parameters).await;
        }
        // Outside a transaction, a pooler could prepare the statement on one server connection and run it on another.
        self.execute("BEGIN").await?;
        let rows = self.fetch(sql.into(), parameters).await;
        let ended = self.execute("COMMIT").await;
        rows.and_then(|rows| ended.map(|()| rows))
    }

    async fn fetch(&mut self, sql: String, parameters: &[&str]) -> Result<Vec<Row>> {
        let sql = AssertSqlSafe(sql);
        let result = with_driver!(&mut self.connection, driver => {
            let query = parameters.iter().fold(sqlx::query(sql).persistent(false), |query, value| query.bind(*value));
            self.waits.on(driver.fetch_all(query)).await?.and_then(|rows| {
                let read = rows.iter().map(|row| {
                    let cells = (0..row.len()).map(|index| row.try_get_unchecked::<Option<Vec<u8>>, _>(index));
                    let text = |cell: Option<Vec<u8>>| String::from_utf8_lossy(&cell.unwrap_or_default()).into_owned();
                    cells.map(|cell| cell.map(text)).collect::<Result<_, _>>().map(Row)
                });
                read.collect()
            })
        });
        result.map_err(|cause| self.error(cause))
    }

    /// Shows `visit` each row of a long result, whose every column is text.
    pub(crate) async fn for_each(
        &mut self,
        sql: impl Into<String>,
        mut visit: impl FnMut(&[Option<&str>]) -> Result<()> + Send,
    ) -> Result<()> {
        let (sql, doing) = (AssertSqlSafe(sql.into()), &self.doing);
        with_driver!(&mut self.connection, driver => {
            let mut rows = driver.fetch(sql);
            while let Some(row) = self.waits.on(rows.try_next()).await?.map_err(|cause| database_error(doing, cause))? {
                let cells = (0..row.len()).map(|index| row.try_get_unchecked::<Option<&str>, _>(index));
                visit(&cells.collect::<Result<Vec<_>, _>>().map_err(|cause| database_error(doing, cause))?)?;
            }
            Ok(())
        })
    }

    /// The first row of a query, or a row of nulls.
    pub(crate) async fn query_one(&mut self, sql: impl Into<String>, parameters: &[&str]) -> Result<Row> {
        Ok(self.query(sql, parameters).await?.into_iter().next().unwrap_or(Row(Vec::new())))
    }

    /// Rolls back what is not committed, so that its locks are free when this returns, and disconnects.
    pub(crate) async fn close(mut self) {
        // A server that does not hear this rolls back when the connection drops.
        if self.waits.is_lost() {
            return;
        }
        let _ = tokio::time::timeout(CLOSE_LIMIT, async {
            if self.dialect() != Dialect::Sqlite {
                let _ = self.execute("ROLLBACK").await;
            }
            with_driver!(self.connection, driver => driver.close().await)
        })
        .await;
    }
}

impl Row {
    pub(crate) fn text(&self, index: usize) -> &str {
        self.0.get(index).map_or("", String::as_str)
    }

    pub(crate) fn number<T: std::str::FromStr>(&self, index: usize) -> Option<T> {
        self.text(index).parse().ok()
    }

    pub(crate) fn is_true(&self, index: usize) -> bool {
        matches!(self.text(index), "true" | "1")
    }

    pub(crate) fn texts(&self) -> &[String] {
        &self.0
    }
}
