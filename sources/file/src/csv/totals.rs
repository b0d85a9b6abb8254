//! A last row of totals, which would double every sum if it were loaded.

use fanfold::Result;
use fanfold::arrow::array::{Array, AsArray};
use fanfold::arrow::datatypes::{DataType, Field, Float64Type};
use fanfold::runtime::Rejection;
use fanfold_formats::names::normalized;
use fanfold_formats::values::build_column;

use super::Layout;
use super::decode::Nulls;
use super::scan::{Block, Scanner};
use crate::input::{InputFile, TextReader};
use crate::settings::Settings;

const LABELS: [&str; 8] = ["total", "totals", "grandtotal", "sum", "summe", "gesamt", "totale", "totaal"];

/// What adding in floating point may be off by, as a share of the sum.
const TOLERANCE: f64 = 1e-9;

/// The line of a block's last row, if that starts with a word such as `Total`.
pub(super) fn labelled_line(block: &Block<'_>, layout: &Layout) -> Option<u64> {
    let cells = &block.records.cells;
    let line = *block.records.lines.last()?;
    let first = cells.value(block.text, cells.list[cells.list.len() - layout.width]);
    (layout.width > 1 && is_label(first)).then_some(line as u64)
}

pub(crate) fn is_label(text: &str) -> bool {
    LABELS.contains(&normalized(text).as_str())
}

pub(crate) fn rejection() -> Rejection {
    Rejection::new("totals_row", "the last row holds the totals of the rows above it")
}

/// Finds one file's row of totals. The label alone is not enough, since it may be a name.
pub(super) struct Totals<'a> {
    file: &'a InputFile,
    settings: &'a Settings,
    layout: &'a Layout,
    /// The row's line, once the file has been added up.
    proven: Option<Option<u64>>,
}

impl<'a> Totals<'a> {
    pub(super) fn new(file: &'a InputFile, settings: &'a Settings, layout: &'a Layout) -> Self {
        Self { file, settings, layout, proven: None }
    }

    /// Whether a block ends with that row. The first label has the whole file read once more.
    pub(super) async fn ends(&mut self, block: &Block<'_>) -> Result<bool> {
        let Some(line) = labelled_line(block, self.layout) else { return Ok(false) };
        if self.proven.is_none() {
            self.proven = Some(self.proven_line().await?);
        }
        Ok(self.proven == Some(Some(line)))
    }

    /// The line of the file's last row, if it has a label and holds the sum of the numbers above it in some column.
    async fn proven_line(&self) -> Result<Option<u64>> {
        let Self { file, settings, layout, .. } = *self;
        let (field, nulls) = (Field::new("", DataType::Float64, true), Nulls::new(settings, true));
        let (mut tallies, mut line) = (vec![ColumnSum::default(); layout.columns.len()], None);
        let mut reader = TextReader::open(file, &layout.form, 0..file.size())?;
        let mut scanner = Scanner::new(file, layout, layout.data_start, layout.first_line);
        while let Some(block) = scanner.next(&mut reader).await? {
            let (cells, rows) = (&block.records.cells, block.records.lines.len());
            if rows > 0 {
                line = labelled_line(&block, layout);
            }
            for (tally, &(position, style)) in tallies.iter_mut().zip(&layout.columns) {
                let values =
                    (0..rows).map(|row| nulls.value(block.text, cells, cells.list[row * layout.width + position]));
                let mut faults = Vec::new();
                let numbers = build_column(&field, &settings.spelling(style), values, &mut faults)?;
                let numbers = numbers.as_primitive::<Float64Type>();
                let is_number =
                    |row| numbers.is_valid(row) && faults.binary_search_by_key(&row, |(row, _)| *row).is_err();
                (0..rows).for_each(|row| tally.add(is_number(row).then(|| numbers.value(row))));
            }
        }
        Ok(line.filter(|_| tallies.iter().any(ColumnSum::ends_with_its_sum)))
    }
}

#[derive(Clone, Default)]
pub(crate) struct ColumnSum {
    last: Option<f64>,
    /// Of the numbers before the last, leaving out zeros.
    sum: f64,
    terms: usize,
}

impl ColumnSum {
    pub(crate) fn add(&mut self, number: Option<f64>) {
        if let Some(before) = std::mem::replace(&mut self.last, number).filter(|before| *before != 0.0) {
            self.sum += before;
            self.terms += 1;
        }
    }

    pub(crate) fn ends_with_its_sum(&self) -> bool {
        self.terms > 1 && self.last.is_some_and(|last| (last - self.sum).abs() < last.abs() * TOLERANCE)
    }
}
