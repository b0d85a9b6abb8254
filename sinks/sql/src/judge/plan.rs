//! What the server has to be asked about a table's new rows, and which of their columns it needs for that.

use std::collections::HashSet;

use fanfold::Result;
use fanfold::arrow::datatypes::FieldRef;
use fanfold::output::{JobContext, Mode};
use fanfold::schema::{TextForm, text_form};

use crate::constraints::{Constraints, Unique, UniquePart, mentions};
use crate::engine;
use crate::engine::Limits;
use crate::session::Session;
use crate::target::Target;
use crate::types::{ColumnType, Kind};

pub(super) struct TrialPlan {
    pub(super) target: Target,
    pub(super) mode: Mode,
    /// Whether an upsert may get a key more than once.
    pub(super) takes_versions: bool,
    pub(super) constraints: Constraints,
    /// The table as a query names it, if it has rows that stay.
    pub(super) kept_rows: Option<String>,
    /// The unique keys, by their places, whose repeats among the new rows are found without the server.
    pub(super) compared_here: HashSet<usize>,
    exists: bool,
}

impl TrialPlan {
    /// It leaves the session in a transaction that only reads. Without a session, the database is yet to be created.
    pub(super) async fn read(
        session: Option<&mut Session>,
        job: &JobContext,
        target: Target,
        mode: Mode,
    ) -> Result<Self> {
        // A mirror that can be judged gets all its rows.
        let mode = if mode == Mode::Mirror { Mode::Replace } else { mode };
        let takes_versions = mode == Mode::Upsert && (job.run().is_incremental() || !target.latest_by.is_empty());
        let constraints = Constraints::of_new_table(&target);
        let mut plan = Self {
            target,
            mode,
            takes_versions,
            constraints,
            kept_rows: None,
            compared_here: HashSet::new(),
            exists: false,
        };
        let Some(session) = session else { return Ok(plan) };
        let (dialect, name) = (plan.target.dialect, &plan.target.table);
        session.on_failure(format!("cannot judge rows for table `{name}`"));
        engine::loader(dialect).begin_reading(session, &Limits::of(job)).await?;
        let Some(table) = engine::catalog(dialect).describe(session, name).await? else { return Ok(plan) };
        (plan.constraints, plan.exists) = (engine::catalog(dialect).constraints(session, name, &table).await?, true);
        let Constraints { uniques, foreign_keys, .. } = &plan.constraints;
        if mode != Mode::Replace && !(uniques.is_empty() && foreign_keys.is_empty()) {
            let from = format!("{}{}", if table.is_inherited { "ONLY " } else { "" }, plan.target.quoted_table());
            let has_rows = !session.query(format!("SELECT '' FROM {from} LIMIT 1"), &[]).await?.is_empty();
            plan.kept_rows = has_rows.then_some(from);
        }
        Ok(plan)
    }

    pub(super) fn is_own_key(&self, unique: &Unique) -> bool {
        self.mode == Mode::Upsert && unique.is_on(&self.target.key_columns())
    }

    /// Whether two new rows may not share its values.
    pub(super) fn forbids_repeats(&self, unique: &Unique) -> bool {
        !(self.takes_versions && self.is_own_key(unique))
    }

    pub(super) fn repeat_message(&self, unique: &Unique) -> String {
        let advice = if self.is_own_key(unique) { ", for lack of `latest_by`," } else { "" };
        format!("{} of table `{}`{advice} allows no repeat of an earlier row", unique.describe(), self.target.table)
    }

    /// Leaves to the caller the keys that are equal only if their values are the same, which it compares far faster.
    /// Gives each one's `fields`, message and only column.
    pub(super) fn take_exact_keys(&mut self, fields: &[FieldRef]) -> Vec<(Vec<String>, String, Option<String>)> {
        let exact_field = |part: &UniquePart| {
            let index = self.target.position(part.column.as_ref()?)?;
            let is_exact = match (&self.target.columns[index].holds, Kind::of(fields[index].data_type())?) {
                (ColumnType::Text { .. }, Kind::Text) => part.is_exact,
                (
                    ColumnType::Integer { .. } | ColumnType::Decimal { .. } | ColumnType::Numeric,
                    Kind::Integer | Kind::Decimal,
                )
                | (ColumnType::Date | ColumnType::Timestamp { .. }, Kind::Date | Kind::Timestamp | Kind::Instant) => {
                    true
                }
                (ColumnType::Uuid, _) => text_form(&fields[index]) == Some(TextForm::Uuid),
                _ => false,
            };
            (is_exact || !self.exists).then(|| fields[index].name().clone())
        };
        let has_versions = self.takes_versions || self.target.deleted_if.is_some();
        let (mut keys, mut places) = (Vec::new(), HashSet::new());
        for (place, unique) in self.constraints.uniques.iter().enumerate() {
            let is_plain =
                unique.predicate.is_none() && !unique.nulls_are_equal && (!has_versions || self.is_own_key(unique));
            if is_plain
                && self.forbids_repeats(unique)
                && let Some(columns) = unique.parts.iter().map(exact_field).collect()
            {
                keys.push((columns, self.repeat_message(unique), unique.only_column().map(str::to_owned)));
                places.insert(place);
            }
        }
        self.compared_here = places;
        keys
    }

    /// The places among the staged columns of those that the server needs. With none, it need not be asked.
    pub(super) fn needed_columns(&self) -> Vec<usize> {
        let (target, asked) = (&self.target, self.asked_columns());
        let deletes = target.deleted_if.is_some() && !self.constraints.referenced_by.is_empty();
        if asked.is_empty() && !deletes && self.constraints.checks.is_empty() {
            return Vec::new();
        }
        let identifies = |index| {
            self.mode == Mode::Upsert && target.identifies_version(index) || target.partition_by.contains(&index)
        };
        let is_needed = |&index: &usize| {
            target.columns.get(index).is_none_or(|column| identifies(index) || asked.contains(column.name.as_str()))
        };
        let needed = Vec::from_iter((0..target.staged_columns().len()).filter(is_needed));
        if needed.is_empty() { vec![0] } else { needed }
    }

    /// The table's columns that a question to the server is about, whether or not the rows have them.
    pub(super) fn asked_columns(&self) -> HashSet<&str> {
        let Constraints { columns, checks, uniques, foreign_keys, referenced_by } = &self.constraints;
        let uniques = uniques.iter().enumerate().filter(|(place, unique)| {
            (self.kept_rows.is_some() && !self.is_own_key(unique))
                || (self.forbids_repeats(unique) && !self.compared_here.contains(place))
        });
        let mut expressions = Vec::from_iter(
            checks.iter().map(|check| &check.expression).chain(uniques.flat_map(|(_, unique)| unique.expressions())),
        );
        let own_parents = foreign_keys.iter().filter(|key| key.parent == key.child);
        let parents = own_parents.chain(referenced_by.iter().filter(|_| self.target.deleted_if.is_some()));
        let keys = foreign_keys.iter().flat_map(|key| &key.columns).chain(parents.flat_map(|key| &key.parent_columns));
        let converted =
            columns.iter().filter(|column| column.conversion.is_some() && self.target.position(&column.name).is_some());
        let mut asked: HashSet<&str> = keys.chain(converted.map(|column| &column.name)).map(String::as_str).collect();
        // A generated column brings in those that it is made from.
        for _ in 0..=columns.iter().filter(|column| column.is_generated).count() {
            let generated = columns.iter().filter(|column| column.is_generated && asked.contains(column.name.as_str()));
            expressions.extend(generated.filter_map(|column| column.default.as_ref()));
            let used =
                columns.iter().filter(|column| expressions.iter().any(|expression| mentions(expression, &column.name)));
            asked.extend(used.map(|column| column.name.as_str()));
        }
        asked
    }
}
