//! The steps that `latest_by` and `deleted_if` add to an upsert, once [`INCOMING`] has one row for each key.
//!
//! With both, each deleted key leaves a tombstone with its version. An older row that comes later would otherwise
//! bring the key back.

use fanfold::{Error, Result, fail_point};
use fanfold_database::{Dialect, TableName};

use crate::engine::{self, INCOMING, Table};
use crate::ledger::as_text;
use crate::load::Load;
use crate::session::Session;
use crate::settings::{RESERVED_PREFIX, listed};
use crate::target::{Column, Target, each, hash, names};

/// The staged column that is true where a row deletes its key.
pub(crate) const DELETED: &str = "_fanfold_deleted";

/// Leaves the rows that are to be inserted or updated, and gives how many the table has lost.
pub(crate) async fn apply(session: &mut Session, load: &Load<'_>) -> Result<u64> {
    let target = &load.member.target;
    if !target.latest_by.is_empty() {
        drop_older_than(session, load, &load.into).await?;
        if target.dialect != Dialect::MySql {
            create_tombstones(session, target, &load.table, &load.into).await?;
        }
        if let Some(tombstones) = find_tombstones(session, target).await? {
            drop_older_than(session, load, &tombstones).await?;
            delete_keys(session, load, &tombstones, "").await?;
            if target.deleted_if.is_some() {
                let list = names(target.dialect, &tombstone_columns(target));
                session
                    .execute(format!("INSERT INTO {tombstones} ({list}) SELECT {list} FROM {INCOMING} WHERE {DELETED}"))
                    .await?;
            }
        }
    }
    if target.deleted_if.is_none() {
        return Ok(0);
    }
    let flagged = format!("WHERE {INCOMING}.{DELETED}");
    let deleted = delete_keys(session, load, &load.into, &flagged).await?;
    let stayed = format!("SELECT '' FROM {INCOMING} JOIN {} t ON {} {flagged} LIMIT 1", load.into, same_key(load, "t"));
    if !load.table.delete_triggers.is_empty() && !session.query(stayed, &[]).await?.is_empty() {
        let triggers = listed(&load.table.delete_triggers);
        return Err(Error::refused(format!(
            "a trigger ({triggers}) kept rows of table `{}` that the run deletes",
            target.table
        ))
        .with_help("change the trigger, or store the flag as a column in place of `deleted_if`")
        .with_setting("deleted_if"));
    }
    fail_point("sql.keys_deleted");
    session.execute(format!("DELETE FROM {INCOMING} WHERE {DELETED}")).await.map(|()| deleted)
}

/// Refuses rows that may be older than what became of their keys since, where no `latest_by` tells.
pub(crate) async fn check_not_stale(session: &mut Session, load: &Load<'_>) -> Result<()> {
    let target = &load.member.target;
    if !load.job.run().may_be_stale() || !target.latest_by.is_empty() {
        return Ok(());
    }
    // A key that the table lacks may have been deleted since.
    let (known, what) = match target.deleted_if {
        Some(_) => (String::new(), "may have changed or deleted"),
        None => (format!("JOIN {} t ON {}", load.into, same_key(load, "t")), "already has"),
    };
    let shown = each(target.dialect, &target.key_columns(), ", ", |name| {
        as_text(&format!("{INCOMING}.{name}"), target.dialect)
    });
    let Some(row) = session.query(format!("SELECT {shown} FROM {INCOMING} {known} LIMIT 1"), &[]).await?.pop() else {
        return Ok(());
    };
    Err(Error::refused(format!(
        "table `{}` {what} the key of a replayed row, and nothing tells which is the newer\nthe key is {}",
        target.table,
        row.texts().join(", ")
    ))
    .with_help(
        "set `latest_by`; or replay a copy without that row, with `--from`; `--force` lets the replayed rows win",
    ))
}

/// Creates the table of tombstones if it is needed and missing. Its columns are copies of those of `from`, so that
/// they compare alike.
pub(crate) async fn create_tombstones(session: &mut Session, target: &Target, table: &Table, from: &str) -> Result<()> {
    if target.latest_by.is_empty() || target.deleted_if.is_none() || find_tombstones(session, target).await?.is_some() {
        return Ok(());
    }
    let (dialect, own) = (target.dialect, tombstones(target));
    let (name, key) = (own.quoted(dialect), names(dialect, &target.key_columns()));
    let select = format!("SELECT {} FROM {from} LIMIT 0", names(dialect, &tombstone_columns(target)));
    session
        .execute(match dialect {
            Dialect::MySql => {
                format!("CREATE TABLE IF NOT EXISTS {name} (PRIMARY KEY ({key})) ENGINE = InnoDB {select}")
            }
            Dialect::Postgres => format!("CREATE TABLE {name} AS {select}; ALTER TABLE {name} ADD PRIMARY KEY ({key})"),
            Dialect::Sqlite => {
                let key = compared_key(target, table, "").join(", ");
                format!("CREATE TABLE {name} AS {select}; CREATE UNIQUE INDEX {}_key ON {name} ({key})", own.name)
            }
        })
        .await
}

/// Forgets the keys that were deleted from an earlier table of this name.
pub(crate) async fn clear_tombstones(session: &mut Session, target: &Target) -> Result<()> {
    match find_tombstones(session, target).await? {
        Some(tombstones) => session.execute(format!("DELETE FROM {tombstones}")).await,
        None => Ok(()),
    }
}

/// Its quoted name.
async fn find_tombstones(session: &mut Session, target: &Target) -> Result<Option<String>> {
    let name = tombstones(target);
    let exists =
        !target.latest_by.is_empty() && engine::catalog(target.dialect).describe(session, &name).await?.is_some();
    Ok(exists.then(|| name.quoted(target.dialect)))
}

fn tombstones(target: &Target) -> TableName {
    let (mut key, versions) =
        (Vec::from_iter(target.key_columns().into_iter().map(|column| column.name)), target.pick(&target.latest_by));
    key.sort();
    let identity = format!("{}\0{}\0{}", target.table.name, key.join(","), names(Dialect::Postgres, &versions));
    TableName {
        schema: target.table.schema.clone(),
        name: format!("{RESERVED_PREFIX}deleted_{:016x}", hash(&identity)),
    }
}

fn tombstone_columns(target: &Target) -> Vec<Column> {
    [target.key_columns(), target.pick(&target.latest_by)].concat()
}

/// Drops the incoming rows of which `table` has a newer version. A null there is older than any.
async fn drop_older_than(session: &mut Session, load: &Load<'_>, table: &str) -> Result<()> {
    let target = &load.member.target;
    let version = |of: &str| each(target.dialect, &target.pick(&target.latest_by), ", ", |name| format!("{of}.{name}"));
    let is_newer = format!("{} AND ({}) > ({})", same_key(load, "t"), version("t"), version(INCOMING));
    session.execute(format!("DELETE FROM {INCOMING} WHERE EXISTS (SELECT 1 FROM {table} t WHERE {is_newer})")).await
}

/// Deletes from `table` the keys of the incoming rows that pass a WHERE clause.
async fn delete_keys(session: &mut Session, load: &Load<'_>, table: &str, filter: &str) -> Result<u64> {
    let target = &load.member.target;
    session
        .change(match target.dialect {
            // With a subquery, it would scan and lock the whole table.
            Dialect::MySql => {
                format!("DELETE {table} FROM {INCOMING} STRAIGHT_JOIN {table} ON {} {filter}", same_key(load, table))
            }
            _ => {
                let key = compared_key(target, &load.table, "").join(", ");
                let incoming = names(target.dialect, &target.key_columns());
                format!("DELETE FROM {table} WHERE ({key}) IN (SELECT {incoming} FROM {INCOMING} {filter})")
            }
        })
        .await
}

pub(crate) fn same_key(load: &Load<'_>, table: &str) -> String {
    let target = &load.member.target;
    let pairs = compared_key(target, &load.table, &format!("{table}.")).into_iter().zip(target.key_columns());
    Vec::from_iter(pairs.map(|(own, column)| format!("{own} = {INCOMING}.{}", target.dialect.quote(&column.name))))
        .join(" AND ")
}

/// Each column of the key after `prefix`, with the collation that its unique index has in SQLite.
pub(crate) fn compared_key(target: &Target, table: &Table, prefix: &str) -> Vec<String> {
    let (dialect, key) = (target.dialect, target.key_columns());
    let index = table.unique_key(&key).unwrap_or_default();
    let compared = |column: &Column| {
        let collation = index.iter().find(|(name, collation)| *name == column.name && !collation.is_empty());
        let collation = collation.map(|(_, collation)| format!(" COLLATE {}", dialect.quote(collation)));
        format!("{prefix}{}{}", dialect.quote(&column.name), collation.unwrap_or_default())
    };
    key.iter().map(compared).collect()
}
