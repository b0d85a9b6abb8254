//! Turns Arrow rows into a database's own form, refusing any value that its column would change.
//!
//! Each value is read ([`reader`]), converted to its column's type ([`fit`]), and written ([`postgres`], [`mysql`] or
//! [`sqlite`]). Types are looked at once per batch, and nothing is allocated per value.

mod fit;
mod json;
mod mysql;
mod number;
mod postgres;
mod reader;
pub(crate) mod sqlite;
mod unchanged;
mod value;

use fanfold::arrow::array::RecordBatch;
use fanfold::{Error, Result};
use fanfold_database::Dialect;

use self::fit::{Mismatch, Scratch, fit};
use self::reader::Reader;
use self::unchanged::Unchanged;
use self::value::Value;
use crate::target::{Column, Target};
use crate::types::ColumnType;

/// How much of a refused value an error shows.
const SHOWN_CHARS: usize = 200;

/// A column's name, and why it does not take a value.
pub(crate) type Refusal = (String, Error);

/// Encodes the rows of one batch.
pub(crate) struct Encoder<'a> {
    target: &'a Target,
    columns: Vec<(&'a Column, Reader)>,
    /// For each column, if the database is PostgreSQL.
    unchanged: Vec<Option<Unchanged>>,
    scratch: Scratch,
    /// Takes the values that are only tried.
    discarded: Vec<u8>,
}

impl<'a> Encoder<'a> {
    pub(crate) fn new(target: &'a Target, columns: &'a [Column], batch: &RecordBatch) -> Result<Self> {
        let read = |(column, array): (&'a Column, _)| match Reader::new(array, &column.holds) {
            Ok(reader) => Ok((column, reader)),
            Err(cause) => Err(Error::data(format!("cannot convert the rows' column `{}`", column.name)).because(cause)),
        };
        let pairs = columns.iter().zip(batch.columns()).filter(|_| target.dialect == Dialect::Postgres);
        let unchanged = pairs.map(|(column, array)| Unchanged::of(array, column)).collect();
        let columns = columns.iter().zip(batch.columns()).map(read).collect::<Result<_>>()?;
        Ok(Self { target, columns, unchanged, scratch: Scratch::default(), discarded: Vec::new() })
    }

    /// Appends one row.
    pub(crate) fn encode(&mut self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        match self.target.dialect {
            Dialect::Postgres => {
                out.extend_from_slice(&(self.columns.len() as u16).to_be_bytes());
                for (column, unchanged) in self.columns.iter().zip(&self.unchanged) {
                    match unchanged {
                        Some(unchanged) => unchanged.put(row, out),
                        None => put_value(self.target, column, row, |value, column| {
                            postgres::put(value, &column.holds, &mut self.scratch, out)
                        })?,
                    }
                }
                Ok(())
            }
            Dialect::MySql => {
                out.push(b'(');
                self.each_value(row, |value, column, scratch| mysql::put(fit(value, &column.holds, scratch)?, out))?;
                // Every value and every row ends in a comma.
                out.pop();
                out.extend_from_slice(b"),");
                Ok(())
            }
            Dialect::Sqlite => {
                self.each_value(row, |value, column, scratch| sqlite::put(fit(value, &column.holds, scratch)?, out))
            }
        }
    }

    /// The first value of a row that [`Self::encode`] would refuse.
    pub(crate) fn refusal_of(&mut self, row: usize) -> Option<Refusal> {
        let Self { target, columns, unchanged, scratch, discarded: out } = self;
        out.clear();
        let mut changed =
            columns.iter().enumerate().filter(|(index, _)| unchanged.get(*index).is_none_or(Option::is_none));
        changed.find_map(|(_, column)| {
            let put = put_value(target, column, row, |value, column| match target.dialect {
                Dialect::Postgres => postgres::put(value, &column.holds, scratch, out),
                Dialect::MySql => mysql::put(fit(value, &column.holds, scratch)?, out),
                Dialect::Sqlite => sqlite::put(fit(value, &column.holds, scratch)?, out),
            });
            put.err().map(|why| (column.0.name.clone(), why))
        })
    }

    #[inline]
    fn each_value(
        &mut self,
        row: usize,
        mut put: impl FnMut(Value<'_>, &Column, &mut Scratch) -> Result<(), Mismatch>,
    ) -> Result<()> {
        for column in &self.columns {
            put_value(self.target, column, row, |value, column| put(value, column, &mut self.scratch))?;
        }
        Ok(())
    }
}

#[inline(always)]
fn put_value(
    target: &Target,
    (column, reader): &(&Column, Reader),
    row: usize,
    put: impl FnOnce(Value<'_>, &Column) -> Result<(), Mismatch>,
) -> Result<()> {
    let result = match reader.get(row) {
        Value::Null if !column.nullable => Err(Mismatch::Null),
        value => put(value, column),
    };
    result.map_err(|mismatch| refusal(target, column, reader.get(row), mismatch))
}

/// The value goes on the second line, which the journal does not keep.
#[cold]
fn refusal(target: &Target, column: &Column, value: Value<'_>, mismatch: Mismatch) -> Error {
    let place = format!("column `{}` of table `{}`", column.name, target.table);
    let help = match (&column.holds, mismatch) {
        (ColumnType::Numeric, Mismatch::Rounded) => {
            "SQLite's numbers are exact to 15 digits; in a `sql` transform, round the value or cast the column to text \
             for a TEXT column"
        }
        _ => "fix the value or the column",
    };
    let what = match mismatch {
        Mismatch::Null => return Error::data(format!("{place} cannot be null, but a row has a null")).with_help(help),
        Mismatch::Rounded => "would round a value",
        Mismatch::Cut => "would cut a value",
        Mismatch::Changed => "would change a value",
        Mismatch::OutOfRange => "cannot hold a value that is out of its range",
        Mismatch::Nul => "cannot hold a value with a NUL character",
        Mismatch::Invalid => "cannot hold a value",
    };
    let mut shown = value.to_string();
    if let Some((end, _)) = shown.char_indices().nth(SHOWN_CHARS) {
        shown.replace_range(end.., "…");
    }
    if matches!(value, Value::Text(_)) {
        shown = format!("{shown:?}");
    }
    Error::data(format!("{place} is {}, and {what}\nthe value is {shown}", column.declared)).with_help(help)
}

pub(crate) fn null_refusal(target: &Target, column: &Column) -> Error {
    refusal(target, column, Value::Null, Mismatch::Null)
}
