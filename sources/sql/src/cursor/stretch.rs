//! What one run reads: from the committed floor to the highest mark that there was when it was planned.

use fanfold::Result;
use serde::{Deserialize, Serialize};

use super::Lookback;
use super::position::Position;
use super::scale::Mark;
use super::sieve::{Budget, Part, Sieve, size_of_row};
use super::statements::Statements;
use crate::batch::Batcher;
use crate::cell::Cell;
use crate::session::{Receiver, Session};

/// How many rows show the size of a row.
const SAMPLE_ROWS: u64 = 16;

/// A backlog is counted up to this many epochs, since counting all of it each time would cost more than reading it.
const COUNTED_EPOCHS: u64 = 8;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Stretch {
    from: Position,
    top: Option<Mark>,
    /// Whether to read above `top` too.
    is_whole: bool,
    lookback: Option<Lookback>,
    budget: Budget,
}

pub(crate) struct Survey {
    pub(crate) stretch: Stretch,
    pub(crate) has_news: bool,
    pub(crate) backlog: u64,
}

impl Stretch {
    pub(crate) async fn plan(
        session: &mut Session<'_>,
        from: Position,
        lookback: Option<Lookback>,
        limit: Option<u64>,
    ) -> Result<Survey> {
        let statements = Statements::new(session.dialect(), session.selection, &from);
        let (mut top, mut sample_rows, mut sample_bytes) = (None, 0, 0);
        let sample = |cells: &[Cell<'_>]| {
            if let Some((place, row)) = cells.split_last() {
                if top.is_none() {
                    top = Some(from.identity.scale.mark(*place)?);
                }
                (sample_rows, sample_bytes) = (sample_rows + 1, sample_bytes + size_of_row(row));
            }
            Ok(())
        };
        session.for_each(&statements.newest(if limit.is_some() { SAMPLE_ROWS } else { 1 }), sample).await?;
        let row_bytes = sample_bytes.checked_div(sample_rows).unwrap_or(1).max(1);
        let budget =
            limit.map_or(Budget::UNLIMITED, |bytes| Budget { rows: (bytes / row_bytes).max(1), bytes: bytes.max(1) });

        let has_risen = top > from.progress.highest;
        let stretch = Self { top: top.max(from.progress.highest.clone()), is_whole: false, from, lookback, budget };
        let has_news = has_risen || {
            let one_row = Self { budget: Budget { rows: 1, ..Budget::UNLIMITED }, ..stretch.clone() };
            one_row.sift(session, None).await?.progress.rows > stretch.rows_before()
        };
        let mut backlog = 0;
        if has_news && limit.is_some() {
            let (floor, seen) = (stretch.from.progress.floor.as_ref(), stretch.from.progress.window.len());
            let count = statements.count(floor, budget.rows.saturating_mul(COUNTED_EPOCHS).saturating_add(seen));
            let count: u64 = session.texts(&count, 0).await?.concat().parse().unwrap_or_default();
            backlog = count.saturating_sub(seen).saturating_sub(budget.rows);
        }
        Ok(Survey { stretch, has_news, backlog })
    }

    /// For a plain run, which must not miss a row whose cursor rises between planning and reading.
    pub(crate) fn whole(self) -> Self {
        Self { is_whole: true, ..self }
    }

    pub(crate) fn is_bounded(&self) -> bool {
        self.budget.bytes < u64::MAX
    }

    pub(crate) fn rows_before(&self) -> i64 {
        self.from.progress.rows
    }

    /// Gives the position after the rows, unless none has ever been read.
    pub(crate) async fn read(self, session: &mut Session<'_>, out: &mut Batcher<'_>) -> Result<Option<Position>> {
        Ok(Some(self.sift(session, Some(out)).await?).filter(|position| position.progress.rows > 0))
    }

    async fn sift(self, session: &mut Session<'_>, mut out: Option<&mut Batcher<'_>>) -> Result<Position> {
        let Self { from: mut position, top, is_whole, lookback, mut budget } = self;
        let statements = Statements::new(session.dialect(), session.selection, &position);
        let floor = position.progress.floor.clone();
        for part in [Part::Unmarked, Part::Marked] {
            if budget.is_spent() {
                break;
            }
            let sieve = Sieve::new(part, &mut position, lookback, &mut budget);
            let sql = match part {
                Part::Unmarked => statements.unmarked(sieve.rows_needed()),
                Part::Marked if is_whole => Some(statements.marked(floor.as_ref(), None, sieve.rows_needed())),
                Part::Marked => {
                    top.as_ref().map(|top| statements.marked(floor.as_ref(), Some(top), sieve.rows_needed()))
                }
            };
            let mut sifting = Sifting { sieve, out: out.as_deref_mut() };
            if let Some(sql) = sql {
                session.scan(&sql, &mut sifting).await?;
            }
            sifting.sieve.finish();
        }
        Ok(position)
    }
}

struct Sifting<'a, 'b> {
    sieve: Sieve<'a>,
    out: Option<&'a mut Batcher<'b>>,
}

impl Receiver for Sifting<'_, '_> {
    async fn receive(&mut self, cells: &[Cell<'_>]) -> Result<()> {
        match (self.sieve.sift(cells)?, &mut self.out) {
            (Some(row), Some(out)) => out.push(row).await,
            _ => Ok(()),
        }
    }
}
