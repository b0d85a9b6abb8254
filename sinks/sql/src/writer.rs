//! Encodes and stages one attempt's rows.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use fanfold::arrow::array::{AsArray, BooleanArray, RecordBatch};
use fanfold::arrow::compute::nullif;
use fanfold::output::{JobContext, Receipt, RecordWriter, TaskContext};
use fanfold::{Error, Result};

use crate::encode::{Encoder, Refusal, null_refusal};
use crate::staging::{FrameWriter, Staged, StagedFile};
use crate::target::{Column, Target};

/// A frame becomes one statement in MySQL, whose smallest usual `max_allowed_packet` is 4 MiB.
const FRAME_BYTES: std::ops::RangeInclusive<usize> = (64 << 10)..=(1 << 20);

pub(crate) struct SqlWriter {
    output: String,
    target: Target,
    staged: Vec<Column>,
    rows: FrameWriter,
    partitions: Option<Partitions>,
    count: u64,
    furthest: Vec<Option<i64>>,
}

/// The distinct values of `partition_by`, staged as rows of their own.
struct Partitions {
    columns: Vec<Column>,
    file: FrameWriter,
    seen: HashSet<Vec<u8>>,
    seen_bytes: usize,
}

impl SqlWriter {
    pub(crate) async fn start(task: &TaskContext) -> Result<Self> {
        let target: Target = task.job().destination().details()?;
        let store = task.job().scratch();
        let frame_bytes = (task.memory() / 4).clamp(*FRAME_BYTES.start(), *FRAME_BYTES.end());
        let create = |name| FrameWriter::create(&store, format!("{}/{name}", task.attempt_id()), frame_bytes);
        let rows = create("rows").await?;
        let mut partitions = None;
        if !target.partition_by.is_empty() {
            let (columns, file) = (target.pick(&target.partition_by), create("partitions").await?);
            partitions = Some(Partitions { columns, file, seen: HashSet::new(), seen_bytes: 0 });
        }
        Ok(Self {
            output: task.job().output().to_owned(),
            furthest: vec![None; target.sequences.len()],
            staged: target.staged_columns(),
            target,
            rows,
            partitions,
            count: 0,
        })
    }
}

#[async_trait]
impl RecordWriter for SqlWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let (batch, mut nulls) = with_flag_last(&self.target, batch)?;
        let explain = |row: usize, error: Error| {
            let help = error.help().map(|help| format!("{help}; or ")).unwrap_or_default();
            error.in_row(row).with_help(
                help + &self.target.reset_option.as_deref().map_or_else(|| fits_help(&self.output), reset_help),
            )
        };
        if let Some((row, (_, error))) = nulls.pop_first() {
            return Err(explain(row, error));
        }
        let mut encoder = Encoder::new(&self.target, &self.staged, &batch)?;
        for row in 0..batch.num_rows() {
            encoder.encode(row, self.rows.buffer()).map_err(|error| explain(row, error))?;
            if self.rows.is_full() {
                self.rows.flush().await?;
            }
        }
        self.count += batch.num_rows() as u64;
        for (sequence, furthest) in self.target.sequences.iter().zip(&mut self.furthest) {
            *furthest = sequence.furthest(furthest.iter().copied().chain(sequence.furthest_in(&batch)));
        }
        match &mut self.partitions {
            Some(partitions) => partitions.note(&self.target, &batch.project(&self.target.partition_by)?).await,
            None => Ok(()),
        }
    }

    async fn close(self: Box<Self>) -> Result<Receipt> {
        let rows = self.rows.finish().await?;
        fanfold::fail_point("sql.staged");
        let partitions = match self.partitions {
            Some(partitions) => Some(partitions.file.finish().await?),
            None => None,
        };
        Receipt::new(&Staged { rows, partitions, count: self.count, furthest: self.furthest })
    }
}

/// Moves `deleted_if` to the end. A row that deletes its key loses its other values, which the table need not take.
/// Also gives the other rows that have a null which it does not take.
pub(crate) fn with_flag_last(target: &Target, batch: RecordBatch) -> Result<(RecordBatch, BTreeMap<usize, Refusal>)> {
    let mut refused = BTreeMap::new();
    let Some((place, _)) = &target.deleted_if else { return Ok((batch, refused)) };
    let mut arrays = batch.columns().to_vec();
    let is_deleted: BooleanArray =
        arrays.remove(*place).as_boolean().iter().map(|flag| Some(flag == Some(true))).collect();
    for (index, (array, column)) in arrays.iter_mut().zip(&target.columns).enumerate() {
        if target.identifies_version(index) {
            continue;
        }
        if let Some(valid) = array.logical_nulls().filter(|_| !column.nullable) {
            for row in (0..valid.len()).filter(|&row| valid.is_null(row) && !is_deleted.value(row)) {
                refused.entry(row).or_insert_with(|| (column.name.clone(), null_refusal(target, column)));
            }
        }
        *array = nullif(array, &is_deleted)?;
    }
    arrays.push(Arc::new(is_deleted));
    Ok((RecordBatch::try_from_iter(arrays.into_iter().map(|array| ("", array)))?, refused))
}

/// Stages the partitions that the group's members were told to replace, so that a recovery finds them too.
pub(crate) async fn stage_replaced(job: &JobContext) -> Result<BTreeMap<String, StagedFile>> {
    let mut files = BTreeMap::new();
    for member in job.group() {
        let Some(values) = job.partitions_to_replace_of(member) else { continue };
        let target: Target = member.destination().details()?;
        let columns = target.pick(&target.partition_by);
        let mut encoder = Encoder::new(&target, &columns, values)?;
        let mut file = FrameWriter::create(&job.scratch_of(member), "replaced".to_owned(), *FRAME_BYTES.end()).await?;
        for row in 0..values.num_rows() {
            let start = file.buffer().len();
            // A value that its column cannot hold has no rows to delete.
            if encoder.encode(row, file.buffer()).is_err() {
                file.buffer().truncate(start);
            }
            if file.is_full() {
                file.flush().await?;
            }
        }
        files.insert(member.name().to_owned(), file.finish().await?);
    }
    Ok(files)
}

impl Partitions {
    /// Staging a partition twice is harmless, so beyond this the ones seen are forgotten.
    const MEMORY: usize = 4 << 20;
    const ENTRY_OVERHEAD: usize = 48;

    async fn note(&mut self, target: &Target, values: &RecordBatch) -> Result<()> {
        let mut encoder = Encoder::new(target, &self.columns, values)?;
        let mut encoded = Vec::new();
        for row in 0..values.num_rows() {
            encoded.clear();
            encoder.encode(row, &mut encoded)?;
            if self.seen.contains(&encoded) {
                continue;
            }
            self.seen_bytes += encoded.len() + Self::ENTRY_OVERHEAD;
            if self.seen_bytes > Self::MEMORY {
                self.seen.clear();
                self.seen_bytes = 0;
            }
            self.seen.insert(encoded.clone());
            self.file.buffer().extend_from_slice(&encoded);
            if self.file.is_full() {
                self.file.flush().await?;
            }
        }
        Ok(())
    }
}

pub(crate) fn fits_help(output: &str) -> String {
    format!("add fits = [{output:?}] to a `validate`, to send such rows to the quarantine")
}

/// No `validate` can stand between a table and its mirror.
fn reset_help(option: &str) -> String {
    format!(
        "if the source's column has changed its type, run with `{option}`, after dropping the copy's table if it is a key"
    )
}
