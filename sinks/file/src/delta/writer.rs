//! One attempt's rows, checked against the table's columns and staged.

use std::sync::Arc;

use fanfold::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use fanfold::arrow::compute::{nullif, prep_null_mask_filter};
use fanfold::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use fanfold::output::{JobContext, Mode, Receipt, RecordWriter, TaskContext};
use fanfold::{Error, Result, async_trait};
use fanfold_delta::{Metadata, arrow_schema};

use super::columns::{check_not_null, conform};
use super::output::{DeltaOutput, Recorded, Settings};
use super::staged_rows::{DELETED, RowWriter};
use crate::layout::Layout;
use crate::target::Target;
use crate::write::FileWriter;
use crate::{FileOutput, target};

/// What other writers keep statistics of, unless the table says otherwise.
const MEASURED_COLUMNS: usize = 32;

struct DeltaWriter {
    recorded: Recorded,
    schema: SchemaRef,
    merges: bool,
    inner: Box<dyn RecordWriter>,
}

pub(super) async fn start(output: &DeltaOutput, task: &TaskContext) -> Result<Box<dyn RecordWriter>> {
    let (job, recorded) = (task.job(), target::table_of::<Recorded>(task.job().destination())?);
    let (schema, target) = (arrow_schema(&recorded.staged.columns()?)?, output.target(job.destination()).await?);
    let inner: Box<dyn RecordWriter> = match recorded.settings.merges(job.mode()) {
        true => Box::new(RowWriter::new(task).await?),
        false => Box::new(file_writer(
            &output.files,
            (&recorded.staged, &[]),
            &*target,
            (job, task.attempt_id()),
            task.memory(),
        )?),
    };
    Ok(Box::new(DeltaWriter { merges: recorded.settings.merges(job.mode()), recorded, schema, inner }))
}

/// Writes the data files of a table with these columns. Those of `key` have statistics however many come before them.
pub(super) fn file_writer(
    files: &FileOutput,
    (metadata, key): (&Metadata, &[String]),
    target: &dyn Target,
    attempt: (&JobContext, &str),
    memory: usize,
) -> Result<FileWriter> {
    let schema = arrow_schema(&metadata.columns()?)?;
    let names =
        schema.fields().iter().map(|field| field.name()).filter(|name| !metadata.partition_columns.contains(name));
    let measured = names
        .enumerate()
        .filter(|(index, name)| *index < MEASURED_COLUMNS || key.contains(name))
        .map(|(_, name)| name.clone());
    // An append would adopt the folders of other writers, who spell values in their own way.
    let output = FileOutput {
        mode: Mode::Replace,
        partition_by: metadata.partition_columns.clone(),
        measured: Some(measured.collect()),
        ..files.clone()
    };
    FileWriter::with_layout(&output, Layout::new(&output, &schema)?, target, attempt, memory)
}

/// Delta reads an empty partition value as null.
pub(super) fn check_partition(values: &ArrayRef, name: &str) -> Result<()> {
    let Some(row) = values.as_string_opt::<i32>().and_then(|texts| texts.iter().position(|text| text == Some("")))
    else {
        return Ok(());
    };
    Err(Error::data(format!("a value of the partition column `{name}` is empty, which readers would take for null"))
        .with_help(format!("make it null or a word in a `sql` transform, as in `nullif({name}, '')`"))
        .in_row(row))
}

#[async_trait]
impl RecordWriter for DeltaWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let Recorded { settings: Settings { key, latest_by, deleted_if, .. }, rows, staged } = &self.recorded;
        let flags =
            deleted_if.as_ref().filter(|_| self.merges).and_then(|name| batch.column_by_name(name)?.as_boolean_opt());
        let flags: Option<BooleanArray> =
            flags.map(|flags| if flags.nulls().is_some() { prep_null_mask_filter(flags) } else { flags.clone() });
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (given, field) in rows.fields().zip(self.schema.fields()) {
            let identifies = key.contains(given.name()) || latest_by.contains(given.name());
            let mut values = batch.column(batch.schema_ref().index_of(given.name())?).clone();
            // A row that deletes its key has no other values.
            let excused = flags.as_ref().filter(|_| !identifies);
            if let Some(flags) = excused.filter(|_| !values.data_type().is_null()) {
                values = nullif(&values, flags)?;
            }
            let values = conform(&values, field)?;
            if identifies || !field.is_nullable() {
                check_not_null(&values, field.name(), excused)?;
            }
            if staged.partition_columns.contains(field.name()) {
                check_partition(&values, field.name())?;
            }
            fields.push(Field::clone(field).with_nullable(true));
            columns.push(values);
        }
        fields.extend(flags.as_ref().map(|_| Field::new(DELETED, DataType::Boolean, false)));
        columns.extend(flags.map(|flags| Arc::new(flags) as ArrayRef));
        self.inner.write(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?).await
    }

    async fn close(self: Box<Self>) -> Result<Receipt> {
        self.inner.close().await
    }

    async fn abort(self: Box<Self>) {
        self.inner.abort().await;
    }
}
