//! Asks a server which of its open transactions may add rows to the source.

use std::time::{Duration, SystemTime};

use fanfold::{ErrorKind, Result};
use fanfold_database::Dialect;
use serde::{Deserialize, Serialize};

use super::catalog::{self, Sequence};
use super::position::Position;
use crate::session::Session;

/// InnoDB renews its list only when nobody has read it for 100 ms.
pub(super) const ASKING_PAUSE: Duration = Duration::from_millis(125);
const INNODB_ATTEMPTS: u32 = 4;

pub(super) struct Transaction {
    /// One that ends in `/` stands for whatever its session is doing.
    pub(super) id: String,
    /// In microseconds since 1970, if this role may see it.
    pub(super) start: Option<i64>,
    /// Whether it has written to the source's tables, or may have.
    pub(super) writes_source: bool,
    pub(super) is_prepared: bool,
}

pub(super) enum OpenTransactions {
    Open(Vec<Transaction>),
    /// The rows are written on another server, or this user may not see who writes them.
    Unknown {
        clock: i64,
    },
}

/// What marks a PostgreSQL transaction as one that matters. The other databases need none of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Writers {
    /// The oids of the tables that the source reads, and of the sequence that fills its cursor.
    relations: Vec<u32>,
    suspects: PossibleWriters,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
enum PossibleWriters {
    /// Every transaction of the database, since `now()` is fixed at BEGIN, before there is a lock or an xid.
    #[default]
    Transactions,
    /// Those that have written anything, as drawing a number from a sequence or a table does.
    AllWriters,
    /// Those that have locked the `relations` for writing, as `nextval` does.
    OwnWriters,
    /// Every session, since each keeps its cache of the sequence's numbers between transactions.
    Sessions,
}

impl Transaction {
    /// Whether it is the one that was listed with this id before.
    pub(super) fn continues(&self, id: &str) -> bool {
        self.id == id || (id.ends_with('/') && self.id.starts_with(id))
    }
}

impl Writers {
    pub(super) fn new(position: &Position, mut relations: Vec<u32>, sequence: Option<&Sequence>) -> Self {
        let suspects = match sequence {
            _ if !position.identity.scale.is_number() => PossibleWriters::Transactions,
            Some(sequence) if sequence.is_cached => PossibleWriters::Sessions,
            Some(_) => PossibleWriters::OwnWriters,
            None => PossibleWriters::AllWriters,
        };
        relations.extend(sequence.map(|sequence| sequence.oid));
        Self { relations, suspects }
    }

    /// Asks in a transaction of its own.
    pub(super) async fn ask(&self, session: &mut Session<'_>) -> Result<OpenTransactions> {
        // SQLite has one writer at a time, whose values come after all that are committed.
        if session.dialect() == Dialect::Sqlite {
            return Ok(OpenTransactions::Open(Vec::new()));
        }
        session.begin().await?;
        let answer = match session.dialect() {
            Dialect::Postgres => self.ask_postgres(session).await,
            _ => ask_mysql(session).await,
        }?;
        session.end().await.map(|()| answer)
    }

    /// Every role may read pg_locks, and the columns of pg_stat_activity that are used to filter here.
    async fn ask_postgres(&self, session: &mut Session<'_>) -> Result<OpenTransactions> {
        let relations = self.relations.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let relations = format!("ANY ('{{{relations}}}'::oid[])");
        // A standby's clock stands still while its replay does.
        let written_elsewhere = format!(
            "SELECT (extract(epoch FROM coalesce(
                 CASE WHEN pg_is_in_recovery() THEN pg_last_xact_replay_timestamp() END, now())) * 1e6)::int8
             WHERE pg_is_in_recovery()
                OR EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = {relations} AND relkind = 'f')
                OR EXISTS (SELECT FROM pg_catalog.pg_subscription_rel WHERE srrelid = {relations})"
        );
        if let Ok(clock) = session.texts(&written_elsewhere, 0).await?.concat().parse() {
            return Ok(OpenTransactions::Unknown { clock });
        }

        let writes = "locktype = 'relation' AND mode NOT IN ('AccessShareLock', 'RowShareLock')";
        let writes_source = format!("coalesce(bool_or({writes} AND relation = {relations}), false)");
        let (id, start, test) = match self.suspects {
            PossibleWriters::Transactions => {
                ("virtualtransaction", "xact_start", "bool_or(locktype = 'virtualxid')".to_owned())
            }
            PossibleWriters::AllWriters => ("virtualtransaction", "xact_start", format!("bool_or({writes})")),
            PossibleWriters::OwnWriters => ("virtualtransaction", "xact_start", writes_source.clone()),
            PossibleWriters::Sessions => ("usesysid", "backend_start", "true".to_owned()),
        };
        // Background processes have no user. The locks are read first, so one that is being prepared is in either part.
        let open = format!(
            "SELECT pid || ':' || {id}, (extract(epoch FROM min({start})) * 1e6)::int8, {writes_source}, false
             FROM pg_catalog.pg_stat_activity LEFT JOIN pg_catalog.pg_locks USING (pid)
             WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
             GROUP BY pid, {id} HAVING {test}"
        );
        let prepared = "SELECT 'prepared:' || transaction, NULL, true, true FROM pg_catalog.pg_prepared_xacts
                        WHERE database = current_database()";
        let mut rows = session.rows::<4>(&open).await?;
        rows.extend(session.rows(prepared).await?);
        let transaction = |[id, start, writes, is_prepared]: [String; 4]| Transaction {
            id,
            start: start.parse().ok(),
            writes_source: writes == "t",
            is_prepared: is_prepared == "t",
        };
        Ok(OpenTransactions::Open(rows.into_iter().map(transaction).collect()))
    }
}

async fn ask_mysql(session: &mut Session<'_>) -> Result<OpenTransactions> {
    for attempt in 0..INNODB_ATTEMPTS {
        if attempt > 0 {
            tokio::time::sleep(ASKING_PAUSE).await;
        }
        match list_mysql(session).await {
            Ok(Listing::Current(open)) => return Ok(OpenTransactions::Open(open)),
            Ok(Listing::Stale) => {}
            Ok(Listing::Replica) => break,
            // The user lacks PROCESS.
            Err(error) if error.kind() == ErrorKind::Refused => break,
            Err(error) => return Err(error),
        }
    }
    Ok(OpenTransactions::Unknown { clock: catalog::clock(session).await? })
}

enum Listing {
    Current(Vec<Transaction>),
    Stale,
    Replica,
}

async fn list_mysql(session: &mut Session<'_>) -> Result<Listing> {
    // A statement fixes NOW() before InnoDB knows of it, so statements are listed too, and first.
    let statements = "
        SELECT CONCAT(ID, '/'), USER = 'system user' OR @@read_only NOT IN ('0', 'OFF')
        FROM information_schema.PROCESSLIST
        WHERE USER = 'system user' OR ID = CONNECTION_ID() AND @@read_only NOT IN ('0', 'OFF')
           OR ID <> CONNECTION_ID() AND INFO IS NOT NULL AND INFO NOT LIKE 'SELECT%' AND INFO NOT LIKE 'SHOW%'";
    let statements = session.rows::<2>(statements).await?;
    if statements.iter().any(|[_, is_replica]| is_replica == "1") {
        return Ok(Listing::Replica);
    }
    // The list is current only if it shows this very statement.
    let nonce = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let transactions = format!(
        "SELECT '{nonce}', CONCAT(trx_mysql_thread_id, '/', trx_started), trx_mysql_thread_id = CONNECTION_ID()
         FROM information_schema.INNODB_TRX
         WHERE IF(trx_mysql_thread_id = CONNECTION_ID(), trx_query LIKE '%{nonce}%', NOT trx_is_read_only)"
    );
    let (own, others): (Vec<_>, Vec<_>) =
        session.rows::<3>(&transactions).await?.into_iter().partition(|[_, _, is_own]| is_own == "1");
    if own.is_empty() {
        return Ok(Listing::Stale);
    }
    let mut ids: Vec<String> = others.into_iter().map(|[_, id, _]| id).collect();
    for [thread, _] in statements {
        if !ids.iter().any(|id| id.starts_with(&thread)) {
            ids.push(thread);
        }
    }
    // A prepared XA transaction outlives its thread.
    let transaction =
        |id: String| Transaction { start: None, writes_source: true, is_prepared: id.starts_with("0/"), id };
    Ok(Listing::Current(ids.into_iter().map(transaction).collect()))
}
