//! Small operations on lines of bytes.

use std::borrow::Cow;

use memchr::memchr;

/// Drops the carriage returns that come before a line feed.
#[inline]
pub(super) fn without_returns(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r'] = line {
        line = rest;
    }
    line
}

/// With its line end.
pub(super) fn first_line(text: &[u8], newline: u8) -> &[u8] {
    &text[..memchr(newline, text).map_or(text.len(), |end| end + 1)]
}

pub(super) fn without_line_end(record: &[u8]) -> &[u8] {
    without_returns(record.strip_suffix(b"\n").unwrap_or(record))
}

/// Gives the last line of a file its line end, if it lacks one.
pub(super) fn end_last_line(text: &mut Vec<u8>, newline: u8) {
    if newline == b'\r' {
        text.pop_if(|last| *last == b'\n');
    }
    if text.last().is_some_and(|&last| last != newline) {
        text.push(newline);
    }
}

/// Replaces each byte that is not UTF-8 with `?`, which keeps every offset.
pub(super) fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    // The chunks are found a byte at a time.
    if let Ok(text) = simdutf8::basic::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '?'));
    }
    text.into()
}
