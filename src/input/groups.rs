//! Reading a sorted input one key at a time.

use std::collections::VecDeque;

use arrow::array::RecordBatch;

use super::Input;
use super::keys::GroupCutter;
use crate::Result;
use crate::rows::Rows;

/// The rows that share one key. They stream, so a group may be larger than memory.
pub struct Group<'a> {
    input: &'a mut Input,
    key: RecordBatch,
}

/// How far an input has been read.
pub(super) struct Groups {
    cutter: GroupCutter,
    /// The latest batch, and its first unread row.
    rows: Option<Rows>,
    next: usize,
    /// The rows of that batch at which later groups start.
    cuts: VecDeque<usize>,
    has_begun: bool,
}

impl Groups {
    pub(super) fn new(cutter: GroupCutter) -> Self {
        Self { cutter, rows: None, next: 0, cuts: VecDeque::new(), has_begun: false }
    }
}

impl<'a> Group<'a> {
    pub(super) async fn next(input: &'a mut Input) -> Result<Option<Self>> {
        if std::mem::replace(&mut input.groups()?.has_begun, true) {
            while next_of_group(input).await?.is_some() {}
            input.groups()?.cuts.pop_front();
        }
        let groups = refill(input).await?;
        let Some(rows) = &groups.rows else { return Ok(None) };
        let key = groups.cutter.key_of(rows.batch(), groups.next)?;
        Ok(Some(Self { input, key }))
    }

    /// The key's columns, as one row.
    pub fn key(&self) -> &RecordBatch {
        &self.key
    }

    /// The group's next batch, never an empty one, or `None` at its end.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        Ok(self.next_rows().await?.map(Rows::into_batch))
    }

    /// As [`Group::next_batch`], with the rows' origins.
    pub async fn next_rows(&mut self) -> Result<Option<Rows>> {
        next_of_group(self.input).await
    }
}

async fn next_of_group(input: &mut Input) -> Result<Option<Rows>> {
    let groups = refill(input).await?;
    let Some(rows) = &groups.rows else { return Ok(None) };
    let end = groups.cuts.front().copied().unwrap_or(rows.len());
    let start = std::mem::replace(&mut groups.next, end);
    Ok((start < end).then(|| rows.slice(start, end)))
}

/// Leaves an unread row at hand, unless the input has ended.
async fn refill(input: &mut Input) -> Result<&mut Groups> {
    let groups = input.groups()?;
    if groups.rows.as_ref().is_none_or(|rows| groups.next == rows.len()) {
        let rows = input.pull().await?;
        let groups = input.groups()?;
        groups.cuts = rows.as_ref().map_or(Ok(Vec::new()), |rows| groups.cutter.cuts(rows.batch()))?.into();
        (groups.rows, groups.next) = (rows, 0);
    }
    input.groups()
}
