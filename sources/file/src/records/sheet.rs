//! From a sheet's cells to rows: its header, its totals, and the cells that hold no trustworthy value.

use std::borrow::Cow;

use fanfold::Result;
use fanfold::arrow::datatypes::Field;
use fanfold::runtime::Rejection;
use fanfold::schema::{TextForm, text_form};
use fanfold_formats::values::show;
use serde::de::IgnoredAny;

use super::{Row, quoted};
use crate::csv::grid;
use crate::csv::totals::{self, ColumnSum};
use crate::input::InputFile;
use crate::partitions;
use crate::settings::Settings;

/// How many rows show where the table is.
const HEAD_ROWS: usize = 200;
/// A spreadsheet keeps 15 digits, and turns the later ones of a longer id into zeros.
const FIRST_ROUNDED: f64 = 1e15;

#[derive(Clone, PartialEq)]
pub(super) enum Cell {
    Empty,
    Text(String),
    Number(f64),
    Boolean(bool),
    /// Such as `#DIV/0!`.
    Error(String),
    /// A formula that was saved without its value.
    Uncalculated,
}

impl Cell {
    fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Empty => "".into(),
            Self::Text(text) | Self::Error(text) => text.into(),
            // As the sheet shows it, so that 0.1 + 0.2 is 0.3.
            Self::Number(number) if number.fract() != 0.0 => {
                format!("{number:.14e}").parse().unwrap_or(*number).to_string().into()
            }
            Self::Number(number) => (number + 0.0).to_string().into(),
            Self::Boolean(value) => value.to_string().into(),
            Self::Uncalculated => "=".into(),
        }
    }
}

/// A row of the sheet, with its number there. Its last cell is not empty.
#[derive(Default)]
pub(super) struct Line {
    pub(super) number: i64,
    pub(super) cells: Vec<Cell>,
}

struct Column {
    name: String,
    key: String,
    is_read: bool,
    declared: Option<Field>,
    sum: ColumnSum,
}

pub(super) struct Table<'a, 's> {
    settings: &'a Settings,
    file: &'a InputFile,
    send: &'a mut (dyn FnMut(Row) -> Result<()> + 's),
    /// The first rows, until the columns are known.
    head: Vec<Line>,
    /// One for each of the sheet's, which is `None` where the table has none.
    columns: Option<Vec<Option<Column>>>,
    header: Vec<Cell>,
    /// The last row so far, which waits since it may hold totals, and whether it is labelled so.
    last: Option<(Row, bool)>,
}

impl<'a, 's> Table<'a, 's> {
    pub(super) fn new(
        settings: &'a Settings,
        file: &'a InputFile,
        send: &'a mut (dyn FnMut(Row) -> Result<()> + 's),
    ) -> Self {
        Self { settings, file, send, head: Vec::new(), columns: None, header: Vec::new(), last: None }
    }

    pub(super) fn push(&mut self, line: Line) -> Result<()> {
        let is_blank = line
            .cells
            .iter()
            .all(|cell| matches!(cell, Cell::Empty) || matches!(cell, Cell::Text(text) if text.trim().is_empty()));
        if is_blank || line.number <= self.settings.skip_rows.unwrap_or(0) as i64 || line.cells == self.header {
            return Ok(());
        }
        let Some(columns) = &mut self.columns else {
            self.head.push(line);
            return if self.head.len() < HEAD_ROWS { Ok(()) } else { self.find_columns() };
        };
        let first = line.cells.iter().find(|cell| **cell != Cell::Empty);
        let is_labelled = matches!(first, Some(Cell::Text(text)) if totals::is_label(text));
        let earlier = self.last.replace((row_of(self.settings, columns, &line), is_labelled));
        earlier.map_or(Ok(()), |(row, _)| (self.send)(row))
    }

    pub(super) fn finish(mut self) -> Result<()> {
        if self.columns.is_none() {
            self.find_columns()?;
        }
        let Some((mut row, is_labelled)) = self.last else { return Ok(()) };
        if is_labelled && self.columns.iter().flatten().flatten().any(|column| column.sum.ends_with_its_sum()) {
            row.fault = Some(totals::rejection());
        }
        (self.send)(row)
    }

    fn find_columns(&mut self) -> Result<()> {
        let mut head = std::mem::take(&mut self.head);
        let left =
            head.iter().filter_map(|line| line.cells.iter().position(|cell| *cell != Cell::Empty)).min().unwrap_or(0);
        let texts = Vec::from_iter(head.iter().map(|line| Vec::from_iter(line.cells[left..].iter().map(Cell::text))));
        let is_set_apart = |index: usize| index > 0 && head[index - 1].number + 1 < head[index].number;
        let rows = texts
            .iter()
            .enumerate()
            .map(|(index, cells)| (is_set_apart(index), cells.iter().map(AsRef::as_ref).collect()));
        let mut settings = self.settings.clone();
        if let Some(schema) = &self.settings.schema {
            settings
                .optional
                .extend(partitions::in_schema(self.settings, schema, self.file)?.into_iter().map(|folder| folder.name));
        }
        let grid = grid::find(self.file, &settings, &Vec::from_iter(rows))?;
        let declared = settings
            .schema
            .iter()
            .flat_map(|schema| schema.fields().iter().zip(settings.positions(schema, &grid.names)));
        let declared = Vec::from_iter(declared);
        let table = head.split_off(grid.header.unwrap_or(0));
        let column = |(index, name): (usize, &String)| {
            let has_cells =
                table.iter().any(|line| line.cells.get(left + index).is_some_and(|cell| *cell != Cell::Empty));
            let declared =
                declared.iter().find(|(_, position)| *position == Some(index)).map(|(field, _)| Field::clone(field));
            let (key, is_read) = (quoted(name), grid.read.contains(&index));
            (has_cells || declared.is_some()).then(|| Column {
                name: name.clone(),
                key,
                is_read,
                declared,
                sum: ColumnSum::default(),
            })
        };
        self.columns = Some((0..left).map(|_| None).chain(grid.names.iter().enumerate().map(column)).collect());
        if let Some(header) = table.first().filter(|_| grid.header.is_some()) {
            self.header = header.cells.clone();
        }
        table.into_iter().try_for_each(|line| self.push(line))
    }
}

fn row_of(settings: &Settings, columns: &mut [Option<Column>], line: &Line) -> Row {
    let (mut members, mut fault) = (Vec::new(), None);
    for index in 0..columns.len().max(line.cells.len()) {
        let cell = line.cells.get(index).unwrap_or(&Cell::Empty);
        let Some(Some(column)) = columns.get_mut(index) else {
            if !cell.text().trim().is_empty() {
                members.push(format!("\"column_{}\":{}", index + 1, quoted(&cell.text())));
                fault.get_or_insert_with(|| {
                    Rejection::new(
                        "too_many_fields",
                        format!("{} stands outside the table's columns", show(&cell.text())),
                    )
                });
            }
            continue;
        };
        column.sum.add(if let Cell::Number(number) = cell { Some(*number) } else { None });
        let value = value_of(settings, column, cell).unwrap_or_else(|why| {
            if !column.is_read {
                return "null".to_owned();
            }
            fault.get_or_insert(why.column(&column.name));
            quoted(&cell.text())
        });
        members.push(format!("{}:{value}", column.key));
    }
    Row { json: format!("{{{}}}", members.join(",")), line: line.number, fault }
}

/// A cell as JSON.
fn value_of(settings: &Settings, column: &Column, cell: &Cell) -> Result<String, Rejection> {
    let is = |test: fn(&Field) -> bool| column.declared.as_ref().is_some_and(test);
    match cell {
        Cell::Empty => Ok("null".to_owned()),
        Cell::Text(text) | Cell::Error(text) if settings.null_values.contains(text) => Ok("null".to_owned()),
        Cell::Text(text) if is(|field| field.data_type().is_nested() || text_form(field) == Some(TextForm::Json)) => {
            let invalid = |_| Rejection::new("invalid_value", format!("{} is not valid JSON", show(text)));
            serde_json::from_str::<IgnoredAny>(text).map(|_| text.clone()).map_err(invalid)
        }
        Cell::Text(text) => Ok(quoted(text)),
        Cell::Number(number) if is(|field| field.data_type().is_floating()) => Ok(number.to_string()),
        Cell::Number(number) if number.abs() >= FIRST_ROUNDED => Err(Rejection::new(
            "too_precise",
            format!(
                "{} is a number of more than the 15 digits that a sheet keeps; have it saved as text",
                show(&cell.text())
            ),
        )),
        Cell::Number(_) | Cell::Boolean(_) => Ok(cell.text().into_owned()),
        Cell::Error(text) => Err(Rejection::new("error_cell", format!("the cell holds the error {}", show(text)))),
        Cell::Uncalculated => Err(Rejection::new("error_cell", "the cell's formula was saved without its value")),
    }
}
