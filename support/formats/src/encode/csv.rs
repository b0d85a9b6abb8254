//! CSV as PostgreSQL writes it: null is nothing, and the empty string is `""`. Arrow's writer has one form for both.

use fanfold::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, new_empty_array};
use fanfold::arrow::buffer::NullBuffer;
use fanfold::arrow::datatypes::{Field, Schema};
use fanfold::arrow::error::ArrowError;
use fanfold::arrow::util::display::{ArrayFormatter, FormatOptions};
use fanfold::{Error, Result};

use super::Marking;

const FORMAT: FormatOptions<'static> = FormatOptions::new().with_display_error(false);

struct Column<'a> {
    nulls: Option<NullBuffer>,
    cells: Cells<'a>,
}

enum Cells<'a> {
    Text(&'a StringArray),
    /// Arrow shows bytes as hexadecimal digits.
    Bytes(ArrayFormatter<'a>),
    /// Numbers, times and booleans, which never need quotes.
    Bare(ArrayFormatter<'a>),
}

impl<'a> Column<'a> {
    fn new(array: &'a ArrayRef) -> Result<Self, ArrowError> {
        let cells = match array.as_string_opt() {
            Some(text) => Cells::Text(text),
            None if array.data_type().is_binary() => Cells::Bytes(ArrayFormatter::try_new(array, &FORMAT)?),
            None => Cells::Bare(ArrayFormatter::try_new(array, &FORMAT)?),
        };
        Ok(Self { nulls: array.logical_nulls(), cells })
    }

    /// Says whether the cell was marked as text.
    fn write(&self, row: usize, marking: Marking, out: &mut String) -> Result<bool, ArrowError> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(false);
        }
        match &self.cells {
            Cells::Text(text) => return Ok(write_text(text.value(row), marking, out)),
            Cells::Bytes(digits) => {
                out.push_str("\\x");
                digits.value(row).write(out)?;
            }
            Cells::Bare(values) => values.value(row).write(out)?,
        }
        Ok(false)
    }
}

pub(super) fn can_store(field: &Field) -> bool {
    !field.data_type().is_nested() && Column::new(&new_empty_array(field.data_type())).is_ok()
}

pub fn header(schema: &Schema, marking: Marking) -> Vec<u8> {
    let mut line = String::new();
    for field in schema.fields() {
        write_text(field.name(), marking, &mut line);
        line.push(',');
    }
    line.pop();
    (line + "\n").into_bytes()
}

/// Gives the number of cells that were marked as text too.
pub(super) fn lines_of(batch: &RecordBatch, marking: Marking) -> Result<(Vec<u8>, u64)> {
    let mut marked = 0;
    let columns = batch.columns().iter().map(Column::new).collect::<Result<Vec<_>, _>>()?;
    let mut lines = String::with_capacity(2 * crate::encode::bytes_in(batch));
    for row in 0..batch.num_rows() {
        for (index, column) in columns.iter().enumerate() {
            let is_marked = column.write(row, marking, &mut lines).map_err(|cause| {
                let name = batch.schema_ref().field(index).name();
                Error::data(format!("cannot write a value of the column `{name}` as text")).because(cause)
            })?;
            marked += u64::from(is_marked);
            lines.push(if index + 1 == columns.len() { '\n' } else { ',' });
        }
    }
    Ok((lines.into_bytes(), marked))
}

/// Says whether the text was marked.
fn write_text(text: &str, marking: Marking, out: &mut String) -> bool {
    let is_formula = marking.marks(text);
    // Readers that guess the separator would split at the last three, and others trim spaces or a byte order mark.
    let needs_quotes = text.is_empty()
        || text.starts_with([' ', '\u{feff}'])
        || text.ends_with(' ')
        || text.bytes().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r' | b';' | b'\t' | b'|'));
    if !needs_quotes && !is_formula {
        out.push_str(text);
        return false;
    }
    out.push_str(if is_formula { "\"'" } else { "\"" });
    for piece in text.split_inclusive('"') {
        out.push_str(piece);
        if piece.ends_with('"') {
            out.push('"');
        }
    }
    out.push('"');
    is_formula
}
