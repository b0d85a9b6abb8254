//! Foreign keys: a parent may be in its table, among the rows that the run has staged for it, or among those judged.

use fanfold::Result;
use fanfold::output::{JudgeContext, Mode};
use fanfold_database::Dialect;

use super::scratch;
use super::trial::{Hearing, JUDGED};
use crate::constraints::{Conversion, ForeignKey};
use crate::engine;
use crate::group::{LoadPlan, Member};
use crate::repeats::ROW_NUMBER;
use crate::session::Session;
use crate::versions::DELETED;

/// The other outputs to the database, each with whether all its rows are staged.
pub(super) struct Parents(Vec<(bool, Member)>);

/// What the run does to the table that a foreign key points at.
pub(super) enum StagedParent {
    Nothing,
    /// Its rows cannot be seen yet, so only the load can tell.
    Unknown,
    /// They are in this temporary table.
    Rows {
        table: String,
        replaces: bool,
        has_deletes: bool,
    },
}

impl Parents {
    pub(super) fn of_judge(context: &JudgeContext) -> Result<Self> {
        let job = context.job();
        let receipts = job.group().iter().filter_map(|member| context.staged(member.name())).flatten();
        let members = Member::all(job, LoadPlan::of(receipts)?)?;
        Ok(Self(members.into_iter().map(|member| (context.staged(&member.name).is_some(), member)).collect()))
    }

    pub(super) fn staged(members: Vec<Member>) -> Self {
        Self(members.into_iter().map(|member| (true, member)).collect())
    }

    /// One for each key.
    pub(super) async fn load(&self, session: &mut Session, keys: &[ForeignKey]) -> Result<Vec<StagedParent>> {
        let mut all = Vec::new();
        for (place, key) in keys.iter().enumerate() {
            let member = self.0.iter().find(|(_, member)| member.target.table == key.parent && key.parent != key.child);
            let supplies_key =
                |member: &Member| key.parent_columns.iter().all(|column| member.target.position(column).is_some());
            all.push(match member {
                None => StagedParent::Nothing,
                Some((true, member)) if supplies_key(member) => {
                    load_parent(session, member, key, format!("_fanfold_parent_{place}")).await?
                }
                Some(_) => StagedParent::Unknown,
            });
        }
        Ok(all)
    }
}

async fn load_parent(session: &mut Session, member: &Member, key: &ForeignKey, table: String) -> Result<StagedParent> {
    let (target, catalog) = (&member.target, engine::catalog(member.target.dialect));
    let Some(found) = catalog.describe(session, &target.table).await? else { return Ok(StagedParent::Unknown) };
    let constraints = catalog.constraints(session, &target.table, &found).await?;
    scratch::load(session, &table, &target.staged_columns(), &constraints, member.frames()).await?;
    for Conversion { alteration, .. } in
        key.parent_columns.iter().filter_map(|column| constraints.storage(column)?.conversion.as_ref())
    {
        session.execute(format!("ALTER TABLE {table} {alteration}")).await?;
    }
    scratch::index(session, &table, &quoted(target.dialect, &key.parent_columns)).await?;
    Ok(StagedParent::Rows {
        table,
        replaces: member.mode == Mode::Replace || (member.mode == Mode::Mirror && target.deleted_if.is_none()),
        has_deletes: target.deleted_if.is_some(),
    })
}

impl Hearing<'_> {
    pub(super) async fn find_orphans(&mut self, key: &ForeignKey, staged: StagedParent) -> Result<()> {
        let dialect = self.session.dialect();
        let points = points_at(dialect, key, "c", "p");
        let given = Vec::from_iter(key.columns.iter().map(|column| format!("c.{} IS NOT NULL", dialect.quote(column))))
            .join(" AND ");
        let lacks = |table: &str, more: &str| format!("NOT EXISTS (SELECT 1 FROM {table} p WHERE {points}{more})");
        let in_table = lacks(&key.parent.quoted(dialect), "");
        let orphans =
            |condition: String| format!("SELECT c.{ROW_NUMBER} FROM {JUDGED} c WHERE {given} AND {condition}");
        let sql = match staged {
            StagedParent::Unknown => return Ok(()),
            StagedParent::Nothing if key.parent == key.child => {
                let (copy, columns) =
                    (format!("_fanfold_own_{:x}", fastrand::u64(..)), quoted(dialect, &key.parent_columns));
                self.copy_to(&copy, &format!("SELECT {ROW_NUMBER}, {columns} FROM {JUDGED}")).await?;
                scratch::index(self.session, &copy, &columns).await?;
                // MySQL checks each row as it comes.
                let order = if dialect == Dialect::MySql {
                    format!("AND p.{ROW_NUMBER} <= c.{ROW_NUMBER}")
                } else {
                    String::new()
                };
                let not_kept =
                    self.plan.kept_rows.as_ref().map(|table| format!("AND {}", lacks(table, &self.stays("p"))));
                format!(
                    "SELECT c.{ROW_NUMBER}, p.{ROW_NUMBER} FROM {JUDGED} c LEFT JOIN {copy} p ON {points} {order} WHERE {given} {}",
                    not_kept.unwrap_or_default()
                )
            }
            StagedParent::Nothing => orphans(in_table),
            StagedParent::Rows { table, replaces: true, .. } => orphans(lacks(&table, "")),
            StagedParent::Rows { table, has_deletes: false, .. } => {
                orphans(format!("{in_table} AND {}", lacks(&table, "")))
            }
            StagedParent::Rows { table, .. } => {
                let last = format!(
                    "SELECT CASE WHEN p.{DELETED} THEN 1 ELSE 0 END FROM {table} p WHERE {points} ORDER BY p.{ROW_NUMBER} DESC LIMIT 1"
                );
                if dialect == Dialect::Postgres {
                    self.session
                        .execute(format!("CREATE INDEX ON {table} ({})", quoted(dialect, &key.parent_columns)))
                        .await?;
                }
                orphans(format!("coalesce(({last}), CASE WHEN {in_table} THEN 1 ELSE 0 END) = 1"))
            }
        };
        let message = format!("{} of table `{}` finds no row in table `{}`", key.describe(), key.child, key.parent);
        self.ask(&sql, &message, if let [only] = &key.columns[..] { Some(only) } else { None }, &[]).await
    }
}

/// The parent's column comes first, since SQLite compares by the collation on the left.
pub(super) fn points_at(dialect: Dialect, key: &ForeignKey, child: &str, parent: &str) -> String {
    let pair = |(own, theirs): (&String, &String)| {
        format!("{parent}.{} = {child}.{}", dialect.quote(theirs), dialect.quote(own))
    };
    Vec::from_iter(key.columns.iter().zip(&key.parent_columns).map(pair)).join(" AND ")
}

fn quoted(dialect: Dialect, columns: &[String]) -> String {
    Vec::from_iter(columns.iter().map(|column| dialect.quote(column))).join(", ")
}
