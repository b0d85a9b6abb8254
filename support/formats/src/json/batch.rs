//! Gathers records, and parts them into good rows and rejected ones.

use std::mem::take;

use fanfold::arrow::array::{BooleanArray, Int64Array, RecordBatch};
use fanfold::arrow::compute::FilterBuilder;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::runtime::{Rejection, Rows};
use fanfold::{Error, Result};

use super::columns::{Members, RECORD_CELLS, RecordResult, Rules, Template};
use super::records::{Break, Record};
use super::tape::{Kind, SyntaxError, Tape, Value};
use super::{NESTING, explain};
use crate::limits::RECORD_BYTES;
use crate::values::show_bytes;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;
const BATCH_CELLS: usize = 1 << 20;
/// Learning a template costs more than it saves on one record, so it is done for one in so many that do not fit.
const MISSES_PER_TEMPLATE: usize = 64;

pub struct Batch<'a> {
    schema: &'a SchemaRef,
    location: &'a str,
    rules: Rules<'a>,
    tape: Tape,
    columns: Members,
    template: Template,
    /// How many records did not fit it.
    misses: usize,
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
        let (tape, template, misses, cells, lines, positions, written, ends, faults) = Default::default();
        let columns = Members::of_records(schema.fields(), &rules);
        Self {
            schema,
            location,
            rules,
            tape,
            columns,
            template,
            misses,
            cells,
            lines,
            positions,
            written,
            ends,
            faults,
        }
    }

    /// Gives columns, by name, the text that they take where a record lacks their key.
    pub fn with_defaults(mut self, defaults: Vec<(String, String)>) -> Self {
        self.columns.default_to(defaults);
        self
    }

    pub fn push(&mut self, record: &Record<'_>) -> Result<()> {
        let result = self.push_values(record)?;
        if result.cells > RECORD_CELLS {
            let place = format!("{}, line {}", self.location, record.line);
            return Err(Error::data(format!("{place}: the record passes the limit of {RECORD_CELLS} values"))
                .with_help("declare a `schema` in which its long arrays are text"));
        }
        self.note(record, result);
        Ok(())
    }

    fn push_values(&mut self, record: &Record<'_>) -> Result<RecordResult> {
        if let Some(result) = self.columns.push_by_template((record.bytes, &mut self.tape), &self.template, &self.rules)
        {
            return Ok(result);
        }
        let mut result = RecordResult::default();
        let object = open_record(&mut self.tape, self.location, record)?.map_err(|why| result.reject(|| why)).ok();
        self.columns.push(object, &self.rules, &mut result);
        if let Some(object) =
            object.filter(|_| self.misses.is_multiple_of(MISSES_PER_TEMPLATE) && result.fault.is_none())
        {
            self.template = self.columns.template_of(object).unwrap_or_default();
        }
        self.misses += 1;
        Ok(result)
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
        if record.bytes.len() > RECORD_BYTES {
            return self.push_rejected(record, over_limit(format!("{} MiB", RECORD_BYTES >> 20)));
        }
        let Ok(mut result) = self.push_values(record) else {
            return self.push_rejected(record, over_limit(format!("{NESTING} levels of nesting")));
        };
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
            "it has bytes that its encoding does not allow; send UTF-8 or, for a file, set `encoding`",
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_gives_the_same_after_one_that_is_written_alike() {
        const VALUES: [&str; 14] = [
            "1",
            "-12345678901234567",
            "1.50",
            "1e3",
            "01",
            "1.",
            "null",
            "true",
            "\"7\"",
            "\"é\\n\"",
            "\"",
            "[1, 2]",
            "{\"id\":3}",
            "",
        ];
        let schema =
            &fanfold::schema::parse("id bigint not null, a_rather_long_name text, amount decimal(8,2)").unwrap();
        let read = |records: &[&str]| {
            let mut batch = Batch::new(Rules::default(), schema, "a");
            let record =
                |(line, text): (i64, &&str)| batch.push(&Record { bytes: text.as_bytes(), line, position: line });
            (3 - records.len() as i64..).zip(records).try_for_each(record).unwrap();
            batch.finish().unwrap()
        };
        let mut random = fastrand::Rng::with_seed(1);
        for form in [
            r#"{"id":@,"a_rather_long_name":@,"amount":@}"#,
            r#" { "amount" : @, "other": @, "id": @ } "#,
            r#"{"ID":@}"#,
        ] {
            for _ in 0..500 {
                let mut text =
                    (0..3).fold(form.to_owned(), |text, _| text.replacen('@', VALUES[random.usize(..14)], 1));
                if let Some(at) = Some(random.usize(..4 * text.len())).filter(|at| text.is_char_boundary(*at)) {
                    text.insert(at, [' ', ',', '}', 'x', '"'][random.usize(..5)]);
                }
                let (alone, after) = (read(&[&text]), read(&[&form.replace('@', "2"), &text]));
                assert_eq!(after.0.slice(1, after.0.len()).batch(), alone.0.batch(), "{text}");
                assert_eq!(format!("{:?}", after.1), format!("{:?}", alone.1), "{text}");
            }
        }
    }
}
