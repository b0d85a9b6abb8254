//! What the newest rows and the server's clock say of the cursor values that are still to come.

use fanfold::{Error, Result};
use fanfold_database::Dialect;
use serde::{Deserialize, Serialize};

use super::catalog;
use super::position::Position;
use super::scale::Mark;
use super::statements::Statements;
use crate::cell::Cell;
use crate::column::Kind;
use crate::session::Session;

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const HOUR: i64 = 3600 * SECOND;

/// Rows may always turn up among this many of the newest. That allows for what no server can report, such as a value
/// that the application chose before its transaction began, or a few mistaken values above the true ones.
const RECENT_ROWS: u64 = 100;

/// How long before its transaction begins an application may have read the time.
const CLOCK_MARGIN: i64 = 10 * SECOND;

/// How far from UTC a time without a zone may be.
const WIDEST_OFFSET: i64 = 14 * HOUR;

/// A smaller jump in the numbers is never taken for a mistake.
const SMALLEST_LEAP: u64 = 1000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Horizon {
    /// Marks above it are in the future, or look like mistakes. They are read, but do not raise the floor.
    pub(super) ceiling: Option<Mark>,
    /// The highest mark that is not above the ceiling.
    pub(super) newest: Option<Mark>,
    /// A transaction that begins after this was found writes nothing below it.
    pub(super) safe: Option<Mark>,
    /// How far behind the start of its transaction a row's time may be.
    pub(super) lag: i64,
}

impl Horizon {
    pub(super) async fn find(session: &mut Session<'_>, position: &Position) -> Result<Self> {
        let (scale, progress) = (position.identity.scale, &position.progress);
        let statements = Statements::new(session.dialect(), session.selection, position);
        let offset = if position.cursor_kind() == Some(&Kind::TimestampTz) { 0 } else { WIDEST_OFFSET };
        let clock = if scale.is_time() { catalog::clock(session).await? } else { 0 };
        let mut ceiling = scale.at(clock + offset);
        if ceiling.is_some() && progress.floor > scale.at(clock + offset + HOUR) {
            return Err(floor_in_the_future(session.dialect()));
        }

        let mut marks = Vec::new();
        let gather =
            |cells: &[Cell<'_>]| cells.iter().try_for_each(|place| scale.mark(*place).map(|at| marks.push(at)));
        session.for_each(&statements.newest_places(ceiling.as_ref(), RECENT_ROWS, 0), gather).await?;
        if (marks.len() as u64) < RECENT_ROWS {
            // The rows that were read last may have been purged, and still show where the values stood.
            marks.extend(progress.reached.clone());
            marks.sort_unstable_by(|one, other| other.cmp(one));
        }
        if scale.is_number() {
            ceiling = below_leap(&marks).cloned();
        }
        let newest = if scale.is_number() && ceiling.is_some() { ceiling.clone() } else { marks.first().cloned() };
        let safe = marks.pop().map(|lowest| scale.at(clock - CLOCK_MARGIN).into_iter().fold(lowest, Mark::min));
        Ok(Self { ceiling, newest, safe, lag: CLOCK_MARGIN + offset })
    }
}

/// The mark after which the values more than double, if that is in the upper half of these, which are highest first.
fn below_leap(marks: &[Mark]) -> Option<&Mark> {
    marks.windows(2).take(marks.len() / 2).rev().find_map(|pair| match pair {
        [Mark::Number(above), mark @ Mark::Number(below)] => {
            (above.abs_diff(*below) > below.unsigned_abs().max(SMALLEST_LEAP)).then_some(mark)
        }
        _ => None,
    })
}

/// Earlier releases let one mistaken value raise the floor.
fn floor_in_the_future(dialect: Dialect) -> Error {
    let whose = if dialect == Dialect::Sqlite { "this machine's" } else { "the server's" };
    Error::refused(format!("the cursor's committed position is ahead of {whose} clock, so new rows would be skipped"))
        .with_help(
            "if the clock is wrong, set it. If a row dated in the future was read, the rows since then are missing: \
             empty the outputs that append, and read every row again with `--reset-state --force`",
        )
        .with_setting("cursor")
}
