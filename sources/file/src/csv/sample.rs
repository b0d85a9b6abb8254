//! A file's first records, as one dialect reads them.

use std::collections::BTreeMap;
use std::ops::Range;

use fanfold_formats::limits::COLUMNS;

use super::dialect::Dialect;
use super::lines::first_line;
use super::tokenizer::{Cell, Cells, Failure, Tokenizer};

const RECORDS: usize = 200;

pub(super) struct Sample<'t> {
    pub(super) text: &'t str,
    pub(super) dialect: Dialect,
    /// Blank lines are left out.
    pub(super) rows: Vec<Row>,
    cells: Cells,
}

pub(super) struct Row {
    /// With its line end.
    pub(super) span: Range<usize>,
    /// 0 if its quotes are malformed.
    pub(super) fields: usize,
    cells: Range<usize>,
}

impl<'t> Sample<'t> {
    /// Reads from `start` in a text of whole lines, which may not be the whole file.
    pub(super) fn read(text: &'t str, mut start: usize, dialect: Dialect) -> Self {
        let bytes = text.as_bytes();
        let (mut rows, mut cells) = (vec![], Cells::default());
        while start < bytes.len() && rows.len() < RECORDS {
            if dialect.newline == b'\r' && bytes[start] == b'\n' {
                start += 1;
                continue;
            }
            if let Some(length) = dialect.blank_line(&bytes[start..]) {
                start += length;
                continue;
            }
            let first = cells.list.len();
            let (end, fields) = match Tokenizer::new(bytes, dialect, start).record(start, COLUMNS + 1, &mut cells.list)
            {
                Ok(record) => {
                    cells.resolve(text, &dialect, first, &record);
                    (record.end, record.fields)
                }
                Err(Failure::StrayQuote | Failure::Runaway | Failure::Unfinished) => {
                    cells.list.truncate(first);
                    (start + first_line(&bytes[start..], dialect.newline).len(), 0)
                }
            };
            rows.push(Row { span: start..end, fields, cells: first..cells.list.len() });
            start = end;
        }
        Self { text, dialect, rows, cells }
    }

    pub(super) fn cells(&self, row: &Row) -> &[Cell] {
        &self.cells.list[row.cells.clone()]
    }

    pub(super) fn value(&self, cell: Cell) -> &str {
        self.cells.value(self.text, cell)
    }

    /// Without the spaces around them.
    pub(super) fn values(&self, row: &Row) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator + Clone {
        self.cells(row).iter().map(|&cell| self.value(cell).trim())
    }

    pub(super) fn line(&self, row: &Row) -> &'t str {
        self.text[row.span.clone()].trim_end_matches(['\r', '\n'])
    }

    /// How many of a row's values are not empty.
    pub(super) fn filled(&self, row: &Row) -> usize {
        self.values(row).filter(|value| !value.is_empty()).count()
    }

    /// How many fields a row has, without the empty ones at its end.
    pub(super) fn used_fields(&self, row: &Row) -> usize {
        self.values(row).rposition(|value| !value.is_empty()).map_or(0, |last| last + 1)
    }
}

/// The commonest number of fields, the larger in a tie, and how many rows have it.
pub(super) fn usual_width<'a>(rows: impl IntoIterator<Item = &'a Row>) -> (usize, usize) {
    let mut counts = BTreeMap::<usize, usize>::new();
    rows.into_iter().filter(|row| row.fields > 0).for_each(|row| *counts.entry(row.fields).or_default() += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).unwrap_or_default()
}
