//! The output's settings, and what it tells the commit of its table.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use fanfold::arrow::datatypes::{DataType, SchemaRef};
use fanfold::output::{
    CommitMark, Destination, Judge, JudgeContext, Mode, OutputCommitter, OutputFormat, Published, ReadBack,
    RecordWriter, SinkId, SourceTable, TaskContext,
};
use fanfold::{Error, ErrorKind, Result};
use scylla::statement::Consistency as Level;
use tokio::sync::OnceCell;

use crate::address::{Address, is_plain_name};
use crate::committer::CassandraCommitter;
use crate::connection::Connection;
use crate::marks::MARKS;
use crate::read_back::TableReadBack;
use crate::target::{Target, listed};
use crate::writer::{CassandraJudge, CassandraWriter};

const PLACEHOLDER: &str = "{table}";
/// Cassandra's limit before version 5.
const LONGEST_NAME: usize = 48;

/// How many replicas must have a row before it counts as written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are Cassandra's own")]
pub enum Consistency {
    One,
    Two,
    Three,
    #[default]
    Quorum,
    All,
    LocalOne,
    LocalQuorum,
    EachQuorum,
}

impl Consistency {
    pub(crate) fn of_driver(self) -> Level {
        match self {
            Self::One => Level::One,
            Self::Two => Level::Two,
            Self::Three => Level::Three,
            Self::Quorum => Level::Quorum,
            Self::All => Level::All,
            Self::LocalOne => Level::LocalOne,
            Self::LocalQuorum => Level::LocalQuorum,
            Self::EachQuorum => Level::EachQuorum,
        }
    }
}

/// Upserts rows into a table by its primary key, and creates the table if it is missing.
#[derive(Clone)]
#[must_use]
pub struct CassandraOutput {
    url: String,
    folder: PathBuf,
    pub(crate) table: String,
    pub(crate) key: Vec<String>,
    /// That of the table which feeds it, for a new table with no `key`.
    pub(crate) source_key: Vec<String>,
    pub(crate) deleted_if: Option<String>,
    pub(crate) consistency: Consistency,
    /// Kept between calls and epochs. The outputs for a source's tables share it.
    warm: Arc<Mutex<Arc<OnceCell<Arc<Connection>>>>>,
}

impl CassandraOutput {
    /// Writes to a table of the keyspace that a URL such as `cassandra://user:password@host:9042/shop` names.
    pub fn new(url: impl Into<String>, table: impl Into<String>) -> Self {
        let (folder, key, source_key, deleted_if, consistency, warm) = Default::default();
        Self { url: url.into(), folder, table: table.into(), key, source_key, deleted_if, consistency, warm }
    }

    /// Sets the primary key, which an existing table need not be told. Of a new one, the first column is the partition key.
    pub fn key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Names a boolean column, which is not stored, that deletes the row's key.
    pub fn deleted_if(self, column: impl Into<String>) -> Self {
        Self { deleted_if: Some(column.into()), ..self }
    }

    /// Sets the consistency of the rows' writes.
    pub fn consistency(self, consistency: Consistency) -> Self {
        Self { consistency, ..self }
    }

    /// Sets where a relative `ca` in the URL starts.
    pub fn relative_to(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..self }
    }

    pub(crate) async fn connect(&self) -> Result<Arc<Connection>> {
        let warm = self.warm.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let open = || async { Connection::open(Address::parse(&self.url, &self.folder)?).await.map(Arc::new) };
        warm.get_or_try_init(open).await.cloned()
    }

    /// A new session is quicker than the driver's own way back to a node that was down.
    pub(crate) fn dropping_on_outage<T>(&self, result: Result<T>) -> Result<T> {
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Transient) {
            *self.warm.lock().unwrap_or_else(PoisonError::into_inner) = Arc::default();
        }
        result
    }

    async fn inspect(&self, connection: &Connection, schema: &SchemaRef) -> Result<Destination> {
        let keyspace = connection.keyspace().await?;
        let mut table = connection.table(&keyspace, &self.table).await?;
        if table.is_none() && self.table != self.table.to_lowercase() {
            table = connection.table(&keyspace, &self.table.to_lowercase()).await?;
        }
        if table.is_none() && self.table.len() > LONGEST_NAME {
            return Err(Error::refused(format!("a new table's name may have {LONGEST_NAME} characters at most"))
                .with_setting("table"));
        }
        let target = Target::new(self, schema, keyspace, table, connection.mutation_bytes().await)?;
        Destination::new(format!("{}/{}", connection.address, target.table)).with_details(&target)
    }

    fn column_mistakes(&self, schema: &SchemaRef) -> Vec<Error> {
        let named = Vec::from_iter(
            self.key.iter().map(|name| ("key", name)).chain(self.deleted_if.iter().map(|name| ("deleted_if", name))),
        );
        let check = |(place, (setting, name)): (usize, &(&str, &String))| {
            let mistake = match schema.field_with_name(name).map(|field| field.data_type()) {
                _ if named[..place].iter().any(|(_, earlier)| earlier == name) => {
                    Error::invalid(format!("`{setting}` names column `{name}`, which is in `key` already"))
                }
                Err(_) => Error::invalid(format!("`{setting}` names column `{name}`, which the rows lack")).with_help(
                    format!(
                        "their columns are {}",
                        listed(&Vec::from_iter(schema.fields().iter().map(|field| field.name())))
                    ),
                ),
                Ok(given) if *setting == "deleted_if" && *given != DataType::Boolean => Error::invalid(format!(
                    "column `{name}` is not a boolean"
                ))
                .with_help(
                    "declare it `boolean`, or make one in a `sql` transform, as in `status = 'deleted' as is_deleted`",
                ),
                Ok(_) => return None,
            };
            Some(mistake.with_setting(*setting))
        };
        named.iter().enumerate().filter_map(check).collect()
    }
}

#[async_trait]
impl OutputFormat for CassandraOutput {
    fn sink(&self) -> SinkId {
        SinkId::new("cassandra", 1)
    }

    fn mode(&self) -> Mode {
        Mode::Upsert
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn for_table(&self, name: &str) -> Result<Arc<dyn OutputFormat>> {
        if !self.table.contains(PLACEHOLDER) {
            return Err(Error::invalid("it stands for one output for each table, so its `table` needs `{table}`")
                .with_help("write `table = \"{table}\"`")
                .with_setting("table"));
        }
        Ok(Arc::new(Self { table: self.table.replace(PLACEHOLDER, name), ..self.clone() }))
    }

    fn fed_by(&self, table: &SourceTable) -> Option<Arc<dyn OutputFormat>> {
        Some(Arc::new(Self { source_key: table.key().to_vec(), ..self.clone() }))
    }

    fn check_settings(&self, schema: &SchemaRef) -> Result<()> {
        let name = (!is_plain_name(&self.table) || self.table == MARKS).then(|| {
            Error::invalid(format!("{:?} cannot be a table's name", self.table))
                .with_help("a name has letters, digits and underscores; the keyspace goes in `url`")
                .with_setting("table")
        });
        Error::all(
            Address::parse(&self.url, &self.folder).err().into_iter().chain(name).chain(self.column_mistakes(schema)),
        )
    }

    async fn destination(&self, _job: &str, schema: &SchemaRef) -> Result<Destination> {
        self.dropping_on_outage(self.inspect(&*self.connect().await?, schema).await)
    }

    async fn published(&self, job: &str, destination: &Destination) -> Result<Option<Published>> {
        let (connection, target): (_, Target) = (self.connect().await?, destination.details()?);
        let id = self.dropping_on_outage(connection.table_id(&target.keyspace, &target.table).await)?;
        let marks = self.dropping_on_outage(connection.marks(&target).await)?;
        let own = marks.into_iter().filter(|mark| mark.job == job && Some(mark.table_id) == id);
        let published =
            Published::new(own.map(|mark| CommitMark::new(mark.journal, mark.sequence, mark.run)).collect());
        Ok(Some(if id.is_some() { published } else { published.missing() }))
    }

    async fn judge(&self, context: &JudgeContext) -> Result<Option<Box<dyn Judge>>> {
        Ok(Some(Box::new(CassandraJudge { target: context.job().destination().details()?, rows: 0 })))
    }

    async fn read_back(
        &self,
        _job: &str,
        destination: &Destination,
        schema: &SchemaRef,
    ) -> Result<Option<Box<dyn ReadBack>>> {
        Ok(Some(Box::new(TableReadBack {
            output: self.clone(),
            target: destination.details()?,
            schema: schema.clone(),
        })))
    }

    async fn record_writer(&self, task: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        Ok(Box::new(CassandraWriter::start(task).await?))
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        Box::new(CassandraCommitter { output: self.clone(), written: 0 })
    }
}

impl fmt::Debug for CassandraOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CassandraOutput")
            .field("url", &Address::parse(&self.url, &self.folder).ok().map(|address| address.to_string()))
            .field("table", &self.table)
            .finish_non_exhaustive()
    }
}
