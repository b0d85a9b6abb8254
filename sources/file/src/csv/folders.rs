//! Adding the columns that a file's folders give to those that it stores.

use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use fanfold::arrow::compute::take;
use fanfold::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use fanfold::runtime::Rows;
use fanfold::{Error, Result};
use fanfold_formats::values::{Style, build_column, show};

use crate::input::InputFile;
use crate::partitions::Partition;
use crate::settings::Settings;

/// The schema without these partitions.
pub(super) fn stored_schema(schema: &Schema, partitions: &[Partition]) -> SchemaRef {
    let stored = schema.fields().iter().filter(|field| partitions.iter().all(|folder| folder.name != *field.name()));
    Arc::new(Schema::new_with_metadata(stored.cloned().collect::<Fields>(), schema.metadata().clone()))
}

pub(super) struct FolderColumns<'a> {
    schema: &'a SchemaRef,
    /// Each one's place in the schema, in order, and its one value.
    values: Vec<(usize, ArrayRef)>,
}

impl<'a> FolderColumns<'a> {
    /// Refuses a folder whose value does not fit its column.
    pub(super) fn new(
        settings: &Settings,
        schema: &'a SchemaRef,
        file: &InputFile,
        partitions: &[Partition],
    ) -> Result<Self> {
        let mut values = vec![];
        for (index, field) in schema.fields().iter().enumerate() {
            if let Some(partition) = partitions.iter().find(|partition| partition.name == *field.name()) {
                values.push((index, convert(settings, file, field, partition.value.as_deref())?));
            }
        }
        Ok(Self { schema, values })
    }

    pub(super) fn add_to(&self, rows: Rows) -> Result<Rows> {
        if self.values.is_empty() {
            return Ok(rows);
        }
        let mut columns = rows.batch().columns().to_vec();
        let firsts = UInt32Array::from_value(0, rows.len());
        for (index, value) in &self.values {
            columns.insert(*index, take(value, &firsts, None)?);
        }
        rows.with_batch(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

fn convert(settings: &Settings, file: &InputFile, field: &Field, value: Option<&str>) -> Result<ArrayRef> {
    let mut faults = vec![];
    let array = build_column(field, &settings.spelling(Style::default()), [value].into_iter(), &mut faults)?;
    if faults.is_empty() {
        return Ok(array);
    }
    let (name, value) = (field.name(), value.map_or_else(|| "null".to_owned(), show));
    Err(Error::refused(format!("the folder of {file} gives column `{name}` the value {value}, which does not fit it"))
        .with_help("declare the column as `text`, without `not null`, or leave the folder out with a glob")
        .with_setting("schema"))
}
