//! Deletes the rows that a run replaces, and counts them.

use fanfold::output::{Deleted, Mode};
use fanfold::{Error, ErrorKind, Result};
use fanfold_database::Dialect;

use crate::engine::{self, INCOMING};
use crate::ledger::as_text;
use crate::load::Load;
use crate::session::Session;
use crate::settings::listed;
use crate::staging::Frames;
use crate::target::{Column, each, names};
use crate::types::ColumnType;

pub(crate) async fn delete(session: &mut Session, load: &Load<'_>) -> Result<Deleted> {
    session.on_failure(format!("cannot delete the old rows of table `{}`", load.member.target.table));
    match load.member.mode {
        Mode::Replace => delete_every_row(session, load).await,
        _ => delete_partitions(session, load).await,
    }
}

/// The number of rows in a table, or `None` if the user may not read it, which a replace does not require.
pub(crate) async fn count_rows(session: &mut Session, table: &str) -> Result<Option<u64>> {
    session.execute("SAVEPOINT counting").await?;
    let sql = format!("SELECT {} FROM {table}", as_text("count(*)", session.dialect()));
    match session.query_one(sql, &[]).await {
        Ok(row) => session.execute("RELEASE SAVEPOINT counting").await.map(|()| row.number(0)),
        Err(error) if error.kind() == ErrorKind::Refused => {
            session.execute("ROLLBACK TO SAVEPOINT counting; RELEASE SAVEPOINT counting").await.map(|()| None)
        }
        Err(error) => Err(error),
    }
}

pub(crate) async fn delete_every_row(session: &mut Session, load: &Load<'_>) -> Result<Deleted> {
    let rows = session.change(format!("DELETE FROM {}", load.into)).await?;
    let any_row = format!("SELECT '' FROM {} LIMIT 1", load.into);
    if !load.table.delete_triggers.is_empty() && !session.query(any_row, &[]).await?.is_empty() {
        return Err(kept_by_trigger(load));
    }
    Ok(Deleted::new().rows(rows))
}

pub(crate) fn kept_by_trigger(load: &Load<'_>) -> Error {
    let (triggers, table) = (listed(&load.table.delete_triggers), &load.member.target.table);
    Error::refused(format!("a trigger ({triggers}) kept rows of table `{table}` that the run replaces"))
        .with_help("use mode `upsert`, or change the trigger so that it lets rows be deleted")
        .with_setting("mode")
}

async fn delete_partitions(session: &mut Session, load: &Load<'_>) -> Result<Deleted> {
    let (member, target) = (load.member, &load.member.target);
    let staged = member.staged.iter().filter_map(|staged| staged.partitions.clone());
    let files: Vec<_> = staged.chain(member.replaced.clone()).collect();
    let (mut rows, mut partitions) = (0, 0);
    if !files.is_empty() {
        let (loader, columns) = (engine::loader(target.dialect), target.pick(&target.partition_by));
        loader.create_incoming(session, &load.into, &columns).await?;
        loader.copy(session, "INSERT", INCOMING, &columns, Frames::read(member.scratch.clone(), files)).await?;
        for Matching { count, delete } in matching(session, &load.into, &columns).await? {
            let found: u64 = session.query_one(&count, &[]).await?.number(0).unwrap_or_default();
            if found == 0 {
                continue;
            }
            partitions += found;
            rows += session.change(delete).await?;
            if !load.table.delete_triggers.is_empty() && session.query_one(count, &[]).await?.number(0) != Some(0) {
                return Err(kept_by_trigger(load));
            }
        }
        loader.drop_incoming(session).await?;
    }
    Ok(Deleted::new().rows(rows).partitions(partitions))
}

/// Statements on some of the rows whose partition is in [`INCOMING`].
struct Matching {
    /// Counts their partitions.
    count: String,
    delete: String,
}

/// Null matches null, and text only the same text: a column's collation may join partitions that the run knows to be
/// distinct.
async fn matching(session: &mut Session, table: &str, columns: &[Column]) -> Result<Vec<Matching>> {
    let dialect = session.dialect();
    let list = |prefix: &str| compared(dialect, columns, prefix).join(", ");
    let same = |old: &str, operator: &str, new: &str| {
        let pairs = compared(dialect, columns, old).into_iter().zip(compared(dialect, columns, new));
        pairs.map(|(old, new)| format!("{old} {operator} {new}")).collect::<Vec<_>>().join(" AND ")
    };
    let count = |groups: String| format!("SELECT {} FROM (SELECT 1 FROM {groups}) found", as_text("count(*)", dialect));
    if dialect == Dialect::MySql {
        let partitions = format!("SELECT {} FROM {INCOMING} GROUP BY {}", names(dialect, columns), list(""));
        let old = format!("{table}.");
        let rows = format!("{table} JOIN ({partitions}) {INCOMING} ON {}", same(&old, "<=>", &format!("{INCOMING}.")));
        // A plain read would miss what others have committed since the transaction began, and would lock no gaps.
        let count = count(format!("{rows} GROUP BY {} FOR UPDATE", list(&old)));
        return Ok(vec![Matching { count, delete: format!("DELETE {table} FROM {rows}") }]);
    }
    let mut conditions = vec![format!("({}) IN (SELECT {} FROM {INCOMING} p)", list("t."), list("p."))];
    // No index or hash serves the comparison of nulls, so it is left for the few partitions that need it.
    let has_null = each(dialect, columns, " OR ", |name| format!("p.{name} IS NULL"));
    if !session.query(format!("SELECT '' FROM {INCOMING} p WHERE {has_null} LIMIT 1"), &[]).await?.is_empty() {
        let same = same("t.", "IS NOT DISTINCT FROM", "p.");
        conditions.push(format!("EXISTS (SELECT 1 FROM {INCOMING} p WHERE ({has_null}) AND {same})"));
    }
    let statements = |condition| {
        let rows = format!("{table} AS t WHERE {condition}");
        Matching { count: count(format!("{rows} GROUP BY {}", list("t."))), delete: format!("DELETE FROM {rows}") }
    };
    Ok(conditions.iter().map(statements).collect())
}

/// Each column after `prefix`, and then each text column again, as an expression that compares by bytes.
pub(crate) fn compared(dialect: Dialect, columns: &[Column], prefix: &str) -> Vec<String> {
    let name = |column: &Column| format!("{prefix}{}", dialect.quote(&column.name));
    // A SQLite column of any type may hold text, and have a collation.
    let is_text = |column: &&Column| dialect == Dialect::Sqlite || matches!(column.holds, ColumnType::Text { .. });
    let exact = columns.iter().filter(is_text).map(name).map(|name| match dialect {
        Dialect::Sqlite => format!("({name} COLLATE BINARY)"),
        Dialect::Postgres => format!("({name}::text COLLATE \"C\")"),
        Dialect::MySql => format!("CAST({name} AS BINARY)"),
    });
    columns.iter().map(name).chain(exact).collect()
}
