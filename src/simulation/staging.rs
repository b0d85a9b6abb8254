//! The model sinks' format and writer, and the duplicate attempts that they start.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

use super::files::{self, FileCommitter};
use super::process::Process;
use super::source::{batch_of, row_of};
use super::store::{JOB, store_of};
use super::tables::{self, TableCommitter};
use super::world::Row;
use crate::Result;
use crate::output::{
    Destination, Mode, MultipleOutputs, OutputCommitter, OutputFormat, OutputTarget, Receipt, RecordWriter, SinkId,
    TaskContext,
};

/// The one output of the sink that stages files. All others are tables of one database.
pub(super) const FOLDER: &str = "folder";

#[derive(Clone)]
pub(super) struct ModelOutput {
    pub(super) process: Arc<Process>,
    pub(super) name: &'static str,
    pub(super) mode: Mode,
}

#[async_trait]
impl OutputFormat for ModelOutput {
    fn sink(&self) -> SinkId {
        SinkId::new(if self.name == FOLDER { "files" } else { "tables" }, 1)
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    async fn destination(&self, _: &str, _: &SchemaRef) -> Result<Destination> {
        let destination = Destination::new(self.name);
        Ok(if self.name == FOLDER { destination } else { destination.in_group("database").holding_locks() })
    }

    async fn record_writer(&self, task: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        Ok(Box::new(Writer { output: self.clone(), task: task.clone() }))
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        let process = self.process.clone();
        if self.name == FOLDER { Box::new(FileCommitter(process)) } else { Box::new(TableCommitter::new(process)) }
    }
}

/// Stages the one row of a task.
struct Writer {
    output: ModelOutput,
    task: TaskContext,
}

#[async_trait]
impl RecordWriter for Writer {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let (process, row) = (&self.output.process, row_of(&batch));
        if !process.is_worker && process.world().draws_a_duplicate_attempt() {
            self.start_duplicate(row);
        }
        if self.output.name == FOLDER {
            files::stage(process, &self.task, row).await
        } else {
            tables::stage(&self.task, row).await
        }
    }

    async fn close(self: Box<Self>) -> Result<Receipt> {
        Receipt::new(&())
    }
}

impl Writer {
    /// Runs the task again in a process that the driver has given up on, and that may outlive the run.
    fn start_duplicate(&self, row: Row) {
        let worker = self.output.process.worker();
        let (host, name, commits) = (worker.host(), self.output.name, !worker.world().one_in(3));
        let mut context = self.task.job.clone();
        context.run.store = store_of(&worker).child(JOB);
        let format = Arc::new(ModelOutput { process: worker.clone(), ..self.output.clone() });
        let attempt = MultipleOutputs::new(&[OutputTarget { format, context }], &self.task.task, &host.new_id(), 0);
        worker.start(async move {
            if attempt.write(name, batch_of(row)).await.is_err() || !commits || attempt.commit().await.is_err() {
                attempt.abort().await;
            }
        });
    }
}
