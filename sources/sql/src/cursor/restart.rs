//! Refuses a source whose cursor values have started again, since its new rows would pass for old ones.

use fanfold::{Error, Result};
use fanfold_database::Dialect;
use serde::{Deserialize, Serialize};

use super::catalog::{self, Sequence};
use super::position::Position;
use super::scale::Mark;
use super::seen::{Fingerprint, fingerprint};
use super::statements::Statements;
use crate::cell::Cell;
use crate::session::Session;

const READ_AGAIN: &str = "if every row is new, `--reset-state --force` reads them all and keeps the rows already \
                          appended. If the source was restored, empty the outputs that append before that";

/// The highest row when a PostgreSQL sequence had this file, which a restart replaces.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct SequenceSnapshot {
    pub(super) sequence_file: u32,
    pub(super) mark: Mark,
    pub(super) row: Fingerprint,
}

/// Whether the highest mark that there is, `top`, is below those that new rows must have.
pub(super) fn has_fallen(position: &Position, top: Option<&Mark>) -> bool {
    top < expected(position)
}

/// Where the source [has fallen](has_fallen), lets it pass only if rows were merely deleted.
pub(super) async fn check_fall(
    session: &mut Session<'_>,
    position: &Position,
    top: Option<&Mark>,
    sequence: Option<&Sequence>,
) -> Result<()> {
    let Position { identity, progress, .. } = position;
    let (name, expected) = (&identity.cursor, expected(position));
    let mut help = READ_AGAIN.to_owned();
    if identity.scale.is_number() {
        let last_given = match session.dialect() {
            Dialect::Postgres => sequence.and_then(|sequence| sequence.last_value),
            _ => catalog::last_auto_increment(session, position).await?,
        };
        match last_given {
            Some(last) if Some(&Mark::Number(last)) >= expected => return Ok(()),
            Some(_) => {}
            // There is nothing to miss yet, and the next row will tell.
            None if top.is_none() => return Ok(()),
            None if sequence.is_some() => {
                help += ". If the newest rows were only deleted, grant this role SELECT on the column's sequence";
            }
            None => help += ". If the newest rows were only deleted, the job goes on once a row has a higher value",
        }
    } else {
        // Time does not start again, so only values from before all that were read show that this is other data.
        let watched = progress.late.as_ref().map_or(progress.floor.as_ref(), |late| late.from.as_ref());
        if top.is_none() || top >= watched || top >= progress.lowest.as_ref() {
            return Ok(());
        }
    }
    // The journal keeps only the first line, and must not hold a row's values.
    let spell = |mark: Option<&Mark>| mark.map_or_else(|| "none".to_owned(), |mark| identity.scale.spell(mark));
    Err(Error::refused(format!(
        "the highest `{name}` has fallen below the committed position, as when a table is emptied and its ids restart \
         or a database is restored; nothing was read\n  the highest is {}, and the position {}",
        spell(top),
        spell(expected)
    ))
    .with_help(help)
    .with_setting("cursor"))
}

/// Notices ids that have restarted and already passed the position. A dump and restore also gives the sequence another
/// file, but leaves the row as it was.
pub(super) async fn check_witness(session: &mut Session<'_>, position: &Position, sequence: &Sequence) -> Result<()> {
    let Some(witness) = position.progress.witness.as_ref().filter(|seen| seen.sequence_file != sequence.file) else {
        return Ok(());
    };
    let statements = Statements::new(session.dialect(), session.selection, position);
    let (mut rows, mut scratch) = (Vec::new(), Vec::new());
    let gather = |cells: &[Cell<'_>]| {
        rows.extend(cells.split_last().map(|(_, row)| fingerprint(row.iter().copied(), &mut scratch)));
        Ok(())
    };
    session.for_each(&statements.marked(Some(&witness.mark), Some(&witness.mark), u64::MAX), gather).await?;
    if rows.is_empty() || rows.contains(&witness.row) {
        return Ok(());
    }
    let name = &position.identity.cursor;
    Err(Error::refused(format!(
        "the sequence of `{name}` was restarted, and another row now has the last id that was read; nothing was read"
    ))
    .with_help(READ_AGAIN)
    .with_setting("cursor"))
}

fn expected(position: &Position) -> Option<&Mark> {
    let progress = &position.progress;
    // Within a lookback, fingerprints tell a new row from an old one with its value, unless that is all they cover.
    if position.is_keyed_by_cursor() {
        progress.reached.as_ref().or(progress.floor.as_ref())
    } else {
        progress.floor.as_ref()
    }
}
