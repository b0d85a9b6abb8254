//! A Parquet file, a row group at a time.
//!
//! The `parquet` crate encodes every column but text under Snappy, where [`TextColumn`] is faster: it hashes, compares
//! and copies a short value with no branch on its length.

use std::mem::take;

use fanfold::arrow::array::{ArrayRef, RecordBatch};
use fanfold::arrow::datatypes::{DataType, Field, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::text::TextColumn;
use crate::encode::Chunks;

pub(super) struct FileWriter {
    schema: SchemaRef,
    file: SerializedFileWriter<Chunks>,
    factory: ArrowRowGroupWriterFactory,
    /// Those of the open row group, by field. Empty while there is none.
    columns: Vec<Column>,
    open_rows: usize,
}

enum Column {
    Text(Box<TextColumn>),
    Leaves(Vec<ArrowColumnWriter>),
}

impl FileWriter {
    pub(super) fn new(schema: &SchemaRef, properties: WriterProperties) -> Result<Self> {
        let writer = ArrowWriter::try_new(Chunks::default(), schema.clone(), Some(properties))?;
        let (file, factory) = writer.into_serialized_writer()?;
        Ok(Self { schema: schema.clone(), file, factory, columns: Vec::new(), open_rows: 0 })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_columns() != self.schema.fields().len() {
            return Err(ParquetError::General("a batch has other columns than its file".to_owned()));
        }
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.open_rows == 0 {
            self.columns = self.new_columns()?;
        }
        self.open_rows += batch.num_rows();
        let mut columns = self.columns.iter_mut().zip(self.schema.fields()).zip(batch.columns());
        columns.try_for_each(|((column, field), array)| column.write(field, array))
    }

    pub(super) fn open_rows(&self) -> usize {
        self.open_rows
    }

    /// About how much the open row group will add to the file.
    pub(super) fn open_bytes(&self) -> usize {
        self.sum(TextColumn::size, ArrowColumnWriter::get_estimated_total_bytes)
    }

    pub(super) fn memory(&self) -> usize {
        self.sum(TextColumn::memory, ArrowColumnWriter::memory_size)
    }

    pub(super) fn written_bytes(&self) -> usize {
        self.file.bytes_written()
    }

    pub(super) fn output(&mut self) -> &mut Chunks {
        self.file.inner_mut()
    }

    pub(super) fn end_row_group(&mut self) -> Result<()> {
        if take(&mut self.open_rows) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for column in take(&mut self.columns) {
            match column {
                Column::Text(text) => text.append_to(&mut group)?,
                Column::Leaves(leaves) => {
                    leaves.into_iter().try_for_each(|leaf| leaf.close()?.append_to_row_group(&mut group))?;
                }
            }
        }
        group.close().map(drop)
    }

    pub(super) fn finish(&mut self) -> Result<()> {
        self.end_row_group()?;
        self.file.finish().map(drop)
    }

    fn new_columns(&self) -> Result<Vec<Column>> {
        let (stored, properties) = (self.file.schema_descr(), self.file.properties());
        let mut columns: Vec<_> = self.schema.fields().iter().map(|_| Column::Leaves(Vec::new())).collect();
        let writers = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        for (index, (writer, leaf)) in writers.into_iter().zip(stored.columns()).enumerate() {
            let field = stored.get_column_root_idx(index);
            if *self.schema.field(field).data_type() == DataType::Utf8
                && properties.compression(leaf.path()) == Compression::SNAPPY
            {
                columns[field] = Column::Text(Box::new(TextColumn::new(leaf.clone(), properties)));
            } else if let Column::Leaves(leaves) = &mut columns[field] {
                leaves.push(writer);
            }
        }
        Ok(columns)
    }

    fn sum(&self, of_text: fn(&TextColumn) -> usize, of_leaf: fn(&ArrowColumnWriter) -> usize) -> usize {
        let of_column = |column: &Column| match column {
            Column::Text(text) => of_text(text),
            Column::Leaves(leaves) => leaves.iter().map(of_leaf).sum(),
        };
        self.columns.iter().map(of_column).sum()
    }
}

impl Column {
    fn write(&mut self, field: &Field, array: &ArrayRef) -> Result<()> {
        match self {
            Self::Text(text) => text.write(array),
            Self::Leaves(leaves) => {
                leaves.iter_mut().zip(compute_leaves(field, array)?).try_for_each(|(leaf, values)| leaf.write(&values))
            }
        }
    }
}
