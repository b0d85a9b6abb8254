//! What an upsert does about a key that comes twice in one run.

use fanfold::{Error, Result};
use fanfold_database::Dialect;

use crate::engine::{INCOMING, Table};
use crate::ledger::as_text;
use crate::session::Session;
use crate::settings::listed;
use crate::target::{Column, Target, each};

pub(crate) const ROW_NUMBER: &str = "_fanfold_row";
const SUPERSEDED: &str = "_fanfold_superseded";

/// Creates [`INCOMING`] so that it numbers its rows as they are loaded.
pub(crate) async fn create_numbered(session: &mut Session, table: &str, columns: &[Column]) -> Result<()> {
    crate::engine::loader(session.dialect()).create_incoming(session, table, columns).await?;
    // SQLite numbers every table's rows, and MySQL's has the number as its key.
    if session.dialect() != Dialect::Postgres {
        return Ok(());
    }
    session.execute(format!("ALTER TABLE {INCOMING} ADD {ROW_NUMBER} bigint GENERATED ALWAYS AS IDENTITY")).await
}

/// Leaves one row for each key in [`INCOMING`]. Of equal versions the later can win only where the rows are in source
/// order, or `latest_by` says that order does not matter.
pub(crate) async fn settle(session: &mut Session, target: &Target, table: &Table, later_wins: bool) -> Result<()> {
    let (dialect, key) = (target.dialect, target.key_columns());
    let names = listed(key.iter().map(|column| &column.name));
    let Some(index) = table.unique_key(&key) else {
        return Err(Error::refused(format!("table `{}` no longer has a unique index on {names}", target.table)));
    };
    let compared = index.iter().map(|(name, collation)| match collation.as_str() {
        "" => format!("i.{}", dialect.quote(name)),
        _ => format!("i.{} COLLATE {}", dialect.quote(name), dialect.quote(collation)),
    });
    let compared = compared.collect::<Vec<_>>().join(", ");
    let shown = each(dialect, &key, ", ", |name| as_text(&format!("i.{name}"), dialect));
    let sql = format!("SELECT {shown} FROM {INCOMING} i GROUP BY {compared} HAVING count(*) > 1 LIMIT 1");
    let Some(row) = session.query(sql, &[]).await?.pop() else { return Ok(()) };
    if later_wins {
        return keep_latest(session, target, &compared).await;
    }
    Err(Error::data(format!(
        "two rows have the same key {names}, so the upsert into table `{}` cannot tell which to keep\nthe key is {}",
        target.table,
        row.texts().join(", ")
    ))
    .with_help("set `latest_by`, or keep one row for each key in a `sql` transform"))
}

async fn keep_latest(session: &mut Session, target: &Target, compared: &str) -> Result<()> {
    let dialect = target.dialect;
    let is_free = |alias: &&str| target.columns.iter().all(|column| !column.name.eq_ignore_ascii_case(alias));
    let number = match dialect {
        Dialect::Sqlite => ["_rowid_", "rowid", "oid"].into_iter().find(is_free).ok_or_else(|| {
            Error::refused("the table's columns hide every name of SQLite's row number").with_help("rename `_rowid_`")
        })?,
        _ => ROW_NUMBER,
    };
    let has_key = each(dialect, &target.key_columns(), " AND ", |name| format!("i.{name} IS NOT NULL"));
    let versions = each(dialect, &target.pick(&target.latest_by), "", |name| format!("i.{name} DESC, "));
    let age = format!("row_number() OVER (PARTITION BY {compared} ORDER BY {versions}i.{number} DESC)");
    let aged = format!("SELECT i.{number} AS n, {age} AS age FROM {INCOMING} i WHERE {has_key}");
    // MySQL cannot name a temporary table twice in one statement.
    let key = if dialect == Dialect::MySql { "(n bigint PRIMARY KEY)" } else { "" };
    session
        .execute(format!("CREATE TEMPORARY TABLE {SUPERSEDED} {key} AS SELECT n FROM ({aged}) aged WHERE age > 1"))
        .await?;
    let (delete, temporary) = match dialect {
        Dialect::MySql => (
            format!("DELETE {INCOMING} FROM {SUPERSEDED} s JOIN {INCOMING} ON {INCOMING}.{number} = s.n"),
            "TEMPORARY ",
        ),
        _ => (format!("DELETE FROM {INCOMING} WHERE {number} IN (SELECT n FROM {SUPERSEDED})"), ""),
    };
    session.execute(delete).await?;
    session.execute(format!("DROP {temporary}TABLE {SUPERSEDED}")).await
}
