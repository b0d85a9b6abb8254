//! Adds a member's staged rows to its table, and makes sure that the table took them.

use fanfold::output::Mode;
use fanfold::{Error, Result};

use crate::engine::{self, INCOMING, Table};
use crate::group::Member;
use crate::ledger::as_text;
use crate::load::Load;
use crate::repeats;
use crate::session::Session;
use crate::settings::listed;
use crate::staging::Frames;
use crate::target::{Target, each};

pub(crate) async fn insert(session: &mut Session, load: &Load<'_>) -> Result<()> {
    let Load { member: Member { target, scratch, staged, mode, .. }, table, into, .. } = load;
    session.on_failure(format!("cannot load table `{}`", target.table));
    let frames = Frames::read(scratch.clone(), staged.iter().map(|staged| staged.rows.clone()).collect());
    if *mode == Mode::Upsert {
        return upsert(session, load, frames).await;
    }
    let loader = engine::loader(target.dialect);
    let may_redirect = !table.insert_triggers.is_empty();
    let before = if may_redirect { loader.count_insertions(session, &target.table).await? } else { 0 };
    let mut taken;
    if target.has_casts() || table.needs_single_insert {
        loader.create_incoming(session, into, &target.columns).await?;
        loader.copy(session, "INSERT", INCOMING, &target.columns, frames).await?;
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

async fn upsert(session: &mut Session, load: &Load<'_>, frames: Frames) -> Result<()> {
    let Load { member: Member { target, later_wins, .. }, table, into, .. } = load;
    let loader = engine::loader(target.dialect);
    match later_wins {
        true => repeats::create_numbered(session, into, target).await?,
        false => loader.create_incoming(session, into, &target.columns).await?,
    }
    loader.copy(session, "INSERT", INCOMING, &target.columns, frames).await?;
    repeats::settle(session, target, table, *later_wins).await?;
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
    loader.drop_incoming(session).await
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

async fn count_incoming(session: &mut Session, filter: &str) -> Result<u64> {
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
