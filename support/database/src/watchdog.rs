//! Tells a server that is slow from one that has gone silent.

use std::time::Duration;

use fanfold::{Error, Result};
use sqlx::{AssertSqlSafe, ConnectOptions, Row, raw_sql};
use tokio::time::{sleep, timeout};

use crate::address::Address;
use crate::{Connection, DatabaseUrl, Dialect, database_error};

/// How many checks in succession must find the server silent, or the session stalled.
const FAILED_CHECKS: u32 = 3;

/// How many in succession may reach another server. A load balancer comes back to ours, and a failover never does.
const CHECKS_ELSEWHERE: u32 = 120;

/// Long enough for a pooler's queue.
const PROMPT_PERIODS: u32 = 12;

const POSTGRES_SERVER: &str = "extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text";
const MYSQL_SERVER: &str = "CONCAT(@@hostname, ':', @@port)";

/// Bounds the waits on one connection, without limiting how long a statement may run.
///
/// While a [watched](Self::watch) wait lasts, a second connection checks on the server every `connect_timeout` (5 s
/// by default). The wait fails with a transient error after three checks in succession in which
///
/// - the server does not answer, or
/// - it says that the [identified](Self::identify) session is gone, or is itself waiting for us, as when a firewall
///   has dropped the connection.
///
/// A wait for a lock counts as work, so set the server's lock timeout too. SQLite is never checked.
#[derive(Debug, Clone)]
pub struct Watchdog {
    url: DatabaseUrl,
    session: Option<ServerSession>,
}

#[derive(Debug, Clone)]
struct ServerSession {
    server: String,
    id: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Finding {
    /// Also a server that answers, but cannot say more.
    Working,
    Stalled,
    Silent,
    OtherServer,
}

impl Watchdog {
    /// For a connection to this URL. Until it is identified, only a silent server is noticed.
    pub fn new(url: &DatabaseUrl) -> Self {
        Self { url: url.clone(), session: None }
    }

    /// Learns which of the server's sessions the connection is, with one SELECT that must be answered in
    /// [time](Self::promptly).
    ///
    /// Behind a pooler the answer holds for one transaction, so call it after BEGIN and [forget](Self::forget) it
    /// afterwards. In PostgreSQL's REPEATABLE READ it takes the snapshot, as any SELECT does.
    pub async fn identify(&mut self, connection: &mut Connection) -> Result<()> {
        self.forget();
        let sql = match self.url.dialect() {
            Dialect::Sqlite => return Ok(()),
            Dialect::Postgres => format!("SELECT {POSTGRES_SERVER}, pg_catalog.pg_backend_pid()::text"),
            Dialect::MySql => format!("SELECT {MYSQL_SERVER}, CAST(CONNECTION_ID() AS CHAR)"),
        };
        let answer = self.promptly(two_texts(connection, sql)).await?;
        let (server, id) = answer.map_err(|cause| database_error(format!("cannot use {}", self.url), cause))?;
        self.session = id.parse().ok().map(|id| ServerSession { server, id });
        Ok(())
    }

    /// Undoes [`identify`](Self::identify).
    pub fn forget(&mut self) {
        self.session = None;
    }

    /// Awaits one exchange with the server: a statement, the next row of a result, or the sending of one chunk.
    ///
    /// `wait` must wait for nothing but the server, and move little data: a session that spends three checks sending
    /// or receiving looks stalled. After an error the connection is unusable, and must be dropped. A wait that is
    /// over at once costs next to nothing.
    pub async fn watch<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            done = wait => Ok(done),
            // Boxed when first polled, so that this future stays small.
            error = async { Box::pin(self.until_lost()).await } => Err(error),
        }
    }

    /// Watches a statement that takes the server no time, such as BEGIN, and also gives it at most twelve times
    /// `connect_timeout`. That bounds the waits of a session that is not identified yet.
    pub async fn promptly<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        let limit = self.period().saturating_mul(PROMPT_PERIODS);
        let late = |_| Error::transient(format!("{} gave no answer in {} s", self.url, limit.as_secs()));
        timeout(limit, self.watch(wait)).await.map_err(late)?
    }

    async fn until_lost(&self) -> Error {
        if self.url.dialect() == Dialect::Sqlite {
            return std::future::pending().await;
        }
        let (mut second, mut failed, mut elsewhere) = (None, 0, 0);
        loop {
            sleep(self.period()).await;
            let finding = self.check(&mut second).await;
            (failed, elsewhere) = match finding {
                Finding::Working => (0, 0),
                Finding::Stalled | Finding::Silent => (failed + 1, elsewhere),
                Finding::OtherServer => (0, elsewhere + 1),
            };
            if failed >= FAILED_CHECKS || elsewhere >= CHECKS_ELSEWHERE {
                let url = &self.url;
                return Error::transient(match finding {
                    Finding::Silent => format!("{url} has stopped answering"),
                    _ => format!("the connection to {url} has stopped answering, although new ones are answered"),
                })
                .with_help(
                    "check the server and the network; if they are only slow, raise the URL's `connect_timeout`",
                );
            }
        }
    }

    /// Keeps the second connection for the next check, if it reached our server and was answered.
    async fn check(&self, second: &mut Option<Connection>) -> Finding {
        let was_connected = second.is_some();
        let mut connection = match second.take() {
            Some(connection) => connection,
            None => match timeout(self.period(), self.connect()).await {
                Ok(Ok(connection)) => connection,
                // "Too many connections" is an answer.
                Ok(Err(sqlx::Error::Database(_))) => return Finding::Working,
                Ok(Err(_)) | Err(_) => return Finding::Silent,
            },
        };
        let finding = match timeout(self.period(), two_texts(&mut connection, self.question())).await {
            Ok(Ok((server, state))) => match &self.session {
                Some(session) if session.server != server => return Finding::OtherServer,
                Some(_) if state == "stalled" => Finding::Stalled,
                _ => Finding::Working,
            },
            Ok(Err(sqlx::Error::Database(_))) => return Finding::Working,
            Ok(Err(_)) | Err(_) if was_connected => return Finding::Silent,
            // A pooler with no connection to spare lets us in, and then queues the question.
            Ok(Err(_)) | Err(_) => return Finding::Working,
        };
        *second = Some(connection);
        finding
    }

    /// Gives the server's identity, and `stalled` or `working`. Every user may see their own sessions.
    fn question(&self) -> String {
        let id = self.session.as_ref().map_or(0, |session| session.id);
        if self.url.dialect() == Dialect::Postgres {
            return format!(
                "SELECT {POSTGRES_SERVER}, CASE WHEN EXISTS (
                     SELECT FROM pg_catalog.pg_stat_activity WHERE pid = {id} AND pid <> pg_catalog.pg_backend_pid()
                     AND coalesce(wait_event, '') NOT IN ('ClientRead', 'ClientWrite')
                 ) THEN 'working' ELSE 'stalled' END"
            );
        }
        // A proxy may have ids of its own, and then the list lacks the asking session too.
        format!(
            "SELECT {MYSQL_SERVER}, IF(SUM(ID = CONNECTION_ID()) > 0 AND SUM(
                 ID = {id} AND ID <> CONNECTION_ID() AND COMMAND <> 'Sleep' AND IFNULL(STATE, '') NOT IN
                 ('Writing to net', 'Reading from net', 'Sending to client', 'Receiving from client')
             ) = 0, 'stalled', 'working') FROM information_schema.PROCESSLIST"
        )
    }

    async fn connect(&self) -> sqlx::Result<Connection> {
        match &self.url.address {
            Address::Postgres(options) => options.connect().await.map(Connection::Postgres),
            Address::MySql(options) => options.connect().await.map(Connection::MySql),
            Address::Sqlite(_) => std::future::pending().await,
        }
    }

    fn period(&self) -> Duration {
        self.url.connect_timeout
    }
}

async fn two_texts(connection: &mut Connection, sql: String) -> sqlx::Result<(String, String)> {
    let sql = raw_sql(AssertSqlSafe(sql));
    match connection {
        Connection::Postgres(connection) => {
            let row = sql.fetch_one(connection).await?;
            Ok((row.try_get_unchecked(0)?, row.try_get_unchecked(1)?))
        }
        Connection::MySql(connection) => {
            let row = sql.fetch_one(connection).await?;
            Ok((row.try_get_unchecked(0)?, row.try_get_unchecked(1)?))
        }
        Connection::Sqlite(_) => Ok(Default::default()),
    }
}
