//! Stages one attempt's rows, or finds those that the table would refuse.

use async_trait::async_trait;
use fanfold::arrow::array::RecordBatch;
use fanfold::output::{Judge, Receipt, RecordWriter, TaskContext, Verdicts};
use fanfold::{Error, Result, fail_point};
use fanfold_staging::{FrameWriter, StagedFile};
use serde::{Deserialize, Serialize};

use crate::encode::Encoder;
use crate::target::Target;
use crate::values::FINER_THAN_MILLIS;

const FRAME_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Staged {
    pub(crate) file: StagedFile,
    pub(crate) has_deletions: bool,
}

pub(crate) struct CassandraWriter {
    output: String,
    target: Target,
    file: FrameWriter,
    has_deletions: bool,
}

impl CassandraWriter {
    pub(crate) async fn start(task: &TaskContext) -> Result<Self> {
        let job = task.job();
        let file = FrameWriter::create(&job.scratch(), format!("{}/rows", task.attempt_id()), FRAME_BYTES).await?;
        Ok(Self { output: job.output().to_owned(), target: job.destination().details()?, file, has_deletions: false })
    }
}

#[async_trait]
impl RecordWriter for CassandraWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let mut encoder = Encoder::new(&self.target, &batch)?;
        for row in 0..batch.num_rows() {
            let staged = encoder.encode(row, self.file.buffer()).map_err(|refusal| {
                let fits =
                    format!("add fits = [{:?}] to a `validate`, to send such rows to the quarantine", self.output);
                let help = match refusal.column.filter(|_| refusal.why == FINER_THAN_MILLIS) {
                    Some(column) => format!(
                        "drop them in a `sql` transform, with date_trunc('millisecond', {}); or {fits}",
                        column.field
                    ),
                    None => fits,
                };
                Error::data(refusal.message(&self.target.table)).in_row(row).with_help(help)
            })?;
            self.has_deletions |= staged.is_deletion;
            if self.file.is_full() {
                self.file.flush().await?;
            }
        }
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<Receipt> {
        let file = self.file.finish().await?;
        fail_point("cassandra.staged");
        Receipt::new(&Staged { file, has_deletions: self.has_deletions })
    }
}

pub(crate) struct CassandraJudge {
    pub(crate) target: Target,
    pub(crate) rows: u64,
}

#[async_trait]
impl Judge for CassandraJudge {
    async fn add(&mut self, batch: &RecordBatch, verdicts: &mut Verdicts) -> Result<()> {
        let (mut encoder, mut unused) = (Encoder::new(&self.target, batch)?, Vec::new());
        for row in 0..batch.num_rows() {
            unused.clear();
            if let Err(refusal) = encoder.encode(row, &mut unused) {
                let reason =
                    verdicts.reason(&refusal.message(&self.target.table), refusal.column.map(|column| &*column.field));
                verdicts.refuse(self.rows, reason);
            }
            self.rows += 1;
        }
        Ok(())
    }

    async fn finish(self: Box<Self>, _verdicts: &mut Verdicts) -> Result<()> {
        Ok(())
    }
}
