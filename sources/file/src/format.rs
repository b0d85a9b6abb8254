//! The formats, and what a reader of one implements.

use std::fmt;
use std::str::FromStr;

use async_trait::async_trait;
use fanfold::arrow::datatypes::{Fields, SchemaRef};
use fanfold::source::Prefix;
use fanfold::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::emitter::Emitter;
use crate::input::{InputFile, cannot_resume};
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
    /// Apache Avro, in its container file.
    Avro,
    /// XML, with an element for each row.
    Xml,
    /// A workbook: `.xlsx`, `.xls` or `.ods`.
    Xlsx,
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

    /// A file's columns with the types that it shows, of which only the undeclared ones matter. It may compute and block.
    async fn survey(settings: &Settings, file: &InputFile) -> Result<Fields>;

    /// What a check says of a file.
    fn describe(layout: &Self::Layout) -> String;

    /// What a file's first `length` bytes hold, of which there is at least one. It may compute and block.
    async fn prefix(settings: &Settings, schema: &SchemaRef, file: &InputFile, length: u64) -> Result<Prefix>;

    /// Cuts what follows the input's start into parts near these ascending offsets, or wherever it can, and gives each
    /// part's size. With no start and no offsets it gives the whole file, without I/O.
    async fn cut(file: &InputFile, layout: &Self::Layout, offsets: &[u64]) -> Result<Vec<(Self::Part, u64)>>;

    /// Emits a part's rows and advances by its size. All parts of a file report a fingerprint, or none does. Gives
    /// the names of the columns that it has not read.
    async fn read(
        settings: &Settings,
        schema: &SchemaRef,
        file: &InputFile,
        layout: &Self::Layout,
        part: &Self::Part,
        out: &Emitter<'_>,
    ) -> Result<Vec<String>>;
}

/// The one part of a file that can only be read from its start.
pub(crate) fn whole(file: &InputFile) -> Result<Vec<((), u64)>> {
    if file.input().start() > 0 { Err(cannot_resume(file)) } else { Ok(vec![((), file.size())]) }
}

/// Evaluates an expression in which `$reader` is the type that reads a format.
macro_rules! with_reader {
    ($settings:expr, $format:expr, $reader:ident => $work:expr) => {{
        use $crate::records::{JsonPath, RecordReader, Workbook, Xml};
        match $format {
            Format::Csv => {
                type $reader = $crate::csv::CsvReader;
                $work
            }
            Format::Jsonl | Format::Json if $settings.record.is_some() => {
                type $reader = RecordReader<JsonPath>;
                $work
            }
            Format::Jsonl | Format::Json => {
                type $reader = $crate::json::JsonReader;
                $work
            }
            Format::Parquet => {
                type $reader = $crate::parquet::ParquetReader;
                $work
            }
            Format::Avro => {
                type $reader = $crate::avro::AvroReader;
                $work
            }
            Format::Xml => {
                type $reader = RecordReader<Xml>;
                $work
            }
            Format::Xlsx => {
                type $reader = RecordReader<Workbook>;
                $work
            }
        }
    }};
}
pub(crate) use with_reader;

impl Format {
    const ALL: [Self; 7] = [Self::Csv, Self::Jsonl, Self::Json, Self::Parquet, Self::Avro, Self::Xml, Self::Xlsx];

    pub(crate) fn of_file(file: &InputFile) -> Result<Self> {
        match file.extension().as_str() {
            "csv" | "tsv" | "tab" | "psv" | "txt" => Ok(Self::Csv),
            "jsonl" | "ndjson" => Ok(Self::Jsonl),
            "json" => Ok(Self::Json),
            "parquet" | "parq" | "pq" => Ok(Self::Parquet),
            "avro" => Ok(Self::Avro),
            "xml" => Ok(Self::Xml),
            "xlsx" | "xlsm" | "xls" | "ods" => Ok(Self::Xlsx),
            _ => Err(Error::refused(format!("the name of {file} does not show its format"))
                .with_help(
                    "set `format` to csv, jsonl, json, parquet, avro, xml or xlsx, or leave the file out with a glob",
                )
                .with_setting("path")),
        }
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|format| format.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::invalid(format!("`{name}` is not a format that a source reads"))
                .with_help("the formats are csv, jsonl, json, parquet, avro, xml and xlsx")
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
            Self::Avro => "avro",
            Self::Xml => "xml",
            Self::Xlsx => "xlsx",
        })
    }
}
