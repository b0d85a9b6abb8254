//! The SQL that reads by a cursor. Each row ends with one more value, its place on the scale.

use std::ops::RangeInclusive;

use fanfold_database::Dialect;

use super::position::Position;
use super::scale::{Mark, Scale};
use crate::selection::{Selection, text_literal};

pub(super) struct Statements {
    dialect: Dialect,
    scale: Scale,
    rows: String,
    /// What is compared and sorted.
    place: String,
    /// What decides among equal places.
    ties: Vec<String>,
    may_be_null: bool,
}

impl Statements {
    pub(super) fn new(dialect: Dialect, selection: &Selection, position: &Position) -> Self {
        let (scale, name) = (position.identity.scale, &position.identity.cursor);
        let qualified = |name: &String| format!("fanfold_rows.{}", dialect.quote(name));
        let cursor = qualified(name);
        // SQLite keeps times as text in several forms, whose order is not that of the times.
        let if_dated = |number: String| format!("(CASE WHEN {cursor} GLOB '[0-9][0-9][0-9][0-9]-*' THEN {number} END)");
        let place = match (dialect, scale) {
            (Dialect::Sqlite, Scale::Days) => if_dated(format!("CAST(julianday({cursor}) + 0.5 AS INTEGER) - 2440588")),
            (Dialect::Sqlite, Scale::Micros) => {
                if_dated(format!("CAST(round(unixepoch({cursor}, 'subsec') * 1000) AS INTEGER) * 1000"))
            }
            (Dialect::Sqlite, Scale::Text) => format!("({cursor} COLLATE BINARY)"),
            (Dialect::Postgres, Scale::Text) => format!(r#"({cursor} COLLATE "C")"#),
            (Dialect::MySql, Scale::Text) => format!("CAST(CONVERT({cursor} USING utf8mb4) AS BINARY)"),
            _ => cursor.clone(),
        };
        let finer = (dialect == Dialect::Sqlite && scale == Scale::Micros).then_some(cursor);
        let ties = finer.into_iter().chain(position.primary_key.iter().filter(|key| *key != name).map(qualified));
        let is_required = position.columns().iter().any(|column| column.name == *name && !column.nullable);
        // In PostgreSQL a foreign table, or a child that inherits, may hold nulls all the same.
        let may_be_null = !is_required || dialect != Dialect::MySql;
        Self { dialect, scale, rows: selection.subquery(), place, ties: ties.collect(), may_be_null }
    }

    /// The rows that have no mark, if there can be any.
    pub(super) fn unmarked(&self, limit: u64) -> Option<String> {
        let mut cases = Vec::from_iter(self.may_be_null.then(|| format!("{} IS NULL", self.place)));
        if let Some((lowest, beyond)) = self.ends() {
            cases.extend([format!("{} < {lowest}", self.place), format!("{} >= {beyond}", self.place)]);
        }
        (!cases.is_empty()).then(|| self.select(&cases.join(" OR "), &self.ties, limit))
    }

    /// The rows with marks from `floor` to `top`, in order.
    pub(super) fn marked(&self, floor: Option<&Mark>, top: Option<&Mark>, limit: u64) -> String {
        self.in_order(&self.between(floor, top), limit)
    }

    pub(super) fn in_order(&self, condition: &str, limit: u64) -> String {
        self.select(condition, &[std::slice::from_ref(&self.place), &self.ties].concat(), limit)
    }

    /// The condition that a mark is at least `from` and below `floor`.
    pub(super) fn below(&self, from: Option<&Mark>, floor: &Mark) -> String {
        format!("{} AND {} < {}", self.between(from, None), self.place, self.literal(floor))
    }

    /// The condition that a whole number is in one of these ranges.
    pub(super) fn within(&self, ranges: &[RangeInclusive<i64>]) -> String {
        let test =
            |range: &RangeInclusive<i64>| format!("{} BETWEEN {} AND {}", self.place, range.start(), range.end());
        ranges.iter().map(test).collect::<Vec<_>>().join(" OR ")
    }

    /// The rows' places alone.
    pub(super) fn places(&self, condition: &str) -> String {
        format!("SELECT {} FROM {} WHERE {condition}", self.place, self.rows)
    }

    /// The highest places up to `top`, highest first.
    pub(super) fn newest_places(&self, top: Option<&Mark>, limit: u64, skipped: u64) -> String {
        format!("{} ORDER BY {} DESC LIMIT {limit} OFFSET {skipped}", self.places(&self.between(None, top)), self.place)
    }

    /// The rows with the highest marks, highest first.
    pub(super) fn newest(&self, limit: u64) -> String {
        self.select(&self.between(None, None), &[format!("{} DESC", self.place)], limit)
    }

    /// How many rows have marks from `floor` on, up to a limit.
    pub(super) fn count(&self, floor: Option<&Mark>, limit: u64) -> String {
        let (rows, condition) = (&self.rows, self.between(floor, None));
        format!("SELECT count(*) FROM (SELECT 1 FROM {rows} WHERE {condition}{}) AS counted", limit_clause(limit))
    }

    fn select(&self, condition: &str, order: &[String], limit: u64) -> String {
        let Self { place, rows, .. } = self;
        let order = if order.is_empty() { String::new() } else { format!(" ORDER BY {}", order.join(", ")) };
        format!("SELECT fanfold_rows.*, {place} FROM {rows} WHERE {condition}{order}{}", limit_clause(limit))
    }

    fn between(&self, floor: Option<&Mark>, top: Option<&Mark>) -> String {
        let (lowest, beyond) = self.ends().unzip();
        let from = floor.map(|floor| self.literal(floor)).or(lowest);
        let to = match top {
            // The values that round down to the mark share it.
            Some(Mark::Number(top)) if beyond.is_some() => Some(format!("< {}", self.number(top + 1))),
            Some(top) => Some(format!("<= {}", self.literal(top))),
            None => beyond.map(|beyond| format!("< {beyond}")),
        };
        let tests = std::iter::once(from.map_or("IS NOT NULL".to_owned(), |from| format!(">= {from}"))).chain(to);
        tests.map(|test| format!("{} {test}", self.place)).collect::<Vec<_>>().join(" AND ")
    }

    /// The lowest value that has a mark, and the lowest above all of those.
    fn ends(&self) -> Option<(String, String)> {
        match self.scale.range() {
            Some(range) => Some((self.number(*range.start()), self.number(range.end() + 1))),
            // SQLite sorts numbers before all text, and blobs after it.
            None if self.dialect == Dialect::Sqlite => Some(("''".to_owned(), "x''".to_owned())),
            None => None,
        }
    }

    fn literal(&self, mark: &Mark) -> String {
        match mark {
            Mark::Number(number) => self.number(*number),
            Mark::Text(text) => text_literal(text, self.dialect),
        }
    }

    fn number(&self, number: i64) -> String {
        let time = self.scale.time(number).filter(|_| self.dialect != Dialect::Sqlite);
        // A timestamp without a zone ignores the offset.
        let offset = if (self.dialect, self.scale) == (Dialect::Postgres, Scale::Micros) { "+00" } else { "" };
        time.map_or_else(|| number.to_string(), |time| format!("'{time}{offset}'"))
    }
}

fn limit_clause(limit: u64) -> String {
    i64::try_from(limit).map_or(String::new(), |limit| format!(" LIMIT {limit}"))
}
