//! The formats, and what a reader of one implements.

use std::fmt;
use std::str::FromStr;

use async_trait::async_trait;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::runtime::Collector;
use fanfold::source::Prefix;
use fanfold::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::input::InputFile;
use crate::settings::Settings;

/// The format of a source's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// Delimited text.
    Csv,
    /// JSON Lines: an object on each line.
    Jsonl,
    /// A JSON array of objects.
    Json,
    /// Apache Parquet.
    Parquet,
}

/// What a reader learns from all of a source's files.
pub(crate) struct Found<Layout> {
    /// The declared schema, or else the inferred one.
    pub(crate) schema: SchemaRef,
    /// One for each file, in order.
    pub(crate) layouts: Vec<Layout>,
}

/// Reads one format.
#[async_trait]
pub(crate) trait Reader {
    /// What was detected about one file.
    type Layout: Serialize + DeserializeOwned + Send + Sync;
    /// A stretch of one file.
    type Part: Serialize + DeserializeOwned + Send + Sync;

    /// Looks at the files, of which there is at least one. It may compute and block.
    async fn discover(settings: &Settings, files: &[InputFile]) -> Result<Found<Self::Layout>>;

    /// What a check says of a file.
    fn describe(layout: &Self::Layout) -> String;

    /// What a file's first `length` bytes hold, of which there is at least one. It may compute and block.
    async fn prefix(settings: &Settings, schema: &SchemaRef, file: &InputFile, length: u64) -> Result<Prefix>;

    /// Cuts what follows the input's start into parts near these ascending offsets, or wherever it can, and gives each
    /// part's size. With no start and no offsets it gives the whole file, without I/O.
    async fn cut(file: &InputFile, layout: &Self::Layout, offsets: &[u64]) -> Result<Vec<(Self::Part, u64)>>;

    /// Emits a part's rows and advances by its size. All parts of a file report a fingerprint, or none does.
    async fn read(
        settings: &Settings,
        schema: &SchemaRef,
        file: &InputFile,
        layout: &Self::Layout,
        part: &Self::Part,
        out: &Collector,
    ) -> Result<()>;
}

impl Format {
    const ALL: [Self; 4] = [Self::Csv, Self::Jsonl, Self::Json, Self::Parquet];

    /// The one format that the files' extensions give.
    pub(crate) fn of_files(files: &[InputFile]) -> Result<Self> {
        let mut first: Option<(Self, &InputFile)> = None;
        for file in files {
            let format = Self::of_file(file)?;
            let (expected, other) = *first.get_or_insert((format, file));
            if format != expected {
                return Err(Error::refused(format!("{other} is {expected}, but {file} is {format}"))
                    .with_help(format!("a source reads one format: use a glob such as `*.{expected}`"))
                    .with_setting("path"));
            }
        }
        Ok(first.map_or(Self::Csv, |(format, _)| format))
    }

    pub(crate) fn of_file(file: &InputFile) -> Result<Self> {
        match file.extension().as_str() {
            "csv" | "tsv" | "tab" | "psv" | "txt" => Ok(Self::Csv),
            "jsonl" | "ndjson" => Ok(Self::Jsonl),
            "json" => Ok(Self::Json),
            "parquet" | "parq" | "pq" => Ok(Self::Parquet),
            "xlsx" | "xls" | "ods" => Err(Error::refused(format!("{file} is a spreadsheet, which cannot be read"))
                .with_help("save the sheet as CSV")
                .with_setting("path")),
            _ => Err(Error::refused(format!("the name of {file} does not show its format"))
                .with_help("set `format` to csv, jsonl, json or parquet, or leave the file out with a glob")
                .with_setting("path")),
        }
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|format| format.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::invalid(format!("`{name}` is not a format that a source reads"))
                .with_help("the formats are csv, jsonl, json and parquet")
                .with_setting("format")
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Csv => "csv",
            Self::Jsonl => "jsonl",
            Self::Json => "json",
            Self::Parquet => "parquet",
        })
    }
}
