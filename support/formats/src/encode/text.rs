//! What CSV and JSON Lines share: lines of text, perhaps compressed.

use std::io::{self, Write};

use bytes::Bytes;
use fanfold::arrow::array::RecordBatch;
use fanfold::{Error, Result};
use flate2::write::GzEncoder;

use super::{Chunks, Encoder};
use crate::encode::Compression;

pub(super) struct TextEncoder<F> {
    /// Gives the number of marked cells too.
    lines_of: F,
    out: Compressor,
    marked_cells: u64,
}

enum Compressor {
    None(Chunks),
    Gzip(GzEncoder<Chunks>),
    Zstd(zstd::Encoder<'static, Chunks>),
}

impl<F> TextEncoder<F> {
    pub(super) fn new(compression: Compression, header: &[u8], lines_of: F) -> Result<Self> {
        let mut out = match compression {
            Compression::Gzip => Compressor::Gzip(GzEncoder::new(Chunks::default(), flate2::Compression::default())),
            Compression::Zstd => Compressor::Zstd(zstd::Encoder::new(Chunks::default(), 0).map_err(failed)?),
            _ => Compressor::None(Chunks::default()),
        };
        out.write(header)?;
        Ok(Self { lines_of, out, marked_cells: 0 })
    }
}

impl Compressor {
    fn write(&mut self, text: &[u8]) -> Result<()> {
        let written = match self {
            Self::None(out) => out.write_all(text),
            Self::Gzip(out) => out.write_all(text),
            Self::Zstd(out) => out.write_all(text),
        };
        written.map_err(failed)
    }
}

impl<F: Fn(&RecordBatch) -> Result<(Vec<u8>, u64)> + Send> Encoder for TextEncoder<F> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (lines, marked_cells) = (self.lines_of)(batch)?;
        self.marked_cells += marked_cells;
        self.out.write(&lines)
    }

    fn marked_cells(&self) -> u64 {
        self.marked_cells
    }

    fn size(&self) -> u64 {
        match &self.out {
            Compressor::None(out) => out.written,
            Compressor::Gzip(out) => out.get_ref().written,
            Compressor::Zstd(out) => out.get_ref().written,
        }
    }

    fn take(&mut self) -> Vec<Bytes> {
        match &mut self.out {
            Compressor::None(out) => out.take_full(),
            Compressor::Gzip(out) => out.get_mut().take_full(),
            Compressor::Zstd(out) => out.get_mut().take_full(),
        }
    }

    fn finish(self: Box<Self>) -> Result<Vec<Bytes>> {
        let chunks = match self.out {
            Compressor::None(out) => Ok(out),
            Compressor::Gzip(out) => out.finish(),
            Compressor::Zstd(out) => out.finish(),
        };
        Ok(chunks.map_err(failed)?.take_all())
    }
}

fn failed(cause: io::Error) -> Error {
    Error::io("cannot compress a file", cause)
}
