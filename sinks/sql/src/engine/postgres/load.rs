//! Loads PostgreSQL with binary COPY.

use async_trait::async_trait;
use bytes::Bytes;
use fanfold::output::JobContext;
use fanfold::{Error, Result, fail_point};
use fanfold_database::{Connection, Dialect, Locale, TableName};
use sqlx::postgres::PgDatabaseError;
use sqlx::{Executor, PgConnection};

use super::catalog::{family, find};
use super::{Postgres, replicas, sequences};
use crate::engine::{INCOMING, Limits, Loader, on_conflict};
use crate::group::Member;
use crate::ledger;
use crate::sequences::Sequence;
use crate::session::Session;
use crate::staging::Frames;
use crate::target::{Column, Target, hash, names};
use crate::types::ColumnType;
use crate::waits::Waits;

const DIALECT: Dialect = Dialect::Postgres;
/// The signature, no flags and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";

#[async_trait]
impl Loader for Postgres {
    async fn begin(&self, session: &mut Session, job: &JobContext, members: &[Member], driver_id: u32) -> Result<()> {
        let ledger = &members[0].target.ledger;
        if find(session, ledger).await?.is_none() {
            // In a transaction of its own, so that other jobs need not wait for this one's load.
            let (lock, create) = (advisory_lock(&ledger.to_string()), ledger::create_statement(ledger, DIALECT));
            session.execute(format!("{}; {lock}; {create}; COMMIT", begin_statements(job))).await?;
            fail_point("sql.ledger_created");
        }
        session.execute(begin_statements(job)).await?;
        session.be_patient().await?;
        end_stale_sessions(session, job, driver_id).await?;
        let lock = advisory_lock(&format!("journal {}", job.run().journal_id()));
        let locale = locale(session).await?;
        session.execute(format!("{lock}; SET CONSTRAINTS ALL DEFERRED; {locale}")).await
    }

    async fn begin_reading(&self, session: &mut Session, limits: &Limits) -> Result<()> {
        let wait = limits.lock_wait.as_millis();
        // Each statement runs once, so compiling it would not pay.
        session
            .execute(format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {wait}; SET LOCAL jit = off; \
     SET LOCAL client_min_messages = error; SET LOCAL work_mem = '64MB'; SET LOCAL extra_float_digits = 3"
            ))
            .await?;
        session.be_patient().await?;
        let locale = locale(session).await?;
        session.execute(locale).await
    }

    async fn create(&self, session: &mut Session, _: &JobContext, target: &Target) -> Result<TableName> {
        session.execute(target.create_statement(&target.table, None)).await?;
        replicas::give_identity(session, target).await.map(|()| target.table.clone())
    }

    async fn lock(&self, session: &mut Session, member: &Member) -> Result<()> {
        let target = &member.target;
        if find(session, &target.table).await?.is_none() {
            session.execute(advisory_lock(&target.table.to_string())).await?;
            if find(session, &target.table).await?.is_none() {
                return Ok(());
            }
        }
        // Two replaces that only deleted would not see each other's new rows, and would leave their union.
        // Nor may a newer version appear between comparing the versions and writing.
        let mode = if member.deletes() || member.is_whole_mirror() || !target.latest_by.is_empty() {
            "SHARE ROW EXCLUSIVE"
        } else {
            "ROW EXCLUSIVE"
        };
        session.execute(format!("LOCK TABLE {} IN {mode} MODE", target.quoted_table())).await
    }

    async fn create_incoming(&self, session: &mut Session, _table: &str, columns: &[Column]) -> Result<()> {
        let define = |column: &Column| {
            let declared = if column.holds == ColumnType::Parsed { "text" } else { &column.declared };
            format!("{} {declared}", DIALECT.quote(&column.name))
        };
        let columns = columns.iter().map(define).collect::<Vec<_>>().join(", ");
        session.execute(format!("CREATE TEMPORARY TABLE {INCOMING} ({columns}) ON COMMIT DROP")).await
    }

    async fn drop_incoming(&self, session: &mut Session) -> Result<()> {
        session.execute(format!("DROP TABLE pg_temp.{INCOMING}")).await
    }

    /// One statement for all the rows, so that a row may point at a later one.
    async fn copy(
        &self,
        session: &mut Session,
        _: &str,
        table: &str,
        columns: &[Column],
        frames: Frames,
    ) -> Result<u64> {
        let statement = format!("COPY {table} ({}) FROM STDIN (FORMAT binary)", names(DIALECT, columns));
        let taken = copy_in(session, &statement, frames).await?.map_err(|cause| session.error(cause))?;
        if table == INCOMING {
            let casts = columns.iter().filter(|column| column.holds == ColumnType::Parsed).map(|column| {
                let (name, declared) = (DIALECT.quote(&column.name), &column.declared);
                format!("ALTER {name} TYPE {declared} USING {name}::{declared}")
            });
            let casts = casts.collect::<Vec<_>>().join(", ");
            if !casts.is_empty() {
                session.execute(format!("ALTER TABLE {INCOMING} {casts}")).await?;
            }
            session.execute(format!("ANALYZE {INCOMING}")).await?;
        }
        Ok(taken)
    }

    async fn merge(&self, session: &mut Session, _: &str, table: &str, target: &Target, upsert: bool) -> Result<u64> {
        let list = names(DIALECT, &target.columns);
        // In key order, two upserts lock their rows without a deadlock.
        let ending = match upsert {
            true => format!("ORDER BY {} {}", names(DIALECT, &target.key_columns()), on_conflict(target)),
            false => String::new(),
        };
        let sql =
            format!("INSERT INTO {table} ({list}) OVERRIDING SYSTEM VALUE SELECT {list} FROM {INCOMING} {ending}");
        session.change(sql).await
    }

    async fn count_insertions(&self, session: &mut Session, table: &TableName) -> Result<u64> {
        let Some(oid) = find(session, table).await? else { return Ok(0) };
        let sql = format!("SELECT sum(pg_stat_get_xact_tuples_inserted(oid))::text FROM ({}) tables", family(oid));
        Ok(session.query_one(sql, &[]).await?.number(0).unwrap_or_default())
    }

    async fn advance(&self, session: &mut Session, sequence: &Sequence, furthest: i64) -> Result<()> {
        sequences::advance(session, sequence, furthest).await
    }

    async fn check_deferred(&self, session: &mut Session, members: &[Member]) -> Result<()> {
        let (connection, waits) = driver(session)?;
        let Err(cause) = waits.on(connection.execute("SET CONSTRAINTS ALL IMMEDIATE")).await? else {
            return Ok(());
        };
        let details = cause.as_database_error().and_then(|cause| cause.try_downcast_ref::<PgDatabaseError>());
        let table = details.and_then(PgDatabaseError::table);
        let culprit = members.iter().find(|member| Some(member.target.table.name.as_str()) == table);
        Err(session.error(cause).at(culprit.unwrap_or(&members[0]).place()))
    }

    async fn commit(&self, session: &mut Session) -> Result<()> {
        // COMMIT on a failed transaction rolls back and reports success, whereas the SELECT fails.
        session.execute("SELECT 1; COMMIT").await
    }
}

/// The statements after which defaults, checks and triggers give what they do for the database's other clients.
async fn locale(session: &mut Session) -> Result<String> {
    let (url, (connection, waits)) = (session.url.clone(), driver(session)?);
    Ok(waits.on(Locale::of(&url, connection)).await?.map_err(|cause| session.error(cause))?.statements())
}

/// Every setting is local to the transaction, so a pooler may hand the connection on afterwards.
fn begin_statements(job: &JobContext) -> String {
    let Limits { lock_wait, idle, .. } = Limits::of(job);
    let (lock_wait, idle_seconds, idle) = (lock_wait.as_millis(), idle.as_secs(), idle.as_millis());
    // Nothing reads notices during a COPY, so a trigger's could fill the connection. The staged rows are deleted after
    // the COMMIT, so that must be durable.
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {lock_wait}; \
         SET LOCAL idle_in_transaction_session_timeout = {idle}; SET LOCAL tcp_keepalives_idle = {idle_seconds}; \
         SET LOCAL tcp_keepalives_interval = 5; SET LOCAL client_min_messages = error; \
         SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
    )
}

/// No timeout ends a COPY whose sender has frozen or was cut off. A run begins only once the earlier ones of its journal
/// have ended, so it may disconnect any of theirs that is still loading, and any that its own driver has given up.
async fn end_stale_sessions(session: &mut Session, job: &JobContext, driver_id: u32) -> Result<()> {
    let journal = format!("fanfold {:016x} ", hash(job.run().journal_id()));
    let run = format!("{journal}{:020}", job.run().sequence());
    let own = format!("{run} {driver_id:08x}");
    let sql = "SELECT set_config('application_name', $1, true), \
               has_function_privilege((SELECT min(oid) FROM pg_proc WHERE proname = 'pg_terminate_backend'), 'execute')::text";
    if session.query_one(sql, &[&own]).await?.is_true(1) {
        let sql = "SELECT pg_terminate_backend(pid)::text FROM pg_stat_activity WHERE datname = current_database() \
                   AND usename = current_user AND starts_with(application_name, $1) AND pid <> pg_backend_pid() \
                   AND (application_name < $2 COLLATE \"C\" OR application_name = $3 AND wait_event = 'ClientRead')";
        session.query(sql, &[&journal, &run, &own]).await?;
    }
    Ok(())
}

fn advisory_lock(name: &str) -> String {
    format!("SELECT pg_advisory_xact_lock({})", hash(&format!("fanfold {name}")) >> 1)
}

/// The inner error is the driver's.
async fn copy_in(session: &mut Session, statement: &str, mut frames: Frames) -> Result<sqlx::Result<u64>> {
    let (connection, waits) = driver(session)?;
    let mut copy = match waits.on(connection.copy_in_raw(statement)).await? {
        Ok(copy) => copy,
        Err(cause) => return Ok(Err(cause)),
    };
    let mut next = Some(Bytes::from_static(COPY_HEADER));
    while let Some(bytes) = next {
        if let Err(cause) = waits.on(copy.send(bytes)).await? {
            return Ok(Err(cause));
        }
        next = match frames.next().await {
            Ok(next) => next,
            Err(error) => return waits.on(copy.abort("the staged rows cannot be read")).await.and(Err(error)),
        };
    }
    fail_point("sql.copying");
    let ending = async {
        copy.send(COPY_TRAILER).await?;
        copy.finish().await
    };
    waits.on(ending).await
}

fn driver(session: &mut Session) -> Result<(&mut PgConnection, &mut Waits)> {
    match &mut session.connection {
        Connection::Postgres(connection) => Ok((connection, &mut session.waits)),
        _ => Err(Error::invalid("the database is not PostgreSQL")),
    }
}
