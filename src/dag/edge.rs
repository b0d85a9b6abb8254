//! How rows move from one vertex's tasks to another's.

use arrow::datatypes::Schema;

use crate::names::known_names;
use crate::{Error, Result};

/// How rows move from one vertex's tasks to another's.
#[derive(Debug, Clone)]
pub struct Edge {
    pub(crate) routing: Routing,
}

#[derive(Debug, Clone)]
pub(crate) enum Routing {
    OneToOne,
    ScatterGather(Partitioning),
    Broadcast,
}

#[derive(Debug, Clone)]
pub(crate) enum Partitioning {
    RoundRobin,
    Hash(Vec<String>),
}

impl Edge {
    /// Each task's rows go on to one task, in order. Where that is the consumer's only input, the two vertices
    /// share a task and no rows are stored.
    pub fn one_to_one() -> Self {
        Self { routing: Routing::OneToOne }
    }

    /// Rows with equal values in the `key` columns go to the same task. With no key, batches are dealt out evenly.
    pub fn scatter_gather<S: Into<String>>(key: impl IntoIterator<Item = S>) -> Self {
        let key: Vec<String> = key.into_iter().map(Into::into).collect();
        let partitioning = if key.is_empty() { Partitioning::RoundRobin } else { Partitioning::Hash(key) };
        Self { routing: Routing::ScatterGather(partitioning) }
    }

    /// Every task gets every row.
    pub fn broadcast() -> Self {
        Self { routing: Routing::Broadcast }
    }

    pub(crate) fn round_robin() -> Self {
        Self { routing: Routing::ScatterGather(Partitioning::RoundRobin) }
    }

    pub(crate) fn is_one_to_one(&self) -> bool {
        matches!(self.routing, Routing::OneToOne)
    }

    /// Checks that the edge's columns are among those of the rows that it carries.
    pub(crate) fn check(&self, input: &str, schema: &Schema) -> Result<()> {
        let Routing::ScatterGather(Partitioning::Hash(key)) = &self.routing else { return Ok(()) };
        Error::all(key.iter().filter(|column| schema.index_of(column).is_err()).map(|column| {
            Error::invalid(format!("the edge from `{input}` is keyed by `{column}`, which those rows lack"))
                .with_help(known_names(column, "columns", schema.fields().iter().map(|field| field.name())))
        }))
    }
}
