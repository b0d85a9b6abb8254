//! Gathers a result's rows into bounded batches, and rejects those that do not fit.

use std::mem::take;
use std::sync::Arc;

use fanfold::Result;
use fanfold::arrow::array::{ArrayData, ArrayRef, BooleanArray, NullBufferBuilder, RecordBatch, make_array};
use fanfold::arrow::buffer::{Buffer, MutableBuffer};
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::runtime::{Collector, Rejection, Rows};

use crate::cell::{Cell, Mismatch, Value};
use crate::column::{Column, Kind, columns_changed, schema_of};
use crate::session::Receiver;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

pub(crate) struct Batcher<'a> {
    columns: &'a [Column],
    /// What a row's origin names as its source.
    label: &'a str,
    out: &'a Collector,
    port: &'static str,
    schema: SchemaRef,
    builders: Vec<Builder>,
    row_numbers: Vec<i64>,
    rejections: Vec<Rejection>,
    rows_seen: i64,
    bytes: usize,
}

impl<'a> Batcher<'a> {
    pub(crate) fn new(columns: &'a [Column], label: &'a str, out: &'a Collector) -> Self {
        let builders = columns.iter().map(|column| Builder::new(&column.kind)).collect();
        let (row_numbers, rejections, rows_seen, bytes) = Default::default();
        Self {
            columns,
            label,
            out,
            port: "",
            schema: schema_of(columns),
            builders,
            row_numbers,
            rejections,
            rows_seen,
            bytes,
        }
    }

    pub(crate) fn sending_to(self, port: &'static str) -> Self {
        Self { port, ..self }
    }

    /// Numbers the rows as if this many had come before.
    pub(crate) fn after(self, rows_seen: i64) -> Self {
        Self { rows_seen, ..self }
    }

    pub(crate) async fn push(&mut self, cells: &[Cell<'_>]) -> Result<()> {
        self.offer(cells, true).await.map(drop)
    }

    /// Says whether the row fits. One that does not is rejected if `rejects`, and otherwise left out.
    pub(crate) async fn offer(&mut self, cells: &[Cell<'_>], rejects: bool) -> Result<bool> {
        if cells.len() != self.columns.len() {
            return Err(columns_changed());
        }
        self.rows_seen += 1;
        self.bytes += cells.iter().map(|cell| cell.size()).sum::<usize>();
        let converted = self.convert(cells);
        let fits = converted.is_ok();
        match converted {
            Ok(values) => {
                self.builders.iter_mut().zip(&values).for_each(|(builder, value)| builder.push(value));
                self.row_numbers.push(self.rows_seen);
            }
            Err((index, mismatch)) if rejects => self.rejections.push(self.rejection(cells, index, mismatch)),
            Err(_) => {}
        }
        if self.row_numbers.len() + self.rejections.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES {
            self.flush().await?;
        }
        Ok(fits)
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        self.out.reject(take(&mut self.rejections)).await?;
        let arrays = self.builders.iter_mut().map(Builder::finish).collect::<Result<_>>()?;
        let batch = RecordBatch::try_new(self.schema.clone(), arrays)?;
        self.out.emit_to(self.port, Rows::from_lines(batch, self.label, take(&mut self.row_numbers).into())?).await
    }

    fn convert<'c>(&self, cells: &[Cell<'c>]) -> Result<Vec<Value<'c>>, (usize, Mismatch)> {
        let mut values = Vec::with_capacity(cells.len());
        for (index, (cell, column)) in cells.iter().zip(self.columns).enumerate() {
            if !column.nullable && matches!(cell, Cell::Null) {
                return Err((index, Mismatch::Null));
            }
            values.push(cell.convert(&column.kind).map_err(|mismatch| (index, mismatch))?);
        }
        Ok(values)
    }

    fn rejection(&self, cells: &[Cell<'_>], index: usize, mismatch: Mismatch) -> Rejection {
        let member = |(column, cell): (&Column, &Cell<'_>)| {
            format!("{}:{}", serde_json::Value::from(column.name.as_str()), cell.to_json())
        };
        let members: Vec<_> = self.columns.iter().zip(cells).map(member).collect();
        let column = &self.columns[index];
        Rejection::new(mismatch.reason(), mismatch.message(cells[index], &column.kind))
            .column(&column.name)
            .at(self.label, self.rows_seen)
            .record(format!("{{{}}}", members.join(",")))
    }
}

impl Receiver for Batcher<'_> {
    async fn receive(&mut self, cells: &[Cell<'_>]) -> Result<()> {
        self.push(cells).await
    }
}

/// One column's buffers, in Arrow's layout except that booleans take a byte each.
struct Builder {
    kind: Kind,
    nulls: NullBufferBuilder,
    values: MutableBuffer,
    /// Where each text, byte string or list ends.
    ends: Vec<usize>,
    items: Option<Box<Builder>>,
}

impl Builder {
    fn new(kind: &Kind) -> Self {
        let items = if let Kind::List(item) = kind { Some(Box::new(Self::new(item))) } else { None };
        let (nulls, values) = (NullBufferBuilder::new(0), MutableBuffer::new(0));
        Self { kind: kind.clone(), nulls, values, ends: Vec::new(), items }
    }

    /// The value was converted for this kind, so narrowing it loses nothing.
    fn push(&mut self, value: &Value<'_>) {
        self.nulls.append(!matches!(value, Value::Null));
        match (value, &self.kind) {
            (Value::Null, Kind::Boolean) => self.values.push(0_u8),
            (Value::Null, Kind::Text | Kind::Bytes | Kind::List(_)) => {}
            (Value::Null, kind) => self.values.extend_zeros(kind.data_type().primitive_width().unwrap_or(0)),
            (Value::Boolean(value), _) => self.values.push(u8::from(*value)),
            (Value::Integer(value), Kind::SmallInt) => self.values.push(*value as i16),
            (Value::Integer(value), Kind::Int | Kind::Date) => self.values.push(*value as i32),
            (Value::Integer(value), _) => self.values.push(*value),
            (Value::Decimal(value), _) => self.values.push(*value),
            (Value::Float(value), Kind::Real) => self.values.push(*value as f32),
            (Value::Float(value), _) => self.values.push(*value),
            (Value::Text(text), _) => self.values.extend_from_slice(text.as_bytes()),
            (Value::Bytes(bytes), _) => self.values.extend_from_slice(bytes),
            (Value::List(values), _) => {
                if let Some(items) = &mut self.items {
                    values.iter().for_each(|value| items.push(value));
                }
            }
        }
        match &self.items {
            Some(items) => self.ends.push(items.nulls.len()),
            None if matches!(self.kind, Kind::Text | Kind::Bytes) => self.ends.push(self.values.len()),
            None => {}
        }
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let (length, nulls) = (self.nulls.len(), self.nulls.finish());
        let values = Buffer::from(take(&mut self.values));
        if self.kind == Kind::Boolean {
            return Ok(Arc::new(BooleanArray::new(values.iter().map(|&byte| byte != 0).collect(), nulls)));
        }
        let data = ArrayData::builder(self.kind.data_type()).len(length).nulls(nulls).align_buffers(true);
        let offsets = std::iter::once(0).chain(self.ends.drain(..)).map(i32::try_from);
        let offsets = offsets.collect::<Result<Vec<_>, _>>();
        let offsets =
            Buffer::from_vec(offsets.map_err(|_| fanfold::Error::data("a value is over the limit of 2 GiB"))?);
        let data = match &mut self.items {
            Some(items) => data.add_buffer(offsets).add_child_data(items.finish()?.to_data()),
            None if matches!(self.kind, Kind::Text | Kind::Bytes) => data.add_buffer(offsets).add_buffer(values),
            None => data.add_buffer(values),
        };
        Ok(make_array(data.build()?))
    }
}
