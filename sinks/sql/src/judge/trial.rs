//! The queries by which the server judges the rows of a temporary table against a table's constraints.

use fanfold::Result;
use fanfold::output::Mode;
use fanfold_database::Dialect;

use super::parents::{Parents, points_at};
use super::plan::TrialPlan;
use super::scratch;
use crate::constraints::{Check, Conversion, Storage, Unique, mentions};
use crate::repeats::ROW_NUMBER;
use crate::session::Session;
use crate::staging::Frames;
use crate::target::{Column, each, names};
use crate::versions::DELETED;

pub(super) const JUDGED: &str = "_fanfold_judged";
/// The keys that the run deletes.
const GONE: &str = "_fanfold_gone";
/// The partitions that it replaces.
const REPLACED: &str = "_fanfold_replaced";

/// What the server says of a row. Rows are numbered from 0, as it got them.
pub(super) struct Finding<'a> {
    pub(super) row: u64,
    pub(super) message: &'a str,
    pub(super) column: Option<&'a str>,
    pub(super) fate: Fate,
}

/// As in [`Verdicts`](fanfold::output::Verdicts).
pub(super) enum Fate {
    Refused,
    Shares { value: u64, owner: u64 },
    Needs(u64),
}

pub(super) type Report<'a> = &'a mut (dyn FnMut(Finding<'_>) + Send);

pub(super) struct Trial {
    session: Session,
    plan: TrialPlan,
    loaded: Vec<Column>,
}

/// A trial under way.
pub(super) struct Hearing<'a> {
    pub(super) session: &'a mut Session,
    pub(super) plan: &'a TrialPlan,
    /// The table's own name, by which its expressions may qualify a column.
    alias: String,
    report: Report<'a>,
}

impl Trial {
    pub(super) async fn load(
        mut session: Session,
        plan: TrialPlan,
        loaded: Vec<Column>,
        frames: Frames,
    ) -> Result<Self> {
        scratch::load(&mut session, JUDGED, &loaded, &plan.constraints, frames).await?;
        Ok(Self { session, plan, loaded })
    }

    pub(super) async fn run(mut self, parents: &Parents, report: Report<'_>) -> Result<()> {
        let alias = self.session.dialect().quote(&self.plan.target.table.name);
        let result =
            Hearing { session: &mut self.session, plan: &self.plan, alias, report }.hold(&self.loaded, parents).await;
        self.session.close().await;
        result
    }
}

impl Hearing<'_> {
    async fn hold(&mut self, loaded: &[Column], parents: &Parents) -> Result<()> {
        let TrialPlan { constraints, target, .. } = self.plan;
        let staged_parents = parents.load(self.session, &constraints.foreign_keys).await?;
        if target.dialect == Dialect::MySql {
            // The catalog's expressions have backslashes as escapes.
            self.session.execute("SET SESSION sql_mode = 'STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO'").await?;
        }
        for column in loaded {
            if let Some(conversion) = constraints.storage(&column.name).and_then(|storage| storage.conversion.as_ref())
            {
                self.convert(column, conversion).await?;
            }
        }
        let uniques = || constraints.uniques.iter().enumerate();
        for (place, own) in uniques().filter(|(_, unique)| self.plan.is_own_key(unique)) {
            self.find_repeats(place, own).await?;
        }
        self.leave_out_what_is_not_inserted().await?;
        self.fill_in_defaults().await?;
        for Check { what, expression } in &constraints.checks {
            let sql = format!("SELECT {ROW_NUMBER} FROM {} WHERE NOT ({expression})", self.judged());
            let columns = Vec::from_iter(target.columns.iter().filter(|column| mentions(expression, &column.name)));
            let column = if let [only] = columns[..] { Some(only.name.as_str()) } else { None };
            self.ask(&sql, &format!("it breaks {what} of table `{}`", target.table), column, &[expression]).await?;
        }
        if self.plan.mode == Mode::ReplacePartitions {
            let list = names(target.dialect, &target.pick(&target.partition_by));
            self.copy_to(REPLACED, &format!("SELECT DISTINCT {list} FROM {JUDGED}")).await?;
        }
        for (place, unique) in uniques().filter(|(_, unique)| !self.plan.is_own_key(unique)) {
            self.find_conflicts(unique).await?;
            self.find_repeats(place, unique).await?;
        }
        for (key, staged) in constraints.foreign_keys.iter().zip(staged_parents) {
            self.find_orphans(key, staged).await?;
        }
        Ok(())
    }

    async fn convert(&mut self, column: &Column, Conversion { what, test, alteration }: &Conversion) -> Result<()> {
        let target = &self.plan.target;
        // A row that deletes its key has no other values.
        let test = &match target.deleted_if {
            Some(_) if !target.key_columns().iter().any(|key| key.name == column.name) => {
                format!("CASE WHEN {DELETED} THEN true ELSE {test} END")
            }
            _ => test.clone(),
        };
        let failing = format!("FROM {JUDGED} WHERE NOT ({test})");
        let message = format!("it does not fit {what} of table `{}`", target.table);
        self.ask(&format!("SELECT {ROW_NUMBER} {failing}"), &message, Some(&column.name), &[test]).await?;
        self.session.execute(format!("DELETE {failing}")).await?;
        self.session.execute(format!("ALTER TABLE {JUDGED} {alteration}")).await
    }

    /// Takes out the rows that are older than the table's, and those that delete their key.
    async fn leave_out_what_is_not_inserted(&mut self) -> Result<()> {
        let TrialPlan { target, kept_rows, constraints, .. } = self.plan;
        let (dialect, same_key) = (target.dialect, self.same_key("t", JUDGED));
        if let Some(table) = kept_rows.as_ref().filter(|_| !target.latest_by.is_empty()) {
            let [old, new] = ["t", JUDGED]
                .map(|of| each(dialect, &target.pick(&target.latest_by), ", ", |name| format!("{of}.{name}")));
            self.session
                .execute(format!(
                    "DELETE FROM {JUDGED} WHERE EXISTS (SELECT 1 FROM {table} t WHERE {same_key} AND ({old}) > ({new}))"
                ))
                .await?;
        }
        if target.deleted_if.is_none() {
            return Ok(());
        }
        let key = names(dialect, &target.key_columns());
        self.copy_to(GONE, &format!("SELECT {key} FROM {JUDGED} WHERE {DELETED}")).await?;
        scratch::index(self.session, GONE, &key).await?;
        for key in constraints.referenced_by.iter().filter(|key| key.child != key.parent) {
            let (table, child, points) =
                (target.quoted_table(), key.child.quoted(dialect), points_at(dialect, key, "c", "t"));
            let sql = format!(
                "SELECT {ROW_NUMBER} FROM {JUDGED} WHERE {DELETED} AND EXISTS (SELECT 1 FROM {table} t JOIN {child} c ON {points} WHERE {same_key})"
            );
            let message = format!("{} of table `{}` points at the row that it deletes", key.describe(), key.child);
            self.ask(&sql, &message, None, &[]).await?;
        }
        self.session.execute(format!("DELETE FROM {JUDGED} WHERE {DELETED}")).await
    }

    /// Adds the columns that constraints use and the rows lack, with what they would hold.
    async fn fill_in_defaults(&mut self) -> Result<()> {
        let TrialPlan { target, constraints, kept_rows, mode, .. } = self.plan;
        let asked = self.plan.asked_columns();
        let lacked = constraints
            .columns
            .iter()
            .filter(|column| asked.contains(column.name.as_str()) && target.position(&column.name).is_none());
        let mut lacked = Vec::from_iter(lacked);
        lacked.sort_by_key(|column| column.is_generated);
        for Storage { name, loaded_as, conversion, default, is_generated } in lacked {
            let quoted = target.dialect.quote(name);
            self.session.execute(format!("ALTER TABLE {JUDGED} ADD COLUMN {quoted} {loaded_as}")).await?;
            if let Some(Conversion { alteration, .. }) = conversion {
                self.session.execute(format!("ALTER TABLE {JUDGED} {alteration}")).await?;
            }
            if let Some(default) = default {
                let message = format!("column `{name}` of table `{}` cannot be computed", target.table);
                self.ask(&format!("UPDATE {JUDGED} SET {quoted} = {default}"), &message, None, &[default]).await?;
            }
            if let Some(table) = kept_rows.as_ref().filter(|_| *mode == Mode::Upsert && !is_generated) {
                let old = format!("FROM {table} t WHERE {}", self.same_key("t", JUDGED));
                self.session
                    .execute(format!(
                        "UPDATE {JUDGED} SET {quoted} = (SELECT t.{quoted} {old}) WHERE EXISTS (SELECT 1 {old})"
                    ))
                    .await?;
            }
        }
        Ok(())
    }

    /// The rows whose values a row that stays in the table has.
    async fn find_conflicts(&mut self, unique: &Unique) -> Result<()> {
        let TrialPlan { kept_rows: Some(table), target, mode, .. } = self.plan else { return Ok(()) };
        let new = self.keyed(unique, &self.judged(), &format!("{ROW_NUMBER}, "), "");
        let old = self.keyed(unique, &format!("{table} AS {}", self.alias), "", &self.stays(&self.alias));
        let parts =
            |piece: &dyn Fn(usize) -> String, between| Vec::from_iter((0..unique.parts.len()).map(piece)).join(between);
        let is_another =
            if *mode == Mode::Upsert { format!("AND NOT ({})", self.same_key("t", "c")) } else { String::new() };
        let mut ways = vec![(String::new(), "=")];
        if unique.nulls_are_equal {
            // No index or hash serves this comparison, so it is left for the rows that need it.
            ways.push((
                format!("({}) AND", parts(&|part| format!("c._fanfold_{part} IS NULL"), " OR ")),
                "IS NOT DISTINCT FROM",
            ));
        }
        let message =
            format!("{} of table `{}` allows no repeat of a row that it has", unique.describe(), target.table);
        for (only, operator) in ways {
            let same = parts(&|part| format!("t._fanfold_{part} {operator} c._fanfold_{part}"), " AND ");
            let sql = format!(
                "SELECT {ROW_NUMBER} FROM ({new}) c WHERE {only} EXISTS (SELECT 1 FROM ({old}) t WHERE {same} {is_another})"
            );
            self.ask(&sql, &message, unique.only_column(), &Vec::from_iter(unique.expressions())).await?;
        }
        Ok(())
    }

    /// The rows that share their values with others of the run.
    async fn find_repeats(&mut self, place: usize, unique: &Unique) -> Result<()> {
        if self.plan.compared_here.contains(&place) || !self.plan.forbids_repeats(unique) {
            return Ok(());
        }
        let (target, rows) = (&self.plan.target, self.keyed(unique, &self.judged(), &format!("{ROW_NUMBER}, "), ""));
        let parts = Vec::from_iter((0..unique.parts.len()).map(|part| format!("_fanfold_{part}")));
        let given = if unique.nulls_are_equal {
            String::new()
        } else {
            format!("WHERE {} IS NOT NULL", parts.join(" IS NOT NULL AND "))
        };
        let values = parts.join(", ");
        let owner = match self.plan.takes_versions {
            true => format!(
                "min({ROW_NUMBER}) OVER (PARTITION BY {values}, {})",
                names(target.dialect, &target.key_columns())
            ),
            false => ROW_NUMBER.to_owned(),
        };
        let sql = format!(
            "SELECT {ROW_NUMBER}, earliest, owner FROM (SELECT {ROW_NUMBER}, min({ROW_NUMBER}) OVER (PARTITION BY {values}) AS earliest, \
             {owner} AS owner, count(*) OVER (PARTITION BY {values}) AS copies FROM ({rows}) c {given}) c WHERE copies > 1 ORDER BY 1"
        );
        self.ask(&sql, &self.plan.repeat_message(unique), unique.only_column(), &Vec::from_iter(unique.expressions()))
            .await
    }

    /// A query for the parts of a unique key, of the rows that it covers. An upsert's key follows them.
    fn keyed(&self, unique: &Unique, from: &str, before: &str, condition: &str) -> String {
        let target = &self.plan.target;
        let parts =
            unique.parts.iter().enumerate().map(|(place, part)| format!("{} AS _fanfold_{place}", part.expression));
        let key = (self.plan.mode == Mode::Upsert).then(|| names(target.dialect, &target.key_columns()));
        let covered = unique.predicate.as_deref().unwrap_or("1 = 1");
        format!(
            "SELECT {before}{} FROM {from} WHERE ({covered}){condition}",
            Vec::from_iter(parts.chain(key)).join(", ")
        )
    }

    /// More of a WHERE clause, for the table's rows that the run does not delete.
    pub(super) fn stays(&self, row: &str) -> String {
        let target = &self.plan.target;
        let same = match target.dialect {
            Dialect::MySql => "<=>",
            _ => "IS NOT DISTINCT FROM",
        };
        let (table, condition) = match self.plan.mode {
            Mode::ReplacePartitions => (
                REPLACED,
                each(target.dialect, &target.pick(&target.partition_by), " AND ", |name| {
                    format!("{REPLACED}.{name} {same} {row}.{name}")
                }),
            ),
            _ if target.deleted_if.is_some() => (GONE, self.same_key(GONE, row)),
            _ => return String::new(),
        };
        format!(" AND NOT EXISTS (SELECT 1 FROM {table} WHERE {condition})")
    }

    fn same_key(&self, left: &str, right: &str) -> String {
        let target = &self.plan.target;
        each(target.dialect, &target.key_columns(), " AND ", |name| format!("{left}.{name} = {right}.{name}"))
    }

    fn judged(&self) -> String {
        format!("{JUDGED} AS {}", self.alias)
    }

    /// MySQL cannot name a temporary table twice in one statement, and may demand a primary key of each.
    pub(super) async fn copy_to(&mut self, table: &str, query: &str) -> Result<()> {
        let key = if self.session.dialect() == Dialect::MySql {
            "(_fanfold_id bigint AUTO_INCREMENT PRIMARY KEY)"
        } else {
            ""
        };
        self.session.execute(format!("CREATE TEMPORARY TABLE {table} {key} AS {query}")).await
    }

    /// Reports the rows that a statement gives: each one's number, then either the row that it needs, if any, or its
    /// value and its owner. Rows on which one of the `expressions` raises an error are refused, and taken out first.
    pub(super) async fn ask(
        &mut self,
        sql: &str,
        message: &str,
        column: Option<&str>,
        expressions: &[&String],
    ) -> Result<()> {
        let report = &mut *self.report;
        let visit = |report: Report<'_>, cells: &[Option<&str>]| {
            let number = |at: usize| cells.get(at).copied().flatten()?.parse::<u64>().ok()?.checked_sub(1);
            let fate = match (number(1), number(2)) {
                (Some(value), Some(owner)) => Fate::Shares { value, owner },
                (Some(other), None) => Fate::Needs(other),
                _ => Fate::Refused,
            };
            number(0).into_iter().zip([fate]).for_each(|(row, fate)| report(Finding { row, message, column, fate }));
            Ok(())
        };
        if scratch::attempt(self.session, sql, |cells| visit(report, cells)).await?.is_none() {
            return Ok(());
        }
        for expression in expressions {
            let raising = scratch::raising_rows(self.session, JUDGED, &self.alias, expression).await?;
            for (number, cause) in &raising {
                report(Finding {
                    row: number - 1,
                    message: &format!("{message}\n{cause}"),
                    column,
                    fate: Fate::Refused,
                });
            }
            for some in raising.chunks(50_000) {
                let numbers = Vec::from_iter(some.iter().map(|(number, _)| number.to_string())).join(", ");
                self.session.execute(format!("DELETE FROM {JUDGED} WHERE {ROW_NUMBER} IN ({numbers})")).await?;
            }
        }
        self.session.for_each(sql, |cells| visit(report, cells)).await
    }
}
