//! Columns that say where and when a source's rows were read.

use std::str::FromStr;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{ArrayRef, AsArray, StringArray, TimestampMicrosecondArray, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int32Type, TimeUnit};

use super::Source;
use crate::rows::Rows;
use crate::{Error, Result};

/// What a [metadata column](crate::Vertex::metadata) holds. It parses from its name in lower case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metadata {
    /// The row's file, as [`Source::file_name`] gives it.
    File,
    /// The line on which the row starts, as in a rejected row.
    Line,
    /// The id of the run that read it.
    Run,
    /// When that run began.
    Time,
}

impl Metadata {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Line => "line",
            Self::Run => "run",
            Self::Time => "time",
        }
    }

    pub(crate) fn data_type(self) -> DataType {
        match self {
            Self::File | Self::Run => DataType::Utf8,
            Self::Line => DataType::Int64,
            Self::Time => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }

    /// Whether reading the same row again gives another value.
    pub(crate) fn is_volatile(self) -> bool {
        matches!(self, Self::Run | Self::Time)
    }

    pub(crate) fn column(self, rows: &Rows, source: &dyn Source, run: &str, now: SystemTime) -> Result<ArrayRef> {
        Ok(match (self, rows.inputs().zip(rows.lines())) {
            (Self::File, Some((inputs, _))) => {
                let inputs = inputs.as_dictionary::<Int32Type>();
                let locations = inputs.values().as_string::<i32>().iter();
                let names: StringArray = locations.map(|location| Some(source.file_name(location?))).collect();
                take(&names, inputs.keys(), None)?
            }
            (Self::Line, Some((_, lines))) => lines.clone(),
            (Self::File | Self::Line, None) => new_null_array(&self.data_type(), rows.len()),
            (Self::Run, _) => Arc::new(StringArray::new_repeated(run, rows.len())),
            (Self::Time, _) => {
                let micros = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
                Arc::new(TimestampMicrosecondArray::from_value(micros, rows.len()).with_timezone("UTC"))
            }
        })
    }
}

impl FromStr for Metadata {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        [Self::File, Self::Line, Self::Run, Self::Time].into_iter().find(|known| known.name() == name).ok_or_else(
            || {
                Error::invalid(format!("`{name}` is no kind of metadata"))
                    .with_help("write \"file\", \"line\", \"run\" or \"time\", as in { source_file = \"file\" }")
                    .with_setting("metadata")
            },
        )
    }
}
