//! Sorting a file's lines into well-formed records, blank lines and rejections, a block at a time.
//!
//! A record that spans lines and has malformed quotes costs only its first line: scanning resumes on the next. What
//! happens to a line depends on the text from there on and on nothing else, so neither blocks nor splits change it.

use std::ops::Range;

use fanfold::runtime::Rejection;
use fanfold::{Error, Result};
use fanfold_formats::limits::{RECORD_BYTES, record_too_large};
use fanfold_formats::values::show_bytes;
use memchr::{memchr_iter, memrchr};

use super::Layout;
use super::decode::Decoder;
use super::lines::{decode_lossy, end_last_line, first_line, without_line_end};
use super::quotes::{closes_later, could_be_rows, doubtful_quote, quoted_value_too_large};
use super::tokenizer::{Cell, Cells, Failure, Record, Tokenizer};
use crate::input::{InputFile, TextReader};

/// The least text in a block. Small enough that it stays in the cache while each column is decoded.
const WINDOW: usize = 384 << 10;
/// A wide table's is larger, since each column of a batch has its overhead.
const WINDOW_PER_COLUMN: usize = 1 << 10;

/// The most rows and rejections in a block.
const BLOCK_ROWS: usize = 16 << 10;

const BOM: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Scanner<'a> {
    rules: Rules<'a>,
    buffer: Vec<u8>,
    /// How much of `buffer` is dealt with. It is past the end while the lines above the rows are being skipped.
    consumed: usize,
    /// How much text the next block needs: more than usual after a record that did not fit.
    wanted: usize,
    /// Records start only in this much more text. It is negative once one has run past that.
    left: i64,
    lossy: String,
    records: Records,
}

struct Rules<'a> {
    file: &'a InputFile,
    location: &'a str,
    layout: &'a Layout,
    decoder: Option<&'a Decoder<'a>>,
    /// The first bytes of the lines that may be blank or a repeated header.
    may_be_no_row: [bool; 256],
}

/// What the lines of one block turned out to be.
#[derive(Default)]
pub(super) struct Records {
    /// The layout's width for each row.
    pub(super) cells: Cells,
    pub(super) spans: Vec<Range<u32>>,
    pub(super) lines: Vec<i64>,
    pub(super) rejections: Vec<(i64, Rejection)>,
    pub(super) blank: u64,
    pub(super) repeated_headers: u64,
    next_line: u64,
    /// The first line that was rejected for a quote that is still open at the window's end.
    open_quote: Option<u64>,
}

pub(super) struct Block<'a> {
    pub(super) location: &'a str,
    pub(super) text: &'a str,
    pub(super) records: &'a Records,
}

impl Block<'_> {
    /// Gives the rejection of one of its rows the line and the record.
    pub(super) fn locate(&self, row: usize, why: Rejection) -> (i64, Rejection) {
        let (span, line) = (&self.records.spans[row], self.records.lines[row]);
        let record = self.text[span.start as usize..span.end as usize].trim_end_matches(['\r', '\n']);
        (line, why.at(self.location, line).record(record))
    }
}

/// The whole lines that are being scanned.
struct Window<'a> {
    original: &'a [u8],
    /// The same, with `?` for each byte that is not UTF-8.
    text: &'a str,
    has_broken_bytes: bool,
    /// How much text is known to follow the window's start, in whole lines or not.
    known: usize,
    /// Records start only before this.
    stop: usize,
    is_last: bool,
}

impl Window<'_> {
    /// Whether more text might still finish a record that starts here.
    fn could_finish(&self, start: usize) -> bool {
        !self.is_last && self.known - start <= RECORD_BYTES
    }
}

enum Verdict {
    Row(Record),
    /// The record is rejected as a whole.
    Bad(Record, Rejection),
    BadLine(Rejection),
    NeedsMoreText,
    /// Neither taking the record nor its lines would be safe.
    Refused(Error),
}

fn window_of(layout: &Layout) -> usize {
    (layout.width * WINDOW_PER_COLUMN).clamp(WINDOW, 8 * WINDOW)
}

impl<'a> Scanner<'a> {
    /// Skips `preamble` bytes of text, after which comes `line`.
    pub(super) fn new(file: &'a InputFile, layout: &'a Layout, preamble: usize, line: u64) -> Self {
        let mut may_be_no_row = [false; 256];
        let header_start = layout.header.as_ref().and_then(|header| header.bytes().next());
        let quote = layout.dialect.quote.filter(|_| layout.is_all_quoted);
        for byte in
            [layout.dialect.delimiter, b' ', b'\t', b'\r', b'\n', BOM[0]].into_iter().chain(header_start).chain(quote)
        {
            may_be_no_row[usize::from(byte)] = true;
        }
        let rules = Rules { file, location: file.location(), layout, decoder: None, may_be_no_row };
        let records = Records { next_line: line, ..Records::default() };
        Self {
            rules,
            buffer: Vec::new(),
            consumed: preamble,
            wanted: window_of(layout),
            left: i64::MAX,
            lossy: String::new(),
            records,
        }
    }

    /// Lets the columns' types show that a record which spans lines is really a stray quote.
    pub(super) fn judging_by(mut self, decoder: &'a Decoder<'a>) -> Self {
        self.rules.decoder = Some(decoder);
        self
    }

    /// Starts with text that the reader has already given.
    pub(super) fn starting_with(self, buffer: Vec<u8>) -> Self {
        Self { buffer, ..self }
    }

    /// Gives only the records that start in this much text after the preamble. They are judged by what follows too.
    pub(super) fn stopping_after(self, length: u64) -> Self {
        Self { left: length.try_into().unwrap_or(i64::MAX), ..self }
    }

    /// Whether a record has run past the place to stop.
    pub(super) fn has_overrun(&self) -> bool {
        self.left < 0
    }

    /// The next block, which may have no rows.
    pub(super) async fn next(&mut self, reader: &mut TextReader) -> Result<Option<Block<'_>>> {
        self.fill(reader).await?;
        let rest = self.buffer.get(self.consumed..).unwrap_or_default();
        if rest.is_empty() || self.left <= 0 {
            return Ok(None);
        }
        let known = rest.len().min(self.wanted * 2);
        let original = &rest[..memrchr(self.rules.layout.dialect.newline, &rest[..known]).map_or(0, |last| last + 1)];
        if original.is_empty() && known > RECORD_BYTES {
            return Err(record_too_large(self.rules.location, self.records.next_line));
        }
        let (text, has_broken_bytes) = match simdutf8::basic::from_utf8(original) {
            Ok(text) => (text, false),
            Err(_) => {
                self.lossy = decode_lossy(original).into_owned();
                (self.lossy.as_str(), true)
            }
        };
        let is_last = reader.is_done() && known == rest.len();
        let stop = self.left.min(original.len().min(window_of(self.rules.layout) * 2) as i64) as usize;
        let window = Window { original, text, has_broken_bytes, known, stop, is_last };
        let scanned = self.rules.scan(&window, &mut self.records)?;
        if let Some(line) = self.records.open_quote.filter(|_| self.rules.decoder.is_some())
            && closes_later(self.rules.file, self.rules.layout, &rest[original.len()..], reader).await?
        {
            return Err(quoted_value_too_large(self.rules.location, line));
        }
        self.consumed += scanned;
        self.left -= scanned as i64;
        self.wanted = if scanned == 0 { (self.wanted * 2).min(RECORD_BYTES + 1) } else { window_of(self.rules.layout) };
        Ok(Some(Block { location: self.rules.location, text: &text[..scanned], records: &self.records }))
    }

    /// Scans a text on its own, as if it were the file's last and began on this line.
    pub(super) fn alone(&mut self, text: &str, line: u64) -> Result<Block<'_>> {
        self.lossy = format!("{text}{}", char::from(self.rules.layout.dialect.newline));
        self.records.next_line = line;
        let (text, length) = (self.lossy.as_str(), self.lossy.len());
        let window = Window {
            original: text.as_bytes(),
            text,
            has_broken_bytes: false,
            known: length,
            stop: length,
            is_last: true,
        };
        self.rules.scan(&window, &mut self.records)?;
        Ok(Block { location: self.rules.location, text, records: &self.records })
    }

    async fn fill(&mut self, reader: &mut TextReader) -> Result<()> {
        while self.buffer.len() < self.consumed + self.wanted && !reader.is_done() {
            let dropped = self.consumed.min(self.buffer.len());
            self.buffer.drain(..dropped);
            self.consumed -= dropped;
            reader.read(&mut self.buffer).await?;
        }
        if reader.is_done() {
            end_last_line(&mut self.buffer, self.rules.layout.dialect.newline);
        }
        Ok(())
    }
}

impl Rules<'_> {
    /// Replaces `records` with those at the start of the window, and says how much of it they took.
    fn scan(&self, window: &Window<'_>, records: &mut Records) -> Result<usize> {
        records.clear();
        let mut tokenizer = Tokenizer::new(window.original, self.layout.dialect, 0);
        let mut start = 0;
        let end = window.stop;
        let Layout { width, used_width, dialect, .. } = *self.layout;
        let may_be_plain = used_width == width && !dialect.is_padded && !window.has_broken_bytes;
        while start < end && records.lines.len() + records.rejections.len() < BLOCK_ROWS {
            if self.may_be_no_row[usize::from(window.original[start])]
                && let Some(length) = self.pass_over(&window.original[start..], end - start, records)?
            {
                start += length;
                tokenizer.seek(start);
                continue;
            }
            if may_be_plain && let Some(end) = tokenizer.plain_record(start, width, &mut records.cells.list) {
                records.add_row(start..end);
                start = self.step_over(start..end, 1, records)?;
                continue;
            }
            let first_cell = records.cells.list.len();
            let verdict = self.judge(window, &mut tokenizer, start, records);
            let (end, inner_lines) = match verdict {
                Verdict::Row(record) => {
                    records.add_row(start..record.end);
                    (record.end, record.inner_lines)
                }
                Verdict::NeedsMoreText => {
                    records.cells.list.truncate(first_cell);
                    break;
                }
                Verdict::Refused(error) => return Err(error),
                Verdict::Bad(record, why) => {
                    self.reject(&window.original[start..record.end], why, first_cell, records);
                    (record.end, record.inner_lines)
                }
                Verdict::BadLine(why) => {
                    let line = first_line(&window.original[start..], self.layout.dialect.newline);
                    self.reject(line, why, first_cell, records);
                    tokenizer.seek(start + line.len());
                    (start + line.len(), 0)
                }
            };
            start = self.step_over(start..end, inner_lines + 1, records)?;
        }
        Ok(start)
    }

    /// Counts a record's lines, and gives its end.
    #[inline(always)]
    fn step_over(&self, record: Range<usize>, lines: u64, records: &mut Records) -> Result<usize> {
        if record.len() > RECORD_BYTES {
            return Err(record_too_large(self.location, records.next_line));
        }
        records.next_line += lines;
        Ok(record.end)
    }

    #[inline(never)]
    fn judge(
        &self,
        window: &Window<'_>,
        tokenizer: &mut Tokenizer<'_>,
        start: usize,
        records: &mut Records,
    ) -> Verdict {
        let Records { cells, next_line, open_quote, .. } = records;
        let Layout { width, used_width, dialect, .. } = self.layout;
        let first_cell = cells.list.len();
        let record = match tokenizer.record(start, *width, &mut cells.list) {
            Ok(record) => record,
            Err(Failure::Unfinished) if window.could_finish(start) => return Verdict::NeedsMoreText,
            Err(Failure::Unfinished) => {
                open_quote.get_or_insert(*next_line);
                return Verdict::BadLine(runaway());
            }
            Err(Failure::Runaway) => return Verdict::BadLine(runaway()),
            Err(Failure::StrayQuote) => return Verdict::BadLine(stray_quote()),
        };
        cells.resolve(window.text, dialect, first_cell, &record);
        if record.fields == *width && record.inner_lines == 0 && used_width == width && !window.has_broken_bytes {
            return Verdict::Row(record);
        }
        self.judge_closely(window, (start, *next_line), record, cells, first_cell)
    }

    fn judge_closely(
        &self,
        window: &Window<'_>,
        (start, line): (usize, u64),
        record: Record,
        cells: &Cells,
        first: usize,
    ) -> Verdict {
        let why = self.misshapen(window, start, &record, cells, first);
        if record.inner_lines > 0 {
            let is_fit = || why.is_none() && self.fits_types(window, cells, first);
            if record.end - start > RECORD_BYTES {
                return Verdict::Refused(quoted_value_too_large(self.location, line));
            }
            // One line of a note may well have as many separators as a row.
            let enough = if self.has_right_fields(window, &record, cells, first) { 1 } else { 2 };
            match self.hides_rows(window, start..record.end, enough) {
                Some(true) if !is_fit() => return Verdict::BadLine(runaway()),
                None if !is_fit() => return Verdict::NeedsMoreText,
                _ => {}
            }
            if let Some(decoder) = self.decoder.filter(|_| !self.layout.is_quote_given)
                && could_be_rows(&window.text[start..record.end], self.layout, decoder)
            {
                return Verdict::Refused(doubtful_quote(self.location, line, record.inner_lines));
            }
        }
        match why {
            Some(why) => Verdict::Bad(record, why),
            None => Verdict::Row(record),
        }
    }

    fn has_right_fields(&self, window: &Window<'_>, record: &Record, cells: &Cells, first: usize) -> bool {
        let is_blank = |cell: &Cell| cells.value(window.text, *cell).trim().is_empty();
        record.fields == self.layout.width && cells.list[first + self.layout.used_width..].iter().all(is_blank)
    }

    fn misshapen(
        &self,
        window: &Window<'_>,
        start: usize,
        record: &Record,
        cells: &Cells,
        first: usize,
    ) -> Option<Rejection> {
        let Layout { width, form, .. } = self.layout;
        let span = start..record.end;
        if window.has_broken_bytes && window.original[span.clone()] != window.text.as_bytes()[span] {
            let message =
                format!("it has bytes that are not valid {}; if the file is not, set `encoding`", form.encoding());
            return Some(Rejection::new("invalid_encoding", message));
        }
        let counted = || format!("it has {} where the file has {width}", fields(record.fields));
        match record.fields {
            _ if self.has_right_fields(window, record, cells, first) => None,
            fields if fields < *width => Some(Rejection::new("too_few_fields", counted())),
            fields if fields > *width => Some(Rejection::new("too_many_fields", counted())),
            _ => Some(Rejection::new("too_many_fields", "it has a value after the last column")),
        }
    }

    fn fits_types(&self, window: &Window<'_>, cells: &Cells, first: usize) -> bool {
        self.decoder.is_none_or(|decoder| decoder.fits(window.text, cells, first))
    }

    /// Whether a record's later lines start `enough` good rows, or one that takes in its last line. `None` if more text
    /// must decide.
    fn hides_rows(&self, window: &Window<'_>, span: Range<usize>, enough: usize) -> Option<bool> {
        let Layout { dialect, width, .. } = self.layout;
        let (mut cells, mut found) = (Cells::default(), 0);
        for line_end in memchr_iter(dialect.newline, &window.original[span.start..span.end - 1]) {
            let start = span.start + line_end + 1;
            cells.clear();
            match Tokenizer::new(window.original, *dialect, start).record(start, *width, &mut cells.list) {
                Ok(record) if record.fields == *width && record.end - start <= RECORD_BYTES => {
                    cells.resolve(window.text, dialect, 0, &record);
                    if self.misshapen(window, start, &record, &cells, 0).is_none() && self.fits_types(window, &cells, 0)
                    {
                        found += 1;
                        if found == enough || record.end >= span.end {
                            return Some(true);
                        }
                    }
                }
                Err(Failure::Unfinished) if window.could_finish(span.start) => return None,
                _ => {}
            }
        }
        Some(false)
    }

    /// Counts the blank lines or the repeated header at the start of `text`, and gives their length.
    fn pass_over(&self, text: &[u8], most_lines: usize, records: &mut Records) -> Result<Option<usize>> {
        let dialect = &self.layout.dialect;
        // The rest of a CRLF among CR line ends.
        if dialect.newline == b'\r' && text[0] == b'\n' {
            return Ok(Some(1));
        }
        // Taken as a run, since a small compressed file can hold billions.
        let empty_lines = text.iter().take(most_lines).take_while(|&&byte| byte == dialect.newline).count();
        if empty_lines > 0 {
            records.blank += empty_lines as u64;
            return Ok(Some(records.pass(empty_lines, empty_lines)));
        }
        let (length, lines) = if let Some(length) = dialect.blank_line(text).or_else(|| self.quoted_blank_line(text)) {
            records.blank += 1;
            (length, 1)
        } else if let Some(length) = self.repeated_header(text) {
            records.repeated_headers += 1;
            (length, memchr_iter(dialect.newline, &text[..length]).count())
        } else {
            return Ok(None);
        };
        if length > RECORD_BYTES {
            return Err(record_too_large(self.location, records.next_line));
        }
        Ok(Some(records.pass(length, lines)))
    }

    /// Where every field is quoted, a blank row is written `"","",""`.
    fn quoted_blank_line(&self, text: &[u8]) -> Option<usize> {
        let Layout { dialect, is_all_quoted, .. } = self.layout;
        let empty = [dialect.quote?; 2];
        let line = (*is_all_quoted && text.starts_with(&empty)).then(|| first_line(text, dialect.newline))?;
        let mut fields = without_line_end(line).split(|&byte| byte == dialect.delimiter);
        fields.all(|field| field == empty || field.is_empty()).then_some(line.len())
    }

    /// In a single column, a value may well equal the column's name.
    fn repeated_header(&self, text: &[u8]) -> Option<usize> {
        let header = self.layout.header.as_ref().filter(|_| self.layout.used_width > 1)?;
        let after = text.strip_prefix(BOM).unwrap_or(text).strip_prefix(header.as_bytes())?;
        let line_end = first_line(after, self.layout.dialect.newline);
        without_line_end(line_end).is_empty().then_some(text.len() - after.len() + line_end.len())
    }

    #[cold]
    fn reject(&self, record: &[u8], why: Rejection, first_cell: usize, records: &mut Records) {
        records.cells.list.truncate(first_cell);
        let line = records.next_line as i64;
        // A record past the limit ends the run, so its text is not worth copying.
        let record = without_line_end(&record[..record.len().min(RECORD_BYTES)]);
        records.rejections.push((line, why.at(self.location, line).record(show_bytes(record))));
    }
}

impl Records {
    fn clear(&mut self) {
        self.cells.clear();
        self.spans.clear();
        self.lines.clear();
        self.rejections.clear();
        (self.blank, self.repeated_headers, self.open_quote) = (0, 0, None);
    }

    #[inline(always)]
    fn add_row(&mut self, span: Range<usize>) {
        self.spans.push(span.start as u32..span.end as u32);
        self.lines.push(self.next_line as i64);
    }

    fn pass(&mut self, length: usize, lines: usize) -> usize {
        self.next_line += lines as u64;
        length
    }
}

#[cold]
fn runaway() -> Rejection {
    Rejection::new("unclosed_quote", "a quote opened on this line does not close into a well-formed record")
}

#[cold]
fn stray_quote() -> Rejection {
    Rejection::new(
        "stray_quote",
        "text follows a closing quote; double the quotes in a value, or set `quote` or `escape`",
    )
}

fn fields(count: usize) -> String {
    format!("{count} field{}", if count == 1 { "" } else { "s" })
}
