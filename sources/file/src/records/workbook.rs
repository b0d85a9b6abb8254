//! Opens a workbook, chooses its sheet, and gives that one's cells a row at a time.

use calamine::{Data, ExcelDateTime, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsx};
use fanfold::{Error, Result};
use fanfold_formats::values::show;

use super::sheet::{Cell, Line, Table};
use super::{Parser, Row};
use crate::csv::names::listed;
use crate::input::blocking::{Seekable, wait};
use crate::input::{InputFile, archive, check_not_web_page};
use crate::settings::Settings;

/// The most that is held in memory: the shared texts of `.xlsx`, and all of `.xls` and `.ods`.
const HELD_BYTES: u64 = 256 << 20;
const SHEET_COLUMNS: u32 = 16_384;

pub(crate) struct Workbook;

impl Parser for Workbook {
    const NAME: &str = "workbook";

    fn parse(settings: &Settings, file: &InputFile, send: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let mut book = open(file)?;
        let Some(sheet) = choose(settings, file, &mut book)? else { return Ok(()) };
        let mut table = Table::new(settings, file, send);
        each_line(file, &mut book, &sheet, &mut |line| table.push(line).map(|()| true))?;
        table.finish()
    }
}

/// Goes by the content, since the three extensions are often mixed up.
fn open(file: &InputFile) -> Result<Sheets<Seekable>> {
    let start = wait(file.get_range(0..file.size().min(1024)))?;
    check_not_web_page(file, &start)?;
    let check_held = |bytes: u64| match bytes {
        ..=HELD_BYTES => Ok(()),
        _ => Err(Error::data(format!(
            "{file} passes the limit of {} MiB for what a workbook holds in memory",
            HELD_BYTES >> 20
        ))
        .with_help("save the sheet as CSV")),
    };
    if start.starts_with(b"\xd0\xcf\x11\xe0") {
        check_held(file.size())?;
        return Xls::new(Seekable::new(file)).map(Sheets::Xls).map_err(|cause| damaged(file, cause));
    }
    let parts = archive::open(file, "workbook")?;
    let size_of = |name| Some(parts.by_index_data(parts.index_for_name(name)?).ok()?.size());
    check_held(size_of("content.xml").or(size_of("xl/sharedStrings.xml")).unwrap_or(0))?;
    match size_of("content.xml") {
        Some(_) => Ods::new(Seekable::new(file)).map(Sheets::Ods).map_err(|cause| damaged(file, cause)),
        None => Xlsx::new(Seekable::new(file)).map(Sheets::Xlsx).map_err(|cause| damaged(file, cause)),
    }
}

/// The sheet that is named, or else the only visible one with cells. `None` if there is no such.
fn choose(settings: &Settings, file: &InputFile, book: &mut Sheets<Seekable>) -> Result<Option<String>> {
    let refusal = |message: String| {
        Error::refused(message).with_help("set `sheet` to the one with the rows").with_setting("sheet")
    };
    if let Some(wanted) = &settings.sheet {
        let names = book.sheet_names();
        let found = names.iter().find(|name| name.to_lowercase() == wanted.to_lowercase());
        return found
            .cloned()
            .map(Some)
            .ok_or_else(|| refusal(format!("{file} has no sheet {}, but {}", show(wanted), listed(&names))));
    }
    let visible = book
        .sheets_metadata()
        .iter()
        .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible);
    let (visible, mut filled) = (Vec::from_iter(visible.map(|sheet| sheet.name.clone())), Vec::new());
    if let [only] = &visible[..] {
        return Ok(Some(only.clone()));
    }
    for name in &visible {
        each_line(file, book, name, &mut |_| {
            filled.push(name.clone());
            Ok(false)
        })?;
    }
    if filled.len() > 1 { Err(refusal(format!("{file} has the sheets {}", listed(&filled)))) } else { Ok(filled.pop()) }
}

/// Gives `take` each row that has a value, for as long as it answers true.
fn each_line(
    file: &InputFile,
    book: &mut Sheets<Seekable>,
    sheet: &str,
    take: &mut dyn FnMut(Line) -> Result<bool>,
) -> Result<()> {
    let mut line = Line::default();
    // `None` is the end.
    let mut add = |next: Option<((u32, u32), Cell)>| {
        let number = next.as_ref().map_or(0, |((row, _), _)| i64::from(*row) + 1);
        if number != line.number {
            let full = std::mem::replace(&mut line, Line { number, cells: Vec::new() });
            if !full.cells.is_empty() && !take(full)? {
                return Ok(false);
            }
        }
        let Some(((_, column), cell)) = next.filter(|(_, cell)| *cell != Cell::Empty) else { return Ok(number > 0) };
        if column >= SHEET_COLUMNS {
            return Err(damaged(file, "a cell lies beyond the last column"));
        }
        line.cells.resize(line.cells.len().max(column as usize + 1), Cell::Empty);
        line.cells[column as usize] = cell;
        Ok(true)
    };
    if let Sheets::Xlsx(book) = book {
        let mut cells = book.worksheet_cells_reader(sheet).map_err(|cause| damaged(file, cause))?;
        let convert = |cell: calamine::XlsxCellFormulaMetadataRecord<'_>| match Data::from(cell.value) {
            Data::Empty if cell.formula.is_some() => (cell.pos, Cell::Uncalculated),
            value => (cell.pos, cell_of(value)),
        };
        while add(cells.next_cell_with_formula_metadata().map_err(|cause| damaged(file, cause))?.map(convert))? {}
        return Ok(());
    }
    let range = book.worksheet_range(sheet).map_err(|cause| damaged(file, cause))?;
    let (top, left) = range.start().unwrap_or_default();
    let mut cells = range
        .used_cells()
        .map(|(row, column, value)| ((top + row as u32, left + column as u32), cell_of(value.clone())));
    while add(cells.next())? {}
    Ok(())
}

fn cell_of(value: Data) -> Cell {
    match value {
        Data::Empty => Cell::Empty,
        Data::String(text) if text.is_empty() => Cell::Empty,
        Data::String(text) | Data::DateTimeIso(text) => Cell::Text(text),
        Data::DurationIso(text) => {
            Cell::Text(text.trim_start_matches("PT").trim_end_matches('S').replace(['H', 'M'], ":"))
        }
        Data::Int(number) => Cell::Number(number as f64),
        Data::Float(number) => Cell::Number(number),
        Data::Bool(value) => Cell::Boolean(value),
        Data::DateTime(moment) => spell(moment).map_or(Cell::Error("#DATE!".to_owned()), Cell::Text),
        Data::Error(error) => Cell::Error(error.to_string()),
    }
}

/// ISO 8601, with only the parts that the value has. `None` if a sheet could not show it either.
fn spell(moment: ExcelDateTime) -> Option<String> {
    const DAY: f64 = 86_400_000.0;
    const AFTER_9999: f64 = 2_958_466.0;
    let millis = Some(moment.as_f64())
        .filter(|days| (0.0..AFTER_9999).contains(days))
        .map(|days| (days * DAY).round() as u64)?;
    let clock = |millis: u64| {
        let fraction = if millis.is_multiple_of(1000) { String::new() } else { format!(".{:03}", millis % 1000) };
        format!("{:02}:{:02}:{:02}{fraction}", millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60)
    };
    if moment.is_duration() || moment.as_f64() < 1.0 {
        return Some(clock(millis));
    }
    let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
    let time = ((u64::from(hour) * 60 + u64::from(minute)) * 60 + u64::from(second)) * 1000 + u64::from(milli);
    let date = format!("{year:04}-{month:02}-{day:02}");
    Some(if time == 0 { date } else { format!("{date} {}", clock(time)) })
}

fn damaged(file: &InputFile, why: impl std::fmt::Display) -> Error {
    Error::data(format!("{file} is not a whole, valid workbook: {why}"))
        .with_help("get a good copy of it without a password, or wait until it has been written")
}
