//! How rows move from one vertex's tasks to another's.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};

use crate::names::known_names;
use crate::{Error, Result};

/// How rows move from one vertex's tasks to another's, and in what order they arrive.
///
/// Unless the edge is sorted, a task gets its rows in the order of the producing tasks. Sorts are stable, put nulls
/// last, and spill to disk beyond the job's memory.
///
/// ```
/// let latest_first = fanfold::dag::Edge::grouped(["user"]).sorted_by_descending("time");
/// assert_eq!(latest_first.to_string(), "scatter-gather, grouped by (user), sorted by (time desc)");
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Edge {
    pub(crate) routing: Routing,
    pub(crate) order: Order,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Routing {
    OneToOne,
    ScatterGather { key: Vec<String>, partitioner: Option<Partitioner> },
    Broadcast,
}

/// The order in which a task reads an input. With no columns, it is the order of arrival.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Order {
    pub(crate) columns: Vec<SortColumn>,
    /// How many of the leading columns make a group's key.
    pub(crate) grouped: usize,
    pub(crate) purpose: OrderPurpose,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(not(feature = "internal-api"), expect(dead_code, reason = "only the SQL transform asks for the others"))]
pub(crate) enum OrderPurpose {
    /// Each task reads its own rows in order.
    #[default]
    Sort,
    /// The tasks' rows, one task after another, are in order.
    Ranges,
    /// Only the first row of each group arrives, and in no order.
    FirstOfGroup,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SortColumn {
    pub(crate) name: String,
    pub(crate) descending: bool,
    pub(crate) nulls_first: bool,
}

type Partition = dyn Fn(&RecordBatch, usize) -> Result<Vec<usize>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Partitioner(pub(crate) Arc<Partition>);

impl Edge {
    /// Each task's rows go on to one task, in order. Where that is the consumer's only input, the two vertices
    /// share a task and no rows are stored.
    pub fn one_to_one() -> Self {
        Self::unordered(Routing::OneToOne)
    }

    /// Rows with equal values in the `key` columns go to the same task. With no key, batches are dealt out evenly.
    pub fn scatter_gather<S: Into<String>>(key: impl IntoIterator<Item = S>) -> Self {
        Self::unordered(Routing::ScatterGather { key: key.into_iter().map(Into::into).collect(), partitioner: None })
    }

    /// A scatter-gather edge that is also sorted by its key, so that a task can read it
    /// [group by group](crate::runtime::Input::next_group).
    pub fn grouped<S: Into<String>>(key: impl IntoIterator<Item = S>) -> Self {
        let key: Vec<String> = key.into_iter().map(Into::into).collect();
        let mut edge = key.iter().fold(Self::scatter_gather(&key), Self::sorted_by);
        edge.order.grouped = key.len();
        edge
    }

    /// Every task gets every row.
    pub fn broadcast() -> Self {
        Self::unordered(Routing::Broadcast)
    }

    /// Sorts each task's rows by a column, after any that the edge is sorted or grouped by already.
    pub fn sorted_by(mut self, column: impl Into<String>) -> Self {
        self.order.columns.push(SortColumn { name: column.into(), descending: false, nulls_first: false });
        self
    }

    /// As [`Edge::sorted_by`], with the highest value first.
    pub fn sorted_by_descending(mut self, column: impl Into<String>) -> Self {
        self.order.columns.push(SortColumn { name: column.into(), descending: true, nulls_first: false });
        self
    }

    /// As [`Edge::sorted_by`], in any direction.
    #[cfg(feature = "internal-api")]
    pub fn sorted_with(mut self, column: impl Into<String>, options: arrow::compute::SortOptions) -> Self {
        let arrow::compute::SortOptions { descending, nulls_first } = options;
        self.order.columns.push(SortColumn { name: column.into(), descending, nulls_first });
        self
    }

    /// An edge that gives each task one range of the order that is then set, and the lowest to the first. Few rows all go
    /// to that one, and so do all where another vertex reads the consumer's.
    #[cfg(feature = "internal-api")]
    pub fn ranges() -> Self {
        let mut edge = Self::round_robin();
        edge.order.purpose = OrderPurpose::Ranges;
        edge
    }

    /// Has a [grouped](Edge::grouped) edge carry only the first row of each group. Those arrive in no order.
    #[cfg(feature = "internal-api")]
    pub fn first_of_each_group(mut self) -> Self {
        self.order.purpose = OrderPurpose::FirstOfGroup;
        self
    }

    /// Makes this a scatter-gather edge on which `partition` picks the tasks in place of a hash.
    ///
    /// It is given a batch of the key's columns (of all columns, if there is no key) and the number of tasks, and
    /// gives each row's task, from 0.
    pub fn partitioner(
        self,
        partition: impl Fn(&RecordBatch, usize) -> Result<Vec<usize>> + Send + Sync + 'static,
    ) -> Self {
        let (key, partitioner) = (self.key().to_vec(), Some(Partitioner(Arc::new(partition))));
        Self { routing: Routing::ScatterGather { key, partitioner }, ..self }
    }

    fn unordered(routing: Routing) -> Self {
        Self { routing, order: Order::default() }
    }

    pub(crate) fn round_robin() -> Self {
        Self::scatter_gather::<String>([])
    }

    pub(crate) fn is_one_to_one(&self) -> bool {
        matches!(self.routing, Routing::OneToOne)
    }

    pub(crate) fn is_sorted(&self) -> bool {
        !self.order.columns.is_empty()
    }

    pub(crate) fn key(&self) -> &[String] {
        match &self.routing {
            Routing::ScatterGather { key, .. } => key,
            Routing::OneToOne | Routing::Broadcast => &[],
        }
    }

    /// Checks that the edge's columns are among those of the rows that it carries, and can be compared.
    pub(crate) fn check(&self, input: &str, schema: &Schema) -> Result<()> {
        let keyed = self.key().iter().map(|column| ("keyed", column));
        let sorted = self.order.columns[self.order.grouped..].iter().map(|column| ("sorted", &column.name));
        Error::all(keyed.chain(sorted).filter_map(|(how, column)| {
            let start = format!("the edge from `{input}` is {how} by `{column}`");
            let Ok(field) = schema.field_with_name(column) else {
                let help = known_names(column, "columns", schema.fields().iter().map(|field| field.name()));
                return Some(Error::invalid(format!("{start}, which those rows lack")).with_help(help));
            };
            let comparable = RowConverter::supports_fields(&[SortField::new(field.data_type().clone())]);
            (!comparable).then(|| Error::invalid(format!("{start}, but {} has no order", field.data_type())))
        }))
    }
}

impl fmt::Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.routing {
            Routing::OneToOne => "one-to-one",
            Routing::ScatterGather { .. } if self.order.purpose == OrderPurpose::Ranges => "ranges",
            Routing::ScatterGather { .. } => "scatter-gather",
            Routing::Broadcast => "broadcast",
        })?;
        if !self.key().is_empty() {
            let grouped = match self.order.purpose {
                OrderPurpose::FirstOfGroup => ", first of each group",
                _ if self.order.grouped > 0 => ", grouped",
                _ => "",
            };
            write!(f, "{grouped} by ({})", self.key().join(", "))?;
        }
        if matches!(self.routing, Routing::ScatterGather { partitioner: Some(_), .. }) {
            f.write_str(", custom partitioner")?;
        }
        let show = |column: &SortColumn| format!("{}{}", column.name, if column.descending { " desc" } else { "" });
        let sorted: Vec<_> = self.order.columns[self.order.grouped..].iter().map(show).collect();
        if sorted.is_empty() { Ok(()) } else { write!(f, ", sorted by ({})", sorted.join(", ")) }
    }
}

impl PartialEq for Partitioner {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Partitioner")
    }
}
