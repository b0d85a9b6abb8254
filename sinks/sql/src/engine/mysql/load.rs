//! Loads MySQL and MariaDB with multi-row INSERTs.

use async_trait::async_trait;
use fanfold::output::JobContext;
use fanfold::{Error, Result, fail_point};
use fanfold_database::{Dialect, TableName};

use super::catalog::exists;
use super::{MySql, sequences, unpublished};
use crate::engine::{Catalog, INCOMING, Limits, Loader, no_rows_of};
use crate::group::Member;
use crate::ledger::{self, Progress};
use crate::repeats::ROW_NUMBER;
use crate::sequences::Sequence;
use crate::session::Session;
use crate::staging::Frames;
use crate::target::{Column, Target, each, hash, names};
use crate::{alter, versions};

const DIALECT: Dialect = Dialect::MySql;
/// Whatever the server's own mode is, nothing is cut, a zero stays zero, and a backslash is a character.
const SQL_MODE: &str = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_BACKSLASH_ESCAPES,NO_ENGINE_SUBSTITUTION,\
                        ERROR_FOR_DIVISION_BY_ZERO";

#[async_trait]
impl Loader for MySql {
    /// Any DDL commits the open transaction, so every table is created before it begins.
    async fn begin(&self, session: &mut Session, job: &JobContext, members: &[Member], _: u32) -> Result<()> {
        configure(session, job).await?;
        let ledger = &members[0].target.ledger;
        // Even with IF NOT EXISTS, the statement needs the privilege to create.
        if !exists(session, ledger).await? {
            session.execute(ledger::create_statement(ledger, DIALECT)).await?;
            fail_point("sql.ledger_created");
        }
        named_lock(session, job, &format!("{ledger} {}", job.run().journal_id())).await?;
        let mut new: Vec<&Member> = members.iter().filter(|member| !member.target.existed).collect();
        new.sort_by_key(|member| &member.target.table);
        let is_needed = !new.is_empty() && ledger::read(session, job, members).await? == Progress::NotLoaded;
        for member in new {
            // Held until the rename, so that of two jobs one creates the table and the other finds it.
            named_lock(session, job, &member.target.table.to_string()).await?;
            if is_needed && !exists(session, &member.target.table).await? {
                unpublished::create(session, job, &member.target).await.map_err(|error| error.at(member.place()))?;
            }
        }
        let needs_ddl = |target: &Target| target.is_altered() || !target.latest_by.is_empty();
        for member in members.iter().filter(|member| needs_ddl(&member.target)) {
            if ledger::read(session, job, members).await? == Progress::NotLoaded {
                prepare_table(session, job, &member.target).await.map_err(|error| error.at(member.place()))?;
            }
        }
        // At this level a DELETE also locks the gaps, so two replaces cannot leave their union.
        session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION").await
    }

    /// At this level a statement that fills a temporary table locks none of the rows that it reads.
    async fn begin_reading(&self, session: &mut Session, limits: &Limits) -> Result<()> {
        session
            .execute(format!(
                "SET SESSION sql_mode = '{SQL_MODE}', autocommit = 1, sql_safe_updates = 0, max_sort_length = 3072, \
     auto_increment_increment = 1, auto_increment_offset = 1, net_write_timeout = 3600, lock_wait_timeout = {}; \
     SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
                limits.lock_wait.as_secs()
            ))
            .await?;
        session.be_patient().await
    }

    async fn create(&self, _session: &mut Session, job: &JobContext, target: &Target) -> Result<TableName> {
        Ok(unpublished::name(job, target))
    }

    async fn create_incoming(&self, session: &mut Session, table: &str, columns: &[Column]) -> Result<()> {
        session.execute(incoming_statement(table, columns, "")).await
    }

    /// Adding the index later would commit the transaction.
    async fn create_searched_incoming(
        &self,
        session: &mut Session,
        table: &str,
        columns: &[Column],
        key: &str,
    ) -> Result<()> {
        session.execute(incoming_statement(table, columns, &format!(", KEY ({key})"))).await
    }

    async fn drop_incoming(&self, session: &mut Session) -> Result<()> {
        session.execute(format!("DROP TEMPORARY TABLE {INCOMING}")).await
    }

    async fn copy(
        &self,
        session: &mut Session,
        _: &str,
        table: &str,
        columns: &[Column],
        mut frames: Frames,
    ) -> Result<u64> {
        let start = format!("INSERT INTO {table} ({}) VALUES ", names(DIALECT, columns));
        let limit =
            session.query_one("SELECT CAST(@@max_allowed_packet AS char)", &[]).await?.number(0).unwrap_or(usize::MAX);
        let mut taken = 0;
        while let Some(frame) = frames.next().await? {
            let rows =
                str::from_utf8(&frame).map_err(|cause| Error::refused("the staged rows are damaged").because(cause))?;
            if start.len() + rows.len() + 1 >= limit {
                return Err(Error::data(format!(
                    "a statement of {} bytes for table {table} is over the server's limit of {limit}",
                    start.len() + rows.len()
                ))
                .with_help("raise the server's `max_allowed_packet` to 1 MiB more than twice the largest row"));
            }
            taken += session.change([&start, rows.trim_end_matches(',')].concat()).await?;
        }
        fail_point("sql.copying");
        Ok(taken)
    }

    /// ON DUPLICATE KEY UPDATE would also overwrite a row that shares any other unique value.
    async fn merge(&self, session: &mut Session, _: &str, table: &str, target: &Target, upsert: bool) -> Result<u64> {
        let (list, values) =
            (names(DIALECT, &target.columns), each(DIALECT, &target.columns, ", ", |name| format!("i.{name}")));
        let mut insert = format!("INSERT INTO {table} ({list}) SELECT {values} FROM {INCOMING} i");
        if upsert {
            let key = target.key_columns();
            let same = each(DIALECT, &key, " AND ", |name| format!("t.{name} = i.{name}"));
            let changes = each(DIALECT, &target.value_columns(), ", ", |name| format!("t.{name} = i.{name}"));
            if !changes.is_empty() {
                session.execute(format!("UPDATE {INCOMING} i STRAIGHT_JOIN {table} t ON {same} SET {changes}")).await?;
            }
            let is_new = each(DIALECT, &key, " AND ", |name| format!("t.{name} IS NULL"));
            insert = format!("{insert} LEFT JOIN {table} t ON {same} WHERE {is_new}");
        }
        session.change(insert).await
    }

    async fn advance(&self, session: &mut Session, sequence: &Sequence, furthest: i64) -> Result<()> {
        sequences::advance(session, sequence, furthest).await
    }
}

/// A server may demand a primary key even of a temporary table.
fn incoming_statement(table: &str, columns: &[Column], index: &str) -> String {
    let (number, select) =
        (format!("{ROW_NUMBER} bigint AUTO_INCREMENT PRIMARY KEY"), no_rows_of(DIALECT, table, columns));
    format!("CREATE TEMPORARY TABLE {INCOMING} ({number}{index}) ENGINE = InnoDB {select}")
}

/// Alters the table, and creates that of its tombstones. A dry run does neither, since no abort undoes them.
async fn prepare_table(session: &mut Session, job: &JobContext, target: &Target) -> Result<()> {
    if job.run().is_dry_run() {
        return Ok(());
    }
    let name =
        if exists(session, &target.table).await? { target.table.clone() } else { unpublished::name(job, target) };
    let Some(table) = MySql.describe(session, &name).await? else { return Ok(()) };
    alter::alter(session, target, &table).await?;
    versions::create_tombstones(session, target, &table, &name.quoted(DIALECT)).await
}

/// `wait_timeout` and `net_read_timeout` end the session of a frozen driver, between statements or inside one.
pub(super) async fn configure(session: &mut Session, job: &JobContext) -> Result<()> {
    let Limits { lock_wait, idle, .. } = Limits::of(job);
    let (lock_wait, idle) = (lock_wait.as_secs(), idle.as_secs());
    let sql = format!(
        "SET SESSION sql_mode = '{SQL_MODE}', autocommit = 1, foreign_key_checks = 1, unique_checks = 1, \
         sql_safe_updates = 0, max_sort_length = 3072, \
         innodb_lock_wait_timeout = {lock_wait}, lock_wait_timeout = {lock_wait}, wait_timeout = {idle}, \
         net_read_timeout = {idle}"
    );
    session.execute(sql).await?;
    session.be_patient().await
}

/// Takes a lock that lasts until the session ends.
async fn named_lock(session: &mut Session, job: &JobContext, name: &str) -> Result<()> {
    let seconds = Limits::of(job).lock_wait.as_secs();
    let sql = format!("SELECT CAST(GET_LOCK('fanfold {:016x}', {seconds}) AS char)", hash(name));
    if session.query_one(sql, &[]).await?.is_true(0) {
        return Ok(());
    }
    Err(Error::transient(format!("another run held a lock in {} for over {seconds} s", session.url)))
}
