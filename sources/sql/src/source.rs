//! The source itself: its settings, and the way to each database.

use std::fmt;
use std::path::PathBuf;

use async_trait::async_trait;
use fanfold::runtime::Collector;
use fanfold::source::{Discovery, Source, Split};
use fanfold::{Error, Result};
use fanfold_database::{Connection, DatabaseUrl, Dialect, SqliteAccess};
use serde::{Deserialize, Serialize};
use sqlx::Connection as _;

use crate::batch::Batcher;
use crate::column::{Column, schema_of};
use crate::selection::{Selection, Subject};
use crate::{mysql, postgres, sqlite};

/// Streams a table or a query's result from one read-only snapshot of a database.
///
/// A row with a value that its Arrow column cannot hold goes to the port `rejected`, with the row's number as its
/// line. Nothing is rounded.
#[derive(Clone)]
#[must_use]
pub struct SqlSource {
    url: String,
    subject: Subject,
    folder: Option<PathBuf>,
}

/// The one split. Separate connections would not share a snapshot.
#[derive(Serialize, Deserialize)]
struct Scan {
    columns: Vec<Column>,
}

impl SqlSource {
    /// Reads a whole table or view, named `table` or `schema.table`, at a `sqlite:`, `postgres:` or `mysql:` URL.
    pub fn table(url: impl Into<String>, table: impl Into<String>) -> Self {
        Self { url: url.into(), subject: Subject::Table(table.into()), folder: None }
    }

    /// Reads the result of one SELECT, in the database's own dialect.
    pub fn query(url: impl Into<String>, sql: impl Into<String>) -> Self {
        Self { url: url.into(), subject: Subject::Query(sql.into()), folder: None }
    }

    /// Starts a relative SQLite path at this folder, rather than at the current one.
    pub fn relative_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    fn url(&self) -> Result<DatabaseUrl> {
        DatabaseUrl::parse(&self.url, self.folder.as_deref())
    }

    fn settings(&self) -> Result<(DatabaseUrl, Selection)> {
        let url = self.url();
        let selection = Selection::new(&self.subject, url.as_ref().map_or(Dialect::Sqlite, DatabaseUrl::dialect));
        Error::all(url.as_ref().err().into_iter().chain(selection.as_ref().err()).cloned())?;
        Ok((url?, selection?))
    }
}

#[async_trait]
impl Source for SqlSource {
    fn is_remote(&self) -> bool {
        !self.url().is_ok_and(|url| url.dialect() == Dialect::Sqlite)
    }

    fn check_settings(&self) -> Result<()> {
        self.settings().map(drop)
    }

    async fn discover(&self) -> Result<Discovery> {
        let (url, selection) = self.settings()?;
        let mut connection = connect(&url).await?;
        let columns = match &mut connection {
            Connection::Sqlite(connection) => sqlite::describe(connection, &selection).await?,
            Connection::Postgres(connection) => postgres::describe(connection, &selection).await?,
            Connection::MySql(connection) => mysql::describe(connection, &selection).await?,
        };
        close(connection).await;
        let discovery = Discovery::new(schema_of(&columns)).with_details(&Scan { columns })?;
        Ok(url.sqlite_path()?.as_deref().into_iter().fold(discovery, Discovery::stored_in))
    }

    async fn splits(&self, discovery: &Discovery, _: usize) -> Result<Vec<Split>> {
        Ok(vec![Split::new(&discovery.details::<Scan>()?, 0)?])
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        let (url, selection) = self.settings()?;
        let (scan, label) = (split.decode::<Scan>()?, selection.label());
        let mut batcher = Batcher::new(&scan.columns, &label, out);
        let mut connection = connect(&url).await?;
        match &mut connection {
            Connection::Sqlite(connection) => sqlite::read(connection, &selection, &mut batcher).await?,
            Connection::Postgres(connection) => postgres::read(connection, &selection, &mut batcher).await?,
            Connection::MySql(connection) => mysql::read(connection, &selection, &mut batcher).await?,
        }
        close(connection).await;
        batcher.flush().await
    }
}

impl fmt::Debug for SqlSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlSource").field("url", &self.url().ok()).field("subject", &self.subject).finish()
    }
}

async fn connect(url: &DatabaseUrl) -> Result<Connection> {
    if let Some(path) = url.sqlite_path()?.filter(|path| !path.exists()) {
        return Err(Error::refused(format!("there is no SQLite database at {}", path.display()))
            .with_help("check the path; a relative one starts at the job file's folder")
            .with_setting("url"));
    }
    url.connect(SqliteAccess::Read).await
}

/// Ends the snapshot. Every row has arrived by now, so a failure costs nothing.
async fn close(connection: Connection) {
    let _ = match connection {
        Connection::Sqlite(connection) => connection.close().await,
        Connection::Postgres(connection) => connection.close().await,
        Connection::MySql(connection) => connection.close().await,
    };
}
