//! A batch together with where its rows came from.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Int32Array, Int64Array, RecordBatch};
use arrow::array::{RecordBatchOptions, StringArray, UInt32Array, new_null_array};
use arrow::compute::{FilterBuilder, take, take_record_batch};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema, SchemaRef};

use crate::{Error, Result};

/// A batch that remembers the file and line of each row, so that a later vertex can reject a row by its place.
///
/// A transform keeps the origins by emitting what [`Rows::filter`], [`Rows::take`] and [`Rows::with_batch`] give.
#[derive(Debug, Clone)]
pub struct Rows {
    batch: RecordBatch,
    origins: Option<Origins>,
}

/// Where one row came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// The input, such as a file's path.
    pub source: &'a str,
    /// The line on which the record starts, from 1; the row's number in an input that has no lines.
    pub line: i64,
    /// Tells the records of one input apart, even those that share a line.
    pub position: i64,
}

/// The source (a dictionary of strings), the line and the position.
type Origins = [ArrayRef; 3];

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self { batch, origins: None }
    }
}

impl Rows {
    /// Rows read from one input, each starting on its own line.
    pub fn from_lines(batch: RecordBatch, source: &str, lines: Int64Array) -> Result<Self> {
        Self::from_positions(batch, source, lines.clone(), lines)
    }

    /// Rows read from one input in which records may share a line; `positions` tells them apart.
    pub fn from_positions(batch: RecordBatch, source: &str, lines: Int64Array, positions: Int64Array) -> Result<Self> {
        let keys = Int32Array::from(vec![0; lines.len()]);
        let sources = DictionaryArray::try_new(keys, Arc::new(StringArray::from(vec![source])))?;
        Self::checked(batch, Some([Arc::new(sources), Arc::new(lines), Arc::new(positions)]))
    }

    /// The rows' columns.
    pub fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    /// The rows' columns, without their origins.
    pub fn into_batch(self) -> RecordBatch {
        self.batch
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where a row came from, if that is known.
    pub fn origin(&self, row: usize) -> Option<Origin<'_>> {
        let [sources, lines, positions] = self.origins.as_ref().filter(|_| row < self.len())?;
        let sources = sources.as_dictionary::<Int32Type>();
        Some(Origin {
            source: sources.values().as_string::<i32>().value(sources.key(row)?),
            line: lines.as_primitive::<Int64Type>().value(row),
            position: positions.as_primitive::<Int64Type>().value(row),
        })
    }

    /// Other columns for the same rows, in the same order.
    pub fn with_batch(&self, batch: RecordBatch) -> Result<Self> {
        Self::checked(batch, self.origins.clone())
    }

    /// The rows for which `keep` is true.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let predicate = FilterBuilder::new(keep).optimize().build();
        self.select(predicate.filter_record_batch(&self.batch)?, |column| predicate.filter(column))
    }

    /// The rows at these indices, which may repeat.
    pub fn take(&self, indices: &UInt32Array) -> Result<Self> {
        if indices.values().iter().any(|&index| index as usize >= self.len()) {
            return Err(Error::invalid("a row index is past the end of its batch"));
        }
        self.select(take_record_batch(&self.batch, indices)?, |column| take(column, indices, None))
    }

    fn select(
        &self,
        batch: RecordBatch,
        select: impl Fn(&dyn Array) -> arrow::error::Result<ArrayRef>,
    ) -> Result<Self> {
        let Some([sources, lines, positions]) = &self.origins else { return Ok(batch.into()) };
        let selected_lines = select(lines)?;
        let selected_positions =
            if lines.to_data().ptr_eq(&positions.to_data()) { selected_lines.clone() } else { select(positions)? };
        Ok(Self { batch, origins: Some([select(sources)?, selected_lines, selected_positions]) })
    }

    fn checked(batch: RecordBatch, origins: Option<Origins>) -> Result<Self> {
        if origins.iter().flatten().any(|column| column.len() != batch.num_rows()) {
            return Err(Error::invalid("a batch and its origins differ in length"));
        }
        Ok(Self { batch, origins })
    }

    /// One batch with the origins as its last columns, for an exchange to store.
    pub(super) fn pack(&self) -> Result<RecordBatch> {
        let types = origin_types();
        let origins =
            self.origins.clone().unwrap_or_else(|| types.each_ref().map(|kind| new_null_array(kind, self.len())));
        let mut fields = self.batch.schema_ref().fields().to_vec();
        fields.extend(types.map(|kind| Arc::new(Field::new("", kind, true))));
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), [self.batch.columns(), &origins].concat())?)
    }

    /// The inverse of `pack`. A batch that has only the schema's columns has no origins.
    pub(super) fn unpack(packed: &RecordBatch, schema: &SchemaRef) -> Result<Self> {
        let (columns, origins) = packed.columns().split_at(schema.fields().len());
        let options = RecordBatchOptions::new().with_row_count(Some(packed.num_rows()));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns.to_vec(), &options)?;
        Ok(Self { batch, origins: origins.to_vec().try_into().ok() })
    }

    pub(super) fn has_origins(&self) -> bool {
        self.origins.is_some()
    }
}

fn origin_types() -> [DataType; 3] {
    [DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8)), DataType::Int64, DataType::Int64]
}
