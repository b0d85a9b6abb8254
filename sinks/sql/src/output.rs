//! The settings of a `sql` output.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::output::{
    Destination, Judge, JudgeContext, Mode, NewColumns, OutputCommitter, OutputFormat, Published, ReadBack,
    RecordWriter, SinkId, SourceTable, TaskContext,
};
use fanfold::{Error, Result};
use fanfold_database::{DatabaseUrl, Dialect, TableName};

use crate::committer::SqlCommitter;
use crate::judge::SqlJudge;
use crate::read_back::SqlReadBack;
use crate::warm::WarmSession;
use crate::writer::SqlWriter;
use crate::{inspect, published, settings};

const PLACEHOLDER: &str = "{table}";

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
    pub(crate) new_columns: Option<NewColumns>,
    /// For a mirror.
    pub(crate) source: Option<SourceTable>,
    /// Whether it is one of many, which are inspected through one connection.
    pub(crate) is_per_table: bool,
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
            new_columns: None,
            source: None,
            is_per_table: false,
            warm,
        }
    }

    /// Sets how the run's rows combine with those in the table.
    #[must_use]
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Names the columns by which [`Mode::Upsert`] and [`Mode::Mirror`] find a row. In any mode they are a new table's
    /// primary key. A mirror of a table takes that table's by default.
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

    /// Says whether the table gains the columns that it lacks, and wider types of number. By default only a mirror
    /// does, or an output that is fed by a log of changes.
    #[must_use]
    pub fn new_columns(mut self, choice: NewColumns) -> Self {
        self.new_columns = Some(choice);
        self
    }

    /// Sets the folder at which a relative SQLite path starts; by default, the current one.
    #[must_use]
    pub fn relative_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    pub(crate) fn adds_columns(&self) -> bool {
        self.new_columns.map_or(self.mode == Mode::Mirror, |choice| choice == NewColumns::Add)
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

    fn for_table(&self, name: &str) -> Result<Arc<dyn OutputFormat>> {
        if !self.table.contains(PLACEHOLDER) {
            return Err(Error::invalid("it stands for one output for each table, so its `table` needs `{table}`")
                .with_help("write `table = \"{table}\"`, or a name such as \"copy.{table}\"")
                .with_setting("table"));
        }
        let TableName { schema, name: own } = TableName::parse(&self.table, self.url()?.dialect())?;
        let table = TableName {
            schema: schema.map(|schema| schema.replace(PLACEHOLDER, name)),
            name: own.replace(PLACEHOLDER, name),
        };
        Ok(Arc::new(Self { table: table.to_string(), is_per_table: true, ..self.clone() }))
    }

    fn fed_by(&self, table: &SourceTable) -> Option<Arc<dyn OutputFormat>> {
        let mut output = self.clone();
        output.new_columns = self.new_columns.or(table.is_logged().then_some(NewColumns::Add));
        if self.mode == Mode::Mirror {
            if self.key.is_empty() {
                output.key = table.key().to_vec();
            }
            output.deleted_if = output.deleted_if.or(table.is_partial().then(|| SourceTable::DELETED.to_owned()));
            output.source = Some(table.clone());
        }
        Some(Arc::new(output))
    }

    fn check_settings(&self, schema: &SchemaRef) -> Result<()> {
        settings::check(self, schema)
    }

    async fn destination(&self, job: &str, schema: &SchemaRef) -> Result<Destination> {
        inspect::destination(self, job, schema).await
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
