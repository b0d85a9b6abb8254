//! A row function's collector.

use std::marker::PhantomData;

use arrow::array::UInt32Builder;
use serde::Serialize;

use crate::Result;
use crate::collector::{Collector, MAIN_PORT};
use crate::rows::{Encoder, Origin, Rejection, Rows};

/// Where a [`RowFunction`](super::RowFunction) puts its rows, rejects and counts. `T` is the main port's row.
///
/// It gathers rows into batches, and waits while the vertices downstream catch up. Once a call has failed, so has
/// the attempt.
pub struct Emitter<T> {
    task: Collector,
    /// By the port's index.
    pending: Vec<Option<Pending>>,
    /// The batch being read, and the row of it that the function was given.
    input: Option<Rows>,
    row: Option<usize>,
    rejected_rows: Vec<(usize, Rejection)>,
    other_rejections: Vec<Rejection>,
    main_port: PhantomData<fn(T)>,
}

struct Pending {
    encoder: Encoder,
    /// For each row, the row of the input that it was made from.
    parents: UInt32Builder,
}

impl<T: Serialize + Send> Emitter<T> {
    /// Passes a row on through the main port.
    pub async fn emit(&mut self, row: T) -> Result<()> {
        self.emit_to(MAIN_PORT, row).await
    }

    /// Passes a row on through a port that the function [declared](crate::dag::Blueprint::port).
    pub async fn emit_to(&mut self, port: &str, row: impl Serialize + Send) -> Result<()> {
        self.push(self.task.running.port_index(port)?, row).await
    }

    /// Writes a row straight to an output that the function [declared](crate::dag::Blueprint::output).
    pub async fn write(&mut self, output: &str, row: impl Serialize + Send) -> Result<()> {
        self.push(self.task.running.output_index(output)?, row).await
    }

    /// Sends the current row to the port `rejected`, with its origin and as JSON. Outside
    /// [`call`](super::RowFunction::call) there is no such row, and the rejection goes as it is.
    pub fn reject(&mut self, rejection: Rejection) {
        match self.row {
            Some(row) => self.rejected_rows.push((row, rejection)),
            None => self.other_rejections.push(rejection),
        }
    }

    /// Adds to one of the vertex's plain counters.
    pub fn count(&self, name: &str, amount: u64) {
        self.task.count(name, amount);
    }

    /// Adds to a counter in a named group.
    pub fn count_in(&self, group: &str, name: &str, amount: u64) {
        self.task.count_in(group, name, amount);
    }

    /// Where the current row came from, if that is known.
    pub fn origin(&self) -> Option<Origin<'_>> {
        self.input.as_ref()?.origin(self.row?)
    }

    /// The task's own collector, which knows the task's index and the attempt's number.
    pub fn task(&self) -> &Collector {
        &self.task
    }

    pub(super) fn new(task: Collector) -> Self {
        let (pending, input, row, rejected_rows, other_rejections, main_port) = Default::default();
        Self { task, pending, input, row, rejected_rows, other_rejections, main_port }
    }

    /// The batch before must have been flushed, since pending rows point into it.
    pub(super) fn begin_batch(&mut self, rows: Rows) {
        self.input = Some(rows);
    }

    pub(super) fn set_row(&mut self, row: Option<usize>) {
        self.row = row;
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        for port in 0..self.pending.len() {
            self.flush_port(port).await?;
        }
        self.row = None;
        if let Some(input) = self.input.take().filter(|_| !self.rejected_rows.is_empty()) {
            self.task.reject_rows(&input, std::mem::take(&mut self.rejected_rows)).await?;
        }
        self.task.reject(std::mem::take(&mut self.other_rejections)).await
    }

    async fn push(&mut self, port: usize, row: impl Serialize + Send) -> Result<()> {
        let is_full = self.encode(port, row).map_err(|error| self.task.running.fail(error))?;
        // Boxed, since this rare step would otherwise be part of the future that is made for every row.
        if is_full { Box::pin(self.flush_port(port)).await } else { Ok(()) }
    }

    fn encode(&mut self, port: usize, row: impl Serialize) -> Result<bool> {
        if self.pending.len() <= port {
            self.pending.resize_with(port + 1, || None);
        }
        let pending = match &mut self.pending[port] {
            Some(pending) => pending,
            empty => empty.insert(Pending {
                encoder: Encoder::new(self.task.running.port_schema(port))?,
                parents: UInt32Builder::new(),
            }),
        };
        pending.encoder.push(&row)?;
        pending.parents.append_option(self.row.map(|row| row as u32));
        Ok(pending.encoder.is_full())
    }

    async fn flush_port(&mut self, port: usize) -> Result<()> {
        let Some(pending) = self.pending[port].as_mut().filter(|pending| pending.encoder.len() > 0) else {
            return Ok(());
        };
        let parents = pending.parents.finish();
        let rows = pending.encoder.finish().and_then(|batch| match &self.input {
            Some(input) => input.derive(batch, &parents),
            None => Ok(batch.into()),
        });
        self.task.running.emit_at(port, rows.map_err(|error| self.task.running.fail(error))?).await
    }
}
