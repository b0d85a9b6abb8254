//! The task of a `validate`: its rules and references batch by batch, and then the checks that need all its rows.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

use super::RowRules;
use super::references::{Reference, Values};
use super::trial::Trial;
use crate::Result;
use crate::collector::{Collector, MAIN_PORT};
use crate::dag::Processor;
use crate::input::SortSpace;
use crate::input::{Inputs, Spool};
use crate::rows::{Rejection, Rows};

pub(super) struct Screen {
    pub(super) rules: Box<dyn RowRules>,
    pub(super) schema: SchemaRef,
    pub(super) stable_columns: Vec<usize>,
    pub(super) side_inputs: Vec<String>,
    pub(super) references: Vec<Reference>,
    pub(super) unique: Vec<String>,
    /// Whether a row's fate depends on the rows before it.
    pub(super) is_ordered: bool,
    pub(super) points_at_itself: bool,
}

#[async_trait]
impl Processor for Screen {
    async fn run(&self, mut inputs: Inputs, out: Collector) -> Result<()> {
        let mut values = vec![Values::new(); self.references.len()];
        for mut side in inputs.split_off(&self.side_inputs) {
            while let Some(batch) = side.next_batch().await? {
                self.learn(side.name(), &batch, &mut values)?;
            }
        }
        let mut input = inputs.merged()?;
        let mut trial = self.is_ordered.then(|| Trial::new(self, &out)).transpose()?;
        let mut waiting = Spool::new(self.schema.clone(), space(&out));
        while let Some(rows) = input.next_rows().await? {
            if self.points_at_itself {
                self.learn(input.name(), rows.batch(), &mut values)?;
                waiting.push(rows)?;
            } else {
                self.pass(rows, &values, trial.as_mut(), &out).await?;
            }
        }
        for rows in waiting.iter() {
            self.pass(rows?, &values, trial.as_mut(), &out).await?;
        }
        match trial {
            Some(trial) => trial.finish().await,
            None => Ok(()),
        }
    }
}

impl Screen {
    fn learn(&self, input: &str, batch: &RecordBatch, values: &mut [Values]) -> Result<()> {
        let mut pointing = self.references.iter().zip(values).filter(|(reference, _)| reference.input == input);
        pointing.try_for_each(|(reference, values)| reference.learn(batch, values))
    }

    async fn pass(&self, rows: Rows, values: &[Values], trial: Option<&mut Trial<'_>>, out: &Collector) -> Result<()> {
        let mut rejections = self.rules.check(&rows);
        for (reference, values) in self.references.iter().zip(values) {
            rejections.extend(reference.check(rows.batch(), values)?);
        }
        rejections.sort_by_key(|(row, _)| *row);
        rejections.dedup_by_key(|(row, _)| *row);
        match (reject(&rows, rejections, out).await?, trial) {
            (None, None) => out.emit(rows).await,
            (Some(keep), None) => out.running.emit_where(out.running.port_index(MAIN_PORT)?, &rows, &keep).await,
            (None, Some(trial)) => trial.add(rows).await,
            (Some(keep), Some(trial)) => trial.add(rows.filter(&keep)?).await,
        }
    }
}

/// Gives which rows are left, unless all are.
pub(super) async fn reject(
    rows: &Rows,
    rejections: Vec<(usize, Rejection)>,
    out: &Collector,
) -> Result<Option<BooleanArray>> {
    if rejections.is_empty() {
        return Ok(None);
    }
    let mut keep = vec![true; rows.len()];
    rejections.iter().for_each(|(row, _)| keep[*row] = false);
    out.reject_rows(rows, rejections).await.map(|()| Some(keep.into()))
}

/// The rows, the hashes of one key, and the verdicts share the vertex's memory.
pub(super) fn space(out: &Collector) -> SortSpace {
    SortSpace { memory: out.memory() / 3, folder: out.running.spills() }
}
