//! Finds where records start and end in a stream of UTF-8, without judging what is inside them.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr3};
use serde::{Deserialize, Serialize};

use super::NESTING;
use super::tape::{Kind, Tape, is_space};
use crate::limits::RECORD_BYTES;

/// How a file holds its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Framing {
    /// One on each line, which ends with this byte.
    Lines(u8),
    /// In an array, or as objects one after another, with line breaks anywhere.
    Document,
}

impl Framing {
    /// Judges by a file's start, since `.json` often names JSON Lines and now and then `.jsonl` names an array.
    pub fn detect(head: &[u8], expects_lines: bool) -> Self {
        let terminator = if memchr(b'\n', head).is_none() && head.contains(&b'\r') { b'\r' } else { b'\n' };
        let mut lines = head.split(|&byte| byte == terminator).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        let (first, second) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
        let is_object = |line| {
            str::from_utf8(line)
                .is_ok_and(|line| Tape::default().parse(line).is_ok_and(|root| root.kind() == Kind::Object))
        };
        let opens_document = first == b"[" || (first.starts_with(b"[") && first.ends_with(b","));
        let is_lines = if expects_lines {
            !opens_document && (is_object(second) || !(first.starts_with(b"[") || first == b"{"))
        } else {
            is_object(first) && !second.starts_with(b",")
        };
        if is_lines { Self::Lines(terminator) } else { Self::Document }
    }
}

pub struct Record<'a> {
    pub bytes: &'a [u8],
    pub line: i64,
    /// Its number in a document, or else its line.
    pub position: i64,
}

/// Why no further record can be found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Break {
    TooLarge,
    TooDeep,
    Truncated,
    /// This byte cannot stand where it does.
    Stray(u8),
}

/// Takes a file piece by piece, and holds no more than one unfinished record and one piece.
pub struct Records {
    framing: Framing,
    buffer: Vec<u8>,
    /// Where the next record starts in the buffer, and how far it has been scanned.
    start: usize,
    scanned: usize,
    is_complete: bool,
    line: i64,
    count: i64,
    blank: u64,
    in_array: bool,
    in_string: bool,
    /// The brackets that the unfinished record has yet to close.
    closers: Vec<u8>,
}

impl Records {
    pub fn new(framing: Framing, line: i64) -> Self {
        let (buffer, start, scanned, is_complete, count, blank, in_array, in_string, closers) = Default::default();
        Self { framing, buffer, start, scanned, is_complete, line, count, blank, in_array, in_string, closers }
    }

    /// Where to append the next piece.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..self.start);
        self.scanned -= self.start;
        self.start = 0;
        &mut self.buffer
    }

    /// Says that the last piece has been appended.
    pub fn complete(&mut self) {
        self.is_complete = true;
    }

    pub fn blank_lines(&self) -> u64 {
        self.blank
    }

    /// The next whole record, or `None` if the pieces so far hold no more. A break comes with its line.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, (Break, i64)> {
        let found = match self.framing {
            Framing::Lines(terminator) => self.next_line(terminator),
            Framing::Document => self.next_value().map_err(|cause| (cause, self.line))?,
        };
        if found.as_ref().map_or(self.scanned - self.start, Range::len) > RECORD_BYTES {
            return Err((Break::TooLarge, self.line));
        }
        let Some(range) = found else { return Ok(None) };
        let (bytes, line) = (&self.buffer[range], self.line);
        self.start = self.scanned;
        self.count += 1;
        Ok(Some(if self.framing == Framing::Document {
            self.line += memchr_iter(b'\n', bytes).count() as i64;
            Record { bytes, line, position: self.count }
        } else {
            self.line += 1;
            Record { bytes: bytes.strip_suffix(b"\r").unwrap_or(bytes), line, position: line }
        }))
    }

    fn next_line(&mut self, terminator: u8) -> Option<Range<usize>> {
        loop {
            let found = memchr(terminator, &self.buffer[self.scanned..]).map(|at| self.scanned + at);
            self.scanned = found.map_or(self.buffer.len(), |end| end + 1);
            let last = (self.is_complete && self.start < self.buffer.len()).then_some(self.buffer.len());
            let end = found.or(last)?;
            // Files that were joined keep a byte order mark each.
            if self.buffer[self.start..end].starts_with("\u{feff}".as_bytes()) {
                self.start += 3;
            }
            if !self.buffer[self.start..end].iter().all(|&byte| is_space(byte)) {
                return Some(self.start..end);
            }
            self.start = self.scanned;
            self.line += 1;
            self.blank += 1;
        }
    }

    fn next_value(&mut self) -> Result<Option<Range<usize>>, Break> {
        if self.scanned == self.start {
            self.skip_to_value()?;
        }
        while let Some(&byte) = self.buffer.get(self.scanned) {
            if self.in_string {
                if self.scan_string() {
                    continue;
                }
                break;
            }
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' if self.closers.len() >= NESTING => return Err(Break::TooDeep),
                b'{' => self.closers.push(b'}'),
                b'[' => self.closers.push(b']'),
                b',' | b']' | b'\r' | b'\n' if self.closers.is_empty() => return Ok(Some(self.start..self.scanned)),
                b'}' | b']' if self.closers.pop() != Some(byte) => return Err(Break::Stray(byte)),
                b'}' | b']' if self.closers.is_empty() => {
                    self.scanned += 1;
                    return Ok(Some(self.start..self.scanned));
                }
                _ => {}
            }
            self.scanned += 1;
        }
        if self.is_complete && (self.in_array || self.start < self.buffer.len()) {
            Err(Break::Truncated)
        } else {
            Ok(None)
        }
    }

    /// Passes over what stands between records.
    fn skip_to_value(&mut self) -> Result<(), Break> {
        while let Some(&byte) = self.buffer.get(self.start) {
            match byte {
                b'\n' => self.line += 1,
                b' ' | b'\t' | b'\r' | b',' => {}
                b'[' if !self.in_array => self.in_array = true,
                b']' if self.in_array => self.in_array = false,
                b'{' => break,
                _ if self.in_array => break,
                _ => return Err(Break::Stray(byte)),
            }
            self.start += 1;
        }
        self.scanned = self.start;
        Ok(())
    }

    /// Moves through a string, and tells whether it got any further without needing another piece.
    fn scan_string(&mut self) -> bool {
        let Some(at) = memchr3(b'"', b'\\', b'\n', &self.buffer[self.scanned..]) else {
            self.scanned = self.buffer.len();
            return false;
        };
        self.scanned += at;
        match self.buffer[self.scanned..] {
            [b'\\'] => return false,
            [b'\\', ..] => self.scanned += 2,
            // No string holds a line break, so ending it there keeps a lost quote from swallowing later records.
            _ => (self.in_string, self.scanned) = (false, self.scanned + 1),
        }
        true
    }
}
