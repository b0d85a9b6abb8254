//! Quotes that run over many lines: one long value, or stray quotes with rows between them.

use fanfold::{Error, Result};
use fanfold_formats::limits::{RECORD_BYTES, record_too_large};
use memchr::memrchr;

use super::Layout;
use super::decode::Decoder;
use super::dialect::Dialect;
use super::lines::end_last_line;
use super::tokenizer::{Cells, Failure, Tokenizer};
use crate::input::{InputFile, TextReader};

/// Where only commas show it, so many lines must look like rows. An address often has a comma in each line.
const LINES_OF_TEXT: usize = 5;

/// Whether a well-formed record would be a run of good rows too, if its quotes were text.
pub(super) fn could_be_rows(record: &str, layout: &Layout, decoder: &Decoder<'_>) -> bool {
    let dialect = Dialect { quote: None, escape: None, ..layout.dialect };
    let mut cells = Cells::default();
    let mut is_row = |line: &str| {
        cells.clear();
        let Ok(row) = Tokenizer::new(line.as_bytes(), dialect, 0).record(0, layout.width, &mut cells.list) else {
            return false;
        };
        cells.resolve(line, &dialect, 0, &row);
        row.fields == layout.width && decoder.fits(line, &cells, 0)
    };
    let lines = record.split_inclusive(char::from(dialect.newline)).filter(|line| !line.trim().is_empty());
    let (rows, lines) = lines.fold((0, 0), |(rows, lines), line| (rows + usize::from(is_row(line)), lines + 1));
    let least = if dialect.delimiter == b'\t' || decoder.has_types() { 2 } else { LINES_OF_TEXT };
    layout.width > 1 && rows >= least && rows * 4 > lines * 3
}

pub(super) fn doubtful_quote(location: &str, line: u64, inner_lines: u64) -> Error {
    let last = line + inner_lines;
    Error::refused(format!(
        "{location}, lines {line} to {last}: these could be rows of their own, or one row with a quoted value"
    ))
    .with_help("set `quote = \"\"` if quotes are only text in this file, or `quote = '\"'` if they enclose values")
    .with_setting("quote")
}

pub(super) fn quoted_value_too_large(location: &str, line: u64) -> Error {
    record_too_large(location, line)
        .with_help("shorten its quoted value, or set `quote = \"\"` if quotes are only text")
}

/// Whether a quoted field that is open before `text` closes well, there or in what `reader` has yet to give.
pub(super) async fn closes_later(file: &InputFile, layout: &Layout, text: &[u8], reader: &TextReader) -> Result<bool> {
    let newline = layout.dialect.newline;
    let (mut rest, more) = reader.rest_of_file(file, &layout.form).await?;
    let mut text = [text, &more].concat();
    loop {
        if rest.is_done() {
            end_last_line(&mut text, newline);
        }
        let lines = memrchr(newline, &text).map_or(0, |last| last + 1);
        match Tokenizer::end_of_open_field(&text[..lines], layout.dialect, 0) {
            Err(Failure::Unfinished) if !rest.is_done() && text.len() - lines <= RECORD_BYTES => {}
            end => return Ok(end.is_ok()),
        }
        text.drain(..lines);
        rest.read(&mut text).await?;
    }
}
