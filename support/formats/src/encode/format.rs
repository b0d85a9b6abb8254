//! The kinds of file, and how their names end.

use std::fmt;
use std::str::FromStr;

use fanfold::{Error, Result};

/// The kind of file to write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Apache Parquet.
    Parquet,
    /// Comma-separated UTF-8, with a header.
    Csv,
    /// A JSON object on each line.
    Jsonl,
}

/// How files are compressed. CSV and JSON Lines take only `None`, `Gzip` and `Zstd`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// The default for CSV and JSON Lines.
    None,
    /// The default for Parquet.
    Snappy,
    /// Adds `.gz` to a text file's name.
    Gzip,
    /// Adds `.zst` to a text file's name.
    Zstd,
    /// Parquet's `LZ4_RAW`.
    Lz4,
    /// Small and slow.
    Brotli,
}

impl Format {
    const ALL: [Self; 3] = [Self::Parquet, Self::Csv, Self::Jsonl];

    /// How a file's name ends, or `None` if the two do not go together.
    pub fn extension(self, compression: Compression) -> Option<String> {
        match (self, compression) {
            (Self::Parquet, _) | (_, Compression::None) => Some(format!(".{self}")),
            (_, Compression::Gzip) => Some(format!(".{self}.gz")),
            (_, Compression::Zstd) => Some(format!(".{self}.zst")),
            _ => None,
        }
    }

    /// What a file holds, going by its name. The compression is that of the whole file.
    pub fn of_file(key: &str) -> Option<(Self, Compression)> {
        let mut endings = key.rsplit('.');
        let (compression, ending) = match endings.next()? {
            "gz" => (Compression::Gzip, endings.next()?),
            "zst" => (Compression::Zstd, endings.next()?),
            ending => (Compression::None, ending),
        };
        Some((Self::ALL.into_iter().find(|format| format.name().eq_ignore_ascii_case(ending))?, compression))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Csv => "csv",
            Self::Jsonl => "jsonl",
        }
    }
}

impl Compression {
    const ALL: [Self; 6] = [Self::None, Self::Snappy, Self::Gzip, Self::Zstd, Self::Lz4, Self::Brotli];
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Snappy => "snappy",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Lz4 => "lz4",
            Self::Brotli => "brotli",
        })
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse(&Self::ALL, name, "format")
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if name.eq_ignore_ascii_case("uncompressed") { Ok(Self::None) } else { parse(&Self::ALL, name, "compression") }
    }
}

fn parse<T: Copy + ToString>(all: &[T], name: &str, setting: &str) -> Result<T> {
    all.iter().copied().find(|known| known.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
        let known: Vec<_> = all.iter().map(T::to_string).collect();
        Error::invalid(format!("a file output has no {setting} `{name}`"))
            .with_help(format!("use one of {}", known.join(", ")))
            .with_setting(setting)
    })
}
