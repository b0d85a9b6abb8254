//! Sorts the drivers' errors by what the caller has to do.

use std::io;

use fanfold::{Error, ErrorKind};
use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgDatabaseError;

/// A failed call, such as `database_error("cannot read table orders", cause)`. The cause decides the kind.
///
/// Details that may quote a row follow on a second line, since the journal keeps only the first.
pub fn database_error(doing: impl Into<String>, cause: sqlx::Error) -> Error {
    let doing = doing.into();
    match cause {
        sqlx::Error::Database(cause) => from_server(&doing, &*cause),
        // rustls reports a certificate that it does not trust as invalid data.
        sqlx::Error::Io(cause)
            if matches!(
                cause.kind(),
                io::ErrorKind::InvalidData | io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
            ) =>
        {
            Error::refused(doing).because(cause)
        }
        sqlx::Error::Io(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
            Error::transient(format!("{doing}: the server closed the connection"))
        }
        sqlx::Error::Io(cause) => Error::transient(doing).because(cause),
        sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed => Error::transient(doing).because(cause),
        sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_) | sqlx::Error::Encode(_) => {
            Error::data(doing).because(cause)
        }
        _ => Error::refused(doing).because(cause),
    }
}

fn from_server(doing: &str, cause: &dyn DatabaseError) -> Error {
    let mut message = format!("{doing}: {}", cause.message());
    let kind = if let Some(postgres) = cause.try_downcast_ref::<PgDatabaseError>() {
        for line in [postgres.detail(), postgres.r#where()].into_iter().flatten() {
            message = format!("{message}\n{line}");
        }
        postgres_kind(postgres.code())
    } else if let Some(mysql) = cause.try_downcast_ref::<MySqlDatabaseError>() {
        // A duplicate entry and the incorrect values quote the value.
        if matches!(mysql.number(), 1062 | 1292 | 1366) {
            let what = if mysql.number() == 1062 { "a unique key would be repeated" } else { "a value does not fit" };
            message = format!("{doing}: {what}\n{}", cause.message());
        }
        mysql_kind(mysql.number(), mysql.code().unwrap_or_default())
    } else {
        sqlite_kind(cause.code().and_then(|code| code.parse().ok()).unwrap_or_default())
    };
    Error::new(kind, message)
}

fn postgres_kind(state: &str) -> ErrorKind {
    match (state.get(..2).unwrap_or_default(), state) {
        // Too many connections, a slot in use, a lock timeout, an idle timeout, and a server that is stopping or starting.
        (_, "53300" | "55006" | "55P03" | "25P03" | "57P01" | "57P02" | "57P03" | "57P05") => ErrorKind::Transient,
        // Lost connections, and deadlocks.
        ("08" | "40", _) => ErrorKind::Transient,
        // One key twice, bad values, broken constraints, and a trigger's exception.
        ("21" | "22" | "23" | "P0", _) => ErrorKind::Data,
        _ => ErrorKind::Refused,
    }
}

fn mysql_kind(number: u16, state: &str) -> ErrorKind {
    match (number, state.get(..2).unwrap_or_default()) {
        // The packet is too large, which shares its state with lost connections.
        (1153, _) => ErrorKind::Refused,
        // A stale snapshot, too many connections, a lock timeout, a killed query or connection, a table that was altered
        // since the snapshot, and an idle timeout.
        (1020 | 1040 | 1203 | 1205 | 1317 | 1412 | 1927 | 4031, _) | (_, "08" | "40") => ErrorKind::Transient,
        // Cut values, text in another character set, and MySQL's CHECK have no state of their own.
        (1265 | 1366 | 3819, _) | (_, "22" | "23" | "45") => ErrorKind::Data,
        _ => ErrorKind::Refused,
    }
}

fn sqlite_kind(extended_code: u32) -> ErrorKind {
    match extended_code & 0xff {
        // BUSY, LOCKED, IOERR and PROTOCOL.
        5 | 6 | 10 | 15 => ErrorKind::Transient,
        // TOOBIG, CONSTRAINT and MISMATCH.
        18..=20 => ErrorKind::Data,
        _ => ErrorKind::Refused,
    }
}
