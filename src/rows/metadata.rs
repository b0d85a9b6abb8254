//! Columns that say where and when a source's rows were read.

use std::str::FromStr;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{ArrayRef, AsArray, StringArray, TimestampMicrosecondArray, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int32Type, TimeUnit};

use super::Rows;
use crate::{Error, Result};

/// What a [metadata column](crate::Vertex::metadata) holds. It parses from its name in lower case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metadata {
    /// The row's file, as [`Source::file_name`](crate::source::Source::file_name) gives it.
    File,
    /// The line on which the row starts, as in a rejected row.
    Line,
    /// The id of the run that read it.
    Run,
    /// When that run began.
    Time,
    /// A message's key, as text.
    Key,
    /// The partition that holds the message.
    Partition,
    /// Its offset there.
    Offset,
    /// The time that it carries.
    Timestamp,
    /// Whether it has a key and no value.
    Tombstone,
}

impl Metadata {
    const OF_ANY_ROW: [Self; 4] = [Self::File, Self::Line, Self::Run, Self::Time];
    const OF_MESSAGE: [Self; 5] = [Self::Key, Self::Partition, Self::Offset, Self::Timestamp, Self::Tombstone];

    /// Whether only a source that [has messages](crate::source::Source::has_messages) knows it.
    pub fn is_of_message(self) -> bool {
        Self::OF_MESSAGE.contains(&self)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Line => "line",
            Self::Run => "run",
            Self::Time => "time",
            Self::Key => "key",
            Self::Partition => "partition",
            Self::Offset => "offset",
            Self::Timestamp => "timestamp",
            Self::Tombstone => "tombstone",
        }
    }

    /// The type of its column.
    pub fn data_type(self) -> DataType {
        match self {
            Self::File | Self::Run | Self::Key => DataType::Utf8,
            Self::Line | Self::Offset => DataType::Int64,
            Self::Time | Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Partition => DataType::Int32,
            Self::Tombstone => DataType::Boolean,
        }
    }

    /// Whether reading the same row again gives another value.
    pub(crate) fn is_volatile(self) -> bool {
        matches!(self, Self::Run | Self::Time)
    }

    pub(crate) fn column(
        self,
        rows: &Rows,
        file_name: impl Fn(&str) -> String,
        run: &str,
        now: SystemTime,
    ) -> Result<ArrayRef> {
        Ok(match (self, rows.inputs().zip(rows.lines())) {
            (Self::File, Some((inputs, _))) => {
                let inputs = inputs.as_dictionary::<Int32Type>();
                let locations = inputs.values().as_string::<i32>().iter();
                let names: StringArray = locations.map(|location| Some(file_name(location?))).collect();
                take(&names, inputs.keys(), None)?
            }
            (Self::Line, Some((_, lines))) => lines.clone(),
            (Self::Run, _) => Arc::new(StringArray::new_repeated(run, rows.len())),
            (Self::Time, _) => {
                let micros = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
                Arc::new(TimestampMicrosecondArray::from_value(micros, rows.len()).with_timezone("UTC"))
            }
            _ => new_null_array(&self.data_type(), rows.len()),
        })
    }
}

impl FromStr for Metadata {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::OF_ANY_ROW.into_iter().chain(Self::OF_MESSAGE).find(|known| known.name() == name).ok_or_else(|| {
            Error::invalid(format!("`{name}` is no kind of metadata"))
                .with_help(
                    "write \"file\", \"line\", \"run\" or \"time\", as in { source_file = \"file\" }; a topic also has \
                         \"key\", \"partition\", \"offset\", \"timestamp\" and \"tombstone\"",
                )
                .with_setting("metadata")
        })
    }
}
