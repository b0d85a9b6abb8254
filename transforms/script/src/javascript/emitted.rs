//! The rows that a script has emitted and that have not been passed on yet.

use std::sync::Arc;

use fanfold::Result;
use fanfold::arrow::array::{ArrayRef, NullArray, RecordBatch, UInt32Array};
use fanfold::runtime::Rows;
use rquickjs::{Ctx, Exception, Object, Value};

use super::columns::Cell;
use super::engine::Script;
use super::values::to_cell;

/// The property of a thrown error that names the column at fault.
pub(super) const COLUMN: &str = "column";

/// One emitted row, checked against the schema. Port 0 is the main one.
pub(super) struct EmittedRow {
    port: usize,
    cells: Vec<Cell>,
}

impl EmittedRow {
    /// Throws in the script, so that a mistake is reported at the line of its `emit`.
    pub(super) fn new<'js>(
        ctx: &Ctx<'js>,
        script: &Script,
        row: Option<Value<'js>>,
        port: Option<Value<'js>>,
    ) -> rquickjs::Result<Self> {
        let row = row.filter(|row| !row.is_array() && !row.is_function() && !row.is_promise());
        let row = row.and_then(Value::into_object).ok_or_else(|| Exception::throw_type(ctx, "emit takes an object"))?;
        let port = match port.filter(|port| !port.is_undefined()) {
            Some(port) => find_port(ctx, script, &port)?,
            None => 0,
        };
        let fields = script.output.schema.fields();
        for (index, key) in row.keys::<String>().enumerate() {
            let key = key?;
            // A misspelt name would lose its value unseen. The input's own columns may be left behind by `schema`.
            let is_known = fields.get(index).is_some_and(|field| *field.name() == key)
                || fields.iter().chain(script.input.schema.fields()).any(|field| *field.name() == key);
            if !is_known {
                return Err(throw_at(ctx, &key, &format!("there is no column `{key}`; add it to `schema`")));
            }
        }
        let cells = fields.iter().zip(&script.output.kinds).map(|(field, kind)| {
            let name = field.name();
            match to_cell(&column_value(&row, name)?, *kind)? {
                Ok(Cell::Null) if !field.is_nullable() => Err(throw_at(ctx, name, &format!("`{name}` cannot be null"))),
                Ok(cell) => Ok(cell),
                Err(why) => Err(throw_at(ctx, name, &format!("in `{name}`, {why}"))),
            }
        });
        Ok(Self { port, cells: cells.collect::<rquickjs::Result<_>>()? })
    }

    fn bytes(&self) -> usize {
        let bytes = |cell: &Cell| match cell {
            Cell::Text(text) => text.len(),
            Cell::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        size_of::<Self>() + self.cells.iter().map(|cell| size_of::<Cell>() + bytes(cell)).sum::<usize>()
    }
}

/// Every object inherits a `constructor`, which is no value for a column of that name.
fn column_value<'js>(row: &Object<'js>, name: &str) -> rquickjs::Result<Value<'js>> {
    let value: Value = row.get(name)?;
    let is_inherited = value.is_function() && !row.keys::<String>().flatten().any(|key| key == name);
    Ok(if is_inherited { Value::new_undefined(row.ctx().clone()) } else { value })
}

fn find_port<'js>(ctx: &Ctx<'js>, script: &Script, port: &Value<'js>) -> rquickjs::Result<usize> {
    let name = port.get::<rquickjs::Coerced<String>>()?.0;
    let found = script.ports.iter().position(|declared| *declared == name).map(|index| index + 1);
    found.ok_or_else(|| {
        Exception::throw_message(ctx, &format!("there is no port `{name}`; `ports` is {:?}", script.ports))
    })
}

fn throw_at(ctx: &Ctx<'_>, column: &str, message: &str) -> rquickjs::Error {
    let error = Exception::from_message(ctx.clone(), message);
    match error.and_then(|error| error.set(COLUMN, column).map(|()| error)) {
        Ok(error) => error.throw(),
        Err(failure) => failure,
    }
}

#[derive(Default)]
pub(super) struct Emitted {
    /// Those of the input row that is being transformed, which an exception discards.
    pending: Vec<EmittedRow>,
    pub(super) pending_bytes: usize,
    /// With the index of the input row that each came from.
    kept: Vec<(u32, EmittedRow)>,
    pub(super) kept_bytes: usize,
}

impl Emitted {
    pub(super) fn push(&mut self, row: EmittedRow) {
        self.pending_bytes += row.bytes();
        self.pending.push(row);
    }

    /// Keeps the pending rows, and gives their number.
    pub(super) fn keep(&mut self, input_row: usize) -> usize {
        let count = self.pending.len();
        self.kept.extend(self.pending.drain(..).map(|row| (input_row as u32, row)));
        self.kept_bytes += std::mem::take(&mut self.pending_bytes);
        count
    }

    pub(super) fn discard(&mut self) {
        (self.pending, self.pending_bytes) = (Vec::new(), 0);
    }

    /// The kept rows of each port, with the origins of the input rows that they came from.
    pub(super) fn take(&mut self, script: &Script, input: &Rows) -> Result<Vec<Rows>> {
        let mut ports: Vec<(Vec<u32>, Vec<Cell>)> = (0..=script.ports.len()).map(|_| Default::default()).collect();
        for (input_row, row) in self.kept.drain(..) {
            ports[row.port].0.push(input_row);
            ports[row.port].1.extend(row.cells);
        }
        self.kept_bytes = 0;
        // Only the origins are wanted, so a column that costs nothing to repeat stands in for the input's.
        let placeholder = RecordBatch::try_from_iter([("", Arc::new(NullArray::new(input.len())) as ArrayRef)])?;
        let origins = input.with_batch(placeholder)?;
        let build = |(input_rows, cells): (Vec<u32>, Vec<Cell>)| {
            let batch = script.output.build(&cells, input_rows.len())?;
            origins.take(&UInt32Array::from(input_rows))?.with_batch(batch)
        };
        ports.into_iter().map(build).collect()
    }
}
