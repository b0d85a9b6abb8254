//! Makes tables equal to their rows, and writes only what differs.
//!
//! A table loses its rows before it gains others, so that a new row can take an old one's unique value. Where foreign keys
//! join the tables, a row that is still pointed at goes last, once its children have moved.

use std::collections::HashSet;

use fanfold::output::{Deleted, Mode};
use fanfold::{Error, ErrorKind, Result, fail_point};
use fanfold_database::{Dialect, TableName};

use crate::delete::{compared, delete_every_row, kept_by_trigger};
use crate::engine::INCOMING;
use crate::insert::{append, count_incoming, fill_incoming, merge_incoming};
use crate::load::{Load, Loaded};
use crate::session::Session;
use crate::target::each;
use crate::versions::{DELETED, same_key};
use crate::{engine, versions};

/// The mirrors of one load that foreign keys join.
pub(crate) struct Mirrors<'a> {
    linked: HashSet<&'a TableName>,
    /// Those whose deletes come last, children first.
    postponed: Vec<&'a Load<'a>>,
}

impl<'a> Mirrors<'a> {
    /// Deletes what it can from the linked tables. The loads come parents first.
    pub(crate) async fn begin(session: &mut Session, loads: &'a [Load<'a>], loaded: &mut Loaded) -> Result<Self> {
        let names = HashSet::<_>::from_iter(loads.iter().map(|load| &load.member.target.table));
        let parents_of = |load: &'a Load<'a>| load.table.parents.iter().filter(|parent| names.contains(parent));
        let parents = HashSet::<_>::from_iter(loads.iter().flat_map(parents_of));
        let mut mirrors = Self { linked: HashSet::new(), postponed: Vec::new() };
        for load in loads.iter().rev().filter(|load| load.member.mode == Mode::Mirror) {
            let table = &load.member.target.table;
            if !parents.contains(table) && parents_of(load).next().is_none() {
                continue;
            }
            mirrors.linked.insert(table);
            match delete_early(session, load, parents.contains(table))
                .await
                .map_err(|error| error.at(load.member.place()))?
            {
                Some(rows) => note_deleted(loaded, load, rows),
                None => mirrors.postponed.push(load),
            }
        }
        Ok(mirrors)
    }

    pub(crate) async fn write(&self, session: &mut Session, load: &Load<'_>, loaded: &mut Loaded) -> Result<()> {
        let member = load.member;
        session.on_failure(format!("cannot load table `{}`", member.target.table));
        load.job.report_progress(&member.name, None);
        let deletes = !self.linked.contains(&member.target.table);
        // A table of the user's may have triggers, which only the comparison below finds out.
        let is_new = member.is_whole_mirror() && !member.target.existed && is_empty(session, load).await?;
        if member.target.key.is_empty() || is_new {
            if deletes && member.is_whole_mirror() {
                note_deleted(loaded, load, delete_all(session, load).await?);
            }
            return if member.staged.is_empty() { Ok(()) } else { append(session, load).await };
        }
        fill_incoming(session, load).await?;
        if deletes {
            note_deleted(loaded, load, delete_keys(session, load).await?);
        } else if !member.is_whole_mirror() {
            session.execute(format!("DELETE FROM {INCOMING} WHERE {DELETED}")).await?;
        }
        session.execute(dropping_unchanged(load)).await?;
        let (staged, written) =
            (member.staged.iter().map(|staged| staged.count).sum::<u64>(), count_incoming(session, "").await?);
        loaded.unchanged.insert(member.name.clone(), staged.saturating_sub(written));
        if written > 0 {
            merge_incoming(session, load).await?;
            check_taken(session, load).await?;
        }
        engine::loader(session.dialect()).drop_incoming(session).await
    }

    pub(crate) async fn end(self, session: &mut Session, loaded: &mut Loaded) -> Result<()> {
        for load in self.postponed {
            session.on_failure(format!("cannot delete rows of table `{}`", load.member.target.table));
            let deleting = async {
                fill_incoming(session, load).await?;
                let rows = delete_keys(session, load).await?;
                engine::loader(session.dialect()).drop_incoming(session).await.map(|()| rows)
            };
            note_deleted(loaded, load, deleting.await.map_err(|error| error.at(load.member.place()))?);
        }
        Ok(())
    }
}

/// `None` if the rows must stay until the other tables are written.
async fn delete_early(session: &mut Session, load: &Load<'_>, is_parent: bool) -> Result<Option<u64>> {
    let (member, table) = (load.member, &load.member.target.table);
    session.on_failure(format!("cannot delete rows of table `{table}`"));
    if member.target.key.is_empty() {
        return if member.is_whole_mirror() { delete_all(session, load).await.map(Some) } else { Ok(Some(0)) };
    }
    if is_empty(session, load).await? {
        return Ok(Some(0));
    }
    // A cascade would take the children that are yet to move, and theirs.
    if is_parent && !engine::catalog(session.dialect()).cascades_into(session, table).await?.is_empty() {
        return Ok(None);
    }
    fill_incoming(session, load).await?;
    session.execute("SAVEPOINT deleting").await?;
    let rows = match delete_keys(session, load).await {
        Err(error) if error.kind() == ErrorKind::Data => {
            session.execute("ROLLBACK TO SAVEPOINT deleting").await.map(|()| None)?
        }
        rows => Some(rows?),
    };
    session.execute("RELEASE SAVEPOINT deleting").await?;
    engine::loader(session.dialect()).drop_incoming(session).await.map(|()| rows)
}

fn note_deleted(loaded: &mut Loaded, load: &Load<'_>, rows: u64) {
    loaded.deleted.insert(load.member.name.clone(), Deleted::new().rows(rows));
}

async fn is_empty(session: &mut Session, load: &Load<'_>) -> Result<bool> {
    Ok(session.query(format!("SELECT '' FROM {} LIMIT 1", load.into), &[]).await?.is_empty())
}

async fn delete_all(session: &mut Session, load: &Load<'_>) -> Result<u64> {
    Ok(delete_every_row(session, load).await?.rows.unwrap_or(0))
}

/// Deletes the keys that [`INCOMING`] flags or, if it has all the rows, lacks.
async fn delete_keys(session: &mut Session, load: &Load<'_>) -> Result<u64> {
    if !load.member.is_whole_mirror() {
        return versions::apply(session, load).await;
    }
    let table = &load.into;
    let lacking = format!("FROM {table} WHERE NOT EXISTS (SELECT 1 FROM {INCOMING} WHERE {})", same_key(load, table));
    let rows = session.change(format!("DELETE {lacking}")).await?;
    fail_point("sql.keys_deleted");
    if !load.table.delete_triggers.is_empty()
        && !session.query(format!("SELECT '' {lacking} LIMIT 1"), &[]).await?.is_empty()
    {
        return Err(kept_by_trigger(load));
    }
    Ok(rows)
}

async fn check_taken(session: &mut Session, load: &Load<'_>) -> Result<()> {
    session.execute(dropping_unchanged(load)).await?;
    match count_incoming(session, "").await? {
        0 => Ok(()),
        rows => Err(Error::refused(format!(
            "table `{}` has changed or skipped {rows} of the rows that were written to it",
            load.member.target.table
        ))
        .with_help("disable the triggers of the copy that set a column")),
    }
}

/// Takes out of [`INCOMING`] the rows that the table has, to the byte.
fn dropping_unchanged(load: &Load<'_>) -> String {
    let (target, table, same) = (&load.member.target, &load.into, same_key(load, "t"));
    let plain = |of: &str| each(target.dialect, &target.columns, ", ", |name| format!("{of}.{name}"));
    let exact = |of: &str| compared(target.dialect, &target.columns, &format!("{of}.")).join(", ");
    match target.dialect {
        // Not every type has an equality, and that of `numeric` takes 1.0 for 1.00.
        Dialect::Postgres => format!(
            "DELETE FROM {INCOMING} USING {table} t WHERE {same} AND record_image_eq(ROW({}), ROW({}))",
            plain("t"),
            plain(INCOMING)
        ),
        Dialect::MySql => format!(
            "DELETE {INCOMING} FROM {INCOMING} STRAIGHT_JOIN {table} t ON {same} WHERE ({}) <=> ({})",
            exact("t"),
            exact(INCOMING)
        ),
        Dialect::Sqlite => {
            let binary = each(target.dialect, &target.columns, ", ", |name| format!("t.{name} COLLATE BINARY"));
            format!(
                "DELETE FROM {INCOMING} WHERE EXISTS (SELECT 1 FROM {table} t WHERE {same} AND ({binary}) IS ({}))",
                plain(INCOMING)
            )
        }
    }
}
