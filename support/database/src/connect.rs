//! Opens connections, within a time limit.

use std::time::Duration;

use fanfold::{Error, Result};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, MySqlConnection, PgConnection, SqliteConnection};

use crate::address::Address;
use crate::{DatabaseUrl, database_error};

const SQLITE_BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// An open connection. Its session speaks UTF-8, and its time zone is UTC.
#[derive(Debug)]
pub enum Connection {
    /// To SQLite, with foreign keys on.
    Sqlite(SqliteConnection),
    /// To PostgreSQL.
    Postgres(PgConnection),
    /// To MySQL or MariaDB.
    MySql(MySqlConnection),
}

/// How a SQLite file is opened. Servers ignore it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SqliteAccess {
    /// The file must exist, and is only read.
    Read,
    /// The file must exist.
    Write,
    /// A missing file is created, in a folder that must exist.
    Create,
}

impl DatabaseUrl {
    /// Connects. An unreachable server is a transient error; a wrong password or certificate is a refusal.
    pub async fn connect(&self, access: SqliteAccess) -> Result<Connection> {
        let connected = match &self.address {
            Address::Sqlite(path) => {
                let options = SqliteConnectOptions::new()
                    // An absolute path cannot be mistaken for a `file:` URI.
                    .filename(fanfold::store::resolve_path(path)?)
                    .read_only(access == SqliteAccess::Read)
                    .create_if_missing(access == SqliteAccess::Create)
                    .foreign_keys(true)
                    .busy_timeout(SQLITE_BUSY_TIMEOUT)
                    .disable_statement_logging();
                Ok(options.connect().await.map(Connection::Sqlite))
            }
            Address::Postgres(options) => {
                let connecting = tokio::time::timeout(self.connect_timeout, options.connect());
                connecting.await.map(|result| result.map(Connection::Postgres))
            }
            Address::MySql(options) => {
                let connecting = tokio::time::timeout(self.connect_timeout, options.connect());
                connecting.await.map(|result| result.map(Connection::MySql))
            }
        };
        let doing = format!("cannot connect to {self}");
        let error = match connected {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(cause)) => database_error(doing, cause),
            Err(_) => Error::transient(format!("{doing}: no answer in {} s", self.connect_timeout.as_secs())),
        };
        let help = match self.address {
            Address::Sqlite(_) => "check the path, and the permissions on the file and its folder",
            _ => "check that the server is running, and the URL's host, port, user, password and database",
        };
        Err(error.with_help(help).with_setting("url"))
    }
}
