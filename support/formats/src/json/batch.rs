//! Gathers records, and parts them into good rows and rejected ones.

use std::mem::take;

use fanfold::arrow::array::{BooleanArray, Int64Array, RecordBatch};
use fanfold::arrow::compute::FilterBuilder;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::runtime::{Rejection, Rows};
use fanfold::{Error, Result};

use super::columns::{Members, RECORD_CELLS, RecordResult, Rules};
use super::records::{Break, Record};
use super::tape::{Kind, SyntaxError, Tape, Value};
use super::{NESTING, explain};
use crate::limits::RECORD_BYTES;
use crate::values::show_bytes;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;
const BATCH_CELLS: usize = 1 << 20;

pub struct Batch<'a> {
    schema: &'a SchemaRef,
    location: &'a str,
    rules: Rules<'a>,
    tape: Tape,
    columns: Members,
    cells: usize,
    lines: Vec<i64>,
    positions: Vec<i64>,
    /// The records as they were written, end to end, and where each ends.
    written: Vec<u8>,
    ends: Vec<usize>,
    /// For each record, the first thing wrong with it. A bad record holds its place in the columns until the end.
    faults: Vec<Option<Box<Rejection>>>,
}

impl<'a> Batch<'a> {
    pub fn new(rules: Rules<'a>, schema: &'a SchemaRef, location: &'a str) -> Self {
        let (tape, cells, lines, positions, written, ends, faults) = Default::default();
        let columns = Members::of_records(schema.fields(), &rules);
        Self { schema, location, rules, tape, columns, cells, lines, positions, written, ends, faults }
    }

    /// Gives columns, by name, the text that they take where a record lacks their key.
    pub fn with_defaults(mut self, defaults: Vec<(String, String)>) -> Self {
        self.columns.default_to(defaults);
        self
    }

    pub fn push(&mut self, record: &Record<'_>) -> Result<()> {
        let mut result = RecordResult::default();
        let object = open_record(&mut self.tape, self.location, record)?.map_err(|why| result.reject(|| why)).ok();
        self.columns.push(object, &self.rules, &mut result);
        if result.cells > RECORD_CELLS {
            let place = format!("{}, line {}", self.location, record.line);
            return Err(Error::data(format!("{place}: the record passes the limit of {RECORD_CELLS} values"))
                .with_help("declare a `schema` in which its long arrays are text"));
        }
        self.note(record, result);
        Ok(())
    }

    /// Adds a record that is known to be bad, so that rejections keep their order.
    pub fn push_rejected(&mut self, record: &Record<'_>, why: Rejection) {
        let mut result = RecordResult { cells: 0, fault: Some(Box::new(why)) };
        self.columns.push(None, &self.rules, &mut result);
        self.note(record, result);
    }

    /// Rejects a record that passes a limit too, for input that nobody can fix.
    pub(super) fn push_or_reject(&mut self, record: &Record<'_>) {
        let over_limit = |what: String| Rejection::new("over_limit", format!("the record passes the limit of {what}"));
        let opened = if record.bytes.len() > RECORD_BYTES {
            Err(over_limit(format!("{} MiB", RECORD_BYTES >> 20)))
        } else {
            let opened = open_record(&mut self.tape, self.location, record);
            opened.unwrap_or_else(|_| Err(over_limit(format!("{NESTING} levels of nesting"))))
        };
        let mut result = RecordResult::default();
        let object = opened.map_err(|why| result.reject(|| why)).ok();
        self.columns.push(object, &self.rules, &mut result);
        if result.cells > RECORD_CELLS {
            result.reject(|| over_limit(format!("{RECORD_CELLS} values")));
        }
        self.note(record, result);
    }

    fn note(&mut self, record: &Record<'_>, result: RecordResult) {
        self.cells += result.cells;
        self.faults.push(result.fault);
        self.lines.push(record.line);
        self.positions.push(record.position);
        self.written.extend_from_slice(record.bytes);
        self.ends.push(self.written.len());
    }

    /// The keys that records have had, and that no column takes.
    pub fn unread(&self) -> &[String] {
        &self.columns.unread
    }

    pub fn is_full(&self) -> bool {
        self.lines.len() >= BATCH_ROWS || self.written.len() >= BATCH_BYTES || self.cells >= BATCH_CELLS
    }

    /// Empties the batch. It fails if the schema has a type that JSON is not read as.
    pub fn finish(&mut self) -> Result<(Rows, Vec<Rejection>)> {
        let mut faults = take(&mut self.faults);
        let mut arrays = self.columns.finish(&self.rules, &Some, &mut faults)?;
        let (mut lines, mut positions) = (take(&mut self.lines), take(&mut self.positions));
        let is_good: BooleanArray = faults.iter().map(Option::is_none).collect::<Vec<_>>().into();
        let describe = |(row, fault): (usize, Option<Box<Rejection>>)| {
            let start = row.checked_sub(1).map_or(0, |before| self.ends[before]);
            Some(fault?.at(self.location, lines[row]).record(show_bytes(&self.written[start..self.ends[row]])))
        };
        let rejections: Vec<_> = faults.into_iter().enumerate().filter_map(describe).collect();
        if !rejections.is_empty() {
            let filter = FilterBuilder::new(&is_good).optimize().build();
            arrays = arrays.iter().map(|array| filter.filter(array)).collect::<Result<_, _>>()?;
            for numbers in [&mut lines, &mut positions] {
                *numbers = is_good.values().set_indices().map(|row| numbers[row]).collect();
            }
        }
        self.cells = 0;
        self.written.clear();
        self.ends.clear();
        let batch = RecordBatch::try_new(self.schema.clone(), arrays)?;
        Ok((Rows::from_positions(batch, self.location, Int64Array::from(lines), positions.into())?, rejections))
    }
}

/// A record's object, or why the record is rejected. Passing a limit is an error.
pub(super) fn open_record<'t>(
    tape: &'t mut Tape,
    location: &str,
    record: &Record<'t>,
) -> Result<Result<Value<'t>, Rejection>> {
    let Ok(text) = simdutf8::basic::from_utf8(record.bytes) else {
        return Ok(Err(Rejection::new(
            "invalid_encoding",
            "it has bytes that its encoding does not allow; set `encoding`",
        )));
    };
    Ok(match tape.parse(text) {
        Ok(object) if object.kind() == Kind::Object => Ok(object),
        Ok(other) => {
            Err(Rejection::new("not_an_object", format!("the record is {}, not an object", other.kind().noun())))
        }
        Err(SyntaxError::Expected(what, at)) => {
            Err(Rejection::new("invalid_json", format!("expected {what} at byte {} of the record", at + 1)))
        }
        Err(SyntaxError::TooDeep) => return Err(explain(location, (Break::TooDeep, record.line))),
    })
}
