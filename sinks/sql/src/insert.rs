//! Adds a member's staged rows to its table, and makes sure that the table took them.

use fanfold::output::Mode;
use fanfold::{Error, Result};

use crate::engine::{INCOMING, Table};
use crate::group::Member;
use crate::ledger::as_text;
use crate::load::Load;
use crate::session::Session;
use crate::settings::listed;
use crate::staging::files_of;
use crate::target::{Target, each};
use crate::{engine, repeats, versions};

/// Gives the number of rows that an upsert has deleted.
pub(crate) async fn insert(session: &mut Session, load: &Load<'_>) -> Result<u64> {
    let Member { target, mode, .. } = load.member;
    session.on_failure(format!("cannot load table `{}`", target.table));
    load.job.report_progress(&load.member.name, None);
    if *mode == Mode::Upsert { upsert(session, load).await } else { append(session, load).await.map(|()| 0) }
}

pub(crate) async fn append(session: &mut Session, load: &Load<'_>) -> Result<()> {
    let Load { member: Member { target, staged, .. }, table, into, .. } = load;
    let frames = load.member.frames().reporting(load.job, &load.member.name, &files_of(staged));
    let loader = engine::loader(target.dialect);
    let may_redirect = !table.insert_triggers.is_empty();
    let before = if may_redirect { loader.count_insertions(session, &target.table).await? } else { 0 };
    let mut taken;
    if target.has_casts() || table.needs_single_insert || target.deleted_if.is_some() {
        loader.create_incoming(session, into, &target.staged_columns()).await?;
        loader.copy(session, "INSERT", INCOMING, &target.staged_columns(), frames).await?;
        taken = loader.merge(session, verb(table), into, target, false).await?;
        loader.drop_incoming(session).await?;
    } else {
        taken = loader.copy(session, verb(table), into, &target.columns, frames).await?;
    }
    let sent = staged.iter().map(|staged| staged.count).sum();
    if taken < sent && may_redirect {
        // A row that a trigger sends to a child is not counted by the statement, but is read through the table.
        taken = taken.max(loader.count_insertions(session, &target.table).await?.saturating_sub(before));
    }
    if taken < sent { Err(skipped(load, sent - taken)) } else { Ok(()) }
}

async fn upsert(session: &mut Session, load: &Load<'_>) -> Result<u64> {
    fill_incoming(session, load).await?;
    versions::check_not_stale(session, load).await?;
    let deleted = versions::apply(session, load).await?;
    merge_incoming(session, load).await?;
    engine::loader(session.dialect()).drop_incoming(session).await.map(|()| deleted)
}

/// Creates [`INCOMING`], with one staged row for each key.
pub(crate) async fn fill_incoming(session: &mut Session, load: &Load<'_>) -> Result<()> {
    let Load { member: member @ Member { target, .. }, table, into, .. } = load;
    let (loader, staged) = (engine::loader(target.dialect), target.staged_columns());
    let later_wins = !member.is_whole_mirror() && (member.later_wins || !target.latest_by.is_empty());
    if member.is_whole_mirror() {
        loader
            .create_searched_incoming(session, into, &staged, &versions::compared_key(target, table, "").join(", "))
            .await?;
    } else if later_wins {
        repeats::create_numbered(session, into, &staged).await?;
    } else {
        loader.create_incoming(session, into, &staged).await?;
    }
    let frames = member.frames().reporting(load.job, &member.name, &files_of(&member.staged));
    loader.copy(session, "INSERT", INCOMING, &staged, frames).await?;
    repeats::settle(session, target, table, later_wins).await
}

/// Updates the rows whose key is in [`INCOMING`], and inserts its others.
pub(crate) async fn merge_incoming(session: &mut Session, load: &Load<'_>) -> Result<()> {
    let (Load { table, into, .. }, loader) = (load, engine::loader(session.dialect()));
    let target = &with_fixed_columns(session, load).await?;
    if table.is_inherited {
        update_inherited(session, into, target).await?;
    }
    let taken = loader.merge(session, verb(table), into, target, true).await?;
    // A trigger may rightly skip an update, or rewrite a key; so only both signs together show a lost row.
    if !table.insert_triggers.is_empty() && taken < count_incoming(session, "").await? {
        let is_absent = format!("WHERE NOT EXISTS (SELECT 1 FROM {into} t WHERE {})", same_key(target));
        let absent = count_incoming(session, &is_absent).await?;
        if absent > 0 {
            return Err(skipped(load, absent));
        }
    }
    Ok(())
}

/// The target, knowing which columns no update may name. A row that would change one of them is refused.
async fn with_fixed_columns(session: &mut Session, load: &Load<'_>) -> Result<Target> {
    let mut target = Target { respells_key: load.member.mode == Mode::Mirror, ..load.member.target.clone() };
    let fixed = load.table.columns.iter().filter(|found| found.is_fixed);
    target.fixed = fixed.filter_map(|found| target.position(&found.column.name)).collect();
    target.fixed.retain(|index| !target.key.contains(index));
    for column in target.pick(&target.fixed) {
        let (name, same) = (target.dialect.quote(&column.name), same_key(&target));
        let sql = format!(
            "SELECT t.{name}::text, i.{name}::text FROM {INCOMING} i JOIN {} t ON {same} WHERE t.{name} <> i.{name} LIMIT 1",
            load.into
        );
        if let Some(row) = session.query(sql, &[]).await?.pop() {
            let (column, table, [old, new]) = (&column.name, &target.table, [row.text(0), row.text(1)]);
            return Err(Error::data(format!(
                "column `{column}` of table `{table}` is GENERATED ALWAYS, and a row would change it\nfrom {old} to {new}"
            ))
            .with_help("leave the column out of the rows, or alter it to GENERATED BY DEFAULT"));
        }
    }
    Ok(target)
}

/// ON CONFLICT looks in the parent's own index alone, whereas an UPDATE reaches the children. It leaves in [`INCOMING`]
/// the rows whose key is new.
async fn update_inherited(session: &mut Session, table: &str, target: &Target) -> Result<()> {
    let same = same_key(target);
    let changes = each(target.dialect, &target.value_columns(), ", ", |name| format!("{name} = i.{name}"));
    if changes.is_empty() {
        return session.execute(format!("DELETE FROM {INCOMING} i USING {table} t WHERE {same}")).await;
    }
    // One statement, so that a row which someone adds in between is not taken for updated.
    let update = format!("UPDATE {table} t SET {changes} FROM {INCOMING} i WHERE {same}");
    session.execute(format!("WITH updated AS ({update}) DELETE FROM {INCOMING} i USING {table} t WHERE {same}")).await
}

fn same_key(target: &Target) -> String {
    each(target.dialect, &target.key_columns(), " AND ", |name| format!("t.{name} = i.{name}"))
}

pub(crate) async fn count_incoming(session: &mut Session, filter: &str) -> Result<u64> {
    let sql = format!("SELECT {} FROM {INCOMING} i {filter}", as_text("count(*)", session.dialect()));
    Ok(session.query_one(sql, &[]).await?.number(0).unwrap_or_default())
}

fn verb(table: &Table) -> &'static str {
    if table.resolves_conflicts { "INSERT OR ABORT" } else { "INSERT" }
}

fn skipped(load: &Load<'_>, rows: u64) -> Error {
    let culprit = match &load.table.insert_triggers[..] {
        [] => "a trigger".to_owned(),
        triggers => format!("a trigger ({})", listed(triggers)),
    };
    Error::data(format!("{culprit} kept {rows} of the rows out of table `{}`", load.member.target.table)).with_help(
        "leave those rows out, with a `validate` rule or a `sql` transform; or load the table to which the trigger sends them",
    )
}
