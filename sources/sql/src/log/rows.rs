//! Gives a table's changes to its main port, and its current rows to its mirrors.

use std::sync::Arc;

use fanfold::Result;
use fanfold::output::SourceTable;
use fanfold::runtime::Collector;
use fanfold::source::Split;
use fanfold_database::DatabaseUrl;
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::decode::Stretch;
use super::lookup::{Found, LastGaps, Lookup};
use super::message::{Datum, Message, Operation};
use super::spool::{Entry, entries};
use super::table::Need;
use crate::batch::Batcher;
use crate::cell::Cell;
use crate::column::{Column, Kind};
use crate::scan::Scan;
use crate::selection::Selection;
use crate::session::{Receiver, Session};
use crate::snapshot::{Access, Reading, SharedSnapshot};

/// From 1970 to 2000, in microseconds.
const POSTGRES_EPOCH: i64 = 946_684_800_000_000;
const CHANGE_COLUMNS: [(&str, Kind); 5] = [
    ("_operation", Kind::Text),
    ("_position", Kind::BigInt),
    ("_sequence", Kind::BigInt),
    ("_committed_at", Kind::TimestampTz),
    ("_missing", Kind::Text),
];

/// What a run reads of one table.
pub(crate) struct LoggedTable {
    pub(super) scan: Scan,
    pub(super) need: Need,
    pub(super) stretch: Arc<Stretch>,
    /// Among the stretch's tables.
    pub(super) place: usize,
    pub(crate) snapshot: Arc<SharedSnapshot>,
}

#[derive(Serialize, Deserialize)]
enum Work {
    Changes(Access),
    Snapshot(Box<Scan>),
}

impl LoggedTable {
    pub(super) fn columns_of_changes(&self) -> Vec<Column> {
        let added = CHANGE_COLUMNS.map(|(name, kind)| Column { name: name.to_owned(), kind, nullable: true });
        [&self.scan.columns[..], &added].concat()
    }

    pub(crate) async fn splits(&self, url: &DatabaseUrl, most: usize) -> Result<Vec<Split>> {
        let (log, mut work) = (&self.stretch.tables[self.place], Vec::new());
        if log.messages > 0 {
            work.push(Work::Changes(if log.lacks_values { self.snapshot.access(url).await? } else { Access::Own }));
        }
        if self.need != Need::Changes {
            work.extend(
                self.scan
                    .clone()
                    .split(url, &self.snapshot, most, true)
                    .await?
                    .into_iter()
                    .map(Box::new)
                    .map(Work::Snapshot),
            );
        }
        work.iter().map(|work| Split::new(work, 0)).collect()
    }

    pub(crate) async fn read(&self, url: &DatabaseUrl, split: &Split, out: &Collector) -> Result<()> {
        let (work, selection) =
            (split.decode::<Work>()?, self.scan.selection(url.dialect()).unwrap_or_else(Selection::of_catalog));
        let flag = (self.need == Need::Changes).then(|| Column {
            name: SourceTable::DELETED.to_owned(),
            kind: Kind::Boolean,
            nullable: false,
        });
        let (of_changes, of_mirror) =
            (self.columns_of_changes(), Vec::from_iter(self.scan.columns.iter().cloned().chain(flag)));
        let (label, (access, rows_before, to_main, to_mirror)) = (
            selection.label(),
            match &work {
                Work::Changes(access) => (access, 0, true, self.need == Need::Changes),
                Work::Snapshot(scan) => (&scan.access, scan.rows_before(), self.need != Need::Reload, true),
            },
        );
        let batcher = |columns, port| {
            out.is_read(port).then(|| Batcher::new(columns, &label, out).sending_to(port).after(rows_before))
        };
        let mut ports = Ports {
            changes: batcher(&of_changes, "").filter(|_| to_main),
            current: batcher(&of_mirror, Collector::CURRENT).filter(|_| to_mirror),
            table: self,
            // Every later change has a later position.
            snapshot: Entry {
                commit: self.stretch.end.lsn.saturating_sub(1),
                number: rows_before.cast_unsigned(),
                ..Entry::default()
            },
        };
        if ports.changes.is_none() && ports.current.is_none() {
            return Ok(());
        }
        let mut reading = match access {
            Access::Own => None,
            _ => Some(Reading::open((url, &selection), &self.scan.locale, access, Some(&self.snapshot)).await?),
        };
        match (&work, reading.as_mut().map(|reading| &mut reading.session)) {
            (Work::Snapshot(scan), Some(session)) => {
                if self.need == (Need::Snapshot { is_again: true }) && rows_before == 0 {
                    ports.send(Operation::Truncate, ports.snapshot, vec![Cell::Null; scan.columns.len()], &[]).await?;
                }
                scan.read(session, &mut ports).await?;
            }
            (_, session) => self.read_changes(session, &mut ports).await?,
        }
        if let Some(reading) = reading {
            reading.finish().await?;
        }
        for batcher in [&mut ports.changes, &mut ports.current].into_iter().flatten() {
            batcher.flush().await?;
        }
        Ok(())
    }

    fn changes_in<'c>(&self, chunk: &'c [u8]) -> Result<Vec<Change<'c>>> {
        let (shape, mut changes) = (&self.stretch.tables[self.place].shape, Vec::new());
        entries(chunk).try_for_each(|entry| shape.changes(entry, Message::parse(entry.message)?, &mut changes))?;
        Ok(changes)
    }

    async fn read_changes(&self, mut session: Option<&mut Session<'_>>, ports: &mut Ports<'_>) -> Result<()> {
        let (shape, spool) = (&self.stretch.tables[self.place].shape, &self.stretch.spool);
        let mut lookup = Lookup { shape, scan: &self.scan, gaps: LastGaps::default(), rows: 1 };
        for chunk in spool.chunks(self.place).take_while(|_| session.is_some()) {
            self.changes_in(&chunk?)?.iter().for_each(|change| lookup.gaps.note(shape, change));
        }
        for chunk in spool.chunks(self.place) {
            let chunk = chunk?;
            let changes = self.changes_in(&chunk)?;
            let mut rest = &changes[..];
            while !rest.is_empty() {
                let (done, found) = match session.as_deref_mut() {
                    Some(session) => lookup.find(session, rest).await?,
                    None => (rest.len(), Found::new()),
                };
                for (place, change) in rest[..done].iter().enumerate() {
                    let mut looked_up = found.get(&place).into_iter().flatten();
                    let cells = change.values.iter().map(|value| match value {
                        Datum::Text(text) => Cell::Literal(text),
                        Datum::Null => Cell::Null,
                        Datum::Unchanged | Datum::Absent => {
                            looked_up.next().and_then(Option::as_deref).map_or(Cell::Null, Cell::Literal)
                        }
                    });
                    let missing = Vec::from_iter(change.missing().filter(|_| !found.contains_key(&place)));
                    ports.send(change.operation, change.entry, cells.collect(), &missing).await?;
                }
                rest = &rest[done..];
            }
        }
        Ok(())
    }
}

struct Ports<'a> {
    table: &'a LoggedTable,
    changes: Option<Batcher<'a>>,
    current: Option<Batcher<'a>>,
    /// The place of the snapshot's latest row.
    snapshot: Entry<'static>,
}

impl Ports<'_> {
    /// A change that still lacks values has a later one of its key in the run, and so is of no concern to a mirror.
    async fn send(
        &mut self,
        operation: Operation,
        entry: Entry<'_>,
        mut cells: Vec<Cell<'_>>,
        missing: &[usize],
    ) -> Result<()> {
        let LoggedTable { scan, stretch, place, need, .. } = self.table;
        if let Some(changes) = &mut self.changes {
            let names = Vec::from_iter(missing.iter().map(|&column| scan.columns[column].name.as_str())).join(",");
            let time = Some(entry.time)
                .filter(|time| *time != 0)
                .map_or(Cell::Null, |time| Cell::Instant(time + POSTGRES_EPOCH));
            let names = if names.is_empty() { Cell::Null } else { Cell::Text(names.as_bytes()) };
            let added = [
                Cell::Text(operation.name().as_bytes()),
                Cell::Integer(entry.commit.into()),
                Cell::Integer(entry.number.into()),
                time,
                names,
            ];
            changes.push(&[&cells[..], &added].concat()).await?;
        }
        let Some(current) = self.current.as_mut().filter(|_| missing.is_empty() && operation != Operation::Truncate)
        else {
            return Ok(());
        };
        if *need != Need::Changes {
            return current.offer(&cells, self.changes.is_none()).await.map(drop);
        }
        cells.push(Cell::Integer(0));
        let key = &stretch.tables[*place].shape.key;
        // A row that is rejected leaves the mirror, as it would be missing from a snapshot.
        if operation == Operation::Delete || (!current.offer(&cells, self.changes.is_none()).await? && !key.is_empty())
        {
            let mut deleting = vec![Cell::Null; scan.columns.len()];
            key.iter().for_each(|&column| deleting[column] = cells[column]);
            deleting.push(Cell::Integer(1));
            current.offer(&deleting, false).await?;
        }
        Ok(())
    }
}

impl Receiver for Ports<'_> {
    async fn receive(&mut self, cells: &[Cell<'_>]) -> Result<()> {
        self.snapshot.number += 1;
        self.send(Operation::Snapshot, self.snapshot, cells.to_vec(), &[]).await
    }
}
