//! Applies a group's staged rows to its tables, inside the open transaction.

use std::collections::BTreeMap;

use fanfold::output::{Deleted, JobContext, Mode};
use fanfold::{Error, Result, fail_point};
use fanfold_database::{Dialect, TableName};

use crate::delete::{count_rows, delete};
use crate::engine::Table;
use crate::group::{Member, acts_as, parents_first};
use crate::insert::insert;
use crate::mirror::Mirrors;
use crate::session::Session;
use crate::target::Column;
use crate::types::ColumnType;
use crate::{alter, engine, ledger, versions};

/// One member, with its table as it is now that it is locked.
pub(crate) struct Load<'a> {
    pub(crate) member: &'a Member,
    pub(crate) table: Table,
    /// The quoted name under which the table is loaded.
    pub(crate) into: String,
    /// The tables that lose rows when this one does.
    reaches: Vec<TableName>,
    pub(crate) job: &'a JobContext,
}

/// What a load did beside writing rows, by output.
#[derive(Default)]
pub(crate) struct Loaded {
    pub(crate) deleted: BTreeMap<String, Deleted>,
    /// A mirror's staged rows that were not written.
    pub(crate) unchanged: BTreeMap<String, u64>,
}

/// Loads the `chosen` ones of the group's members.
pub(crate) async fn load(
    session: &mut Session,
    job: &JobContext,
    members: &[Member],
    chosen: &[&Member],
) -> Result<Loaded> {
    let (loader, chosen) =
        (engine::loader(session.dialect()), Vec::from_iter(chosen.iter().copied().filter(|member| !member.is_idle())));
    // Every job locks tables in the same order, so that two cannot deadlock.
    let mut by_name = chosen.clone();
    by_name.sort_by_key(|member| &member.target.table);
    for member in by_name {
        job.report_progress(&member.name, None);
        session.on_failure(format!("cannot lock table `{}`", member.target.table));
        loader.lock(session, member).await.map_err(|error| error.at(member.place()))?;
    }
    let mut loads = Vec::new();
    for member in chosen {
        if is_left_out_of_dry_run(session, job, member).await? {
            tracing::warn!("output `{}`: a dry run cannot alter a MySQL table, so it was not loaded", member.name);
            continue;
        }
        let loading = Load::new(session, job, &members[0].target.ledger, member);
        let mut load = loading.await.map_err(|error| error.at(member.place()))?;
        if member.deletes() {
            load.reaches = engine::catalog(session.dialect()).cascades_into(session, &member.target.table).await?;
            member.check_cascades(&load.reaches, members)?;
            member.check_descendants(&load.table.descendants, members)?;
            load.reaches.extend(load.table.descendants.iter().cloned());
        }
        loads.push(load);
    }
    let loads = parents_first(loads, |child, parent| child.table.parents.contains(&parent.member.target.table));
    let deleting = Vec::from_iter(loads.iter().rev().filter(|load| load.member.deletes()));
    let mut loaded = Loaded { deleted: delete_all(session, &deleting).await?, ..Loaded::default() };
    let mirrored = members.iter().filter(|member| member.mode == Mode::Mirror);
    loaded.deleted.extend(mirrored.map(|member| (member.name.clone(), Deleted::new().rows(0))));
    let mirrors = Mirrors::begin(session, &loads, &mut loaded).await?;
    for load in &loads {
        if load.member.mode == Mode::Mirror {
            mirrors.write(session, load, &mut loaded).await.map_err(|error| error.at(load.member.place()))?;
        } else if load.member.staged.is_empty() {
            continue;
        } else {
            let rows = insert(session, load).await.map_err(|error| error.at(load.member.place()))?;
            loaded.deleted.extend((rows > 0).then(|| (load.member.name.clone(), Deleted::new().rows(rows))));
        }
        fail_point("sql.loaded");
    }
    mirrors.end(session, &mut loaded).await?;
    session.on_failure("the rows break a deferred constraint".to_owned());
    loader.check_deferred(session, members).await.map(|()| loaded)
}

async fn is_left_out_of_dry_run(session: &mut Session, job: &JobContext, member: &Member) -> Result<bool> {
    let target = &member.target;
    if !job.run().is_dry_run() || target.dialect != Dialect::MySql {
        return Ok(false);
    }
    let table = engine::catalog(target.dialect).describe(session, &target.table).await?;
    Ok(table.is_some_and(|table| alter::is_pending(target, &table)))
}

async fn delete_all(session: &mut Session, loads: &[&Load<'_>]) -> Result<BTreeMap<String, Deleted>> {
    let mut deleted = BTreeMap::new();
    for (index, Load { member, into, .. }) in loads.iter().enumerate() {
        // A DELETE does not count the rows that a cascade, or the DELETE on a parent, took first.
        if loads[..=index].iter().any(|earlier| earlier.reaches.contains(&member.target.table)) {
            session.on_failure(format!("cannot count the old rows of table `{}`", member.target.table));
            let rows = count_rows(session, into).await.map_err(|error| error.at(member.place()))?;
            deleted.extend(rows.map(|rows| (member.name.clone(), Deleted::new().rows(rows))));
        }
    }
    for load in loads {
        load.job.report_progress(&load.member.name, None);
        let counted = delete(session, load).await.map_err(|error| error.at(load.member.place()))?;
        deleted.entry(load.member.name.clone()).or_insert(counted);
        fail_point("sql.deleted");
    }
    Ok(deleted)
}

/// Whether several statements give what one would. A row may point at a later one of its own table, and every statement
/// fires the table's triggers.
pub(crate) async fn can_load_in_parts(session: &mut Session, member: &Member) -> Result<bool> {
    let target = &member.target;
    session.on_failure(format!("cannot open table `{}`", target.table));
    let Some(table) = engine::catalog(target.dialect).describe(session, &target.table).await? else { return Ok(true) };
    let sql = "SELECT count(*)::text FROM pg_trigger WHERE tgrelid = $1::regclass AND NOT tgisinternal";
    let has_triggers = session.query_one(sql, &[&target.quoted_table()]).await?.number(0) != Some(0);
    Ok(!has_triggers && !table.parents.contains(&target.table))
}

/// Appends some of a member's rows, leaving the deferred constraints for `load` to check.
pub(crate) async fn insert_only(session: &mut Session, job: &JobContext, member: &Member) -> Result<()> {
    session.on_failure(format!("cannot lock table `{}`", member.target.table));
    engine::loader(session.dialect()).lock(session, member).await?;
    let load = Load::new(session, job, &member.target.ledger, member).await?;
    insert(session, &load).await.map(drop)
}

impl<'a> Load<'a> {
    async fn new(session: &mut Session, job: &'a JobContext, ledger: &TableName, member: &'a Member) -> Result<Self> {
        let target = &member.target;
        let catalog = engine::catalog(target.dialect);
        session.on_failure(format!("cannot open or create table `{}`", target.table));
        let (name, table) = match catalog.describe(session, &target.table).await? {
            Some(table) if target.dialect != Dialect::MySql && alter::is_pending(target, &table) => {
                alter::alter(session, target, &table).await?;
                (target.table.clone(), catalog.describe(session, &target.table).await?)
            }
            Some(table) => (target.table.clone(), Some(table)),
            // Changes alone would make a wrong copy.
            None if target.existed || (member.mode == Mode::Mirror && !member.is_whole_mirror()) => {
                (target.table.clone(), None)
            }
            None => {
                let name = engine::loader(target.dialect).create(session, job, target).await?;
                fail_point("sql.table_created");
                ledger::clear_marks(session, job, ledger, target).await?;
                versions::clear_tombstones(session, target).await?;
                let table = catalog.describe(session, &name).await?;
                (name, table)
            }
        };
        let Some(table) = table else {
            return Err(Error::refused(format!("table `{}` has gone since the run began", target.table))
                .with_help("put it back, with the same columns"));
        };
        for mode in acts_as(member.mode, target) {
            catalog.check_rules(session, target, mode).await?;
        }
        let load = Self { member, table, into: name.quoted(target.dialect), reaches: Vec::new(), job };
        load.check_unchanged().map(|()| load)
    }

    /// The rows were encoded and checked for the columns as they were when the run began.
    fn check_unchanged(&self) -> Result<()> {
        let is_same = |column: &Column| {
            self.table.column(&column.name).is_some_and(|now| match column.holds {
                ColumnType::Parsed => now.column.declared == column.declared,
                // SQLite's integer column was widened without a change to the table.
                ColumnType::Numeric if matches!(now.column.holds, ColumnType::Integer { .. }) => {
                    !self.member.target.widened.is_empty()
                }
                _ => now.column.holds == column.holds,
            })
        };
        let target = &self.member.target;
        let Some(Column { name, declared, .. }) = target.columns.iter().find(|column| !is_same(column)) else {
            return Ok(());
        };
        Err(Error::refused(format!("table `{}` has changed since the run began", target.table))
            .with_help(format!("the rows were staged for a column `{name}` of type {declared}")))
    }
}
