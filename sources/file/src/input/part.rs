//! Reading a text file from a place other than its start.

use std::ops::Range;

use fanfold::{Error, ErrorKind, Result};
use memchr::memchr_iter;
use serde::{Deserialize, Serialize};

use super::encoding::BROKEN;
use super::{InputFile, RawReader, TextForm, TextReader};

/// How far past a prefix its line end is sought.
const LINE_END_BYTES: usize = 16;

/// Where a file's first stored bytes end. The offsets are in its text.
#[derive(Debug, Clone, Copy)]
pub(crate) enum PrefixEnd {
    /// At the end of a line, before or after its line end. This is where the next line starts.
    BeforeLine(u64),
    WithinLine(u64),
    /// Within a character or a compressed stream.
    Undecodable,
}

impl PrefixEnd {
    /// Finds the end of the first `length` bytes. Only plain UTF-8 saves a pass over them.
    pub(crate) async fn find(file: &InputFile, form: &TextForm, newline: u8, length: u64) -> Result<Self> {
        if let Some(text_start) = form.plain_start() {
            let from = length.saturating_sub(2);
            let around = file.get_range(from..file.size().min(length + LINE_END_BYTES as u64)).await?;
            let (before, after) = around.split_at(around.len().min((length - from) as usize));
            return Ok(Self::between(before, after, length.saturating_sub(text_start), newline));
        }
        let (offset, before) = match measure(TextReader::open(file, form, 0..length)?).await {
            Ok((_, before)) if before.ends_with(&[BROKEN]) => return Ok(Self::Undecodable),
            Ok(measured) => measured,
            // A file that changed meanwhile gives the same kind of error, and is worth another try.
            Err(error) if error.kind() == ErrorKind::Data => {
                return file.get_range(0..1).await.map(|_| Self::Undecodable);
            }
            Err(error) => return Err(error),
        };
        if let end @ Self::BeforeLine(_) = Self::between(&before, &[], offset, newline) {
            return Ok(end);
        }
        let mut reader = TextReader::open(file, form, 0..file.size())?;
        let (_, mut after) = skip(&mut reader, offset, newline).await?;
        while after.len() < LINE_END_BYTES && !reader.is_done() {
            reader.read(&mut after).await?;
        }
        Ok(Self::between(&before, &after, offset, newline))
    }

    fn between(before: &[u8], after: &[u8], offset: u64, newline: u8) -> Self {
        if offset == 0 || before.ends_with(&[newline]) || before.ends_with(b"\r\n") {
            return Self::BeforeLine(offset);
        }
        match after.iter().position(|&byte| byte == newline || byte != b'\r') {
            Some(end) if after[end] == newline => Self::BeforeLine(offset + end as u64 + 1),
            _ => Self::WithinLine(offset),
        }
    }
}

/// A stretch of a text file that starts and ends between records.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TextPart {
    /// The stored bytes to read.
    pub(crate) bytes: Range<u64>,
    /// The line that reading starts to count from.
    pub(crate) line: u64,
    /// The text to pass over, in a file that can only be decoded from its start.
    skipped_text: u64,
    /// The fingerprint of the bytes before these, if no part reads them.
    skipped_fingerprint: u128,
}

impl TextPart {
    pub(crate) fn new(bytes: Range<u64>, line: u64) -> Self {
        Self { bytes, line, skipped_text: 0, skipped_fingerprint: 0 }
    }

    /// All of a file from the line after a prefix.
    pub(crate) async fn after(file: InputFile, form: TextForm, newline: u8, end: PrefixEnd) -> Result<Self> {
        let PrefixEnd::BeforeLine(offset) = end else { return Err(cannot_resume(&file)) };
        let Some(start) = form.plain_start().map(|text_start| text_start + offset) else {
            return Ok(Self { skipped_text: offset, ..Self::new(0..file.size(), 1) });
        };
        let (mut reader, mut line) = (RawReader::fingerprinting(&file, 0..start), 1);
        while let Some(chunk) = reader.next().await? {
            line += memchr_iter(newline, &chunk).count() as u64;
        }
        Ok(Self { skipped_fingerprint: reader.fingerprint(), ..Self::new(start..file.size(), line) })
    }

    pub(crate) fn starts_the_file(&self) -> bool {
        self.bytes.start == 0 && self.skipped_text == 0
    }

    pub(crate) fn with_size(self) -> (Self, u64) {
        let size = self.bytes.end - self.bytes.start;
        (self, size)
    }

    /// Gives a reader, the part's text that it has already given, and the line on which that starts.
    pub(crate) async fn open(
        &self,
        file: &InputFile,
        form: &TextForm,
        newline: u8,
    ) -> Result<(TextReader, Vec<u8>, u64)> {
        let mut reader = TextReader::open(file, form, self.bytes.clone())?;
        reader.skipped_fingerprint = self.skipped_fingerprint;
        let (lines, text) = skip(&mut reader, self.skipped_text, newline).await?;
        Ok((reader, text, self.line + lines))
    }
}

/// The error for a start that is not between two rows.
pub(crate) fn cannot_resume(file: &InputFile) -> Error {
    let start = file.input().start();
    Error::refused(format!("{file} cannot be read from byte {start} on, since no row starts there"))
        .with_help("put the new rows in a file of their own")
}

/// The length of a text, and its last two bytes.
async fn measure(mut reader: TextReader) -> Result<(u64, Vec<u8>)> {
    let (mut length, mut text) = (0, Vec::new());
    while !reader.is_done() {
        let kept = text.len();
        reader.read(&mut text).await?;
        length += (text.len() - kept) as u64;
        text.drain(..text.len().saturating_sub(2));
    }
    Ok((length, text))
}

/// Passes over text. Gives the number of line ends in it, and what was read beyond it.
pub(super) async fn skip(reader: &mut TextReader, mut length: u64, newline: u8) -> Result<(u64, Vec<u8>)> {
    let (mut lines, mut text) = (0, Vec::new());
    while length > 0 && !reader.is_done() {
        reader.read(&mut text).await?;
        let skipped = length.min(text.len() as u64) as usize;
        lines += memchr_iter(newline, &text[..skipped]).count() as u64;
        text.drain(..skipped);
        length -= skipped as u64;
    }
    Ok((lines, text))
}
