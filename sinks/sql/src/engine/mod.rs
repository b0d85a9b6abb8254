//! What differs between the databases: reading their catalogs, and loading rows.

pub(crate) mod mysql;
pub(crate) mod postgres;
pub(crate) mod sqlite;

use std::time::Duration;

use async_trait::async_trait;
use fanfold::Result;
use fanfold::arrow::datatypes::DataType;
use fanfold::output::{JobContext, Mode};
use fanfold_database::{Dialect, TableName};

use crate::constraints::Constraints;
use crate::group::Member;
use crate::sequences::Sequence;
use crate::session::{Row, Session};
use crate::staging::Frames;
use crate::target::{Column, Target, each, names};
use crate::types::ColumnType;
use crate::versions::DELETED;

pub(crate) use self::mysql::unpublished;

/// The temporary table through which rows pass when they cannot go straight to theirs.
pub(crate) const INCOMING: &str = "_fanfold_incoming";

pub(crate) fn catalog(dialect: Dialect) -> &'static dyn Catalog {
    match dialect {
        Dialect::Sqlite => &sqlite::Sqlite,
        Dialect::Postgres => &postgres::Postgres,
        Dialect::MySql => &mysql::MySql,
    }
}

pub(crate) fn loader(dialect: Dialect) -> &'static dyn Loader {
    match dialect {
        Dialect::Sqlite => &sqlite::Sqlite,
        Dialect::Postgres => &postgres::Postgres,
        Dialect::MySql => &mysql::MySql,
    }
}

#[derive(Default)]
pub(crate) struct Server {
    /// The database, whatever host name it was reached by.
    pub(crate) database: String,
    /// Tells running servers apart, since one restored from another's backup has the same `database`.
    pub(crate) instance: String,
    pub(crate) user: String,
    /// In MySQL, the collation under which only equal texts are equal.
    pub(crate) exact_collation: String,
    /// In MySQL, the most places that a decimal may have.
    pub(crate) decimal_places: i32,
}

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) columns: Vec<TableColumn>,
    /// Each unique index that an upsert can use, as its columns' names and, in SQLite, their collations.
    pub(crate) unique_keys: Vec<Vec<(String, String)>>,
    /// The tables that its foreign keys point at.
    pub(crate) parents: Vec<TableName>,
    /// Its partitions and the tables that inherit from it, at any depth.
    pub(crate) descendants: Vec<TableName>,
    /// Those tables inherit, so its unique indexes do not cover their rows.
    pub(crate) is_inherited: bool,
    /// The triggers that could keep a row from being inserted.
    pub(crate) insert_triggers: Vec<String>,
    /// The triggers that could keep a row from being deleted.
    pub(crate) delete_triggers: Vec<String>,
    /// Rows must arrive in one `INSERT … SELECT`.
    pub(crate) needs_single_insert: bool,
    /// SQLite would skip or overwrite a row that breaks a constraint, unless told otherwise.
    pub(crate) resolves_conflicts: bool,
}

pub(crate) struct TableColumn {
    pub(crate) column: Column,
    pub(crate) has_default: bool,
    pub(crate) is_generated: bool,
    /// An insert may give it a value and an update may not, as with `GENERATED ALWAYS AS IDENTITY`.
    pub(crate) is_fixed: bool,
}

impl Table {
    pub(crate) fn column(&self, name: &str) -> Option<&TableColumn> {
        self.columns.iter().find(|found| found.column.name == name)
    }

    pub(crate) fn unique_key(&self, key: &[Column]) -> Option<&[(String, String)]> {
        let is_in_key = |(name, _): &(String, String)| key.iter().any(|column| column.name == *name);
        self.unique_keys.iter().find(|index| index.len() == key.len() && index.iter().all(is_in_key)).map(Vec::as_slice)
    }
}

#[derive(Default)]
pub(crate) struct Located {
    pub(crate) has_table: bool,
    /// The ledgers that exist. A group's marks are all in its first member's, which in PostgreSQL may be in any schema.
    pub(crate) ledgers: Vec<TableName>,
    pub(crate) has_unreadable_ledger: bool,
}

impl Located {
    /// Reads a row that says whether the table exists, and whether the target's own ledger does.
    fn of(row: &Row, target: &Target) -> Self {
        let ledgers = row.is_true(1).then(|| target.ledger.clone()).into_iter().collect();
        Self { has_table: row.is_true(0), ledgers, has_unreadable_ledger: false }
    }
}

/// Looks at a database, and changes nothing.
#[async_trait]
pub(crate) trait Catalog: Sync {
    async fn identify(&self, session: &mut Session) -> Result<Server>;

    /// The whole name of the table that `name` means, or that creating it would make.
    async fn resolve(&self, session: &mut Session, name: &TableName) -> Result<TableName>;

    /// Gives `None` for a missing table, and refuses one that cannot be loaded in a transaction.
    async fn describe(&self, session: &mut Session, name: &TableName) -> Result<Option<Table>>;

    /// What an existing table demands of its rows.
    async fn constraints(&self, session: &mut Session, name: &TableName, table: &Table) -> Result<Constraints>;

    /// The tables in which deleting rows of this one would delete or change others. It may search the whole server.
    async fn cascades_into(&self, session: &mut Session, name: &TableName) -> Result<Vec<TableName>>;

    /// Where `_fanfold_commits` is, or is to be created.
    async fn find_ledger(&self, session: &mut Session, table: &TableName) -> Result<TableName>;

    /// Whether the target's table exists now, and where its marks may be, in one query.
    async fn locate(&self, session: &mut Session, target: &Target) -> Result<Located>;

    /// The sequences that fill in the target's columns for other writers.
    async fn sequences(&self, _session: &mut Session, _target: &Target) -> Result<Vec<Sequence>> {
        Ok(Vec::new())
    }

    /// Refuses a policy or rule under which the mode's statements would not do what they say.
    async fn check_rules(&self, _session: &mut Session, _target: &Target, _mode: Mode) -> Result<()> {
        Ok(())
    }

    async fn check_privileges(&self, session: &mut Session, target: &Target, mode: Mode) -> Result<()>;

    /// The type of a new table's column, such that `describe` will find the same. `compared_among` is set for a column
    /// of the key or the partition, to the number of columns that share the primary key's index.
    fn declare(
        &self,
        data_type: &DataType,
        compared_among: Option<usize>,
        server: &Server,
    ) -> Option<(String, ColumnType)>;
}

/// The steps of the loading transaction that each database takes in its own way.
#[async_trait]
pub(crate) trait Loader: Sync {
    /// Begins the transaction, once no other of the same journal is open. The ledger exists afterwards.
    /// `driver_id` tells this committer's sessions from those of another that is finishing the same run.
    async fn begin(&self, session: &mut Session, job: &JobContext, members: &[Member], driver_id: u32) -> Result<()>;

    /// Begins a transaction that only reads, or writes temporary tables, and blocks no writer.
    async fn begin_reading(&self, session: &mut Session, limits: &Limits) -> Result<()>;

    /// Keeps others from creating or altering the table, and from replacing it at the same time.
    async fn lock(&self, _session: &mut Session, _member: &Member) -> Result<()> {
        Ok(())
    }

    /// Creates the missing table where no reader sees it yet, and gives the name under which to load it.
    async fn create(&self, session: &mut Session, _job: &JobContext, target: &Target) -> Result<TableName> {
        session.execute(target.create_statement(&target.table, None)).await?;
        Ok(target.table.clone())
    }

    /// Creates [`INCOMING`], with some of the columns of `table`.
    async fn create_incoming(&self, session: &mut Session, table: &str, columns: &[Column]) -> Result<()>;

    /// The same, for a table that is searched by `key`, each of whose columns comes with its collation.
    async fn create_searched_incoming(
        &self,
        session: &mut Session,
        table: &str,
        columns: &[Column],
        _key: &str,
    ) -> Result<()> {
        self.create_incoming(session, table, columns).await
    }

    async fn drop_incoming(&self, session: &mut Session) -> Result<()>;

    /// Loads staged rows, and gives the number that the table took. `insert` is the verb, for the databases that use one.
    async fn copy(
        &self,
        session: &mut Session,
        insert: &str,
        table: &str,
        columns: &[Column],
        frames: Frames,
    ) -> Result<u64>;

    /// Adds the rows of [`INCOMING`] to `table`; with `upsert`, in place of those with the same key. Gives the number
    /// of rows that the table took.
    async fn merge(
        &self,
        session: &mut Session,
        insert: &str,
        table: &str,
        target: &Target,
        upsert: bool,
    ) -> Result<u64>;

    /// A count that rises with each row that this connection inserts into the table or its descendants.
    async fn count_insertions(&self, _session: &mut Session, _table: &TableName) -> Result<u64> {
        Ok(0)
    }

    /// Makes the sequence give only values beyond `furthest`, and never moves it back. No rollback undoes this.
    async fn advance(&self, _session: &mut Session, _sequence: &Sequence, _furthest: i64) -> Result<()> {
        Ok(())
    }

    /// Checks now what COMMIT would check.
    async fn check_deferred(&self, _session: &mut Session, _members: &[Member]) -> Result<()> {
        Ok(())
    }

    /// Commits, or fails.
    async fn commit(&self, session: &mut Session) -> Result<()> {
        session.execute("COMMIT").await
    }
}

/// How long the loading transaction waits for a lock, and may itself stay silent.
pub(crate) struct Limits {
    pub(crate) lock_wait: Duration,
    pub(crate) idle: Duration,
    pub(crate) ping_every: Duration,
}

impl Limits {
    /// With its retries, a wait for a lock outlasts a frozen driver that holds it.
    pub(crate) fn of(job: &JobContext) -> Self {
        Self::of_lease(job.run().lease())
    }

    pub(crate) fn of_lease(lease: Duration) -> Self {
        let lease = lease.clamp(Duration::from_secs(1), Duration::from_secs(3600));
        Self { lock_wait: lease * 2, idle: lease * 3, ping_every: lease / 3 }
    }
}

/// The clause that makes an INSERT an upsert, in PostgreSQL and SQLite.
fn on_conflict(target: &Target) -> String {
    let key = names(target.dialect, &target.key_columns());
    match each(target.dialect, &target.value_columns(), ", ", |name| format!("{name} = excluded.{name}")) {
        changes if changes.is_empty() => format!("ON CONFLICT ({key}) DO NOTHING"),
        changes => format!("ON CONFLICT ({key}) DO UPDATE SET {changes}"),
    }
}

/// Gathers rows of an index's name, a column's name and a collation into the keys of [`Table::unique_keys`].
fn unique_keys(rows: &[Row]) -> Vec<Vec<(String, String)>> {
    let columns = |index: &[Row]| index.iter().map(|row| (row.text(1).into(), row.text(2).into())).collect();
    rows.chunk_by(|a, b| a.text(0) == b.text(0)).map(columns).collect()
}

/// A query with no rows that has these columns of `table`, and the flag of `deleted_if` if that is among them. With the
/// flag, the outer join lets every column be null.
fn no_rows_of(dialect: Dialect, table: &str, columns: &[Column]) -> String {
    match columns.split_last() {
        Some((flag, stored)) if flag.name == DELETED => {
            let list = each(dialect, stored, ", ", |name| format!("t.{name}"));
            format!("SELECT {list}, 0 AS {DELETED} FROM (SELECT 1) one LEFT JOIN {table} t ON 1 = 0 LIMIT 0")
        }
        _ => format!("SELECT {} FROM {table} LIMIT 0", names(dialect, columns)),
    }
}
