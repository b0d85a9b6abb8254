//! Writes data files on the driver. Every call blocks.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use fanfold::arrow::array::{BooleanArray, RecordBatch, new_null_array};
use fanfold::arrow::compute::filter_record_batch;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::output::{JobContext, Mode, RecordWriter};
use fanfold::{Error, ErrorKind, Result};
use fanfold_delta::{Add, FileReader, Metadata, Storage, arrow_schema};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::change::NewFile;
use super::columns::{check_not_null, conform};
use super::output::Recorded;
use super::writer::{check_partition, file_writer};
use crate::FileOutput;
use crate::target::{Target, new_attempt};

/// All that the driver's blocking work on one table needs.
pub(super) struct Workshop {
    pub(super) job: JobContext,
    pub(super) recorded: Recorded,
    pub(super) files: FileOutput,
    pub(super) target: Arc<dyn Target>,
    pub(super) storage: Storage,
    pub(super) runtime: Handle,
    /// Cancelled when the call is dropped.
    pub(super) stop: CancellationToken,
}

pub(super) type Emit<'a> = dyn FnMut(RecordBatch) -> Result<()> + 'a;

/// Some files whose rows are to be written as one series, each less the rows at some places.
pub(super) type Series<'a> = Vec<(&'a Add, &'a [usize])>;

impl Workshop {
    pub(super) fn mode(&self) -> Mode {
        self.recorded.settings.acts_as(self.job.mode())
    }

    pub(super) fn check_stopped(&self) -> Result<()> {
        if self.stop.is_cancelled() { Err(Error::new(ErrorKind::Stopped, "the run was stopped")) } else { Ok(()) }
    }

    /// Stages the rows that `produce` gives as files of a table. Columns are found by name, and null if they are not.
    pub(super) fn write(
        &self,
        table: &Metadata,
        produce: impl FnOnce(&mut Emit<'_>) -> Result<()>,
    ) -> Result<Vec<NewFile>> {
        let (schema, attempt) = (arrow_schema(&table.columns()?)?, new_attempt("driver"));
        let _entered = self.runtime.enter();
        let memory = self.job.run().memory() / 4 / cores();
        let mut writer = file_writer(
            &self.files,
            (table, &self.recorded.settings.key),
            &*self.target,
            (&self.job, &attempt),
            memory,
        )?;
        let written = produce(&mut |batch| {
            self.check_stopped()?;
            if batch.num_rows() == 0 {
                Ok(())
            } else {
                self.runtime.block_on(writer.write(fitted(&batch, &schema, table)?))
            }
        });
        self.runtime
            .block_on(writer.finish_after(written))?
            .into_iter()
            .map(|file| NewFile::of(file, &schema))
            .collect()
    }

    /// Writes each series of files of the table `from` as new files of the table `to`.
    pub(super) fn rewrite(&self, series: &[Series<'_>], from: &Metadata, to: &Metadata) -> Result<Vec<NewFile>> {
        let reader = FileReader::new(&self.storage, from, None)?;
        let copy = |files: &Series<'_>, emit: &mut Emit<'_>| {
            for &(file, mut dropped) in files {
                let mut first = 0;
                for batch in reader.read(file)? {
                    let batch = batch?;
                    let end = first + batch.num_rows();
                    let (own, later) = dropped.split_at(dropped.partition_point(|row| *row < end));
                    let mut is_kept = vec![true; batch.num_rows()];
                    own.iter().for_each(|row| is_kept[row - first] = false);
                    emit(if own.is_empty() {
                        batch
                    } else {
                        filter_record_batch(&batch, &BooleanArray::from(is_kept))?
                    })?;
                    (first, dropped) = (end, later);
                }
            }
            Ok(())
        };
        Ok(in_parallel(series, |files| self.write(to, |emit| copy(files, emit)))?.concat())
    }
}

fn fitted(batch: &RecordBatch, schema: &SchemaRef, table: &Metadata) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for field in schema.fields() {
        let found = batch
            .schema_ref()
            .fields()
            .iter()
            .position(|given| given.name().to_lowercase() == field.name().to_lowercase());
        let values = found.map_or_else(
            || Ok(new_null_array(field.data_type(), batch.num_rows())),
            |at| conform(batch.column(at), field),
        )?;
        if !field.is_nullable() {
            check_not_null(&values, field.name(), None)?;
        }
        if table.partition_columns.contains(field.name()) {
            check_partition(&values, field.name())?;
        }
        columns.push(values);
    }
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, std::num::NonZero::get)
}

/// On every core. The results keep their order, and after an error no more work is begun.
pub(super) fn in_parallel<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> Result<T> + Sync) -> Result<Vec<T>> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let take_turns = || {
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && let Some(item) = items.get(index)
        {
            let result = work(item).inspect_err(|_| next.store(items.len(), Ordering::Relaxed));
            results.lock().unwrap_or_else(PoisonError::into_inner).push((index, result));
        }
    };
    std::thread::scope(|threads| {
        (1..cores().min(items.len())).for_each(|_| drop(threads.spawn(take_turns)));
        take_turns();
    });
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
