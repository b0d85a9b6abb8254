//! Numbers the partitions that an attempt meets, and names their folders.

use std::collections::HashMap;

use fanfold::arrow::array::{ArrayRef, RecordBatch};
use fanfold::arrow::row::{RowConverter, SortField};
use fanfold::arrow::util::display::{ArrayFormatter, FormatOptions};
use fanfold::{Error, Result};

use crate::layout::{Layout, cast};
use crate::names::partition_folder;
use crate::spellings::ExistingFolders;

/// Fifty years of days, or two of hours. Past it, the column is more likely an id.
const MOST_PARTITIONS: usize = 20_000;

pub(super) struct Partitions {
    columns: Vec<usize>,
    names: Vec<String>,
    converter: RowConverter,
    numbers: HashMap<Box<[u8]>, usize>,
    /// Each ends in `/`.
    folders: Vec<String>,
    existing: Option<ExistingFolders>,
    /// How many of the folders have been looked for there.
    sought: usize,
}

impl Partitions {
    pub(super) fn new(layout: &Layout, existing: Option<ExistingFolders>) -> Result<Self> {
        let fields = || layout.partition_columns.iter().map(|&column| layout.all.field(column));
        Ok(Self {
            columns: layout.partition_columns.clone(),
            names: fields().map(|field| field.name().clone()).collect(),
            converter: RowConverter::new(fields().map(|field| SortField::new(field.data_type().clone())).collect())?,
            numbers: HashMap::new(),
            folders: Vec::new(),
            existing,
            sought: 0,
        })
    }

    /// Gives the partitions that were met since the last call the folders that they have already.
    pub(super) async fn adopt_existing_folders(&mut self) -> Result<()> {
        let Some(existing) = &mut self.existing else { return Ok(()) };
        for folder in &mut self.folders[self.sought..] {
            if let Some(found) = existing.find(folder).await? {
                *folder = found;
            }
        }
        self.sought = self.folders.len();
        Ok(())
    }

    pub(super) fn folder(&self, partition: usize) -> &str {
        &self.folders[partition]
    }

    /// Each row's partition.
    pub(super) fn of_rows(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let columns: Vec<_> = self.columns.iter().map(|&column| batch.column(column).clone()).collect();
        let keys = self.converter.convert_columns(&columns)?;
        let mut partitions = Vec::with_capacity(batch.num_rows());
        let mut previous = None;
        for (row, key) in keys.iter().map(|key| key.data()).enumerate() {
            let partition = match previous {
                Some((same, partition)) if same == key => partition,
                _ => self.numbers.get(key).copied().map_or_else(|| self.add(key, &columns, row), Ok)?,
            };
            previous = Some((key, partition));
            partitions.push(partition);
        }
        Ok(partitions)
    }

    fn add(&mut self, key: &[u8], columns: &[ArrayRef], row: usize) -> Result<usize> {
        if self.folders.len() == MOST_PARTITIONS {
            let names = self.names.join("`, `");
            let message = format!("partitioning by `{names}` passes the limit of {MOST_PARTITIONS} open partitions");
            return Err(Error::data(message)
                .with_help("partition by columns with fewer values, such as the month in place of the time")
                .with_setting("partition_by"));
        }
        let folder = folder_at(&self.names, columns, row)?;
        self.numbers.insert(key.into(), self.folders.len());
        self.folders.push(folder);
        Ok(self.folders.len() - 1)
    }
}

/// The folders of these values of the partition columns. A value that cannot name a folder never had one.
pub(crate) fn folders_of(values: &RecordBatch, layout: &Layout) -> Result<Vec<String>> {
    let fields = || layout.partition_columns.iter().map(|&column| layout.all.field(column));
    let names: Vec<_> = fields().map(|field| field.name().clone()).collect();
    let columns = values.columns().iter().zip(fields()).map(|(column, field)| cast(column, field));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    Ok((0..values.num_rows()).filter_map(|row| folder_at(&names, &columns, row).ok()).collect())
}

fn folder_at(names: &[String], columns: &[ArrayRef], row: usize) -> Result<String> {
    let mut folder = String::new();
    for (name, column) in names.iter().zip(columns) {
        let values = ArrayFormatter::try_new(column, &FormatOptions::new().with_display_error(false))?;
        let is_null = column.logical_nulls().is_some_and(|nulls| nulls.is_null(row));
        let value = (!is_null).then(|| values.value(row).try_to_string()).transpose()?;
        folder += &partition_folder(name, value.as_deref())?;
        folder.push('/');
    }
    Ok(folder)
}
