//! Finds the table among a sheet's first rows, by the rules for the same rows saved as CSV.

use fanfold::Result;

use super::dialect::Dialect;
use super::header::find_table;
use super::sample::Sample;
use crate::input::InputFile;
use crate::settings::Settings;

#[derive(Default)]
pub(crate) struct Grid {
    /// The index of the row that names the columns.
    pub(crate) header: Option<usize>,
    pub(crate) names: Vec<String>,
    /// The indices of the names that the schema has, in its order.
    pub(crate) read: Vec<usize>,
}

/// Each row has some text, and comes with whether empty rows lie right above it.
pub(crate) fn find(file: &InputFile, settings: &Settings, rows: &[(bool, Vec<&str>)]) -> Result<Grid> {
    let width = rows.iter().map(|(_, cells)| cells.len()).max().unwrap_or(0);
    let (mut text, mut starts) = (String::new(), Vec::new());
    for (is_set_apart, cells) in rows {
        let quoted = |column: usize| match cells.get(column).copied().unwrap_or_default() {
            cell if cell.contains(['"', ',', '\r', '\n']) => format!("\"{}\"", cell.replace('"', "\"\"")),
            cell => cell.to_owned(),
        };
        text.extend(is_set_apart.then_some('\n'));
        starts.push(text.len());
        text += &(Vec::from_iter((0..width).map(quoted)).join(",") + "\n");
    }
    let dialect = Dialect { delimiter: b',', quote: Some(b'"'), escape: None, newline: b'\n', is_padded: false };
    let sample = Sample::read(&text, 0, dialect);
    if sample.rows.is_empty() {
        return Ok(Grid::default());
    }
    let table = find_table(file, settings, &sample)?;
    let header = table.header.map(|row| starts.partition_point(|&start| start < sample.rows[row].span.start));
    Ok(Grid { header, names: table.names, read: table.positions })
}
