//! Finding the fields of one record. It judges quotes strictly and repairs nothing.
//!
//! The text is compared 64 bytes at a time, in a loop that compiles to vector instructions, and only the separators,
//! quotes and line ends are then visited. Parsers that find quoted stretches by counting quotes, as simd-csv does,
//! cannot be used: one stray quote turns the rest of the file inside out.

use std::ops::Range;

use super::dialect::Dialect;
use super::lines::without_returns;

const LANES: usize = 64;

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

    #[inline]
    fn new(range: Range<usize>, flags: u32) -> Self {
        Self { start: range.start as u32 | flags, end: range.end as u32 }
    }

    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        (self.start & !(Self::QUOTED | Self::ESCAPED)) as usize..self.end as usize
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
#[derive(Clone)]
pub(super) struct Tokenizer<'t> {
    text: &'t [u8],
    dialect: Dialect,
    /// `marks` has a bit for each unvisited special byte among the 64 from `base`.
    base: usize,
    marks: u64,
}

impl<'t> Tokenizer<'t> {
    pub(super) fn new(text: &'t [u8], dialect: Dialect, start: usize) -> Self {
        Self { text, dialect, base: start, marks: find_marks(text, start, &dialect) }
    }

    pub(super) fn seek(&mut self, start: usize) {
        *self = Self::new(self.text, self.dialect, start);
    }

    /// Reads the record at `start`, where the last one ended or [`Tokenizer::seek`] went, and pushes its first `most`
    /// cells. After a failure some may have been pushed, and the caller must seek.
    #[inline]
    pub(super) fn record(&mut self, mut start: usize, most: usize, cells: &mut Vec<Cell>) -> Result<Record, Failure> {
        let Dialect { delimiter, newline, .. } = self.dialect;
        let mut record = Record::default();
        let mut flags = 0;
        loop {
            let mut at = self.next_mark().ok_or(Failure::Unfinished)?;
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
            let at = self.next_mark().ok_or(Failure::Unfinished)?;
            let byte = self.text[at];
            if Some(byte) == quote {
                if self.text.get(at + 1) != Some(&byte) {
                    break at;
                }
                self.next_mark();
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
        let after = self.next_mark().ok_or(Failure::Unfinished)?;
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
        self.text.get(escape + 1).is_some_and(|&next| self.dialect.can_escape(next)) && self.next_mark().is_some()
    }

    #[inline]
    fn next_mark(&mut self) -> Option<usize> {
        while self.marks == 0 {
            self.base += LANES;
            if self.base >= self.text.len() {
                return None;
            }
            self.marks = find_marks(self.text, self.base, &self.dialect);
        }
        let at = self.base + self.marks.trailing_zeros() as usize;
        self.marks &= self.marks - 1;
        Some(at)
    }
}

#[inline]
fn find_marks(text: &[u8], start: usize, dialect: &Dialect) -> u64 {
    let Dialect { delimiter, newline, quote, escape, .. } = *dialect;
    let needles = [delimiter, newline, quote.unwrap_or(newline), escape.unwrap_or(newline)];
    let rest = text.get(start..).unwrap_or_default();
    match rest.first_chunk() {
        Some(lanes) => marks_in(lanes, needles),
        None => marks_in_tail(rest, needles),
    }
}

#[cold]
fn marks_in_tail(tail: &[u8], needles: [u8; 4]) -> u64 {
    // A letter is never special.
    let mut lanes = [b'a'; LANES];
    lanes[..tail.len()].copy_from_slice(tail);
    marks_in(&lanes, needles)
}

fn marks_in(lanes: &[u8; LANES], [a, b, c, d]: [u8; 4]) -> u64 {
    let mut hits = [0; LANES];
    for (hit, &byte) in hits.iter_mut().zip(lanes) {
        *hit = u8::from((byte == a) | (byte == b) | (byte == c) | (byte == d));
    }
    // The product gathers the low bit of each of eight bytes into the top byte.
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    hits.as_chunks().0.iter().enumerate().fold(0, |marks, (index, eight)| marks | gather(eight) << (index * 8))
}
