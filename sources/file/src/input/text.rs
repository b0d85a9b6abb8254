//! A file as UTF-8 text, whatever its compression and encoding.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use encoding_rs::{Decoder, Encoding, UTF_8};
use fanfold::source::SourceInput;
use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};

use super::decompress::{Compression, Content};
use super::part::skip;
use super::{InputFile, RawReader, encoding};
use crate::emitter::Emitter;

/// How much of a file shows how it is laid out.
const HEAD_BYTES: usize = 1 << 20;

/// How a file's text is stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TextForm {
    compression: Option<Compression>,
    encoding: String,
    bom_length: usize,
}

impl TextForm {
    pub(crate) fn plain() -> Self {
        Self { compression: None, encoding: UTF_8.name().to_owned(), bom_length: 0 }
    }

    /// Where the text starts in the file, if it is stored as it is and so can be read from any offset.
    pub(crate) fn plain_start(&self) -> Option<u64> {
        (self.compression.is_none() && self.encoding == UTF_8.name()).then_some(self.bom_length as u64)
    }

    pub(crate) fn has_bom(&self) -> bool {
        self.bom_length > 0
    }

    pub(crate) fn encoding(&self) -> &str {
        &self.encoding
    }

    /// The error for a file whose header or first line is not in this encoding.
    pub(crate) fn mismatch(&self, file: &InputFile) -> Error {
        Error::refused(format!("{file} does not start with text in {}", self.encoding))
            .with_help("set `encoding`, such as \"windows-1252\" or \"utf-16le\", or `format` if the file is not text")
            .with_setting("encoding")
    }

    fn decoder(&self) -> Option<Decoder> {
        let encoding = Encoding::for_label(self.encoding.as_bytes()).filter(|encoding| *encoding != UTF_8);
        encoding.map(Encoding::new_decoder_without_bom_handling)
    }
}

impl fmt::Display for TextForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(compression) = self.compression {
            write!(f, "{}, ", compression.name())?;
        }
        write!(f, "{}{}", self.encoding, if self.bom_length > 0 { " with a byte order mark" } else { "" })
    }
}

/// The start of a file's text, and the reader that goes on from there.
pub(crate) struct Head {
    pub(crate) form: TextForm,
    pub(crate) text: Vec<u8>,
    pub(crate) rest: TextReader,
}

impl Head {
    /// Reads about a mebibyte, and detects how it is stored.
    pub(crate) async fn read(file: &InputFile, given: Option<&'static Encoding>) -> Result<Self> {
        let mut raw = RawReader::new(file, 0..file.size());
        let first = raw.next().await?.unwrap_or_default();
        let compression = Compression::detect(file, &first);
        let mut content = Content::new(file, raw, first, compression)?;
        let mut start = Vec::with_capacity(file.size().min(HEAD_BYTES as u64) as usize);
        while start.len() < HEAD_BYTES
            && let Some(chunk) = content.next().await?
        {
            start.extend_from_slice(&chunk);
        }
        check_not_binary(file, &start)?;
        let (encoding, bom_length) = Encoding::for_bom(&start).unwrap_or((given.unwrap_or(UTF_8), 0));
        let form = TextForm { compression, encoding: encoding.name().to_owned(), bom_length };
        let mut rest = TextReader::on(file, content, &form, bom_length);
        let (has_ended, mut text) = (start.len() < HEAD_BYTES, Vec::new());
        match rest.is_verbatim() {
            true => text = start,
            false => rest.append(&start, false, &mut text),
        }
        if has_ended {
            rest.read(&mut text).await?;
        }
        // Zero bytes are valid UTF-8, so they would pass for part of the values.
        if text.trim_ascii_start().iter().take_while(|byte| !matches!(byte, b'\n' | b'\r')).any(|&byte| byte == 0) {
            return Err(form.mismatch(file));
        }
        Ok(Self { form, text, rest })
    }
}

fn check_not_binary(file: &InputFile, start: &[u8]) -> Result<()> {
    const SIGNATURES: [(&[u8], &str); 4] = [
        (b"PK\x03\x04", "a zip archive or a spreadsheet"),
        (b"\xd0\xcf\x11\xe0", "a spreadsheet"),
        (b"PAR1\x15", "Parquet"),
        (b"Obj\x01", "Avro"),
    ];
    check_not_web_page(file, start)?;
    let Some((_, kind)) = SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)) else { return Ok(()) };
    Err(Error::refused(format!("{file} is {kind}, which cannot be read as text"))
        .with_help("give it the extension of its format, or set `format`"))
}

/// A download that fails often leaves the server's error page under the file's name.
pub(crate) fn check_not_web_page(file: &InputFile, start: &[u8]) -> Result<()> {
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    let starts_with =
        |tag: &str| start.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag.as_bytes()));
    if !["<!doctype html", "<html>", "<html "].into_iter().any(starts_with) {
        return Ok(());
    }
    Err(Error::refused(format!("{file} is a web page, and holds no rows"))
        .with_help("fetch it again; the page may say what went wrong"))
}

/// Gives a file's text without its byte order mark. Bytes that its encoding does not allow come out as invalid UTF-8.
pub(crate) struct TextReader {
    input: SourceInput,
    content: Content,
    decoder: Option<Decoder>,
    to_skip: usize,
    reported: u64,
    /// Where its range starts in the file, and how much text it has given.
    start: u64,
    given: u64,
    is_done: bool,
    /// The fingerprint of the bytes before the range, if this reader answers for them too.
    pub(super) skipped_fingerprint: u128,
}

impl TextReader {
    /// Reads a range of the stored bytes, which starts the file unless it has a [`TextForm::plain_start`].
    pub(crate) fn open(file: &InputFile, form: &TextForm, range: Range<u64>) -> Result<Self> {
        let (start, to_skip) = (range.start, if range.start == 0 { form.bom_length } else { 0 });
        let content = Content::new(file, RawReader::fingerprinting(file, range), Bytes::new(), form.compression)?;
        Ok(Self { start, ..Self::on(file, content, form, to_skip) })
    }

    /// For a reader from [`TextReader::open`]: another that goes on from here to the file's end, whatever the range,
    /// and its first text.
    pub(crate) async fn rest_of_file(&self, file: &InputFile, form: &TextForm) -> Result<(Self, Vec<u8>)> {
        if let Some(text_start) = form.plain_start() {
            let offset = self.start.max(text_start) + self.given;
            return Ok((Self::open(file, form, offset..file.size())?, Vec::new()));
        }
        let mut reader = Self::open(file, form, 0..file.size())?;
        let (_, text) = skip(&mut reader, self.given, b'\n').await?;
        Ok((reader, text))
    }

    fn on(file: &InputFile, content: Content, form: &TextForm, to_skip: usize) -> Self {
        let (input, decoder) = (file.input().clone(), form.decoder());
        Self {
            input,
            content,
            decoder,
            to_skip,
            reported: 0,
            start: 0,
            given: 0,
            is_done: false,
            skipped_fingerprint: 0,
        }
    }

    /// Appends up to a few hundred kibibytes, which may end within a character.
    pub(crate) async fn read(&mut self, text: &mut Vec<u8>) -> Result<()> {
        let before = text.len();
        if !(self.is_done || self.is_verbatim() && self.content.append_next(text)) {
            let chunk = self.content.next().await?;
            self.is_done = chunk.is_none();
            self.append(&chunk.unwrap_or_default(), self.is_done, text);
        }
        self.given += (text.len() - before) as u64;
        Ok(())
    }

    /// Whether all the text has been given.
    pub(crate) fn is_done(&self) -> bool {
        self.is_done
    }

    /// Reports the progress since the last call.
    pub(crate) fn advance(&mut self, out: &Emitter<'_>) {
        let progress = self.content.raw.progress();
        out.advance(progress - std::mem::replace(&mut self.reported, progress));
    }

    /// Reports the rest of the progress and the range's part of the fingerprint, once all has been read.
    pub(crate) fn finish(mut self, out: &Emitter<'_>) {
        self.advance(out);
        out.add_fingerprint(
            self.input.location(),
            self.content.raw.fingerprint().wrapping_add(self.skipped_fingerprint),
        );
    }

    fn is_verbatim(&self) -> bool {
        self.decoder.is_none() && self.to_skip == 0
    }

    fn append(&mut self, bytes: &[u8], is_last: bool, text: &mut Vec<u8>) {
        let (skipped, bytes) = bytes.split_at(self.to_skip.min(bytes.len()));
        self.to_skip -= skipped.len();
        match &mut self.decoder {
            Some(decoder) => encoding::transcode(decoder, bytes, is_last, text),
            None => text.extend_from_slice(bytes),
        }
    }
}
