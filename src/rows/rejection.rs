//! Bad rows, in the one shape that every `rejected` port has.

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::Rows;
use super::json::json_lines;
use super::text::texts;
use crate::Result;
use crate::names::printable;

/// The reasons of rejected rows that stand for a whole file.
pub(crate) const BAD_FILE: &str = "bad_file";
pub(crate) const WHOLE_FILE_REASONS: [&str; 2] = [BAD_FILE, "duplicate_file"];
/// How much of a record an error message shows.
const SHOWN_CHARS: usize = 300;

/// The columns of every `rejected` port.
pub(crate) fn rejected_schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let text = |name, nullable| Field::new(name, DataType::Utf8, nullable);
        Arc::new(Schema::new(vec![
            text("run", false),
            text("vertex", false),
            text("source", true),
            Field::new("line", DataType::Int64, true),
            text("column", true),
            text("reason", false),
            text("message", false),
            text("record", false),
        ]))
    });
    SCHEMA.clone()
}

/// One bad row, and why it is bad.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Rejection(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    source: Option<String>,
    line: Option<i64>,
    column: Option<String>,
    reason: String,
    message: String,
    record: String,
}

impl Rejection {
    /// `reason` is a rule's name or a stable code, by which rejected rows are counted. `message` is for people.
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        let (reason, message) = (reason.into(), message.into());
        Self(Box::new(Details { source: None, line: None, column: None, reason, message, record: String::new() }))
    }

    /// For a source: stands for a whole file that cannot be read. It is no part of a share of rejected rows, and the file
    /// is read again once it or the source's settings have changed.
    pub fn bad_file(location: &str, message: impl Into<String>) -> Self {
        Self::new(BAD_FILE, message).at(location, 1)
    }

    /// Names the column at fault.
    pub fn column(mut self, column: impl Into<String>) -> Self {
        self.0.column = Some(column.into());
        self
    }

    /// Gives the input, and the line on which the record starts.
    pub fn at(mut self, source: impl Into<String>, line: i64) -> Self {
        (self.0.source, self.0.line) = (Some(source.into()), Some(line));
        self
    }

    /// Gives the record's original text.
    pub fn record(mut self, record: impl Into<String>) -> Self {
        self.0.record = record.into();
        self
    }

    /// What the journal may store: the later lines of a message may quote the row.
    pub(crate) fn headline(&self) -> Self {
        let Details { column, reason, message, .. } = &*self.0;
        column.iter().fold(Self::new(reason, message.lines().next().unwrap_or_default()), Self::column)
    }

    /// With more words at the end of its message, which is then one line.
    pub(crate) fn adding(mut self, words: &str) -> Self {
        self.0.message = self.0.message.replace('\n', "; ") + words;
        self
    }

    /// With the place and the record of another.
    pub(crate) fn in_place_of(mut self, other: &Self) -> Self {
        (self.0.source, self.0.line, self.0.record) = (other.0.source.clone(), other.0.line, other.0.record.clone());
        self
    }

    pub(crate) fn lacks_source(&self) -> bool {
        self.0.source.is_none()
    }

    pub(crate) fn default_to(&mut self, source: &str) {
        self.0.source.get_or_insert_with(|| source.to_owned());
    }

    /// The rule's name or the code.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    pub(crate) fn line(&self) -> Option<i64> {
        self.0.line
    }

    /// The record's text.
    pub fn text(&self) -> &str {
        &self.0.record
    }

    pub(crate) fn source(&self) -> Option<&str> {
        self.0.source.as_deref()
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { source, line, column, reason, message, record } = &*self.0;
        if let (Some(source), Some(line)) = (source, line) {
            write!(f, "{}, line {line}: ", printable(source))?;
        }
        if let Some(column) = column {
            write!(f, "column `{}`: ", printable(column))?;
        }
        let shown: String = record.chars().take(SHOWN_CHARS).collect();
        let more = if shown.len() < record.len() { "…" } else { "" };
        write!(f, "{} ({})\n    {}{more}", printable(message), printable(reason), printable(&shown))
    }
}

/// Gives each rejection the origin of the row at the same index, and that row as JSON.
pub(crate) fn describe_rows(rows: &Rows, rejections: impl IntoIterator<Item = Rejection>) -> Result<Vec<Rejection>> {
    let json = json_lines(rows.batch())?;
    let json = String::from_utf8_lossy(&json);
    let mut records = json.lines();
    let describe = |(index, rejection): (usize, Rejection)| {
        let rejection = rejection.record(records.next().unwrap_or("{}"));
        match rows.origin(index) {
            Some(origin) => rejection.at(origin.source, origin.line),
            None => rejection,
        }
    };
    Ok(rejections.into_iter().enumerate().map(describe).collect())
}

/// As in `orders.csv, line 83: {"id":7}`.
pub(crate) fn show_row(rows: &Rows, row: usize) -> Option<String> {
    let json = json_lines(&(row < rows.len()).then(|| rows.batch().slice(row, 1))?).ok()?;
    let record: String = String::from_utf8_lossy(&json).trim_end().chars().take(SHOWN_CHARS).collect();
    let place = rows.origin(row).map(|origin| format!("{}, line {}: ", origin.source, origin.line));
    Some(printable(&(place.unwrap_or_default() + &record)))
}

/// `rejecters` gives each row's run and vertex.
pub(crate) fn rejected_batch<'a>(
    rejecters: impl Iterator<Item = (&'a str, &'a str)>,
    rejections: &[Rejection],
) -> Result<RecordBatch> {
    let (runs, vertices): (Vec<_>, Vec<_>) = rejecters.take(rejections.len()).unzip();
    let text = |field: fn(&Rejection) -> Option<&str>| -> ArrayRef {
        Arc::new(rejections.iter().map(field).collect::<StringArray>())
    };
    let columns: Vec<ArrayRef> = vec![
        Arc::new(StringArray::from(runs)),
        Arc::new(StringArray::from(vertices)),
        text(|rejection| rejection.0.source.as_deref()),
        Arc::new(rejections.iter().map(|rejection| rejection.0.line).collect::<Int64Array>()),
        text(|rejection| rejection.0.column.as_deref()),
        text(|rejection| Some(&rejection.0.reason)),
        text(|rejection| Some(&rejection.0.message)),
        text(|rejection| Some(&rejection.0.record)),
    ];
    Ok(RecordBatch::try_new(rejected_schema(), columns)?)
}

/// One row of a quarantine.
#[derive(Debug, Clone)]
pub(crate) struct Quarantined {
    pub(crate) run: String,
    pub(crate) vertex: String,
    pub(crate) why: Rejection,
}

impl Quarantined {
    /// Takes the columns by name, in any type that has their text. One that is missing is null.
    pub(crate) fn all(batch: &RecordBatch) -> Result<Vec<Self>> {
        let column =
            |name| batch.column_by_name(name).map_or_else(|| Ok(StringArray::new_null(batch.num_rows())), texts);
        let (runs, vertices, sources, lines) = (column("run")?, column("vertex")?, column("source")?, column("line")?);
        let (columns, reasons, messages, records) =
            (column("column")?, column("reason")?, column("message")?, column("record")?);
        let row = |row| {
            let cell = |texts: &StringArray| texts.is_valid(row).then(|| texts.value(row).to_owned());
            let text = |texts| cell(texts).unwrap_or_default();
            let details = Details {
                source: cell(&sources),
                line: cell(&lines).and_then(|line| line.parse().ok()),
                column: cell(&columns),
                reason: text(&reasons),
                message: text(&messages),
                record: text(&records),
            };
            Self { run: text(&runs), vertex: text(&vertices), why: Rejection(Box::new(details)) }
        };
        Ok((0..batch.num_rows()).map(row).collect())
    }

    pub(crate) fn batch(rows: &[Self]) -> Result<RecordBatch> {
        rejected_batch(
            rows.iter().map(|row| (row.run.as_str(), row.vertex.as_str())),
            &Vec::from_iter(rows.iter().map(|row| row.why.clone())),
        )
    }
}
