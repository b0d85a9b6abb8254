//! A task's view of the rows that reach it.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::task::consume_budget;

use super::firsts::first_of_each_group;
use super::groups::{Group, Groups};
use super::keys::GroupCutter;
use super::sort::{SortSpace, sorted};
use crate::edge::{Order, OrderPurpose};
use crate::names::known_names;
use crate::rows::{Rows, align_columns, union_schema};
use crate::{Error, Result};

/// A task's inputs, each named `vertex` or `vertex.port`. They can be read in any order without deadlock: one by one,
/// [interleaved](Self::interleaved) or [merged](Self::merged).
pub struct Inputs {
    inputs: Vec<Input>,
    /// The names of those that were taken out.
    taken: Vec<String>,
}

/// This task's share of one input.
pub struct Input {
    name: String,
    schema: SchemaRef,
    rows: BoxStream<'static, Result<Rows>>,
    order: Order,
    /// Until the first read, `rows` are as they arrive, so that several inputs can be sorted as one.
    pending_sort: Option<SortSpace>,
    groups: Option<Groups>,
    on_error: OnError,
}

/// Fails the attempt, so that a processor that ignores an error cannot commit a short input.
pub(super) type OnError = Arc<dyn Fn(Error) -> Error + Send + Sync>;

/// Several inputs, read a batch of each in turn.
pub struct Interleaved {
    /// The one that was read last is at the back.
    inputs: VecDeque<Input>,
}

impl Inputs {
    pub(crate) fn new(inputs: Vec<Input>) -> Self {
        Self { inputs, taken: Vec::new() }
    }

    /// The names of the inputs that have not been taken, in the order that they were given.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().map(Input::name)
    }

    /// Takes one input out. The error for an unknown name lists the real ones.
    pub fn take(&mut self, name: &str) -> Result<Input> {
        if self.taken.iter().any(|taken| taken == name) {
            return Err(Error::invalid(format!("the input `{name}` was taken already")));
        }
        let all = || self.names().chain(self.taken.iter().map(String::as_str));
        let index = self.names().position(|input| input == name).ok_or_else(|| unknown_input(name, all()))?;
        self.taken.push(name.to_owned());
        Ok(self.inputs.remove(index))
    }

    /// The remaining inputs, a batch of each in turn. Their schemas may differ.
    pub fn interleaved(self) -> Interleaved {
        Interleaved { inputs: self.inputs.into() }
    }

    /// The remaining inputs as one, a union by column name. If all their edges are sorted and grouped alike, so is
    /// the result, with ties in the order of the inputs. Otherwise each comes after the one before.
    pub fn merged(mut self) -> Result<Input> {
        if self.inputs.len() == 1 {
            return Ok(self.inputs.remove(0));
        }
        let schema = union_schema(self.inputs.iter().map(|input| (input.name(), input.schema())))?;
        let name = self.names().collect::<Vec<_>>().join(", ");
        let (mut order, on_error) = (self.inputs[0].order.clone(), self.inputs[0].on_error.clone());
        if self.inputs.iter().any(|input| input.order != order) {
            order = Order::default();
            self.inputs.iter_mut().for_each(Input::start_sorting);
        }
        let spaces = self.inputs.iter_mut().filter_map(|input| input.pending_sort.take());
        let pending_sort = spaces.reduce(|all, next| SortSpace { memory: all.memory + next.memory, ..all });
        let target = schema.clone();
        let rows = stream::iter(self.inputs).flat_map(|input| input.rows).map(move |rows| {
            let rows = rows?;
            rows.with_batch(align_columns(rows.batch(), &target)?)
        });
        Ok(Input { name, schema, rows: rows.fuse().boxed(), order, pending_sort, groups: None, on_error })
    }

    /// Moves the named inputs to a set of their own.
    pub(crate) fn split_off(&mut self, names: &[String]) -> Self {
        Self::new(self.inputs.extract_if(.., |input| names.contains(&input.name)).collect())
    }
}

impl IntoIterator for Inputs {
    type Item = Input;
    type IntoIter = std::vec::IntoIter<Input>;

    fn into_iter(self) -> Self::IntoIter {
        self.inputs.into_iter()
    }
}

impl Interleaved {
    /// The next batch and the name of its input, or `None` when all have ended.
    pub async fn next_rows(&mut self) -> Result<Option<(&str, Rows)>> {
        while let Some(input) = self.inputs.front_mut() {
            if let Some(rows) = input.next_rows().await? {
                self.inputs.rotate_left(1);
                return Ok(self.inputs.back().map(|input| (input.name(), rows)));
            }
            self.inputs.pop_front();
        }
        Ok(None)
    }
}

impl Input {
    pub(crate) fn new(
        name: &str,
        schema: &SchemaRef,
        rows: BoxStream<'static, Result<Rows>>,
        (order, space): (&Order, SortSpace),
        on_error: OnError,
    ) -> Self {
        let pending_sort = (!order.columns.is_empty()).then_some(space);
        let (name, schema, order) = (name.to_owned(), schema.clone(), order.clone());
        Self { name, schema, rows: rows.fuse().boxed(), order, pending_sort, groups: None, on_error }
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
        if self.groups.is_some() {
            return Err(Error::invalid(format!("`{}` is being read by group, so read its groups' rows", self.name)));
        }
        self.pull().await
    }

    /// The rows of the next key of a [grouped](crate::dag::Edge::grouped) edge, or `None` at the end. What was not
    /// read of the group before is passed over.
    pub async fn next_group(&mut self) -> Result<Option<Group<'_>>> {
        Group::next(self).await
    }

    pub(crate) fn fail(&self, error: Error) -> Error {
        (self.on_error)(error)
    }

    /// None, unless the edge is grouped.
    pub(crate) fn group_cutter(&self) -> Result<Option<GroupCutter>> {
        let key = &self.order.columns[..self.order.grouped];
        (!key.is_empty()).then(|| GroupCutter::new(&self.schema, key)).transpose()
    }

    pub(super) fn groups(&mut self) -> Result<&mut Groups> {
        if self.groups.is_none() {
            self.groups = self.group_cutter()?.map(Groups::new);
        }
        self.groups.as_mut().ok_or_else(|| {
            Error::invalid(format!("`{}` is not grouped", self.name))
                .with_help("read it over `Edge::grouped`; merged inputs must all be grouped and sorted alike")
        })
    }

    pub(super) async fn pull(&mut self) -> Result<Option<Rows>> {
        self.start_sorting();
        // Stored rows are always ready, so without this a task that only reads could not be stopped.
        consume_budget().await;
        self.rows.try_next().await.map_err(|error| self.fail(error))
    }

    fn start_sorting(&mut self) {
        if let Some(space) = self.pending_sort.take() {
            let arriving = std::mem::replace(&mut self.rows, stream::empty().boxed());
            let arranged = match self.order.purpose {
                OrderPurpose::FirstOfGroup => {
                    first_of_each_group(arriving, self.schema.clone(), self.order.clone(), space)
                }
                _ => sorted(arriving, self.schema.clone(), self.order.columns.clone(), space),
            };
            self.rows = arranged.fuse().boxed();
        }
    }
}

pub(crate) fn unknown_input<'a>(name: &str, real: impl Iterator<Item = &'a str>) -> Error {
    Error::invalid(format!("there is no input `{name}`")).with_help(known_names(name, "inputs", real))
}
