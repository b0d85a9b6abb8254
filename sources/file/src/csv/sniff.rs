//! Detecting a file's dialect from its first records.

use std::cmp::Reverse;

use fanfold::{Error, Result};

use super::dialect::{Dialect, shown};
use super::header::find_declared;
use super::sample::{Row, Sample, usual_width};
use super::tokenizer::Cell;
use crate::input::InputFile;
use crate::settings::Settings;

const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];

/// Goes by the first line end that is outside double quotes.
pub(super) fn detect_newline(text: &[u8]) -> u8 {
    let mut is_quoted = false;
    let outside = text.iter().position(|&byte| {
        is_quoted ^= byte == b'"';
        !is_quoted && matches!(byte, b'\r' | b'\n')
    });
    let first = outside.or_else(|| memchr::memchr2(b'\r', b'\n', text)).unwrap_or(text.len());
    match text[first..].iter().find(|&&byte| byte != b'\r') {
        Some(b'\n') => b'\n',
        None if first == text.len() => b'\n',
        _ => b'\r',
    }
}

/// The separator that Excel's `sep=;` line names.
pub(super) fn named_delimiter(first_line: &str) -> Option<u8> {
    let line = first_line.trim_end_matches(['\r', '\n']).trim_matches('"');
    match line.strip_prefix("sep=").or_else(|| line.strip_prefix("SEP="))?.as_bytes() {
        &[byte, ref rest @ ..]
            if byte.is_ascii() && !byte.is_ascii_alphanumeric() && rest.iter().all(|&b| b == byte) =>
        {
            Some(byte)
        }
        _ => None,
    }
}

/// Reads the text from `start` in the dialect that suits it best, keeping to whatever the settings give.
pub(super) fn detect<'t>(
    file: &InputFile,
    settings: &Settings,
    (text, start): (&'t str, usize),
    newline: u8,
    named: Option<u8>,
) -> Result<Sample<'t>> {
    let guesser = Guesser { text, start, newline, quote: settings.quote()?, escape: settings.escape()? };
    if let Some(delimiter) = settings.delimiter()?.or(named) {
        return Ok(guesser.read(delimiter));
    }
    let usual = if matches!(file.extension().as_str(), "tsv" | "tab") { b'\t' } else { b',' };
    let is_present = |byte: &u8| *byte == usual || memchr::memchr(*byte, &text.as_bytes()[start..]).is_some();
    let mut samples: Vec<_> =
        DELIMITERS.into_iter().filter(is_present).map(|delimiter| guesser.read(delimiter)).collect();
    samples.sort_by_cached_key(|sample| Reverse(rank(sample)));

    if let Some(schema) = settings.schema.as_ref().filter(|_| settings.header != Some(false))
        && let Some(best) = samples.iter().position(|sample| find_declared(settings, sample, schema).is_some())
    {
        // Every separator finds the header of a single column.
        let is_single =
            find_declared(settings, &samples[best], schema).is_some_and(|row| samples[best].rows[row].fields == 1);
        return Ok(if is_single { guesser.read(usual) } else { samples.swap_remove(best) });
    }
    match samples.as_slice() {
        [best, ..] if !splits_rows(best) => Ok(guesser.read(usual)),
        [best, next, ..] if rank(best) == rank(next) => Err(Error::refused(format!(
            "the fields of {file} could be separated by {} or by {}",
            shown(best.dialect.delimiter),
            shown(next.dialect.delimiter)
        ))
        .with_help("set `delimiter`")
        .with_setting("delimiter")),
        _ => Ok(samples.swap_remove(0)),
    }
}

/// A separator is better the more rows it splits, and the more evenly.
fn rank(sample: &Sample<'_>) -> (usize, u8, usize) {
    let split = || sample.rows.iter().filter(|row| row.fields > 1);
    let (width, rows) = usual_width(split());
    let likelihood = match sample.dialect.delimiter {
        b'\t' => 2,
        b',' if split().all(|row| has_only_decimal_commas(sample.line(row))) => 0,
        _ => 1,
    };
    (split().count() + rows, likelihood, width)
}

fn has_only_decimal_commas(line: &str) -> bool {
    let is_digit = |at: usize| line.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    line.match_indices(',').all(|(at, _)| is_digit(at.wrapping_sub(1)) && is_digit(at + 1))
}

fn splits_rows(sample: &Sample<'_>) -> bool {
    let split = sample.rows.iter().filter(|row| row.fields > 1).count();
    sample.rows.first().is_some_and(|first| first.fields > 1) || (split > 1 && split * 3 > sample.rows.len())
}

struct Guesser<'t> {
    text: &'t str,
    start: usize,
    newline: u8,
    quote: Option<Option<u8>>,
    escape: Option<Option<u8>>,
}

impl<'t> Guesser<'t> {
    /// Starts from the standard dialect, and departs from it only on evidence.
    fn read(&self, delimiter: u8) -> Sample<'t> {
        let quote = self.quote.unwrap_or(Some(b'"')).filter(|&quote| quote != delimiter);
        let escape = self.escape.flatten().filter(|&escape| Some(escape) != quote && escape != delimiter);
        let mut sample = self.sample(Dialect { delimiter, quote, escape, newline: self.newline, is_padded: false });
        let read = &self.text[self.start..sample.rows.last().map_or(self.start, |last| last.span.end)];

        if delimiter != b' ' && read.contains(&format!("{} ", char::from(delimiter))) {
            let padded = self.sample(Dialect { is_padded: true, ..sample.dialect });
            sample = if is_padded(&padded) { padded } else { sample };
        }
        if self.quote.is_none() && delimiter != b'\'' && read.contains('\'') && !sample_has_quotes(&sample) {
            let single = self.with_best_escape(self.sample(Dialect { quote: Some(b'\''), ..sample.dialect }), read);
            if regular_rows(&single) > regular_rows(&sample) && sample_has_quotes(&single)
                || regular_rows(&single) == regular_rows(&sample) && has_quoted_column(&single)
            {
                return single;
            }
        }
        self.with_best_escape(sample, read)
    }

    fn with_best_escape(&self, doubled: Sample<'t>, read: &str) -> Sample<'t> {
        let Dialect { quote: Some(quote), delimiter, .. } = doubled.dialect else { return doubled };
        if self.escape.is_some() || delimiter == b'\\' || !read.contains(&format!("\\{}", char::from(quote))) {
            return doubled;
        }
        let escaped = self.sample(Dialect { escape: Some(b'\\'), ..doubled.dialect });
        // Where both read every row, as with JSON in an unquoted field, a quote with no backslash decides.
        let bytes = read.as_bytes();
        let is_edge = |byte: Option<&u8>| byte.is_none_or(|&byte| byte == delimiter || matches!(byte, b'\r' | b'\n'));
        let has_bare_quote = memchr::memchr_iter(quote, bytes).any(|at| {
            let before = bytes.get(at.wrapping_sub(1));
            before != Some(&b'\\') && !is_edge(before) && !is_edge(bytes.get(at + 1))
        });
        let is_better = (regular_rows(&escaped), !has_bare_quote) > (regular_rows(&doubled), false);
        if is_better { escaped } else { doubled }
    }

    fn sample(&self, dialect: Dialect) -> Sample<'t> {
        Sample::read(self.text, self.start, dialect)
    }
}

fn regular_rows(sample: &Sample<'_>) -> usize {
    usual_width(&sample.rows).1
}

fn sample_has_quotes(sample: &Sample<'_>) -> bool {
    sample.rows.iter().flat_map(|row| sample.cells(row)).any(|cell| cell.is_quoted())
}

/// Whether some column has quotes around every value, below any header.
fn has_quoted_column(sample: &Sample<'_>) -> bool {
    let width = usual_width(&sample.rows).0;
    let rows: Vec<_> = sample.rows.iter().filter(|row| row.fields == width).map(|row| sample.cells(row)).collect();
    (0..width.min(rows.first().map_or(0, |cells| cells.len()))).any(|column| {
        let is_bare = |cells: &&[Cell]| !cells[column].is_quoted() && !cells[column].range().is_empty();
        rows.iter().filter(|cells| cells[column].is_quoted()).count() > 1 && !rows.iter().skip(1).any(is_bare)
    })
}

/// Whether a space follows the separators of the first regular row, and nearly all the others.
fn is_padded(sample: &Sample<'_>) -> bool {
    let width = usual_width(&sample.rows).0;
    let bytes = sample.text.as_bytes();
    let count = |row: &Row| {
        let cells = sample.cells(row).iter().skip(1).filter(|cell| !cell.is_escaped());
        cells.fold((0, 0), |(spaced, bare), cell| {
            let before = cell.range().start.checked_sub(1 + usize::from(cell.is_quoted())).map(|at| bytes[at]);
            match before {
                Some(b' ') => (spaced + 1, bare),
                _ if cell.is_quoted() || cell.range().is_empty() => (spaced, bare),
                _ => (spaced, bare + 1),
            }
        })
    };
    let counts: Vec<(usize, usize)> = sample.rows.iter().filter(|row| row.fields == width).map(count).collect();
    let (spaced, bare) = counts.iter().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
    counts.iter().take(3).find(|count| **count != (0, 0)).is_some_and(|&(_, bare)| bare == 0) && spaced > bare * 4
}
