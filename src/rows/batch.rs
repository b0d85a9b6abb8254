//! A batch together with where its rows came from.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, DictionaryArray, Int64Array, RecordBatch, RecordBatchOptions, UInt32Array,
    new_null_array,
};
use arrow::compute::{FilterBuilder, concat};
use arrow::datatypes::{DataType, Field, Int32Type, Schema, SchemaRef};

use super::footprint::{compact, footprint};
use super::gather::{interleave, take};
use super::origins::{Origin, Origins};
use crate::{Error, Result};

/// A batch that remembers the file and line of each row, so that a later vertex can reject a row by its place.
///
/// A transform keeps the origins by emitting what [`Rows::filter`], [`Rows::take`] and [`Rows::with_batch`] give.
#[derive(Debug, Clone)]
pub struct Rows {
    batch: RecordBatch,
    origins: Option<Origins>,
}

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
        Self::checked(batch, Some(Origins::new(source, lines, positions)?))
    }

    /// Rows of any inputs, or of none that is known.
    pub(crate) fn from_origins<'a>(
        batch: RecordBatch,
        origins: impl Iterator<Item = Option<Origin<'a>>> + Clone,
    ) -> Result<Self> {
        let sources: DictionaryArray<Int32Type> = origins.clone().map(|origin| Some(origin?.source)).collect();
        let numbers = |of: fn(Origin<'_>) -> i64| {
            Arc::new(Int64Array::from_iter_values(origins.clone().map(|origin| origin.map_or(0, of))))
        };
        Self::checked(
            batch,
            Some(Origins([Arc::new(sources), numbers(|origin| origin.line), numbers(|origin| origin.position)])),
        )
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
        self.origins.as_ref()?.get(row)
    }

    /// Other columns for the same rows, in the same order.
    pub fn with_batch(&self, batch: RecordBatch) -> Result<Self> {
        Self::checked(batch, self.origins.clone())
    }

    /// The rows for which `keep`, which has a value for each, is true.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        if keep.len() != self.len() {
            return Err(Error::invalid(format!("a filter of {} values was given {} rows", keep.len(), self.len())));
        }
        let predicate = FilterBuilder::new(keep).optimize().build();
        self.select(predicate.count(), |column| predicate.filter(column))
    }

    /// The rows at these indices, which may repeat.
    pub fn take(&self, indices: &UInt32Array) -> Result<Self> {
        if indices.iter().flatten().any(|index| index as usize >= self.len()) {
            return Err(Error::invalid("a row index is past the end of its batch"));
        }
        self.select(indices.len(), |column| take(column, indices))
    }

    /// The types of [`Rows::origin_columns`].
    #[cfg(feature = "internal-api")]
    pub fn origin_types() -> [DataType; 2] {
        Origins::place_types()
    }

    /// Each row's input and line, or nulls, for an engine that can carry nothing but columns.
    #[cfg(feature = "internal-api")]
    pub fn origin_columns(&self) -> [ArrayRef; 2] {
        match &self.origins {
            Some(Origins([sources, lines, _])) => [sources.clone(), lines.clone()],
            None => Self::origin_types().map(|data_type| new_null_array(&data_type, self.len())),
        }
    }

    /// Rows whose [`Rows::origin_columns`] came through such an engine.
    #[cfg(feature = "internal-api")]
    pub fn from_origin_columns(batch: RecordBatch, origins: [ArrayRef; 2]) -> Result<Self> {
        Self::checked(batch, Some(Origins::from_places(origins)?))
    }

    /// Each row's input, as a dictionary of strings that is null where the origin is unknown.
    pub(crate) fn inputs(&self) -> Option<&ArrayRef> {
        self.origins.as_ref().map(|origins| &origins.0[0])
    }

    pub(crate) fn lines(&self) -> Option<&ArrayRef> {
        self.origins.as_ref().map(|origins| &origins.0[1])
    }

    /// The stretches of rows that lie on consecutive lines of one input, each with its first row's origin.
    pub(crate) fn line_runs(&self) -> impl Iterator<Item = (Range<usize>, Origin<'_>)> {
        self.origins.iter().flat_map(Origins::line_runs)
    }

    /// Some of the columns, without the origins.
    pub(crate) fn only(&self, columns: &[usize]) -> Result<Self> {
        Ok(self.batch.project(columns)?.into())
    }

    /// The rows from `start` up to `end`, with no copy.
    ///
    /// # Panics
    ///
    /// If there are fewer.
    pub fn slice(&self, start: usize, end: usize) -> Self {
        let slice = |origins: &Origins| Origins(origins.0.each_ref().map(|column| column.slice(start, end - start)));
        Self { batch: self.batch.slice(start, end - start), origins: self.origins.as_ref().map(slice) }
    }

    /// New rows, each with the origin of the row that it was made from, if any.
    pub fn derive(&self, batch: RecordBatch, parents: &UInt32Array) -> Result<Self> {
        let origins = self.origins.as_ref().map(|origins| origins.select(|column| take(column, parents)));
        Self::checked(batch, origins.transpose()?)
    }

    /// Joins pieces of one schema, of which there is at least one.
    pub(super) fn concat(pieces: &[Self]) -> Result<Self> {
        let picks = pieces.iter().enumerate().flat_map(|(index, piece)| (0..piece.len()).map(move |row| (index, row)));
        let columns = (0..pieces[0].batch.num_columns()).map(|index| concat(&Self::parts_of_column(pieces, index)));
        Self::made_from(pieces, columns.collect::<Result<_, _>>()?, picks, pieces.iter().map(Self::len).sum())
    }

    /// For each block its picked rows, each a piece and a row in it. They are copied column by column, since one column of the
    /// pieces may fit in the cache where all do not.
    pub(crate) fn gather(pieces: &[Self], blocks: &[Vec<(usize, usize)>]) -> Result<Vec<Self>> {
        let mut gathered = vec![Vec::new(); blocks.len()];
        for index in 0..pieces.first().map_or(0, |piece| piece.batch.num_columns()) {
            let parts = Self::parts_of_column(pieces, index);
            for (columns, picks) in gathered.iter_mut().zip(blocks) {
                columns.push(interleave(&parts, picks)?);
            }
        }
        let block = |(columns, picks): (_, &Vec<_>)| {
            Self::made_from(pieces, columns, picks.iter().copied(), picks.len())?.compact()
        };
        gathered.into_iter().zip(blocks).map(block).collect()
    }

    /// The bytes that the rows keep alive.
    pub(crate) fn footprint(&self) -> usize {
        footprint(self.batch.columns().iter().chain(self.origins.iter().flat_map(|origins| &origins.0)))
    }

    /// The same rows, in buffers not much larger than they need.
    pub(crate) fn compact(&self) -> Result<Self> {
        /// Twice the three columns' width, and their overhead.
        const fn roomy(rows: usize) -> usize {
            40 * rows + 4096
        }
        let origins = match &self.origins {
            Some(origins) if footprint(&origins.0) > roomy(self.len()) => {
                Some(Origins::gather(&[Some(origins)], (0..self.len()).map(|row| (0, row)))?)
            }
            tight => tight.clone(),
        };
        Ok(Self { batch: compact(&self.batch)?, origins })
    }

    /// One batch with any origins as its last columns, to be stored.
    pub(crate) fn pack(&self) -> Result<RecordBatch> {
        let Some(Origins(origins)) = &self.origins else { return Ok(self.batch.clone()) };
        let mut fields = self.batch.schema_ref().fields().to_vec();
        fields.extend(origins.iter().map(|column| Arc::new(Field::new("", column.data_type().clone(), true))));
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), [self.batch.columns(), origins].concat())?)
    }

    /// The inverse of `pack`.
    pub(crate) fn unpack(packed: &RecordBatch, schema: &SchemaRef) -> Result<Self> {
        let (columns, origins) = packed.columns().split_at(schema.fields().len());
        let batch = new_batch(schema, columns.to_vec(), packed.num_rows())?;
        Ok(Self { batch, origins: origins.to_vec().try_into().ok().map(Origins) })
    }

    fn select(&self, rows: usize, select: impl Fn(&dyn Array) -> arrow::error::Result<ArrayRef>) -> Result<Self> {
        let columns = self.batch.columns().iter().map(|column| select(column)).collect::<Result<_, _>>()?;
        let origins = self.origins.as_ref().map(|origins| origins.select(&select)).transpose()?;
        Ok(Self { batch: new_batch(self.batch.schema_ref(), columns, rows)?, origins })
    }

    fn parts_of_column(pieces: &[Self], index: usize) -> Vec<&dyn Array> {
        pieces.iter().map(|piece| &**piece.batch.column(index)).collect()
    }

    fn made_from(
        pieces: &[Self],
        columns: Vec<ArrayRef>,
        picks: impl Iterator<Item = (usize, usize)>,
        rows: usize,
    ) -> Result<Self> {
        let schema = pieces[0].batch.schema_ref();
        let origins: Vec<_> = pieces.iter().map(|piece| piece.origins.as_ref()).collect();
        let origins = origins.iter().any(Option::is_some).then(|| Origins::gather(&origins, picks)).transpose()?;
        Ok(Self { batch: new_batch(schema, columns, rows)?, origins })
    }

    fn checked(batch: RecordBatch, origins: Option<Origins>) -> Result<Self> {
        if origins.iter().flat_map(|origins| &origins.0).any(|column| column.len() != batch.num_rows()) {
            return Err(Error::invalid("a batch and its origins differ in length"));
        }
        Ok(Self { batch, origins })
    }
}

/// The count is given, since a query that only counts rows reads no columns.
fn new_batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}
