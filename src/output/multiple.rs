//! One attempt's writers, and the task side of the commit.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::sync::Mutex;

use super::origin_log::OriginLog;
use super::{JobContext, OutputCommitter, OutputFormat, Receipt, RecordWriter, TaskContext};
use crate::error::catch_panic;
use crate::fail_point::fail_point;
use crate::names::known_names;
use crate::rows::{Rows, align_columns, show_row};
use crate::{Error, Place, Result};

/// How long an abort waits for a write that is under way.
const WIND_DOWN: Duration = Duration::from_secs(10);

/// What a task needs to write to one output.
#[derive(Clone)]
pub(crate) struct OutputTarget {
    pub(crate) format: Arc<dyn OutputFormat>,
    pub(crate) context: JobContext,
}

/// One attempt's handle on the job's named outputs. Clones share the writers, which are made at the first row.
#[derive(Clone)]
pub struct MultipleOutputs {
    slots: Arc<[Slot]>,
}

struct Slot {
    format: Arc<dyn OutputFormat>,
    context: TaskContext,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    delegate: Delegate,
    /// A write in flight is kept here, so that an abort can see it to its end although its caller was dropped.
    writing: Option<BoxFuture<'static, (Delegate, Result<()>)>>,
    rows: u64,
    origins: OriginLog,
    /// Set from the start of a write until its success, and for good once the attempt has ended.
    spoiled: bool,
    /// Given to later calls too, since one on another thread may report first, and its kind decides about a retry.
    failure: Option<Error>,
}

#[derive(Default)]
struct Delegate {
    committer: Option<Box<dyn OutputCommitter>>,
    writer: Option<Box<dyn RecordWriter>>,
}

impl MultipleOutputs {
    pub(crate) fn new(targets: &[OutputTarget], task: &str, attempt_id: &str, memory: usize) -> Self {
        without!(FreshAttemptIds, let attempt_id = task);
        let slot = |target: &OutputTarget| Slot {
            format: target.format.clone(),
            context: TaskContext {
                job: target.context.clone(),
                task: task.to_owned(),
                attempt_id: attempt_id.to_owned(),
                memory,
            },
            state: Mutex::default(),
        };
        Self { slots: targets.iter().map(slot).collect() }
    }

    /// Stages rows for the output of this name, matching columns by name. After an error, a panic or a dropped
    /// call, the attempt can no longer commit.
    pub async fn write(&self, output: &str, batch: RecordBatch) -> Result<()> {
        self.write_rows(output, batch.into()).await
    }

    pub(crate) async fn write_rows(&self, output: &str, rows: Rows) -> Result<()> {
        let Some(slot) = self.slots.iter().find(|slot| slot.name() == output) else {
            let help = known_names(output, "outputs", self.slots.iter().map(Slot::name));
            return Err(Error::invalid(format!("there is no output `{output}` to write to")).with_help(help));
        };
        slot.write(rows).await.map_err(|error| error.at(slot.place()))
    }

    /// Closes every writer and commits its task. On a failure the whole attempt is aborted.
    pub(crate) async fn commit(&self) -> Result<Vec<Receipt>> {
        let commits = self
            .slots
            .iter()
            .map(|slot| async { catch_panic(slot.commit()).await.map_err(|error| error.at(slot.place())) });
        match join_all(commits).await.into_iter().collect::<Result<Vec<_>>>() {
            Ok(receipts) => Ok(receipts.into_iter().flatten().collect()),
            Err(error) => {
                self.abort().await;
                Err(error)
            }
        }
    }

    /// Removes what the attempt staged. What cannot be removed now goes when the run ends.
    pub(crate) async fn abort(&self) {
        for slot in &*self.slots {
            if let Err(error) = catch_panic(slot.abort()).await {
                tracing::debug!("{} could not abort an attempt: {error}", slot.place());
            }
        }
    }
}

impl Slot {
    fn name(&self) -> &str {
        self.context.job.output()
    }

    fn place(&self) -> Place {
        Place::Output(self.name().to_owned())
    }

    async fn write(&self, rows: Rows) -> Result<()> {
        let mut state = self.state.lock().await;
        state.spoil()?;
        // Only an upsert, or a destination that is loaded in prepare, refuses single rows there.
        if self.context.job.mode() == super::Mode::Upsert || self.context.job.destination().holds_locks() {
            state.origins.add(&rows);
        }
        let result = self.stage(&mut state, rows.batch()).await;
        let result = result.map_err(|error| error.showing_row(|row, _| show_row(&rows, row as usize)));
        state.failure = result.clone().err();
        state.spoiled = result.is_err();
        result
    }

    async fn stage(&self, state: &mut State, batch: &RecordBatch) -> Result<()> {
        let batch = align_columns(batch, self.context.job.schema())?;
        let rows = batch.num_rows() as u64;
        if rows > 0 {
            let mut delegate = std::mem::take(&mut state.delegate);
            let first = delegate.writer.is_none().then(|| (self.format.clone(), self.context.clone()));
            state.writing = Some(Box::pin(async move {
                let result = catch_panic(delegate.write(first, batch)).await;
                (delegate, result)
            }));
            state.finish_writing().await?;
        }
        state.rows += rows;
        Ok(())
    }

    async fn commit(&self) -> Result<Option<Receipt>> {
        let mut state = self.state.lock().await;
        state.spoil()?;
        let (rows, origins) = (state.rows, Arc::new(std::mem::take(&mut state.origins)));
        let Delegate { committer: Some(committer), writer } = &mut state.delegate else { return Ok(None) };
        let Some(writer) = writer.take() else { return Ok(None) };
        let stamp = |mut receipt: Receipt| {
            receipt.sink = self.format.sink();
            receipt.output = self.name().to_owned();
            receipt.task = self.context.task.clone();
            receipt.attempt = self.context.attempt_id.clone();
            receipt.rows = rows;
            receipt.origins = origins.clone();
            receipt
        };
        let staged = stamp(writer.close().await?);
        fail_point("task.closed");
        if !committer.needs_task_commit(&self.context, &staged).await? {
            committer.abort_task(&self.context).await?;
            return Ok(None);
        }
        let receipt = stamp(committer.commit_task(&self.context, staged).await?);
        fail_point("task.committed");
        Ok(Some(receipt))
    }

    async fn abort(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        state.spoiled = true;
        let stuck = tokio::time::timeout(WIND_DOWN, state.finish_writing()).await.is_err();
        state.writing = None;
        let Delegate { committer, writer } = std::mem::take(&mut state.delegate);
        if let Some(writer) = writer {
            // Whether this hangs or panics, `abort_task` must follow.
            let _ = tokio::time::timeout(WIND_DOWN, catch_panic(writer.abort().map(Ok))).await;
        }
        let Some(mut committer) = committer.or_else(|| stuck.then(|| self.format.committer())) else { return Ok(()) };
        committer.abort_task(&self.context).await?;
        self.context.scratch().delete_all().await
    }
}

impl State {
    fn spoil(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.spoiled, true) {
            let cut_short = "an earlier write was cut short or the attempt has ended, so its rows cannot commit";
            return Err(self.failure.clone().unwrap_or_else(|| Error::refused(cut_short)));
        }
        Ok(())
    }

    async fn finish_writing(&mut self) -> Result<()> {
        let Some(writing) = &mut self.writing else { return Ok(()) };
        let result;
        (self.delegate, result) = writing.await;
        self.writing = None;
        result
    }
}

impl Delegate {
    async fn write(&mut self, first: Option<(Arc<dyn OutputFormat>, TaskContext)>, batch: RecordBatch) -> Result<()> {
        if let Some((format, context)) = first {
            self.committer.insert(format.committer()).setup_task(&context).await?;
            self.writer = Some(format.record_writer(&context).await?);
        }
        if let Some(writer) = &mut self.writer {
            writer.write(batch).await?;
        }
        fail_point("task.wrote");
        Ok(())
    }
}
