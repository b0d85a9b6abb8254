//! The source itself: its settings, and the way to each database.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use fanfold::runtime::Collector;
use fanfold::source::{Discovery, Lag, Purpose, Replayed, RunScope, Since, Source, Split};
use fanfold::{Error, Result};
use fanfold_database::{DatabaseUrl, Dialect, TableName};

use crate::batch::Batcher;
use crate::column::schema_of;
use crate::cursor::{Cursor, CursorRange, Lookback, Position};
use crate::log::{Log, LoggedTable};
use crate::origin::Origin;
use crate::scan::Scan;
use crate::selection::{Selection, Subject};
use crate::session::{IdleConnections, Session};
use crate::snapshot::{Access, Reading, SharedSnapshot};
use crate::tables;
use crate::tables::{Patterns, pages_of, source_table};

/// Streams a table, a query's result or many tables from one read-only snapshot of a database, which the run's other
/// sources of that database share.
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
    exclude: Vec<String>,
    changes: Changes,
    log: Log,
    idle: IdleConnections,
}

/// How a source of [tables](SqlSource::tables) learns what has changed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Changes {
    /// Every run reads every row.
    #[default]
    Snapshot,
    /// After a first snapshot, from PostgreSQL's logical log. The job is then incremental.
    Log,
}

/// A source's part in its run's snapshot.
struct Enlisted {
    snapshot: Arc<SharedSnapshot>,
    /// Its cursor's range, if the transactions that a shared snapshot lacks have been noted.
    noted: Arc<OnceLock<CursorRange>>,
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

    /// Reads every table that matches a pattern, such as `public.*`, in which `*` stands for any text. Each is the port of
    /// its name, and an [output](fanfold::Output::input) may stand for all of them.
    pub fn tables(url: impl Into<String>, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(url.into(), Subject::Tables(patterns.into_iter().map(Into::into).collect()))
    }

    /// Leaves out the [tables](Self::tables) that match one of these patterns.
    pub fn exclude(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { exclude: patterns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets how it learns what has changed in its [tables](Self::tables).
    pub fn changes(self, changes: Changes) -> Self {
        Self { changes, ..self }
    }

    /// Names the publication through which the [log](Changes::Log) is read; by default, `fanfold_JOB_SOURCE`.
    pub fn publication(mut self, name: impl Into<String>) -> Self {
        self.log.publication = Some(name.into());
        self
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

    pub(crate) fn new(url: String, subject: Subject) -> Self {
        let (folder, cursor, exclude, changes, log, idle) = Default::default();
        Self { url, subject, folder, cursor, exclude, changes, log, idle }
    }

    fn url(&self) -> Result<DatabaseUrl> {
        DatabaseUrl::parse(&self.url, self.folder.as_deref())
    }

    fn settings(&self) -> Result<(DatabaseUrl, Selection)> {
        let url = self.url();
        let selection = Selection::new(&self.subject, url.as_ref().map_or(Dialect::Sqlite, DatabaseUrl::dialect));
        Error::all(
            url.as_ref()
                .err()
                .into_iter()
                .chain(selection.as_ref().err())
                .cloned()
                .chain(self.cursor.check().err())
                .chain(self.mistakes(url.as_ref().ok())),
        )?;
        Ok((url?, selection?))
    }

    fn mistakes(&self, url: Option<&DatabaseUrl>) -> Vec<Error> {
        let (has_tables, is_logged) = (matches!(self.subject, Subject::Tables(_)), self.reads_log());
        let is_postgres = url.is_none_or(|url| url.dialect() == Dialect::Postgres);
        let mistakes = [
            (!has_tables && !self.exclude.is_empty(), "exclude", "`exclude` needs `tables`", "remove it"),
            (
                !has_tables && is_logged,
                "changes",
                "`changes` needs `tables`",
                "name the table there, as in `tables = [\"orders\"]`",
            ),
            (
                has_tables && self.cursor.column.is_some(),
                "cursor",
                "a `cursor` follows one table",
                "use `changes`, or a source for each",
            ),
            (
                is_logged && !is_postgres,
                "changes",
                "only PostgreSQL's log can be read",
                "remove it, and every run compares all rows",
            ),
            (
                !is_logged && self.log.publication.is_some(),
                "publication",
                "`publication` needs `changes = \"log\"`",
                "remove it",
            ),
        ];
        let mistakes = mistakes.into_iter().filter(|(is_wrong, ..)| *is_wrong);
        let mistakes =
            mistakes.map(|(_, setting, message, help)| Error::invalid(message).with_help(help).with_setting(setting));
        mistakes.chain(url.and_then(|url| self.patterns(url).err())).collect()
    }

    fn patterns(&self, url: &DatabaseUrl) -> Result<Option<Patterns>> {
        let Subject::Tables(included) = &self.subject else { return Ok(None) };
        Patterns::new(included, &self.exclude, url.dialect()).map(Some)
    }

    async fn discover_one(
        &self,
        mut session: Session<'_>,
        committed: Option<Position>,
        since: &Since,
    ) -> Result<Discovery> {
        let columns = session.describe(committed.as_ref().map_or(&[], Position::columns)).await?;
        let mut discovery = Discovery::new(schema_of(&columns));
        let mut scan = Scan::new(Origin::of(&mut session).await?, columns, session.locale.clone());
        // Only a full run can have a mirror, and an epoch spares the catalog.
        if since.reader().purpose == Purpose::Describe {
            discovery = source_table(&mut session).await?.into_iter().fold(discovery, Discovery::with_table);
        }
        if let Some(position) = self.cursor.resume(&mut session, &scan.origin, &scan.columns, committed).await? {
            let survey = CursorRange::plan(&mut session, position, self.cursor.lookback, since.limit()).await?;
            discovery = discovery.resuming(survey.has_new_rows).with_backlog(survey.backlog);
            scan.stretch = Some(survey.stretch);
        } else if let Some(table) = session.selection.table.clone().filter(|_| session.dialect() == Dialect::Postgres) {
            scan.pages = pages_of(&mut session, &[table]).await?.pop().unwrap_or(0);
        }
        session.finish(since.is_following().then_some(&self.idle)).await;
        discovery.with_details(&scan)
    }

    /// Notes the open transactions, which must come before a snapshot that is shared.
    async fn note(self, scan: Scan, noted: Arc<OnceLock<CursorRange>>) -> Result<()> {
        let ((url, selection), Some(mut stretch)) = (self.settings()?, scan.stretch) else { return Ok(()) };
        let mut session = Session::open(&url, &selection, &self.idle).await?;
        session.locale = scan.locale;
        stretch.note_open_transactions(&mut session).await?;
        session.finish(stretch.is_bounded().then_some(&self.idle)).await;
        noted.get_or_init(|| stretch);
        Ok(())
    }
}

#[async_trait]
impl Source for SqlSource {
    fn is_remote(&self) -> bool {
        !self.url().is_ok_and(|url| url.dialect() == Dialect::Sqlite)
    }

    fn reads_log(&self) -> bool {
        self.changes == Changes::Log
    }

    fn check_settings(&self) -> Result<()> {
        self.settings().map(drop)
    }

    fn would_read(&self, location: &str) -> bool {
        let is_matched = || {
            let url = self.url().ok()?;
            let address = url.sqlite_path().ok()?.map_or(url.clone(), DatabaseUrl::sqlite).to_string();
            let table =
                TableName::parse(location.strip_prefix(&address)?.strip_prefix(" table ")?, url.dialect()).ok()?;
            let default_schema =
                if url.dialect() == Dialect::Postgres { "public" } else { address.rsplit('/').next()? };
            Some(self.patterns(&url).ok()??.has(&table, default_schema))
        };
        matches!(self.subject, Subject::Tables(_)) && is_matched() == Some(true)
    }

    async fn discover(&self) -> Result<Discovery> {
        let ((url, selection), discovery) = (self.settings()?, self.discover_since(&Since::start()).await?);
        if matches!(self.subject, Subject::Tables(_)) {
            return Ok(discovery);
        }
        let scan: Scan = discovery.details()?;
        discovery
            .identified_by(&format!("{url}\n{}", selection.sql))
            .with_details(&Scan { stretch: scan.stretch.map(CursorRange::whole), ..scan })
    }

    async fn discover_since(&self, since: &Since) -> Result<Discovery> {
        let (url, selection) = self.settings()?;
        let patterns = self.patterns(&url)?;
        if let Some(patterns) = patterns.as_ref().filter(|_| self.reads_log()) {
            return Box::pin(self.log.discover(&url, patterns, since, &self.idle)).await;
        }
        let committed: Option<Position> = if self.cursor.column.is_some() { since.memory()? } else { None };
        let mut session = Session::open(&url, &selection, &self.idle).await?;
        match &committed {
            Some(position) => session.locale = position.locale.clone(),
            None => session.adopt_locale().await?,
        }
        session.begin().await?;
        let discovery = match patterns {
            Some(patterns) => Box::pin(tables::discover(session, &patterns)).await?,
            None => Box::pin(self.discover_one(session, committed, since)).await?,
        };
        Ok(url.sqlite_path()?.as_deref().into_iter().fold(discovery, Discovery::stored_in))
    }

    async fn enlist(&self, discovery: Discovery, scope: &mut RunScope) -> Result<Discovery> {
        if let Some(logged) = discovery.local::<LoggedTable>() {
            logged.snapshot.enlist(scope);
            return Ok(discovery);
        }
        let (url, scan) = (self.url()?, discovery.details::<Scan>()?);
        let database = match url.sqlite_path()? {
            Some(path) => path.display().to_string(),
            // Its readers share a connection, and so a user.
            None if url.dialect() == Dialect::MySql => self.url.clone(),
            None => url.to_string(),
        };
        let following = scan.stretch.as_ref().is_some_and(CursorRange::is_bounded).then_some(&self.idle);
        let enlisted = Enlisted { snapshot: SharedSnapshot::join(scope, database, following), noted: Arc::default() };
        if scan.stretch.is_some() {
            enlisted.snapshot.prepare_with(Box::pin(self.clone().note(scan, enlisted.noted.clone())));
        }
        Ok(discovery.with_local(Arc::new(enlisted)))
    }

    async fn splits(&self, discovery: &Discovery, parallelism: usize) -> Result<Vec<Split>> {
        if let Some(logged) = discovery.local::<LoggedTable>() {
            return logged.splits(&self.url()?, parallelism).await;
        }
        let mut scans = vec![discovery.details::<Scan>()?];
        if let Some(enlisted) = discovery.local::<Enlisted>() {
            let Enlisted { snapshot, noted } = &*enlisted;
            scans = scans.remove(0).split(&self.url()?, snapshot, parallelism, snapshot.has_several_readers()).await?;
            scans.iter_mut().zip(noted.get()).for_each(|(scan, stretch)| scan.stretch = Some(stretch.clone()));
        }
        scans.iter().map(|scan| Split::new(scan, 0)).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        let url = self.url()?;
        if let Some(logged) = out.local::<LoggedTable>() {
            return Box::pin(logged.read(&url, split, out)).await;
        }
        let (mut scan, enlisted) = (split.decode::<Scan>()?, out.local::<Enlisted>());
        let selection = match scan.selection(url.dialect()) {
            Some(_) if !out.is_read("") => return Ok(()),
            Some(selection) => selection,
            None => self.settings()?.1,
        };
        let (label, mut stretch) = (selection.label(), scan.stretch.take());
        let mut reading =
            Reading::open((&url, &selection), &scan.locale, &scan.access, enlisted.as_ref().map(|own| &*own.snapshot))
                .await?;
        let session = &mut reading.session;
        if scan.access == Access::Own {
            if let Some(stretch) = &mut stretch {
                stretch.note_open_transactions(session).await?;
            }
            session.begin().await?;
        }
        scan.check(session).await?;
        let rows_before = stretch.as_ref().map_or(scan.rows_before(), CursorRange::rows_before);
        let mut batcher = Batcher::new(&scan.columns, &label, out).after(rows_before);
        match stretch {
            None => scan.read(session, &mut batcher).await?,
            // Rows may change after planning, so only this snapshot can say which were read.
            Some(stretch) => {
                stretch.read(session, &mut batcher).await?.iter().try_for_each(|position| out.remember(position))?
            }
        }
        reading.finish().await?;
        batcher.flush().await
    }

    async fn acknowledge(&self, discovery: &Discovery) -> Result<()> {
        if self.reads_log() { self.log.acknowledge(&self.url()?, discovery, &self.idle).await } else { Ok(()) }
    }

    async fn lag(&self, since: &Since) -> Result<Option<Lag>> {
        if self.reads_log() { self.log.lag(&self.settings()?.0, since).await } else { Ok(None) }
    }

    async fn replay(&self, records: Replayed, out: &Collector) -> Result<()> {
        if matches!(self.subject, Subject::Tables(_)) {
            return Err(Error::invalid("the rows that a source of `tables` rejects cannot be replayed")
                .with_help("fix them in their table, and the next run reads them"));
        }
        records.send_as_json(out).await
    }
}

impl fmt::Debug for SqlSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlSource").field("url", &self.url().ok()).field("subject", &self.subject).finish()
    }
}
