//! How an output says, before it gets any row, which rows it would refuse.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;

use super::context::JobContext;
use super::payload::Receipt;
use crate::Result;
use crate::rows::Rejection;

/// Finds the rows that an output would refuse, for a `validate` that `fits` it. It changes nothing.
///
/// Rows are numbered from 0, in the order that they are added. Preparing must still check them all, since the
/// destination may change in between.
#[async_trait]
pub trait Judge: Send {
    /// Takes the next rows, which have exactly the output's schema.
    async fn add(&mut self, batch: &RecordBatch, verdicts: &mut Verdicts) -> Result<()>;

    /// Follows the last rows.
    async fn finish(self: Box<Self>, verdicts: &mut Verdicts) -> Result<()>;
}

/// What a [`Judge`] knows of its run.
#[derive(Debug, Clone)]
pub struct JudgeContext {
    pub(crate) job: JobContext,
    pub(crate) staged: Arc<BTreeMap<String, Vec<Receipt>>>,
}

impl JudgeContext {
    /// The output and the run.
    pub fn job(&self) -> &JobContext {
        &self.job
    }

    /// All that the run has staged for an output that this one [points at](super::Destination::pointing_at). `None` if
    /// its rows cannot be made before these are judged.
    pub fn staged(&self, output: &str) -> Option<&[Receipt]> {
        self.staged.get(output).map(Vec::as_slice)
    }
}

/// Why rows are refused. [`Verdicts::reason`] makes one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reason(pub(crate) u32);

/// What the judges of one vertex found. A row that one of them refuses reaches no output, and so is in no other's way.
#[derive(Debug, Default)]
pub struct Verdicts {
    /// The output that is being asked.
    pub(crate) output: String,
    pub(crate) reasons: Vec<Rejection>,
    numbers: HashMap<String, Reason>,
    pub(crate) refused: Vec<(u64, Reason)>,
    /// The row, the reason, the value and the owner.
    pub(crate) shared: Vec<(u64, Reason, u64, u64)>,
    /// The row, the reason and the row that it needs.
    pub(crate) needs: Vec<(u64, Reason, u64)>,
    pub(crate) distinct: Vec<(Vec<String>, Reason)>,
}

impl Verdicts {
    /// A reason, with the message of its rejected rows, which names the constraint. Each constraint needs its own.
    pub fn reason(&mut self, message: &str, column: Option<&str>) -> Reason {
        let message = format!("output `{}` would refuse it: {message}", self.output);
        if let Some(&known) = self.numbers.get(&message) {
            return known;
        }
        let reason = self.add_reason(column.into_iter().fold(Rejection::new("refused", &message), Rejection::column));
        self.numbers.insert(message, reason);
        reason
    }

    /// Refuses a row. Its first reason counts.
    pub fn refuse(&mut self, row: u64, reason: Reason) {
        self.refused.push((row, reason));
    }

    /// Refuses each row whose values in these columns, none of them null, are exactly those of an earlier row that passes.
    pub fn distinct(&mut self, columns: Vec<String>, reason: Reason) {
        self.distinct.push((columns, reason));
    }

    /// As [`Verdicts::distinct`], where only the destination knows what is equal. `value` is any number for what the row
    /// shares with others. Rows of one `owner`, such as the versions of an upsert's key, do not conflict.
    pub fn share(&mut self, row: u64, reason: Reason, value: u64, owner: u64) {
        self.shared.push((row, reason, value, owner));
    }

    /// Refuses a row unless `other` passes, or another that it needs for this same reason.
    pub fn need(&mut self, row: u64, reason: Reason, other: u64) {
        self.needs.push((row, reason, other));
    }

    pub(crate) fn add_reason(&mut self, why: Rejection) -> Reason {
        self.reasons.push(why);
        Reason(self.reasons.len() as u32 - 1)
    }
}
