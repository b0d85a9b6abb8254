//! Loads SQLite with multi-row INSERTs.

use async_trait::async_trait;
use fanfold::output::JobContext;
use fanfold::{Error, ErrorKind, Result, fail_point};
use fanfold_database::{Connection, Dialect};
use sqlx::sqlite::SqliteArguments;
use sqlx::{Arguments, AssertSqlSafe, Executor, SqlSafeStr, SqlStr, SqliteConnection};

use super::Sqlite;
use super::catalog::FOREIGN_KEYS;
use crate::encode::sqlite::bind_next;
use crate::engine::{INCOMING, Limits, Loader, no_rows_of, on_conflict};
use crate::group::Member;
use crate::ledger;
use crate::session::Session;
use crate::staging::Frames;
use crate::target::{Column, Target, names};

const DIALECT: Dialect = Dialect::Sqlite;
/// Half of SQLite's limit; larger statements are no faster.
const VALUES_PER_STATEMENT: usize = 16_000;
const BYTES_PER_STATEMENT: usize = 4 << 20;
pub(super) const CACHE_KIB: u64 = 32 << 10;
const COMMIT_WAIT_MS: usize = 1000;

#[async_trait]
impl Loader for Sqlite {
    /// There is one writer at a time, so the ledger can be created inside the transaction.
    async fn begin(&self, session: &mut Session, job: &JobContext, members: &[Member], _: u32) -> Result<()> {
        let wait = Limits::of(job).lock_wait.as_millis();
        let create = ledger::create_statement(&members[0].target.ledger, DIALECT);
        // EXTRA also syncs the deletion of the rollback journal, which is the commit. While loading, SQLite would wait
        // for readers each time that its cache fills, where it can as well go on and try again later.
        let sql = format!(
            "PRAGMA busy_timeout = {wait}; PRAGMA synchronous = EXTRA; PRAGMA cache_size = -{CACHE_KIB}; \
             BEGIN IMMEDIATE; {create}; PRAGMA busy_timeout = 0"
        );
        session.execute(sql).await
    }

    async fn begin_reading(&self, session: &mut Session, limits: &Limits) -> Result<()> {
        session
            .execute(format!(
                "PRAGMA busy_timeout = {}; PRAGMA temp.cache_size = -{CACHE_KIB}",
                limits.lock_wait.as_millis()
            ))
            .await
    }

    async fn create_incoming(&self, session: &mut Session, table: &str, columns: &[Column]) -> Result<()> {
        session.execute(format!("CREATE TEMPORARY TABLE {INCOMING} AS {}", no_rows_of(DIALECT, table, columns))).await
    }

    async fn create_searched_incoming(
        &self,
        session: &mut Session,
        table: &str,
        columns: &[Column],
        key: &str,
    ) -> Result<()> {
        self.create_incoming(session, table, columns).await?;
        session.execute(format!("CREATE INDEX temp.{INCOMING}_key ON {INCOMING} ({key})")).await
    }

    async fn drop_incoming(&self, session: &mut Session) -> Result<()> {
        session.execute(format!("DROP TABLE temp.{INCOMING}")).await
    }

    async fn copy(
        &self,
        session: &mut Session,
        insert: &str,
        table: &str,
        columns: &[Column],
        frames: Frames,
    ) -> Result<u64> {
        let mut statements = Statements {
            start: format!("{insert} INTO {table} ({}) VALUES ", names(DIALECT, columns)),
            width: columns.len(),
            frames,
            frame: bytes::Bytes::new(),
            last: None,
        };
        let (mut next, mut taken) = (statements.next().await?, 0);
        while let Some((sql, arguments)) = next {
            // SQLite works on a thread of its own, while this one binds the next statement's values.
            let inserting = driver(session)?.execute(sqlx::query_with(sql, arguments));
            let (inserted, following) = futures::join!(inserting, statements.next());
            taken += inserted.map_err(|cause| session.error(cause))?.rows_affected();
            next = following?;
        }
        fail_point("sql.copying");
        Ok(taken)
    }

    async fn merge(
        &self,
        session: &mut Session,
        insert: &str,
        table: &str,
        target: &Target,
        upsert: bool,
    ) -> Result<u64> {
        let list = names(DIALECT, &target.columns);
        let ending = if upsert { on_conflict(target) } else { String::new() };
        // Without a WHERE, the parser takes ON CONFLICT for a join's.
        session.change(format!("{insert} INTO {table} ({list}) SELECT {list} FROM {INCOMING} WHERE 1 {ending}")).await
    }

    /// Other foreign keys were checked by each statement. Triggers may have written to any table.
    async fn check_deferred(&self, session: &mut Session, members: &[Member]) -> Result<()> {
        let sql = format!(
            "SELECT DISTINCT child.name, parent.name, CAST(EXISTS (SELECT 1 FROM sqlite_schema WHERE type = 'trigger') \
             AS text) FROM {FOREIGN_KEYS} WHERE child.sql LIKE '%deferred%'"
        );
        for key in session.query(sql, &[]).await? {
            let (child, parent) = (key.text(0), key.text(1));
            let writer_of = |table| members.iter().find(|member| member.target.table.name == table);
            let Some(culprit) = writer_of(child).or(writer_of(parent)).or(members.first().filter(|_| key.is_true(2)))
            else {
                continue;
            };
            let sql = "SELECT '' FROM pragma_foreign_key_check(?) WHERE parent = ? COLLATE NOCASE LIMIT 1";
            if !session.query(sql, &[child, parent]).await?.is_empty() {
                let message =
                    format!("FOREIGN KEY constraint failed: a row of table `{child}` points at none of `{parent}`");
                let help = "fix the rows, and any older ones that `PRAGMA foreign_key_check` lists";
                return Err(Error::data(message).with_help(help).at(culprit.place()));
            }
        }
        Ok(())
    }

    /// A busy COMMIT leaves the transaction open, to be tried again.
    async fn commit(&self, session: &mut Session) -> Result<()> {
        session.execute(format!("PRAGMA busy_timeout = {COMMIT_WAIT_MS}")).await?;
        let Err(cause) = driver(session)?.execute("COMMIT").await else { return Ok(()) };
        let is_busy = cause.as_database_error().and_then(|cause| cause.code()).is_some_and(|code| code == "5");
        Err(if is_busy { Error::new(ErrorKind::Busy, "the database is locked") } else { session.error(cause) })
    }
}

/// Cuts staged frames into INSERTs, nearly all of the same length, which SQLite then compiles once.
struct Statements {
    start: String,
    width: usize,
    frames: Frames,
    /// What is left of the current frame.
    frame: bytes::Bytes,
    last: Option<(usize, SqlStr)>,
}

impl Statements {
    async fn next(&mut self) -> Result<Option<(SqlStr, SqliteArguments)>> {
        let mut arguments = SqliteArguments::default();
        arguments.reserve(VALUES_PER_STATEMENT, 0);
        let (mut rows, mut bytes) = (0, 0);
        // Wide rows end a statement early, at a power of two so that there are few lengths.
        while (rows + 1) * self.width <= VALUES_PER_STATEMENT
            && !(bytes > BYTES_PER_STATEMENT && rows.is_power_of_two())
        {
            if self.frame.is_empty() {
                let Some(frame) = self.frames.next().await? else { break };
                self.frame = frame;
            }
            let mut rest = &self.frame[..];
            let bound = (0..self.width).try_for_each(|_| bind_next(&mut rest, &mut arguments));
            bound.ok_or_else(|| Error::refused("the staged rows are damaged"))?;
            let used = self.frame.len() - rest.len();
            bytes::Buf::advance(&mut self.frame, used);
            (rows, bytes) = (rows + 1, bytes + used);
        }
        Ok((rows > 0).then(|| (self.sql(rows), arguments)))
    }

    fn sql(&mut self, rows: usize) -> SqlStr {
        self.last.take_if(|(last, _)| *last != rows);
        let build = || {
            let row = format!("({})", vec!["?"; self.width].join(","));
            let sql = format!("{}{}", self.start, vec![row.as_str(); rows].join(","));
            (rows, AssertSqlSafe(sql.as_str()).into_sql_str())
        };
        self.last.get_or_insert_with(build).1.clone()
    }
}

pub(super) fn driver(session: &mut Session) -> Result<&mut SqliteConnection> {
    match &mut session.connection {
        Connection::Sqlite(connection) => Ok(connection),
        _ => Err(Error::invalid("the database is not SQLite")),
    }
}
