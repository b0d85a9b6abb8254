//! Decompressing a file a little at a time, so that memory does not depend on how far it expands.

use std::io::{self, BufRead, Read};

use bytes::{Buf, Bytes};
use bzip2::bufread::MultiBzDecoder;
use fanfold::{Error, Result};
use flate2::bufread::MultiGzDecoder;
use liblzma::bufread::XzDecoder;
use liblzma::stream::{CONCATENATED, Stream};
use serde::{Deserialize, Serialize};

use super::{InputFile, RawReader};

const CHUNK: usize = 256 << 10;
/// The most memory for xz, which is also zstd's own limit.
const WINDOW_BYTES: u64 = 128 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    pub(super) fn of_extension(extension: &str) -> Option<Self> {
        match extension {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            "xz" => Some(Self::Xz),
            "bz2" | "bzip2" => Some(Self::Bzip2),
            _ => None,
        }
    }

    /// Goes by the content, and by the name where the content shows nothing, so that a cut file is not taken as plain.
    pub(super) fn detect(file: &InputFile, start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => Some(Self::Bzip2),
            _ => Self::of_extension(&file.name().rsplit_once('.')?.1.to_ascii_lowercase()),
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
        }
    }
}

/// Gives a file's bytes, decompressed if need be.
pub(super) struct Content {
    pub(super) raw: RawReader,
    location: String,
    decoder: Decoder,
}

enum Decoder {
    Plain(Feed),
    Gzip(Box<MultiGzDecoder<Feed>>),
    Zstd(zstd::Decoder<'static, Feed>),
    Xz(Box<XzDecoder<Feed>>),
    Bzip2(Box<MultiBzDecoder<Feed>>),
}

/// Lets a blocking decoder read from an asynchronous source: it answers `WouldBlock` when it needs refilling.
struct Feed {
    bytes: Bytes,
    is_last: bool,
}

impl Content {
    /// `first` is what was already taken from `raw`.
    pub(super) fn new(file: &InputFile, raw: RawReader, first: Bytes, kind: Option<Compression>) -> Result<Self> {
        let feed = Feed { bytes: first, is_last: false };
        let decoder = match kind {
            None => Decoder::Plain(feed),
            Some(Compression::Gzip) => Decoder::Gzip(Box::new(MultiGzDecoder::new(feed))),
            Some(Compression::Bzip2) => Decoder::Bzip2(Box::new(MultiBzDecoder::new(feed))),
            Some(Compression::Xz) => {
                let stream = Stream::new_stream_decoder(WINDOW_BYTES, CONCATENATED)
                    .map_err(|cause| Error::io("cannot start xz", cause.into()))?;
                Decoder::Xz(Box::new(XzDecoder::new_stream(feed, stream)))
            }
            Some(Compression::Zstd) => {
                Decoder::Zstd(zstd::Decoder::with_buffer(feed).map_err(|cause| Error::io("cannot start zstd", cause))?)
            }
        };
        Ok(Self { raw, location: file.location().to_owned(), decoder })
    }

    /// The next chunk, never an empty one.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            match self.decoder.next() {
                Ok(bytes) => return Ok(Some(bytes).filter(|bytes| !bytes.is_empty())),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    let more = self.raw.next().await?;
                    *self.decoder.feed() = Feed { is_last: more.is_none(), bytes: more.unwrap_or_default() };
                }
                Err(cause) => return Err(self.cannot_decompress(cause)),
            }
        }
    }

    /// Appends the next chunk and says so, if that can be done without a copy.
    pub(super) fn append_next(&mut self, bytes: &mut Vec<u8>) -> bool {
        matches!(&self.decoder, Decoder::Plain(feed) if feed.bytes.is_empty()) && self.raw.append_next(bytes)
    }

    fn cannot_decompress(&self, cause: io::Error) -> Error {
        if cause.to_string().contains("too much memory") {
            return Error::data(format!("{} passes the limit of 128 MiB for a zstd window", self.location))
                .with_help("compress it without `--long`");
        }
        if cause.to_string().contains("memory limit") {
            return Error::data(format!("{} passes the limit of 128 MiB for an xz dictionary", self.location))
                .with_help("compress it with a smaller one");
        }
        Error::data(format!("{} is cut short, damaged or not compressed as its name says", self.location))
            .because(cause)
            .with_help("fetch or compress it again")
    }
}

impl Decoder {
    fn next(&mut self) -> io::Result<Bytes> {
        let decoder: &mut dyn Read = match self {
            Self::Plain(feed) => {
                let available = feed.fill_buf()?.len();
                return Ok(feed.bytes.split_to(available.min(CHUNK)));
            }
            Self::Gzip(decoder) => decoder,
            Self::Zstd(decoder) => decoder,
            Self::Xz(decoder) => decoder,
            Self::Bzip2(decoder) => decoder,
        };
        let mut chunk = vec![0; CHUNK];
        let length = decoder.read(&mut chunk)?;
        chunk.truncate(length);
        Ok(chunk.into())
    }

    fn feed(&mut self) -> &mut Feed {
        match self {
            Self::Plain(feed) => feed,
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Zstd(decoder) => decoder.get_mut(),
            Self::Xz(decoder) => decoder.get_mut(),
            Self::Bzip2(decoder) => decoder.get_mut(),
        }
    }
}

impl Read for Feed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(into)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for Feed {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.bytes.is_empty() && !self.is_last { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(&self.bytes) }
    }

    fn consume(&mut self, amount: usize) {
        self.bytes.advance(amount);
    }
}
