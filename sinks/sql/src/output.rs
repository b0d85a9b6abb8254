//! The settings of a `sql` output.

use std::fmt;
use std::path::PathBuf;

use async_trait::async_trait;
use fanfold::Result;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::output::{
    Destination, Judge, JudgeContext, Mode, NewColumns, OutputCommitter, OutputFormat, Published, RecordWriter, SinkId,
    TaskContext,
};
use fanfold_database::{DatabaseUrl, Dialect};

use crate::committer::SqlCommitter;
use crate::judge::SqlJudge;
use crate::read_back::SqlReadBack;
use crate::warm::WarmSession;
use crate::writer::SqlWriter;
use crate::{inspect, published, settings};
use fanfold::output::ReadBack;
use std::sync::Arc;

/// A table in SQLite, PostgreSQL, MySQL or MariaDB.
///
/// The rows' columns are matched to the table's by name, and a missing table is created. A value that its column
/// would round, cut or shift fails the run. A job's outputs to one database are loaded in one transaction.
#[derive(Clone)]
pub struct SqlOutput {
    url: String,
    folder: Option<PathBuf>,
    pub(crate) table: String,
    pub(crate) mode: Mode,
    pub(crate) key: Vec<String>,
    pub(crate) partition_by: Vec<String>,
    pub(crate) latest_by: Vec<String>,
    pub(crate) deleted_if: Option<String>,
    pub(crate) new_columns: NewColumns,
    pub(crate) warm: WarmSession,
}

impl SqlOutput {
    /// Appends to `table`, which may be `schema.table`, at a `sqlite:`, `postgres:` or `mysql:` URL.
    pub fn new(url: impl Into<String>, table: impl Into<String>) -> Self {
        let (url, table) = (url.into(), table.into());
        let warm = WarmSession::of(&url);
        Self {
            url,
            folder: None,
            table,
            mode: Mode::Append,
            key: Vec::new(),
            partition_by: Vec::new(),
            latest_by: Vec::new(),
            deleted_if: None,
            new_columns: NewColumns::Fail,
            warm,
        }
    }

    /// Sets how the run's rows combine with those in the table.
    #[must_use]
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Names the columns by which [`Mode::Upsert`] finds a row. In any mode they are a new table's primary key.
    #[must_use]
    pub fn key(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.key = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Names the columns whose values make a partition, for [`Mode::ReplacePartitions`].
    #[must_use]
    pub fn partition_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.partition_by = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Names the columns that order a key's versions, for [`Mode::Upsert`]. An older row then never takes the place of a
    /// newer one, in its own run or a later one. Of equal ones, the later loaded wins.
    #[must_use]
    pub fn latest_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.latest_by = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Names a boolean column, for [`Mode::Upsert`]. It is not stored, and a row in which it is true deletes its key.
    #[must_use]
    pub fn deleted_if(mut self, column: impl Into<String>) -> Self {
        self.deleted_if = Some(column.into());
        self
    }

    /// Says whether the table gains the columns that it lacks, and wider types of number.
    #[must_use]
    pub fn new_columns(mut self, choice: NewColumns) -> Self {
        self.new_columns = choice;
        self
    }

    /// Sets the folder at which a relative SQLite path starts; by default, the current one.
    #[must_use]
    pub fn relative_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    pub(crate) fn url(&self) -> Result<DatabaseUrl> {
        DatabaseUrl::parse(&self.url, self.folder.as_deref())
    }
}

#[async_trait]
impl OutputFormat for SqlOutput {
    fn sink(&self) -> SinkId {
        SinkId::new("sql", 1)
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn partition_columns(&self) -> &[String] {
        &self.partition_by
    }

    fn ignores_order(&self) -> bool {
        !self.latest_by.is_empty()
    }

    fn is_remote(&self) -> bool {
        self.url().is_ok_and(|url| url.dialect() != Dialect::Sqlite)
    }

    fn check_settings(&self, schema: &SchemaRef) -> Result<()> {
        settings::check(self, schema)
    }

    async fn destination(&self, _job: &str, schema: &SchemaRef) -> Result<Destination> {
        inspect::destination(self, schema).await
    }

    async fn holds_rows_of(&self, job: &str, destination: &Destination) -> Result<bool> {
        published::holds_rows_of(self, job, &destination.details()?).await
    }

    async fn published(&self, job: &str, destination: &Destination) -> Result<Option<Published>> {
        published::published(self, job, &destination.details()?).await
    }

    async fn judge(&self, context: &JudgeContext) -> Result<Option<Box<dyn Judge>>> {
        Ok(Some(Box::new(SqlJudge::start(self, context).await?)))
    }

    async fn read_back(
        &self,
        _job: &str,
        destination: &Destination,
        schema: &SchemaRef,
    ) -> Result<Option<Box<dyn ReadBack>>> {
        Ok(Some(Box::new(SqlReadBack::new(self, destination.details()?, schema))))
    }

    fn rewriting(&self, columns: &[String]) -> Option<Arc<dyn OutputFormat>> {
        Some(Arc::new(self.clone().mode(Mode::ReplacePartitions).partition_by(columns)))
    }

    async fn record_writer(&self, task: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        Ok(Box::new(SqlWriter::start(task).await?))
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        Box::new(SqlCommitter::new(self.clone()))
    }
}

impl fmt::Debug for SqlOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlOutput")
            .field("url", &self.url().ok())
            .field("table", &self.table)
            .field("mode", &self.mode)
            .field("key", &self.key)
            .field("partition_by", &self.partition_by)
            .field("latest_by", &self.latest_by)
            .field("deleted_if", &self.deleted_if)
            .field("new_columns", &self.new_columns)
            .finish()
    }
}
