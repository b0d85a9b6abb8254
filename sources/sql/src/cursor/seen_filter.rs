//! Tells the new rows of one scan from those that were read before, and notes how far that gets.

use std::collections::VecDeque;
use std::mem::take;

use fanfold::Result;

use super::Lookback;
use super::late::{LateRow, RowIdentity};
use super::position::{Position, Progress};
use super::scale::{Mark, Scale};
use super::seen::{Fingerprint, Seen, fingerprint};
use crate::cell::Cell;
use crate::column::columns_changed;

/// The two scans of a run that compare whole fingerprints, in the order that they are made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Unmarked,
    /// From the floor, in cursor order.
    Marked,
}

/// How many more new rows a run may take. The last may go over in bytes.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct Budget {
    pub(super) rows: u64,
    pub(super) bytes: u64,
}

impl Budget {
    pub(super) const UNLIMITED: Self = Self { rows: u64::MAX, bytes: u64::MAX };

    pub(super) fn is_spent(self) -> bool {
        self.rows == 0 || self.bytes == 0
    }

    pub(super) fn spend(&mut self, row: &[Cell<'_>]) {
        self.rows -= 1;
        self.bytes = self.bytes.saturating_sub(size_of_row(row));
    }
}

pub(super) struct SeenRowFilter<'a> {
    part: Part,
    scale: Scale,
    lookback: Option<Lookback>,
    /// Marks above it do not raise the floor.
    ceiling: Option<Mark>,
    telling: Vec<bool>,
    identity: RowIdentity,
    progress: &'a mut Progress,
    budget: &'a mut Budget,
    /// The rows read before that this scan has not met yet.
    unmet: Seen,
    /// The rows met at or above the floor, lowest first, with what the late range will keep of them.
    met: VecDeque<(Option<Mark>, Fingerprint, Option<LateRow>)>,
    is_past_old_rows: bool,
    scratch: Vec<u8>,
}

impl<'a> SeenRowFilter<'a> {
    pub(super) fn new(
        part: Part,
        position: &'a mut Position,
        lookback: Option<Lookback>,
        ceiling: Option<Mark>,
        budget: &'a mut Budget,
    ) -> Self {
        let (scale, telling, identity) = (position.identity.scale, position.telling_columns(), position.row_identity());
        let progress = &mut position.progress;
        let unmet = take(seen_in(progress, part));
        let (met, is_past_old_rows, scratch) = Default::default();
        Self {
            part,
            scale,
            lookback,
            ceiling,
            telling,
            identity,
            progress,
            budget,
            unmet,
            met,
            is_past_old_rows,
            scratch,
        }
    }

    /// How many rows the scan must give to be sure of filling the budget.
    pub(super) fn rows_needed(&self) -> u64 {
        self.unmet.len().saturating_add(self.budget.rows)
    }

    /// Takes a row followed by its place on the scale, and gives the row back if it is to be read.
    pub(super) fn sift<'r, 'c>(&mut self, cells: &'r [Cell<'c>]) -> Result<Option<&'r [Cell<'c>]>> {
        if self.budget.is_spent() {
            return Ok(None);
        }
        let (place, row) =
            cells.split_last().filter(|(_, row)| row.len() == self.telling.len()).ok_or_else(columns_changed)?;
        let mark = (self.part == Part::Marked).then(|| self.scale.mark(*place)).transpose()?;
        let telling = row.iter().zip(&self.telling).filter_map(|(cell, tells)| tells.then_some(*cell));
        let fingerprint = fingerprint(telling, &mut self.scratch);
        let mut late = None;
        if let Some(mark) = &mark {
            self.reach(mark);
            late = self.progress.late().covers(mark).then(|| self.identity.of(mark.clone(), row, &mut self.scratch));
        }
        self.met.push_back((mark, fingerprint, late));
        if self.unmet.take(&fingerprint) {
            return Ok(None);
        }
        self.progress.rows += 1;
        self.budget.spend(row);
        Ok(Some(row))
    }

    /// A row that a whole scan did not meet is gone, and is new if it comes back. A scan that was cut short cannot tell.
    pub(super) fn finish(self) {
        let mut seen = if self.budget.is_spent() && !self.is_past_old_rows { self.unmet } else { Seen::default() };
        self.met.into_iter().for_each(|(_, row, _)| seen.add(row));
        *seen_in(self.progress, self.part) = seen;
    }

    fn reach(&mut self, mark: &Mark) {
        if self.progress.floor.is_none() {
            self.progress.lowest.get_or_insert_with(|| mark.clone());
        }
        if self.progress.highest.as_ref().is_none_or(|highest| highest < mark) {
            self.progress.highest = Some(mark.clone());
            self.is_past_old_rows = true;
        }
        if self.ceiling.as_ref().is_some_and(|ceiling| ceiling < mark) {
            return;
        }
        if self.progress.reached.as_ref().is_none_or(|reached| reached < mark) {
            self.progress.reached = Some(mark.clone());
        }
        let floor = Some(self.scale.look_back(mark, self.lookback));
        if floor > self.progress.floor {
            while let Some((_, _, late)) = self.met.pop_front_if(|(mark, ..)| *mark < floor) {
                late.into_iter().for_each(|row| self.progress.late().add(row));
            }
            self.progress.floor = floor;
        }
    }
}

pub(super) fn size_of_row(cells: &[Cell<'_>]) -> u64 {
    cells.iter().map(|cell| cell.size() as u64).sum()
}

fn seen_in(progress: &mut Progress, part: Part) -> &mut Seen {
    match part {
        Part::Unmarked => &mut progress.unmarked,
        Part::Marked => &mut progress.window,
    }
}
