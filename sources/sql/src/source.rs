//! The source itself: its settings, and the way to each database.

use std::fmt;
use std::path::PathBuf;

use async_trait::async_trait;
use fanfold::runtime::Collector;
use fanfold::source::{Discovery, Since, Source, Split};
use fanfold::{Error, Result};
use fanfold_database::{DatabaseUrl, Dialect, Locale};
use serde::{Deserialize, Serialize};

use crate::batch::Batcher;
use crate::column::{Column, columns_changed, schema_of};
use crate::cursor::{Cursor, CursorRange, Lookback, Position};
use crate::origin::Origin;
use crate::selection::{Selection, Subject};
use crate::session::{Session, WarmConnection};

/// Streams a table or a query's result from one read-only snapshot of a database.
///
/// A row with a value that its Arrow column cannot hold goes to the port `rejected`, with the row's number as its
/// line. Nothing is rounded.
///
/// ```
/// let changed = fanfold_source_sql::SqlSource::table("postgres://reader@localhost/shop", "sales.orders")
///     .cursor("updated_at");
/// ```
#[derive(Clone)]
#[must_use]
pub struct SqlSource {
    url: String,
    subject: Subject,
    folder: Option<PathBuf>,
    cursor: Cursor,
    warm: WarmConnection,
}

/// The one split. Separate connections would not share a snapshot.
#[derive(Serialize, Deserialize)]
struct Scan {
    /// A task on another machine may have another value of a variable in the URL or the query.
    origin: Origin,
    columns: Vec<Column>,
    locale: Locale,
    /// `None` reads every row, in no particular order.
    stretch: Option<CursorRange>,
}

impl SqlSource {
    /// Reads a whole table or view, named `table` or `schema.table`, at a `sqlite:`, `postgres:` or `mysql:` URL.
    pub fn table(url: impl Into<String>, table: impl Into<String>) -> Self {
        Self::new(url.into(), Subject::Table(table.into()))
    }

    /// Reads the result of one SELECT, in the database's own dialect.
    pub fn query(url: impl Into<String>, sql: impl Into<String>) -> Self {
        Self::new(url.into(), Subject::Query(sql.into()))
    }

    /// Starts a relative SQLite path at this folder, rather than at the current one.
    pub fn relative_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Reads in the order of a column that never falls for new or changed rows, such as an id or `updated_at`, so
    /// that an incremental run can go on where the last commit stopped.
    pub fn cursor(mut self, column: impl Into<String>) -> Self {
        self.cursor.column = Some(column.into());
        self
    }

    /// Also looks this far behind the highest cursor value read, for rows that are backdated or changed. Rows that
    /// were read already are passed over. A transaction that commits late needs no lookback.
    pub fn lookback(mut self, lookback: impl Into<Lookback>) -> Self {
        self.cursor.lookback = Some(lookback.into());
        self
    }

    /// Names the columns that, with the cursor, tell a row from one that was read already. A change to any other
    /// column then does not make it a new row.
    ///
    /// By default all columns count, unless the cursor is the table's primary key.
    pub fn key(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.cursor.key = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    fn new(url: String, subject: Subject) -> Self {
        Self { url, subject, folder: None, cursor: Cursor::default(), warm: WarmConnection::default() }
    }

    fn url(&self) -> Result<DatabaseUrl> {
        DatabaseUrl::parse(&self.url, self.folder.as_deref())
    }

    fn settings(&self) -> Result<(DatabaseUrl, Selection)> {
        let url = self.url();
        let selection = Selection::new(&self.subject, url.as_ref().map_or(Dialect::Sqlite, DatabaseUrl::dialect));
        Error::all(
            url.as_ref().err().into_iter().chain(selection.as_ref().err()).cloned().chain(self.cursor.check().err()),
        )?;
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
        let discovery = self.discover_since(&Since::start()).await?.identified_by(&format!("{url}\n{}", selection.sql));
        let scan: Scan = discovery.details()?;
        discovery.with_details(&Scan { stretch: scan.stretch.map(CursorRange::whole), ..scan })
    }

    async fn discover_since(&self, since: &Since) -> Result<Discovery> {
        let (url, selection) = self.settings()?;
        let committed: Option<Position> = if self.cursor.column.is_some() { since.memory()? } else { None };
        let mut session = Session::open(&url, &selection, &self.warm).await?;
        match &committed {
            Some(position) => session.locale = position.locale.clone(),
            None => session.adopt_locale().await?,
        }
        session.begin().await?;
        let columns = session.describe(committed.as_ref().map_or(&[], Position::columns)).await?;
        let (origin, mut discovery) = (Origin::of(&mut session).await?, Discovery::new(schema_of(&columns)));
        let mut stretch = None;
        if let Some(position) = self.cursor.resume(&mut session, &origin, &columns, committed).await? {
            let survey = CursorRange::plan(&mut session, position, self.cursor.lookback, since.limit()).await?;
            discovery = discovery.resuming(survey.has_new_rows).with_backlog(survey.backlog);
            stretch = Some(survey.stretch);
        }
        let locale = session.locale.clone();
        session.finish(since.is_following().then_some(&self.warm)).await;
        let discovery = discovery.with_details(&Scan { origin, columns, locale, stretch })?;
        Ok(url.sqlite_path()?.as_deref().into_iter().fold(discovery, Discovery::stored_in))
    }

    async fn splits(&self, discovery: &Discovery, _: usize) -> Result<Vec<Split>> {
        Ok(vec![Split::new(&discovery.details::<Scan>()?, 0)?])
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        let (url, selection) = self.settings()?;
        let (mut scan, label) = (split.decode::<Scan>()?, selection.label());
        let mut batcher = Batcher::new(&scan.columns, &label, out);
        let mut session = Session::open(&url, &selection, &self.warm).await?;
        session.locale = scan.locale;
        if let Some(stretch) = &mut scan.stretch {
            stretch.note_open_transactions(&mut session).await?;
        }
        session.begin().await?;
        if Origin::of(&mut session).await? != scan.origin {
            return Err(Error::refused("a task reaches another database, or has another query, than the driver")
                .with_help("give the executors the same values of the job's variables"));
        }
        if session.describe(&scan.columns).await? != scan.columns {
            return Err(columns_changed());
        }
        let is_following = scan.stretch.as_ref().is_some_and(CursorRange::is_bounded);
        match scan.stretch {
            None => session.scan(selection.statement(), &mut batcher).await?,
            Some(stretch) => {
                batcher = batcher.after(stretch.rows_before());
                // Rows may change after planning, so only this snapshot can say which were read.
                if let Some(position) = stretch.read(&mut session, &mut batcher).await? {
                    out.remember(&position)?;
                }
            }
        }
        session.finish(is_following.then_some(&self.warm)).await;
        batcher.flush().await
    }
}

impl fmt::Debug for SqlSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlSource").field("url", &self.url().ok()).field("subject", &self.subject).finish()
    }
}
