//! CSV as PostgreSQL writes it: null is nothing, and the empty string is `""`. Arrow's writer has one form for both.

use fanfold::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, new_empty_array};
use fanfold::arrow::buffer::NullBuffer;
use fanfold::arrow::datatypes::{Field, Schema};
use fanfold::arrow::error::ArrowError;
use fanfold::arrow::util::display::{ArrayFormatter, FormatOptions};
use fanfold::{Error, Result};

use super::Marking;
use super::digits::Digits;

const FORMAT: FormatOptions<'static> = FormatOptions::new().with_display_error(false);

struct Column<'a> {
    nulls: Option<NullBuffer>,
    cells: Cells<'a>,
}

enum Cells<'a> {
    /// With whether any of its values has a byte that needs quotes.
    Text(&'a StringArray, bool),
    /// Arrow shows bytes as hexadecimal digits.
    Bytes(ArrayFormatter<'a>),
    /// Numbers, times and booleans, which never need quotes.
    Bare(ArrayFormatter<'a>, Option<Digits<'a>>),
}

impl<'a> Column<'a> {
    fn new(array: &'a ArrayRef) -> Result<Self, ArrowError> {
        let cells = match array.as_string_opt::<i32>() {
            Some(text) => {
                let (offsets, bytes) = (text.value_offsets(), text.value_data());
                Cells::Text(text, has_special(&bytes[offsets[0] as usize..offsets[text.len()] as usize]))
            }
            None if array.data_type().is_binary() => Cells::Bytes(ArrayFormatter::try_new(array, &FORMAT)?),
            None => Cells::Bare(ArrayFormatter::try_new(array, &FORMAT)?, Digits::of(array)),
        };
        Ok(Self { nulls: array.logical_nulls(), cells })
    }

    /// Says whether the cell was marked as text.
    #[inline]
    fn write(&self, row: usize, marking: Marking, out: &mut Vec<u8>) -> Result<bool, ArrowError> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(false);
        }
        match &self.cells {
            Cells::Text(text, may_be_special) => return Ok(write_text(text.value(row), marking, *may_be_special, out)),
            Cells::Bytes(digits) => {
                out.extend_from_slice(b"\\x");
                digits.value(row).write(&mut Utf8(out))?;
            }
            Cells::Bare(_, Some(digits)) if digits.write(row, out).is_some() => {}
            Cells::Bare(values, _) => values.value(row).write(&mut Utf8(out))?,
        }
        Ok(false)
    }
}

struct Utf8<'a>(&'a mut Vec<u8>);

impl std::fmt::Write for Utf8<'_> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

pub(super) fn can_store(field: &Field) -> bool {
    !field.data_type().is_nested() && Column::new(&new_empty_array(field.data_type())).is_ok()
}

pub fn header(schema: &Schema, marking: Marking) -> Vec<u8> {
    let mut line = Vec::new();
    for field in schema.fields() {
        write_text(field.name(), marking, true, &mut line);
        line.push(b',');
    }
    line.pop();
    line.push(b'\n');
    line
}

/// Gives the number of cells that were marked as text too.
pub(super) fn lines_of(batch: &RecordBatch, marking: Marking) -> Result<(Vec<u8>, u64)> {
    let mut marked = 0;
    let columns = batch.columns().iter().map(Column::new).collect::<Result<Vec<_>, _>>()?;
    let mut lines = Vec::with_capacity(2 * crate::encode::bytes_in(batch));
    for row in 0..batch.num_rows() {
        for (index, column) in columns.iter().enumerate() {
            let is_marked = column.write(row, marking, &mut lines).map_err(|cause| {
                let name = batch.schema_ref().field(index).name();
                Error::data(format!("cannot write a value of the column `{name}` as text")).because(cause)
            })?;
            marked += u64::from(is_marked);
            lines.push(if index + 1 == columns.len() { b'\n' } else { b',' });
        }
    }
    Ok((lines, marked))
}

/// Readers that guess the separator would split at the last three. With no early end, this is vectorized.
fn has_special(bytes: &[u8]) -> bool {
    let is_special = |byte: u8| b",\"\n\r;\t|".iter().fold(false, |is, special| is | (byte == *special));
    bytes.iter().fold(0, |any, byte| any | u8::from(is_special(*byte))) != 0
}

/// Says whether the text was marked.
#[inline]
fn write_text(text: &str, marking: Marking, may_be_special: bool, out: &mut Vec<u8>) -> bool {
    let (is_formula, bytes) = (marking.marks(text), text.as_bytes());
    // Some readers trim spaces or a byte order mark.
    let needs_quotes = matches!(bytes, [] | [b' ', ..] | [.., b' '] | [0xef, 0xbb, 0xbf, ..])
        || (may_be_special && has_special(bytes));
    if !needs_quotes && !is_formula {
        out.extend_from_slice(bytes);
        return false;
    }
    out.extend_from_slice(if is_formula { b"\"'" } else { b"\"" });
    for piece in bytes.split_inclusive(|byte| *byte == b'"') {
        out.extend_from_slice(piece);
        out.extend(piece.ends_with(b"\"").then_some(b'"'));
    }
    out.push(b'"');
    is_formula
}
