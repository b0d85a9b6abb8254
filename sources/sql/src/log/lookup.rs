//! Finds in the snapshot the values that the log lacks.
//!
//! The snapshot has a key's last values. Those are also a change's own if every later change of the key left them alone.

use std::collections::HashMap;

use fanfold::Result;
use fanfold_database::Dialect;

use super::change::{Change, Shape};
use super::message::{Datum, Operation};
use crate::cell::Cell;
use crate::scan::Scan;
use crate::selection::text_literal;
use crate::session::Session;
use crate::snapshot::rewritten;

/// One query reads about this much.
const LOOKUP_BYTES: usize = 4 << 20;
const MOST_ROWS: usize = 256;

/// By key, the last changes that all lack the same columns: those columns, and the first one's place in the log.
#[derive(Default)]
pub(super) struct LastGaps(HashMap<u128, (Vec<usize>, (u64, u64))>);

/// By a change's place among those that were asked for, a value for each column that it lacks.
pub(super) type Found = HashMap<usize, Vec<Option<Vec<u8>>>>;

pub(super) struct Lookup<'a> {
    pub(super) shape: &'a Shape,
    pub(super) scan: &'a Scan,
    pub(super) gaps: LastGaps,
    /// How many rows the next query may read.
    pub(super) rows: usize,
}

impl LastGaps {
    /// Must be shown every change, in order.
    pub(super) fn note(&mut self, shape: &Shape, change: &Change<'_>) {
        if !change.is_usable {
            return self.0.clear();
        }
        let (key, missing) = (shape.hash_of_key(change), Vec::from_iter(change.missing()));
        // A value that is absent, as a generated one is, may have changed.
        let leaves_them = change.operation == Operation::Update && !change.values.contains(&Datum::Absent);
        if missing.is_empty() {
            self.0.remove(&key);
        } else if !leaves_them || self.0.get(&key).is_none_or(|(earlier, _)| *earlier != missing) {
            self.0.insert(key, (missing, (change.entry.commit, change.entry.number)));
        }
    }
}

impl Lookup<'_> {
    /// Looks up the values of the first changes, and says for how many it has done so.
    pub(super) async fn find(&mut self, session: &mut Session<'_>, changes: &[Change<'_>]) -> Result<(usize, Found)> {
        let is_in_snapshot = |(_, change): &(usize, &Change<'_>)| {
            let gap = change.missing().next().and_then(|_| self.gaps.0.get(&self.shape.hash_of_key(change)));
            gap.is_some_and(|(_, first)| *first <= (change.entry.commit, change.entry.number))
        };
        let wanted = Vec::from_iter(changes.iter().enumerate().filter(is_in_snapshot).take(self.rows));
        let done = wanted.last().filter(|_| wanted.len() == self.rows).map_or(changes.len(), |(last, _)| last + 1);
        let (mut found, mut bytes) = (Found::new(), 0);
        if wanted.is_empty() {
            return Ok((done, found));
        }
        let sql = Vec::from_iter(wanted.iter().map(|(place, change)| self.select(*place, change))).join("; ");
        let note = |cells: &[Cell<'_>]| {
            bytes += cells.iter().map(|cell| cell.size()).sum::<usize>();
            let value = |cell: &Cell<'_>| if let Cell::Literal(text) = cell { Some(text.to_vec()) } else { None };
            if let Some((place, values)) = cells.split_first() {
                found.insert(place.to_string().parse().unwrap_or(usize::MAX), values.iter().map(value).collect());
            }
            Ok(())
        };
        session.for_each(&sql, note).await?;
        if found.len() != wanted.len() {
            return Err(rewritten(&session.selection.label()));
        }
        self.rows = (wanted.len() * LOOKUP_BYTES / bytes.max(1)).clamp(1, MOST_ROWS.min(self.rows * 4));
        Ok((done, found))
    }

    fn select(&self, place: usize, change: &Change<'_>) -> String {
        let name = |column: usize| Dialect::Postgres.quote(&self.scan.columns[column].name);
        let equal = |&column: &usize| match change.values[column] {
            Datum::Text(text) => {
                format!("{} = {}", name(column), text_literal(&String::from_utf8_lossy(text), Dialect::Postgres))
            }
            _ => "false".to_owned(),
        };
        let relation = self.scan.table.as_ref().and_then(|table| table.relation.as_deref()).unwrap_or_default();
        let (columns, key) =
            (Vec::from_iter(change.missing().map(name)), Vec::from_iter(self.shape.key.iter().map(equal)));
        format!("SELECT {place}, {} FROM {relation} WHERE {}", columns.join(", "), key.join(" AND "))
    }
}
