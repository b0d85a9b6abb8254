//! Finds the rows that turn up below the floor, as those of a transaction that commits late do.
//!
//! A row that has only changed is not such a row, so these rows are told apart by less than all their columns.

use std::mem::take;

use fanfold::Result;
use serde::{Deserialize, Serialize};

use super::holds::Holds;
use super::ids::Ids;
use super::position::Position;
use super::scale::{Mark, Scale};
use super::seen::{Fingerprint, Seen, fingerprint};
use super::seen_filter::Budget;
use super::statements::Statements;
use crate::batch::Batcher;
use crate::cell::Cell;
use crate::column::columns_changed;
use crate::session::{Receiver, Session};

/// With more gaps among the ids than this, their whole range is scanned.
const LISTED_GAPS: usize = 200;

/// The marks from `from` up to the floor, and the rows that were read there.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct LateRange {
    /// Rows below it are never looked at again. `None` is below every mark.
    pub(super) from: Option<Mark>,
    pub(super) holds: Holds,
    #[serde(default, skip_serializing_if = "Ids::is_empty")]
    ids: Ids,
    rows: Seen,
    /// Each row's mark, if the rows have no key.
    marks: Seen,
}

/// What tells a row below the floor from the others.
pub(super) enum RowIdentity {
    /// The cursor, which is a whole number.
    Id,
    /// The cursor and these columns.
    Key(Vec<bool>),
    /// All columns. Where a mark has as many rows as before, they count as changed and not as new.
    Content,
}

/// A row as [`LateRange`] keeps it.
pub(super) struct LateRow {
    mark: Mark,
    /// `None` if the mark is the row's id.
    fingerprint: Option<Fingerprint>,
    counts_mark: bool,
}

impl RowIdentity {
    pub(super) fn of(&self, mark: Mark, row: &[Cell<'_>], scratch: &mut Vec<u8>) -> LateRow {
        let fingerprint = match self {
            Self::Id => None,
            Self::Key(key) => {
                Some(fingerprint(row.iter().zip(key).filter_map(|(cell, is_key)| is_key.then_some(*cell)), scratch))
            }
            Self::Content => Some(fingerprint(row.iter().copied(), scratch)),
        };
        LateRow { mark, fingerprint, counts_mark: matches!(self, Self::Content) }
    }
}

impl LateRange {
    /// An empty range that ends at this floor.
    pub(super) fn at(floor: Option<Mark>) -> Self {
        Self { holds: Holds::at(floor.clone()), from: floor, ..Self::default() }
    }

    /// About how many rows' worth of state it takes.
    pub(super) fn size(&self) -> u64 {
        self.rows.len() + self.ids.runs()
    }

    pub(super) fn covers(&self, mark: &Mark) -> bool {
        self.from.as_ref().is_none_or(|from| from <= mark)
    }

    pub(super) fn add(&mut self, row: LateRow) {
        match (row.fingerprint, &row.mark) {
            (Some(fingerprint), _) => self.rows.add(fingerprint),
            (None, Mark::Number(id)) => self.ids.add(*id),
            (None, Mark::Text(_)) => {}
        }
        if row.counts_mark {
            self.marks.add(mark_fingerprint(&row.mark));
        }
    }
}

/// Reads the new rows below the floor. If the budget lasts for all of them, the range then begins at `settled`.
pub(super) async fn read_late_rows(
    session: &mut Session<'_>,
    position: &mut Position,
    settled: Option<Mark>,
    budget: &mut Budget,
    out: Option<&mut Batcher<'_>>,
) -> Result<()> {
    let statements = Statements::new(session.dialect(), session.selection, position);
    let (identity, scale, width) = (position.row_identity(), position.identity.scale, position.columns().len());
    let floor = position.progress.floor.clone();
    let late = position.progress.late();
    let mut scan = LateScan {
        identity,
        scale,
        width,
        known: take(late),
        marks_now: Seen::default(),
        met: Vec::new(),
        budget,
        out,
        new_rows: 0,
        is_cut_short: false,
        scratch: Vec::new(),
    };
    if let Some(floor) = floor.filter(|floor| scan.known.from.as_ref().is_none_or(|from| from < floor)) {
        scan.run(session, &statements, &floor).await?;
    }
    let LateScan { known, met, new_rows, is_cut_short, .. } = scan;
    let from = if is_cut_short { known.from } else { known.from.max(settled) };
    *late = LateRange { from, holds: known.holds, ids: known.ids, ..LateRange::default() };
    if let Some(Mark::Number(lowest)) = late.from {
        late.ids.forget_below(lowest);
    }
    for row in met {
        if late.covers(&row.mark) {
            late.add(row);
        }
    }
    position.progress.rows += new_rows;
    Ok(())
}

struct LateScan<'a, 'b, 'c> {
    identity: RowIdentity,
    scale: Scale,
    width: usize,
    known: LateRange,
    marks_now: Seen,
    /// The rows with fingerprints that are there and have been read. One that is gone is new if it comes back.
    met: Vec<LateRow>,
    budget: &'a mut Budget,
    out: Option<&'b mut Batcher<'c>>,
    new_rows: i64,
    is_cut_short: bool,
    scratch: Vec<u8>,
}

impl LateScan<'_, '_, '_> {
    async fn run(&mut self, session: &mut Session<'_>, statements: &Statements, floor: &Mark) -> Result<()> {
        let mut condition = statements.below(self.known.from.as_ref(), floor);
        match (&self.identity, floor) {
            (RowIdentity::Id, Mark::Number(floor)) => {
                let lowest = self.known.from.as_ref().and_then(Mark::number).unwrap_or(self.scale.lowest());
                match self.known.ids.gaps(lowest..*floor).as_slice() {
                    [] => return Ok(()),
                    gaps if gaps.len() <= LISTED_GAPS => condition = statements.within(gaps),
                    _ => {}
                }
            }
            (RowIdentity::Content, _) => {
                let (scale, marks_now) = (self.scale, &mut self.marks_now);
                let count = |cells: &[Cell<'_>]| {
                    cells.iter().try_for_each(|place| scale.mark(*place).map(|at| marks_now.add(mark_fingerprint(&at))))
                };
                session.for_each(&statements.places(&condition), count).await?;
            }
            _ => {}
        }
        session.scan(&statements.in_order(&condition, u64::MAX), self).await
    }

    fn was_read(&mut self, row: &LateRow) -> bool {
        let Some(fingerprint) = &row.fingerprint else {
            return row.mark.number().is_some_and(|id| self.known.ids.contains(id));
        };
        self.known.rows.take(fingerprint) || {
            let mark = mark_fingerprint(&row.mark);
            row.counts_mark && self.known.marks.count(&mark) == self.marks_now.count(&mark)
        }
    }
}

impl Receiver for LateScan<'_, '_, '_> {
    async fn receive(&mut self, cells: &[Cell<'_>]) -> Result<()> {
        let (place, row) = cells.split_last().filter(|(_, row)| row.len() == self.width).ok_or_else(columns_changed)?;
        let late = self.identity.of(self.scale.mark(*place)?, row, &mut self.scratch);
        let is_new = !self.was_read(&late);
        if is_new && self.budget.is_spent() {
            self.is_cut_short = true;
            return Ok(());
        }
        if late.fingerprint.is_some() {
            self.met.push(late)
        } else {
            self.known.add(late)
        }
        if is_new {
            self.new_rows += 1;
            self.budget.spend(row);
            if let Some(out) = &mut self.out {
                out.push(row).await?;
            }
        }
        Ok(())
    }
}

fn mark_fingerprint(mark: &Mark) -> Fingerprint {
    let cell = match mark {
        Mark::Number(number) => Cell::Integer((*number).into()),
        Mark::Text(text) => Cell::Text(text.as_bytes()),
    };
    fingerprint(std::iter::once(cell), &mut Vec::new())
}
