//! What one run reads: from the committed position to the highest mark that there was when it was planned.

use fanfold::Result;
use serde::{Deserialize, Serialize};

use super::holds::HoldUpdater;
use super::horizon::Horizon;
use super::late::read_late_rows;
use super::position::Position;
use super::restart::{self, SequenceSnapshot};
use super::scale::Mark;
use super::seen::{Fingerprint, fingerprint};
use super::seen_filter::{Budget, Part, SeenRowFilter, size_of_row};
use super::statements::Statements;
use super::transactions::Writers;
use super::{Lookback, catalog};
use crate::batch::Batcher;
use crate::cell::Cell;
use crate::session::{Receiver, Session};

/// How many rows show the size of a row.
const SAMPLE_ROWS: u64 = 16;

/// A backlog is counted up to this many epochs, since counting all of it each time would cost more than reading it.
const COUNTED_EPOCHS: u64 = 8;

/// With this many rows kept below the floor, being rid of them is worth a commit that reads none.
const ROWS_WORTH_A_COMMIT: u64 = 250_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CursorRange {
    from: Position,
    top: Option<Mark>,
    /// Whether to read above `top` too.
    is_whole: bool,
    lookback: Option<Lookback>,
    budget: Budget,
    outlook: HoldUpdater,
    /// Where the late range may begin once it has been read.
    settled: Option<Mark>,
}

pub(crate) struct Survey {
    pub(crate) stretch: CursorRange,
    pub(crate) has_new_rows: bool,
    pub(crate) backlog: u64,
}

impl CursorRange {
    /// May end the session's snapshot.
    pub(crate) async fn plan(
        session: &mut Session<'_>,
        from: Position,
        lookback: Option<Lookback>,
        limit: Option<u64>,
    ) -> Result<Survey> {
        let statements = Statements::new(session.dialect(), session.selection, &from);
        let (top_row, row_bytes) = sample(session, &from, if limit.is_some() { SAMPLE_ROWS } else { 1 }).await?;
        let top = top_row.as_ref().map(|(mark, _)| mark);
        let budget =
            limit.map_or(Budget::UNLIMITED, |bytes| Budget { rows: (bytes / row_bytes).max(1), bytes: bytes.max(1) });
        let outlook = HoldUpdater { horizon: Horizon::find(session, &from).await?, writers: Writers::default() };
        let (has_risen, has_fallen) = (top > from.progress.highest.as_ref(), restart::has_fallen(&from, top));
        let highest = top.max(from.progress.highest.as_ref()).cloned();
        let mut stretch = Self { top: highest, is_whole: false, from, lookback, budget, outlook, settled: None };

        let mut has_new_rows = has_risen || {
            let one_row = Self { budget: Budget { rows: 1, ..Budget::UNLIMITED }, ..stretch.clone() };
            one_row.sift(session, None).await?.progress.rows > stretch.rows_before()
        };
        let late_rows = stretch.from.progress.late().size();
        // An idle epoch spares the catalog. Any other run may be forced to read.
        if has_new_rows || has_fallen || limit.is_none() || late_rows >= ROWS_WORTH_A_COMMIT {
            let (relations, sequence) = catalog::relations(session, &stretch.from).await?;
            if has_fallen {
                restart::check_fall(session, &stretch.from, top, sequence.as_ref()).await?;
            }
            if let Some(sequence) = &sequence {
                restart::check_witness(session, &stretch.from, sequence).await?;
                let witness = |(mark, row)| SequenceSnapshot { sequence_file: sequence.file, mark, row };
                stretch.from.progress.witness = top_row.map(witness);
            }
            stretch.outlook.writers = Writers::new(&stretch.from, relations, sequence.as_ref());
        }

        let mut backlog = 0;
        if has_new_rows && limit.is_some() {
            let (floor, seen) = (stretch.from.progress.floor.as_ref(), stretch.from.progress.window.len());
            let most = budget.rows.saturating_mul(COUNTED_EPOCHS).saturating_add(seen);
            backlog = count(session, &statements, floor, most).await?.saturating_sub(seen).saturating_sub(budget.rows);
        } else if !has_new_rows && late_rows >= ROWS_WORTH_A_COMMIT {
            session.end().await?;
            let settled = stretch.outlook.holds(session, &stretch.from, false).await?.settled();
            session.begin().await?;
            has_new_rows = settled > stretch.from.progress.late().from
                && count(session, &statements, settled.as_ref(), late_rows).await? < late_rows / 2;
        }
        Ok(Survey { stretch, has_new_rows, backlog })
    }

    /// For a full run, which must not miss a row whose cursor rises between planning and reading.
    pub(crate) fn whole(self) -> Self {
        Self { is_whole: true, ..self }
    }

    pub(crate) fn is_bounded(&self) -> bool {
        self.budget.bytes < u64::MAX
    }

    pub(crate) fn rows_before(&self) -> i64 {
        self.from.progress.rows
    }

    /// Learns which transactions the snapshot will lack. It must come before the snapshot begins.
    pub(crate) async fn note_open_transactions(&mut self, session: &mut Session<'_>) -> Result<()> {
        let holds = self.outlook.holds(session, &self.from, !self.is_bounded()).await?;
        self.settled = holds.settled();
        self.from.progress.late().holds = holds;
        Ok(())
    }

    /// Gives the position after the rows, unless none has ever been read.
    pub(crate) async fn read(self, session: &mut Session<'_>, out: &mut Batcher<'_>) -> Result<Option<Position>> {
        Ok(Some(self.sift(session, Some(out)).await?).filter(|position| position.progress.rows > 0))
    }

    async fn sift(self, session: &mut Session<'_>, mut out: Option<&mut Batcher<'_>>) -> Result<Position> {
        let Self { from: mut position, top, is_whole, lookback, mut budget, outlook, mut settled } = self;
        let statements = Statements::new(session.dialect(), session.selection, &position);
        let floor = position.progress.floor.clone();
        for part in [Part::Unmarked, Part::Marked] {
            if part == Part::Marked && !budget.is_spent() {
                read_late_rows(session, &mut position, settled.take(), &mut budget, out.as_deref_mut()).await?;
            }
            if budget.is_spent() {
                break;
            }
            let seen_rows =
                SeenRowFilter::new(part, &mut position, lookback, outlook.horizon.ceiling.clone(), &mut budget);
            let sql = match part {
                Part::Unmarked => statements.unmarked(seen_rows.rows_needed()),
                Part::Marked if is_whole => Some(statements.marked(floor.as_ref(), None, seen_rows.rows_needed())),
                Part::Marked => {
                    top.as_ref().map(|top| statements.marked(floor.as_ref(), Some(top), seen_rows.rows_needed()))
                }
            };
            let mut filtered = FilteredRows { seen_rows, out: out.as_deref_mut() };
            if let Some(sql) = sql {
                session.scan(&sql, &mut filtered).await?;
            }
            filtered.seen_rows.finish();
        }
        Ok(position)
    }
}

/// The highest row, and the mean size of the newest rows.
async fn sample(session: &mut Session<'_>, from: &Position, rows: u64) -> Result<(Option<(Mark, Fingerprint)>, u64)> {
    let statements = Statements::new(session.dialect(), session.selection, from);
    let (mut top, mut sample_rows, mut sample_bytes) = (None, 0, 0);
    let take = |cells: &[Cell<'_>]| {
        if let Some((place, row)) = cells.split_last() {
            if top.is_none() {
                top = Some((from.identity.scale.mark(*place)?, fingerprint(row.iter().copied(), &mut Vec::new())));
            }
            (sample_rows, sample_bytes) = (sample_rows + 1, sample_bytes + size_of_row(row));
        }
        Ok(())
    };
    session.for_each(&statements.newest(rows), take).await?;
    Ok((top, sample_bytes.checked_div(sample_rows).unwrap_or(1).max(1)))
}

async fn count(session: &mut Session<'_>, statements: &Statements, from: Option<&Mark>, most: u64) -> Result<u64> {
    Ok(session.texts(&statements.count(from, most), 0).await?.concat().parse().unwrap_or_default())
}

struct FilteredRows<'a, 'b> {
    seen_rows: SeenRowFilter<'a>,
    out: Option<&'a mut Batcher<'b>>,
}

impl Receiver for FilteredRows<'_, '_> {
    async fn receive(&mut self, cells: &[Cell<'_>]) -> Result<()> {
        match (self.seen_rows.sift(cells)?, &mut self.out) {
            (Some(row), Some(out)) => out.push(row).await,
            _ => Ok(()),
        }
    }
}
