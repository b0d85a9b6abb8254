//! A task's view of the rows that reach it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::Rows;
use crate::Result;
use crate::dag::{align_columns, union_schema, unknown_input};

/// A task's inputs, each named `vertex` or `vertex.port`. They can be read in any order without deadlock.
pub struct Inputs {
    inputs: Vec<Input>,
}

/// This task's share of one input.
pub struct Input {
    name: String,
    schema: SchemaRef,
    rows: BoxStream<'static, Result<Rows>>,
}

impl Inputs {
    pub(super) fn new(inputs: Vec<Input>) -> Self {
        Self { inputs }
    }

    /// The names of the inputs that have not been taken, in the order that they were given.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().map(Input::name)
    }

    /// Takes one input out. The error for an unknown name lists the real ones.
    pub fn take(&mut self, name: &str) -> Result<Input> {
        let index = self.names().position(|input| input == name).ok_or_else(|| unknown_input(name, self.names()))?;
        Ok(self.inputs.remove(index))
    }

    /// The remaining inputs as one, a union by column name, each after the one before.
    pub fn merged(mut self) -> Result<Input> {
        if self.inputs.len() == 1 {
            return Ok(self.inputs.remove(0));
        }
        let schema = union_schema(self.inputs.iter().map(|input| (input.name(), input.schema())))?;
        let name = self.names().collect::<Vec<_>>().join(", ");
        let target = schema.clone();
        let rows = stream::iter(self.inputs).flat_map(|input| input.rows).map(move |rows| {
            let rows = rows?;
            rows.with_batch(align_columns(rows.batch(), &target)?)
        });
        Ok(Input { name, schema, rows: rows.boxed() })
    }
}

impl IntoIterator for Inputs {
    type Item = Input;
    type IntoIter = std::vec::IntoIter<Input>;

    fn into_iter(self) -> Self::IntoIter {
        self.inputs.into_iter()
    }
}

impl Input {
    /// `read` counts the rows as they are taken.
    pub(super) fn new(
        name: &str,
        schema: &SchemaRef,
        rows: BoxStream<'static, Result<Rows>>,
        read: Arc<AtomicU64>,
    ) -> Self {
        let rows = rows.inspect_ok(move |rows| {
            read.fetch_add(rows.len() as u64, Ordering::Relaxed);
        });
        Self { name: name.to_owned(), schema: schema.clone(), rows: rows.fuse().boxed() }
    }

    /// The input's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The next batch, never an empty one, or `None` at the end.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        Ok(self.next_rows().await?.map(Rows::into_batch))
    }

    /// As [`Input::next_batch`], with the rows' origins.
    pub async fn next_rows(&mut self) -> Result<Option<Rows>> {
        self.rows.try_next().await
    }
}
