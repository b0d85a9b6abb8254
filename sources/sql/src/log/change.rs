//! A message's rows in the columns that its table has today.

use fanfold::{Error, Result};
use twox_hash::XxHash3_128;

use super::message::{Datum, Message, Operation};
use super::spool::Entry;
use super::table::{TableMemory, logged_key};
use crate::tables::PostgresTable;

/// Where each of today's columns is in the rows of a stretch of the log.
pub(super) struct Layout {
    /// `Err` has its value in every row.
    places: Vec<Result<usize, Datum<'static>>>,
    /// Whether an update or a delete names the row by its key.
    has_key: bool,
    /// Whether its names are those of today's first columns, so that none can have been renamed since.
    is_current: bool,
}

/// A table's columns and the layouts that they had.
pub(super) struct Shape {
    names: Vec<String>,
    /// Those that are not generated.
    stored: Vec<String>,
    /// Those that were added since the last commit.
    pub(super) new: Vec<String>,
    has_missed_a_column: bool,
    /// For a partitioned table, the oids of its partitions.
    pub(super) partitions: Option<Vec<u32>>,
    pub(super) key: Vec<usize>,
    layouts: Vec<Layout>,
}

pub(super) struct Change<'a> {
    pub(super) operation: Operation,
    pub(super) entry: Entry<'a>,
    /// A delete has just those of the replica identity.
    pub(super) values: Vec<Datum<'a>>,
    /// Whether a mirror can take it as it is.
    pub(super) is_usable: bool,
}

impl Shape {
    pub(super) fn new(table: &PostgresTable, earlier: Option<&TableMemory>) -> Self {
        let names = Vec::from_iter(table.columns.iter().map(|column| column.name.clone()));
        let stored = names.iter().zip(&table.attributes).filter(|(_, column)| !column.is_generated);
        Self {
            key: logged_key(table).iter().filter_map(|name| names.iter().position(|own| own == name)).collect(),
            stored: stored.map(|(name, _)| name.clone()).collect(),
            new: earlier.map(|earlier| earlier.new_columns(table)).unwrap_or_default(),
            has_missed_a_column: earlier.is_some_and(|earlier| earlier.has_missed_a_column(table)),
            partitions: table.is_partitioned.then(|| table.leaves.iter().map(|leaf| leaf.oid as u32).collect()),
            layouts: Vec::new(),
            names,
        }
    }

    pub(super) fn add_layout(&mut self, logged: &[(&[u8], bool)]) {
        let begins = |names: &[String]| {
            logged.len() <= names.len() && logged.iter().zip(names).all(|((own, _), name)| *own == name.as_bytes())
        };
        let is_current = !self.has_missed_a_column && (begins(&self.stored) || begins(&self.names));
        let place = |name: &String| match logged.iter().position(|(own, _)| *own == name.as_bytes()) {
            _ if self.new.contains(name) && !is_current => Err(Datum::Absent),
            None if self.new.contains(name) && self.stored.contains(name) => Err(Datum::Null),
            place => place.ok_or(Datum::Absent),
        };
        let places = Vec::from_iter(self.names.iter().map(place));
        let has_key =
            !self.key.is_empty() && self.key.iter().all(|&column| places[column].is_ok_and(|place| logged[place].1));
        self.layouts.push(Layout { places, has_key, is_current });
    }

    pub(super) fn latest_layout(&self) -> u32 {
        self.layouts.len().saturating_sub(1) as u32
    }

    /// A change of key is a delete and an insert.
    pub(super) fn changes<'a>(&self, entry: Entry<'a>, message: Message<'a>, all: &mut Vec<Change<'a>>) -> Result<()> {
        let Message::Row { operation, old, new, .. } = message else {
            all.push(Change {
                operation: Operation::Truncate,
                entry,
                values: vec![Datum::Null; self.names.len()],
                is_usable: false,
            });
            return Ok(());
        };
        let layout = self
            .layouts
            .get(entry.layout as usize)
            .ok_or_else(|| Error::data("the log has a row before its table's columns"))?;
        let arranged = |row: Vec<Datum<'a>>| {
            Vec::from_iter(layout.places.iter().map(|place| {
                place.map_or_else(|value| value, |place| row.get(place).copied().unwrap_or(Datum::Absent))
            }))
        };
        let (old, new) = (old.map(arranged), new.map(arranged));
        let deleting = |mut values: Vec<Datum<'a>>| {
            values.iter_mut().filter(|value| value.is_missing()).for_each(|value| *value = Datum::Null);
            Change { operation: Operation::Delete, entry, values, is_usable: layout.has_key }
        };
        let Some(mut values) = new else {
            all.extend(old.map(deleting));
            return Ok(());
        };
        let (mut operation, mut entry) = (operation, entry);
        if let Some(old) = old {
            let unchanged = values
                .iter_mut()
                .zip(&old)
                .filter(|(new, old)| **new == Datum::Unchanged && matches!(old, Datum::Text(_)));
            unchanged.for_each(|(new, old)| *new = *old);
            if layout.has_key && self.key.iter().any(|&column| old[column] != values[column]) {
                all.push(deleting(old));
                (operation, entry.number) = (Operation::Insert, entry.number + 1);
            }
        }
        let is_usable = layout.is_current
            && match &self.key[..] {
                [] => operation == Operation::Insert && !values.iter().any(|value| value.is_missing()),
                key => {
                    (layout.has_key || operation == Operation::Insert)
                        && !key.iter().any(|&column| values[column].is_missing())
                }
            };
        all.push(Change { operation, entry, values, is_usable });
        Ok(())
    }

    pub(super) fn hash_of_key(&self, change: &Change<'_>) -> u128 {
        let mut hasher = XxHash3_128::new();
        for &column in &self.key {
            if let Datum::Text(text) = change.values[column] {
                hasher.write(&text.len().to_le_bytes());
                hasher.write(text);
            }
        }
        hasher.finish_128()
    }
}

impl Change<'_> {
    /// The columns whose values the log lacks.
    pub(super) fn missing(&self) -> impl Iterator<Item = usize> {
        self.values.iter().enumerate().filter(|(_, value)| value.is_missing()).map(|(column, _)| column)
    }
}
