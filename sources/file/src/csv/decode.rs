//! Turning a block of well-formed records into a batch, a column at a time.

use fanfold::Result;
use fanfold::arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions};
use fanfold::arrow::buffer::{BooleanBuffer, Buffer};
use fanfold::arrow::compute::FilterBuilder;
use fanfold::arrow::datatypes::{DataType, Field, SchemaRef};
use fanfold::runtime::{Rejection, Rows};
use fanfold::schema::text_form;
use fanfold_formats::values::{Fault, PlainColumn, Spelling, Tail, build_column};

use super::Layout;
use super::marks::gather_bits;
use super::scan::Block;
use super::text::copy_text;
use super::tokenizer::{Cell, Cells};
use crate::settings::Settings;

pub(super) struct Decoder<'a> {
    schema: &'a SchemaRef,
    width: usize,
    columns: Vec<Column<'a>>,
}

struct Column<'a> {
    field: &'a Field,
    position: usize,
    spelling: Spelling<'a>,
    nulls: Nulls<'a>,
}

/// Which of a column's cells are null.
#[derive(Clone, Copy)]
pub(super) struct Nulls<'a> {
    values: &'a [String],
    /// In a column of text, quotes keep `"NA"` and `""` from being null.
    when_quoted: bool,
    when_quoted_empty: bool,
}

impl<'a> Nulls<'a> {
    pub(super) fn new(settings: &'a Settings, when_quoted: bool) -> Self {
        let values = &settings.null_values;
        Self { values, when_quoted, when_quoted_empty: when_quoted || values.iter().any(String::is_empty) }
    }

    #[inline]
    pub(super) fn value<'t>(&self, text: &'t str, cells: &'t Cells, cell: Cell) -> Option<&'t str> {
        (!self.has(text, cells, cell)).then(|| cells.value(text, cell))
    }

    #[inline(always)]
    fn has(&self, text: &str, cells: &Cells, cell: Cell) -> bool {
        let is_named = |null: &String| null.len() == cell.len() as usize && null == cells.value(text, cell);
        self.has_as_empty(cell) | (self.values.iter().any(is_named) && (!cell.is_quoted() || self.when_quoted))
    }

    #[inline(always)]
    fn has_as_empty(&self, cell: Cell) -> bool {
        // Not `&&`: which cells are empty is hard to predict.
        (cell.len() == 0) & (!cell.is_quoted() | self.when_quoted_empty)
    }

    /// Takes the text out of a column's null cells. Gives which rows have a value, unless all do.
    pub(super) fn empty_out(self, text: &str, cells: &Cells, column: &mut [Cell]) -> Option<BooleanBuffer> {
        if self.values.is_empty() {
            let has_any = column.iter().fold(0, |found, &cell| found | u32::from(self.has_as_empty(cell))) != 0;
            return has_any.then(|| bit_for_each(column, |cell| !self.has_as_empty(cell)));
        }
        let valid = bit_for_each(column, |cell| !self.has(text, cells, cell));
        (!&valid).set_indices().for_each(|row| column[row] = Cell::EMPTY);
        valid.has_false().then_some(valid)
    }
}

/// Unlike Arrow's loop over row numbers, this one compiles to vector instructions.
#[inline(always)]
fn bit_for_each(column: &[Cell], test: impl Fn(Cell) -> bool) -> BooleanBuffer {
    let word = |cells: &[Cell]| {
        let mut flags = [0; 64];
        flags.iter_mut().zip(cells).for_each(|(flag, &cell)| *flag = u8::from(test(cell)));
        gather_bits(&flags).to_le()
    };
    BooleanBuffer::new(Buffer::from_vec(column.chunks(64).map(word).collect()), 0, column.len())
}

impl<'a> Decoder<'a> {
    pub(super) fn new(settings: &'a Settings, schema: &'a SchemaRef, layout: &Layout) -> Self {
        let columns = schema.fields().iter().zip(&layout.columns).map(|(field, &(position, style))| {
            let is_text = matches!(field.data_type(), DataType::Utf8 | DataType::Binary) && text_form(field).is_none();
            let nulls = Nulls::new(settings, !is_text || layout.is_all_quoted);
            Column { field, position, spelling: settings.spelling_of(field, style), nulls }
        });
        Self { schema, width: layout.width, columns: columns.collect() }
    }

    /// Whether the row whose cells start at `first` would be passed on.
    pub(super) fn fits(&self, text: &str, cells: &Cells, first: usize) -> bool {
        self.columns.iter().filter(|column| column.can_fail()).all(|column| {
            let value = column.nulls.value(text, cells, cells.list[first + column.position]);
            let mut faults = vec![];
            build_column(column.field, &column.spelling, [value].into_iter(), &mut faults).is_ok() && faults.is_empty()
        })
    }

    /// Whether some column holds other values than text.
    pub(super) fn has_types(&self) -> bool {
        self.columns.iter().any(|column| *column.field.data_type() != DataType::Utf8)
    }

    /// The block's good rows, and all its rejections in the order of their lines.
    pub(super) fn decode(&self, block: &Block<'_>, ends_with_totals: bool) -> Result<(Rows, Vec<Rejection>)> {
        let rows = block.records.lines.len();
        let mut faults = vec![];
        let mut checked = vec![];
        for column in &self.columns {
            let mut own = vec![];
            checked.push(column.can_fail().then(|| self.build(column, block, &mut own)).transpose()?);
            faults.extend(own.into_iter().map(|(row, fault)| (row, column, fault)));
            // A bad row is rejected once, for its first bad column.
            faults.sort_by_key(|(row, ..)| *row);
            faults.dedup_by_key(|(row, ..)| *row);
        }

        let totals = rows.checked_sub(1).filter(|_| ends_with_totals);
        faults.retain(|(row, ..)| Some(*row) != totals);
        let mut keep = BooleanBufferBuilder::new(rows);
        keep.append_n(rows, true);
        faults.iter().map(|(row, ..)| *row).chain(totals).for_each(|row| keep.set_bit(row, false));
        let keep = BooleanArray::new(keep.finish(), None);
        let kept: Vec<_> = keep.values().set_slices().map(|(start, end)| start..end).collect();
        let filter = FilterBuilder::new(&keep).optimize().build();
        // Text that cannot be bad is copied last, so that it is copied once.
        let arrays = self.columns.iter().zip(checked).map(|(column, checked)| match checked {
            Some(array) => Ok(filter.filter(&array)?),
            None => {
                let mut cells = Vec::with_capacity(rows);
                for run in &kept {
                    let records = &block.records.cells.list[run.start * self.width..run.end * self.width];
                    cells.extend(records.chunks_exact(self.width).map(|record| record[column.position]));
                }
                Ok(copy_text(block, cells, column.nulls))
            }
        });
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(filter.count()));
        let batch = match kept.is_empty() {
            true => RecordBatch::new_empty(self.schema.clone()),
            false => RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?,
        };
        let lines = Vec::from_iter(kept.into_iter().map(|run| &block.records.lines[run])).concat();

        let mut rejections = block.records.rejections.clone();
        rejections.extend(faults.into_iter().map(|(row, column, fault)| self.reject(block, row, column, fault)));

        rejections.extend(totals.map(|row| block.locate(row, super::totals::rejection())));
        rejections.sort_by_key(|(line, _)| *line);
        let rejections = rejections.into_iter().map(|(_, rejection)| rejection).collect();
        Ok((Rows::from_lines(batch, block.location, lines.into())?, rejections))
    }

    fn build(&self, column: &Column<'_>, block: &Block<'_>, faults: &mut Vec<(usize, Fault)>) -> Result<ArrayRef> {
        let (text, cells) = (block.text, &block.records.cells);
        let &Column { field, position, ref spelling, nulls } = column;
        let tails = cells.list.chunks_exact(self.width).map(
            #[inline(always)]
            move |record| match (record[position], text.as_bytes().get(..record[position].range().end)) {
                (cell, Some(text)) if !cell.is_escaped() => Tail { text, length: cell.range().len() },
                _ => Tail { text: &[], length: 0 },
            },
        );
        let others = |rows: &[usize]| {
            let values = rows.iter().map(|row| nulls.value(text, cells, cells.list[row * self.width + position]));
            let array = build_column(field, spelling, values, faults);
            faults.iter_mut().for_each(|(index, _)| *index = rows[*index]);
            array
        };
        PlainColumn { field, spelling, null_values: nulls.values, cells: tails, others }.build()
    }

    fn reject(&self, block: &Block<'_>, row: usize, column: &Column<'_>, fault: Fault) -> (i64, Rejection) {
        let cells = &block.records.cells;
        let value = cells.value(block.text, cells.list[row * self.width + column.position]);
        block.locate(row, fault.rejection(column.field, value, &column.spelling))
    }
}

impl Column<'_> {
    fn can_fail(&self) -> bool {
        *self.field.data_type() != DataType::Utf8 || !self.field.is_nullable() || text_form(self.field).is_some()
    }
}
