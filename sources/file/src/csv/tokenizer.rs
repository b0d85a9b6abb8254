//! Finding the fields of one record. It judges quotes strictly and repairs nothing.
//!
//! Only the separators, quotes and line ends are visited. Parsers that find quoted stretches by counting quotes, as
//! simd-csv does, cannot be used: one stray quote turns the rest of the file inside out.

use std::ops::Range;

use super::dialect::Dialect;
use super::lines::without_returns;
use super::marks::Marks;

/// Where a field's text is, within its quotes if it has them.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cell {
    /// With the flags in its top bits.
    start: u32,
    end: u32,
}

impl Cell {
    const QUOTED: u32 = 1 << 31;
    const ESCAPED: u32 = 1 << 30;
    pub(super) const EMPTY: Self = Self { start: 0, end: 0 };

    #[inline]
    fn new(range: Range<usize>, flags: u32) -> Self {
        Self { start: range.start as u32 | flags, end: range.end as u32 }
    }

    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        (self.start & !(Self::QUOTED | Self::ESCAPED)) as usize..self.end as usize
    }

    #[inline]
    pub(super) fn len(self) -> u32 {
        self.end - self.range().start as u32
    }

    #[inline]
    pub(super) fn is_quoted(self) -> bool {
        self.start & Self::QUOTED != 0
    }

    #[inline]
    pub(super) fn is_escaped(self) -> bool {
        self.start & Self::ESCAPED != 0
    }
}

/// The cells of some records, one after another.
#[derive(Debug, Default)]
pub(super) struct Cells {
    pub(super) list: Vec<Cell>,
    /// The values that differ from their text. After [`Cells::resolve`], escaped cells point here.
    unescaped: String,
}

impl Cells {
    pub(super) fn clear(&mut self) {
        self.list.clear();
        self.unescaped.clear();
    }

    /// A cell's value, once it is resolved.
    #[inline]
    pub(super) fn value<'a>(&'a self, text: &'a str, cell: Cell) -> &'a str {
        let home = if cell.is_escaped() { &self.unescaped } else { text };
        home.get(cell.range()).unwrap_or_default()
    }

    /// Takes the padding and the escapes out of the record whose cells start at `first`.
    #[inline]
    pub(super) fn resolve(&mut self, text: &str, dialect: &Dialect, first: usize, record: &Record) {
        if record.has_escapes || dialect.is_padded {
            self.rewrite(text, dialect, first);
        }
    }

    fn rewrite(&mut self, text: &str, dialect: &Dialect, first: usize) {
        for (index, cell) in self.list[first..].iter_mut().enumerate() {
            if dialect.is_padded && index > 0 && !cell.is_quoted() {
                cell.start += text.as_bytes()[cell.range()].iter().take_while(|&&byte| byte == b' ').count() as u32;
            }
            if cell.is_escaped() {
                let start = self.unescaped.len();
                unescape(&text[cell.range()], dialect, cell.is_quoted(), &mut self.unescaped);
                *cell = Cell::new(start..self.unescaped.len(), cell.start & (Cell::QUOTED | Cell::ESCAPED));
            }
        }
    }
}

fn unescape(text: &str, dialect: &Dialect, is_quoted: bool, value: &mut String) {
    let bytes = text.as_bytes();
    let (mut copied, mut at) = (0, 0);
    while let Some(&[byte, next]) = bytes.get(at..at + 2) {
        if (is_quoted && Some(byte) == dialect.quote) || (Some(byte) == dialect.escape && dialect.can_escape(next)) {
            value.push_str(&text[copied..at]);
            copied = at + 1;
            at += 1;
        }
        at += 1;
    }
    value.push_str(&text[copied..]);
}

/// A record whose quotes are in order.
#[derive(Debug, Default)]
pub(super) struct Record {
    pub(super) fields: usize,
    /// The line ends within its quotes.
    pub(super) inner_lines: u64,
    /// Just past its line end.
    pub(super) end: usize,
    has_escapes: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    /// On the record's first line, a closing quote is followed by more text.
    StrayQuote,
    /// A quoted field runs over a line end, and the record then goes wrong.
    Runaway,
    /// The text ends within quotes.
    Unfinished,
}

/// Walks a text that is empty or ends with a line end, and is shorter than 1 GiB.
pub(super) struct Tokenizer<'t> {
    text: &'t [u8],
    dialect: Dialect,
    marks: Marks<'t>,
}

impl<'t> Tokenizer<'t> {
    pub(super) fn new(text: &'t [u8], dialect: Dialect, start: usize) -> Self {
        Self { text, dialect, marks: Marks::new(text, &dialect, start) }
    }

    pub(super) fn seek(&mut self, start: usize) {
        self.marks.seek(start);
    }

    /// Does what [`Tokenizer::record`] would, if the record has `width` fields and no quote or escape. Gives its end.
    #[inline]
    pub(super) fn plain_record(&mut self, start: usize, width: usize, cells: &mut Vec<Cell>) -> Option<usize> {
        let (text, Dialect { delimiter, newline, .. }) = (self.text, self.dialect);
        let ends = self.marks.peek(width)?;
        let (&line_end, separators) = ends.split_last()?;
        let differs = |bits, &at: &u32| bits | (text[at as usize] ^ delimiter);
        if separators.iter().fold(text[line_end as usize] ^ newline, differs) != 0 {
            return None;
        }
        let mut next = start as u32;
        cells.extend(ends.iter().map(|&end| Cell { start: std::mem::replace(&mut next, end + 1), end }));
        let last = cells.last_mut()?;
        last.end = last.start + without_returns(&text[last.start as usize..line_end as usize]).len() as u32;
        self.marks.skip(width);
        Some(line_end as usize + 1)
    }

    /// Reads the record at `start`, where the last one ended or [`Tokenizer::seek`] went, and pushes its first `most`
    /// cells. After a failure some may have been pushed, and the caller must seek.
    #[inline]
    pub(super) fn record(&mut self, mut start: usize, most: usize, cells: &mut Vec<Cell>) -> Result<Record, Failure> {
        let Dialect { delimiter, newline, .. } = self.dialect;
        let mut record = Record::default();
        let mut flags = 0;
        loop {
            let mut at = self.marks.next().ok_or(Failure::Unfinished)?;
            let byte = self.text[at];
            let cell = if byte == delimiter {
                Cell::new(start..at, flags)
            } else if byte == newline {
                Cell::new(start..start + without_returns(&self.text[start..at]).len(), flags)
            } else if Some(byte) == self.dialect.escape {
                if self.take_escaped(at) {
                    (flags, record.has_escapes) = (Cell::ESCAPED, true);
                }
                continue;
            } else if at == start || (self.dialect.is_padded && self.text[start..at].iter().rev().all(|&b| b == b' ')) {
                let cell;
                (cell, at) = self.quoted(at + 1, most, &mut record)?;
                cell
            } else {
                // A quote within an unquoted field, as in `5" disk`, is text.
                continue;
            };
            if record.fields < most {
                cells.push(cell);
            }
            record.fields += 1;
            (start, flags) = (at + 1, 0);
            if self.text[at] == newline {
                record.end = start;
                return Ok(record);
            }
        }
    }

    /// Where a quoted field would end, if one were open at `start`.
    pub(super) fn end_of_open_field(text: &'t [u8], dialect: Dialect, start: usize) -> Result<usize, Failure> {
        Self::new(text, dialect, start).quoted(start, usize::MAX, &mut Record::default()).map(|(_, end)| end)
    }

    /// Reads from just past an opening quote. Gives the cell, and the separator or line end after it.
    #[inline]
    fn quoted(&mut self, start: usize, most: usize, record: &mut Record) -> Result<(Cell, usize), Failure> {
        let Dialect { delimiter, newline, quote, escape, .. } = self.dialect;
        let mut flags = Cell::QUOTED;
        let end = loop {
            let at = self.marks.next().ok_or(Failure::Unfinished)?;
            let byte = self.text[at];
            if Some(byte) == quote {
                if self.text.get(at + 1) != Some(&byte) {
                    break at;
                }
                self.marks.next();
                flags |= Cell::ESCAPED;
            } else if byte == newline {
                // Giving up once there are too many fields keeps a file of stray quotes from taking quadratic time.
                if record.fields >= most {
                    return Err(Failure::Runaway);
                }
                record.inner_lines += 1;
            } else if Some(byte) == escape && self.take_escaped(at) {
                flags |= Cell::ESCAPED;
            }
        };
        let after = self.marks.next().ok_or(Failure::Unfinished)?;
        let is_field_end = (self.text[after] == delimiter || self.text[after] == newline)
            && self.text[end + 1..after].iter().all(|byte| matches!(byte, b' ' | b'\r'));
        if !is_field_end {
            return Err(if record.inner_lines == 0 { Failure::StrayQuote } else { Failure::Runaway });
        }
        record.has_escapes |= flags & Cell::ESCAPED != 0;
        Ok((Cell::new(start..end, flags), after))
    }

    /// Passes over the byte after an escape, if it is one that can be escaped.
    fn take_escaped(&mut self, escape: usize) -> bool {
        self.text.get(escape + 1).is_some_and(|&next| self.dialect.can_escape(next)) && self.marks.next().is_some()
    }
}
