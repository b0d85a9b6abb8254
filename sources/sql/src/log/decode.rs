//! Reads the log into a spool, without moving the slot.

use std::collections::HashMap;

use fanfold::Result;
use fanfold::source::Reader;
use fanfold_database::Dialect;

use super::change::Shape;
use super::message::Message;
use super::position::{LogPosition, Visibility, spell};
use super::server::Names;
use super::spool::{Entry, Spool};
use crate::selection::text_literal;
use crate::session::Session;

/// One table's part of what was read.
pub(super) struct TableLog {
    pub(super) shape: Shape,
    pub(super) messages: u64,
    /// Whether some values must be looked up in the snapshot.
    pub(super) lacks_values: bool,
    /// Whether a mirror cannot follow some change.
    pub(super) needs_reload: bool,
}

/// The transactions between two positions.
pub(super) struct Stretch {
    pub(super) tables: Vec<TableLog>,
    pub(super) spool: Spool,
    pub(super) end: LogPosition,
    /// Whether it ends before the snapshot, and so is of no use if anything must be read from that.
    pub(super) is_cut: bool,
    /// Whether a transaction was logged that the snapshot does not show yet.
    pub(super) has_deferred: bool,
}

impl Stretch {
    pub(super) fn empty(shapes: Vec<Shape>, reader: &Reader, end: LogPosition) -> Self {
        let tables = Vec::from_iter(shapes.into_iter().map(|shape| TableLog {
            shape,
            messages: 0,
            lacks_values: false,
            needs_reload: false,
        }));
        Self { spool: Spool::new(tables.len(), reader), tables, end, is_cut: false, has_deferred: false }
    }

    /// Adds the transactions after its end that the snapshot shows, or the first with about `most` messages in all.
    /// `places` are those of the tables to take, by oid.
    pub(super) async fn extend(
        mut self,
        session: &mut Session<'_>,
        names: &Names,
        snapshot: &Visibility,
        places: &HashMap<u32, usize>,
        most: Option<u32>,
    ) -> Result<Self> {
        let sql = format!(
            "SELECT data FROM pg_catalog.pg_logical_slot_peek_binary_changes({}, '{}', {}, 'proto_version', '1', 'publication_names', {})",
            text_literal(&names.slot, Dialect::Postgres),
            spell(snapshot.until),
            most.map_or_else(|| "NULL".to_owned(), |most| most.to_string()),
            text_literal(&Dialect::Postgres.quote(&names.publication), Dialect::Postgres),
        );
        // `open` is the place in the transaction that is being taken, if it is.
        let (mut open, mut messages, mut last_end, mut first_deferred) = (None::<Entry<'static>>, 0, 0, None);
        let mut just_described = None;
        let take = |bytes: &[u8]| {
            messages += 1;
            let oids = match Message::parse(bytes)? {
                Message::Begin { commit, time, xid } => {
                    let (is_new, is_shown) = (!self.end.has(commit, xid), snapshot.shows(commit, xid));
                    first_deferred = first_deferred.or((is_new && !is_shown).then_some(commit));
                    open = (is_new && is_shown).then_some(Entry { commit, time, ..Entry::default() });
                    return Ok(());
                }
                Message::Commit { end } => {
                    last_end = end;
                    return Ok(());
                }
                Message::Relation { oid, columns } => {
                    // A partition is described right after its table. One that it no longer has took its rows with it.
                    if let Some(table) = just_described.take().map(|place: usize| &mut self.tables[place]) {
                        table.needs_reload |= table.shape.partitions.as_ref().is_some_and(|own| !own.contains(&oid));
                    }
                    just_described =
                        places.get(&oid).copied().inspect(|&place| self.tables[place].shape.add_layout(&columns));
                    return Ok(());
                }
                Message::Other => return Ok(()),
                Message::Row { oid, .. } => vec![oid],
                Message::Truncate { oids } => oids,
            };
            just_described = None;
            let Some(open) = &mut open else { return Ok(()) };
            // A change of key takes two numbers.
            open.number += 2;
            oids.iter()
                .filter_map(|oid| places.get(oid))
                .try_for_each(|&place| self.add(place, Entry { message: bytes, ..*open }))
        };
        session.for_each_message(&sql, take).await?;
        self.is_cut = most.is_some_and(|most| messages >= u64::from(most));
        self.has_deferred = first_deferred.is_some();
        self.end = match self.is_cut {
            true => self.end.advanced_to(last_end),
            false => {
                LogPosition::at(first_deferred.unwrap_or(u64::MAX).min(snapshot.until).max(self.end.lsn), snapshot)
            }
        };
        Ok(self)
    }

    fn add(&mut self, place: usize, entry: Entry<'_>) -> Result<()> {
        let (table, mut changes) = (&mut self.tables[place], Vec::new());
        let entry = Entry { layout: table.shape.latest_layout(), ..entry };
        table.shape.changes(entry, Message::parse(entry.message)?, &mut changes)?;
        table.messages += 1;
        table.lacks_values |= changes.iter().any(|change| change.missing().next().is_some());
        table.needs_reload |= changes.iter().any(|change| !change.is_usable);
        self.spool.push(place, entry)
    }

    /// Whether its end is a state of the source that the run can give.
    pub(super) fn is_whole(&self) -> bool {
        !self.is_cut || !(self.has_deferred || self.tables.iter().any(|table| table.lacks_values || table.needs_reload))
    }
}
