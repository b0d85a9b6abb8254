//! Moves a column's sequence past the values that the rows supply, so that the table's other writers get new ones.

use fanfold::arrow::array::{AsArray, RecordBatch};
use fanfold::arrow::compute::cast;
use fanfold::arrow::datatypes::{DataType, Int64Type};
use fanfold::{Result, fail_point};
use fanfold_database::TableName;
use serde::{Deserialize, Serialize};

use crate::engine;
use crate::group::Member;
use crate::session::Session;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Sequence {
    pub(crate) name: TableName,
    /// An index into the target's columns.
    pub(crate) column: usize,
    /// Never 0.
    pub(crate) increment: i64,
    pub(crate) min: i64,
    pub(crate) max: i64,
}

impl Sequence {
    /// Of the values that the sequence could give, the one that it would give last. Its very last is left out: that is
    /// a placeholder such as 2147483647, and moving past it would leave the sequence with no values.
    pub(crate) fn furthest(&self, values: impl Iterator<Item = i64>) -> Option<i64> {
        if self.increment > 0 {
            values.filter(|value| (self.min..self.max).contains(value)).max()
        } else {
            values.filter(|value| *value > self.min && *value <= self.max).min()
        }
    }

    pub(crate) fn furthest_in(&self, batch: &RecordBatch) -> Option<i64> {
        // What is no 64-bit integer becomes null, and no sequence gives it.
        let values = cast(batch.columns().get(self.column)?, &DataType::Int64).ok()?;
        self.furthest(values.as_primitive::<Int64Type>().iter().flatten())
    }

    /// The number of whole increments from `start` that do not pass `furthest`, and the value at which they end. Moving
    /// by whole ones keeps apart two sequences that share a column, as odd and even ones do.
    pub(crate) fn steps(&self, start: i128, furthest: i64) -> (i128, i128) {
        let increment = i128::from(self.increment);
        let steps = ((i128::from(furthest) - start) * increment.signum()).div_euclid(increment.abs());
        (steps, start + steps * increment)
    }
}

/// No rollback undoes this, so it waits for the run's outcome. It comes before the COMMIT, so that a recovery which
/// finds the run loaded has nothing left to do.
pub(crate) async fn advance_all(session: &mut Session, members: &[Member]) -> Result<()> {
    for member in members.iter().filter(|member| !member.target.sequences.is_empty() && !member.staged.is_empty()) {
        advance(session, member).await.map_err(|error| error.at(member.place()))?;
        fail_point("sql.sequences_advanced");
    }
    Ok(())
}

async fn advance(session: &mut Session, Member { target, staged, .. }: &Member) -> Result<()> {
    session.on_failure(format!("cannot advance a sequence of table `{}`", target.table));
    // They may have been renamed or altered since the run began.
    for sequence in engine::catalog(target.dialect).sequences(session, target).await? {
        let noted = staged.iter().flat_map(|staged| target.sequences.iter().zip(&staged.furthest));
        let values = noted.filter(|(then, _)| then.column == sequence.column).filter_map(|(_, furthest)| *furthest);
        if let Some(furthest) = sequence.furthest(values) {
            engine::loader(target.dialect).advance(session, &sequence, furthest).await?;
        }
    }
    Ok(())
}
