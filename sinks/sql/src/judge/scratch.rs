//! The temporary tables of a trial, and the search for rows on which an expression raises an error.

use fanfold::{Error, ErrorKind, Result};
use fanfold_database::Dialect;

use crate::constraints::Constraints;
use crate::engine;
use crate::ledger::as_text;
use crate::repeats::ROW_NUMBER;
use crate::session::Session;
use crate::staging::Frames;
use crate::target::Column;
use crate::types::ColumnType;

const RAISED: &str = "_fanfold_raised";

/// Creates a table that numbers its rows from 1, in [`ROW_NUMBER`], and loads them.
pub(super) async fn load(
    session: &mut Session,
    name: &str,
    columns: &[Column],
    table: &Constraints,
    frames: Frames,
) -> Result<()> {
    let dialect = session.dialect();
    let (number, options) = match dialect {
        Dialect::Postgres => ("bigint GENERATED ALWAYS AS IDENTITY (CACHE 1000000)", ""),
        Dialect::MySql => ("bigint AUTO_INCREMENT PRIMARY KEY", "ENGINE = InnoDB CHARACTER SET utf8mb4"),
        Dialect::Sqlite => ("INTEGER PRIMARY KEY", ""),
    };
    let define = |column: &Column| {
        // The run may widen a number's type.
        let is_number =
            matches!(column.holds, ColumnType::Integer { .. } | ColumnType::Decimal { .. } | ColumnType::Float { .. });
        let storage = table.storage(&column.name).filter(|storage| !is_number || storage.conversion.is_some());
        format!(", {} {}", dialect.quote(&column.name), storage.map_or(&column.declared, |storage| &storage.loaded_as))
    };
    let defined: String = columns.iter().map(define).collect();
    session.execute(format!("CREATE TEMPORARY TABLE {name} ({ROW_NUMBER} {number}{defined}) {options}")).await?;
    engine::loader(dialect).copy(session, "INSERT", name, columns, frames).await.map(drop)
}

/// Makes the table's rows quick to find by some columns.
pub(super) async fn index(session: &mut Session, table: &str, columns: &str) -> Result<()> {
    session
        .execute(match session.dialect() {
            // It joins by hashing, once it knows the table's size.
            Dialect::Postgres => format!("ANALYZE {table} ({columns})"),
            _ => format!("CREATE INDEX {table}_{:x} ON {table} ({columns})", fastrand::u64(..)),
        })
        .await
}

/// Runs a query about rows, unless they make it fail. Gives the failure, with the transaction still usable.
pub(super) async fn attempt(
    session: &mut Session,
    sql: &str,
    visit: impl FnMut(&[Option<&str>]) -> Result<()> + Send,
) -> Result<Option<Error>> {
    let is_postgres = session.dialect() == Dialect::Postgres;
    if is_postgres {
        session.execute("SAVEPOINT attempt").await?;
    }
    let failure = match session.for_each(sql, visit).await {
        // SQLite's functions fail with its code for any error.
        Err(error)
            if error.kind() == ErrorKind::Data
                || (error.kind() == ErrorKind::Refused && session.dialect() == Dialect::Sqlite) =>
        {
            Some(error)
        }
        result => result.map(|()| None)?,
    };
    if is_postgres && failure.is_some() {
        session.execute("ROLLBACK TO SAVEPOINT attempt").await?;
    }
    Ok(failure)
}

/// The numbers of the rows of `table` on which an expression raises an error, each with the server's words.
pub(super) async fn raising_rows(
    session: &mut Session,
    table: &str,
    alias: &str,
    expression: &str,
) -> Result<Vec<(u64, String)>> {
    if session.dialect() == Dialect::Postgres {
        let body = format!(
            "DECLARE _fanfold_r {table}%ROWTYPE; BEGIN FOR _fanfold_r IN SELECT * FROM {table} LOOP BEGIN \
             PERFORM {expression} FROM (SELECT (_fanfold_r).*) AS {alias}; \
             EXCEPTION WHEN data_exception OR integrity_constraint_violation OR raise_exception THEN \
             INSERT INTO {RAISED} VALUES (_fanfold_r.{ROW_NUMBER}, SQLERRM); END; END LOOP; END"
        );
        let body = format!("#variable_conflict use_column\n{body}").replace('\\', "\\\\").replace('\'', "''");
        session.execute(format!("CREATE TEMPORARY TABLE {RAISED} (number bigint, message text); DO E'{body}'")).await?;
        let rows = session.query(format!("SELECT number::text, message FROM {RAISED}"), &[]).await?;
        session.execute(format!("DROP TABLE {RAISED}")).await?;
        return Ok(rows.iter().filter_map(|row| Some((row.number(0)?, row.text(1).to_owned()))).collect());
    }
    let count = |first, last| {
        format!("SELECT count({expression}) FROM {table} AS {alias} WHERE {ROW_NUMBER} BETWEEN {first} AND {last}")
    };
    // What fails without rows is not their fault.
    session.execute(count(1, 0)).await?;
    let last = as_text(&format!("max({ROW_NUMBER})"), session.dialect());
    let last: u64 = session.query_one(format!("SELECT {last} FROM {table}"), &[]).await?.number(0).unwrap_or(0);
    let (mut ranges, mut raising) = (vec![(1, last)], Vec::new());
    while let Some((first, last)) = ranges.pop() {
        match attempt(session, &count(first, last), |_| Ok(())).await? {
            Some(error) if first >= last => {
                raising.push((first, error.message().rsplit(": ").next().unwrap_or_default().to_owned()))
            }
            Some(_) => ranges.extend([(first.midpoint(last) + 1, last), (first, first.midpoint(last))]),
            None => {}
        }
    }
    Ok(raising)
}
