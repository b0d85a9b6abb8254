//! The separator, quotes and line ends of a file.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Each of its bytes is ASCII.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    pub(super) quote: Option<u8>,
    /// Doubling a quote always escapes it too.
    pub(super) escape: Option<u8>,
    /// A line feed, which may follow a carriage return, or a carriage return alone.
    pub(super) newline: u8,
    /// Spaces follow each separator, and are no part of the values.
    pub(super) is_padded: bool,
}

impl Dialect {
    /// An escape before any other byte is text.
    #[inline]
    pub(super) fn can_escape(&self, byte: u8) -> bool {
        byte == self.delimiter || Some(byte) == self.quote || Some(byte) == self.escape
    }

    /// The length of the first line, if it has nothing but separators and spaces.
    pub(super) fn blank_line(&self, text: &[u8]) -> Option<usize> {
        let is_filler = |byte| byte != self.newline && (byte == self.delimiter || matches!(byte, b' ' | b'\t' | b'\r'));
        let end = text.iter().position(|&byte| !is_filler(byte))?;
        (text[end] == self.newline).then_some(end + 1)
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "delimiter {}{}", shown(self.delimiter), if self.is_padded { " and a space" } else { "" })?;
        match self.quote {
            Some(quote) => write!(f, ", quote {}", shown(quote))?,
            None => f.write_str(", no quotes")?,
        }
        if let Some(escape) = self.escape {
            write!(f, ", escape {}", shown(escape))?;
        }
        if self.newline == b'\r' { f.write_str(", CR line ends") } else { Ok(()) }
    }
}

pub(super) fn shown(byte: u8) -> String {
    match byte {
        b'\t' => "tab".to_owned(),
        b' '..=b'~' => format!("`{}`", char::from(byte)),
        _ => format!("`{}`", byte.escape_ascii()),
    }
}
