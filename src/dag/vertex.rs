//! The parts of a job, as the user describes them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{Edge, Transform};
use crate::source::{Metadata, Source};
use crate::{Error, Place, Result};

/// A named step of a job: a source, or a transform of other vertices' rows.
///
/// ```
/// use fanfold::dag::{Edge, RejectLimit};
/// use fanfold::source::IterSource;
/// use fanfold::{Vertex, function};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     id: i64,
/// }
///
/// let raw = Vertex::source("raw", IterSource::new(|| (0..100).map(|id| Order { id })));
/// let even = Vertex::transform("even", function::filter(|order: &Order| order.id % 2 == 0))
///     .input_via("raw", Edge::scatter_gather(["id"]))
///     .parallelism(4)
///     .max_rejected(RejectLimit::Percent(5.0));
/// ```
#[derive(Clone)]
pub struct Vertex {
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) inputs: Vec<(String, Option<Edge>)>,
    /// The inputs that only its settings name. They follow the others.
    pub(crate) implied: BTreeSet<String>,
    pub(crate) parallelism: Option<usize>,
    pub(crate) is_separate: bool,
    pub(crate) cpus: usize,
    pub(crate) max_rejected: Option<RejectLimit>,
    pub(crate) lookup: bool,
    pub(crate) allow_empty: bool,
    pub(crate) revision: String,
    pub(crate) metadata: Vec<(String, Metadata)>,
    pub(crate) on_change: OnChange,
}

#[derive(Clone)]
pub(crate) enum Role {
    Source(Arc<dyn Source>),
    Transform(Arc<dyn Transform>),
}

impl Vertex {
    /// A vertex that reads rows from outside the job.
    pub fn source(name: impl Into<String>, source: impl Source) -> Self {
        Self::with_role(name.into(), Role::Source(Arc::new(source)))
    }

    /// A vertex that works on the rows of its [inputs](Self::input).
    pub fn transform(name: impl Into<String>, transform: impl Transform) -> Self {
        Self::with_role(name.into(), Role::Transform(Arc::new(transform)))
    }

    /// A source vertex from a source that is already shared.
    pub fn shared_source(name: impl Into<String>, source: Arc<dyn Source>) -> Self {
        Self::with_role(name.into(), Role::Source(source))
    }

    /// A transform vertex from a transform that is already shared.
    pub fn shared_transform(name: impl Into<String>, transform: Arc<dyn Transform>) -> Self {
        Self::with_role(name.into(), Role::Transform(transform))
    }

    fn with_role(name: String, role: Role) -> Self {
        let implied: BTreeSet<String> = match &role {
            Role::Transform(transform) => transform.implied_inputs().into_iter().collect(),
            Role::Source(_) => BTreeSet::new(),
        };
        Self {
            name,
            role,
            inputs: implied.iter().map(|input| (input.clone(), None)).collect(),
            implied,
            parallelism: None,
            is_separate: false,
            cpus: 1,
            max_rejected: None,
            lookup: false,
            allow_empty: false,
            revision: String::new(),
            metadata: Vec::new(),
            on_change: OnChange::Refuse,
        }
    }

    /// Reads `vertex` or `vertex.port`, which is also the input's name. The edge is the one that the transform asks
    /// for, or else one that gives each row to one task.
    #[must_use]
    pub fn input(self, input: impl Into<String>) -> Self {
        self.with_input(input.into(), None)
    }

    /// Reads `vertex` or `vertex.port` over a chosen kind of edge.
    #[must_use]
    pub fn input_via(self, input: impl Into<String>, edge: Edge) -> Self {
        self.with_input(input.into(), Some(edge))
    }

    fn with_input(mut self, input: String, edge: Option<Edge>) -> Self {
        if self.implied.remove(&input) {
            self.inputs.retain(|(implied, _)| *implied != input);
        }
        self.inputs.insert(self.inputs.len() - self.implied.len(), (input, edge));
        self
    }

    /// Sets the number of tasks; for a source and the vertices that share its tasks, the most. By default a vertex
    /// follows its inputs, or the job.
    #[must_use]
    pub fn parallelism(mut self, tasks: usize) -> Self {
        self.parallelism = Some(tasks);
        self
    }

    /// Gives a transform tasks of its own, which never share a stage with its inputs.
    #[must_use]
    pub fn separate(mut self, is_separate: bool) -> Self {
        self.is_separate = is_separate;
        self
    }

    /// Sets how many of the job's cores one of its tasks takes; by default, 1. A stage takes the most that any of its
    /// vertices asks for, and never more than there are.
    #[must_use]
    pub fn cpus(mut self, cpus: usize) -> Self {
        self.cpus = cpus;
        self
    }

    /// Fails the run if the vertex rejects more rows than this. The default is 50% where the rows that it passes on
    /// can reach an output that replaces rows or partitions, and otherwise there is no limit.
    #[must_use]
    pub fn max_rejected(mut self, limit: RejectLimit) -> Self {
        self.max_rejected = Some(limit);
        self
    }

    /// Marks a source of reference data, which every run reads whole, and whose files never count as committed.
    #[must_use]
    pub fn lookup(mut self) -> Self {
        self.lookup = true;
        self
    }

    /// For a lookup: says what an incremental job does once it has changed.
    #[must_use]
    pub fn on_change(mut self, choice: OnChange) -> Self {
        self.on_change = choice;
        self
    }

    /// For a source: adds a column after its own, that says where or when each row was read.
    #[must_use]
    pub fn metadata(mut self, column: impl Into<String>, holds: Metadata) -> Self {
        self.metadata.push((column.into(), holds));
        self
    }

    /// Lets a source that has no rows delete those of the outputs that it feeds. By default such a run is refused.
    #[must_use]
    pub fn allow_empty(mut self, allow: bool) -> Self {
        self.allow_empty = allow;
        self
    }

    /// Names the version of the vertex's code, which an incremental job cannot see into. After a change, partitions
    /// that depend on the vertex are rebuilt, and adding to other outputs is refused unless it is forced.
    #[must_use]
    pub fn revision(mut self, revision: impl Into<String>) -> Self {
        self.revision = revision.into();
        self
    }

    pub(crate) fn place(&self) -> Place {
        match self.role {
            Role::Source(_) => Place::Source(self.name.clone()),
            Role::Transform(_) => Place::Transform(self.name.clone()),
        }
    }
}

/// What an incremental job does once a lookup has changed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnChange {
    /// Every partition is rebuilt, and adding to other outputs is refused unless it is forced.
    #[default]
    Refuse,
    /// The change applies to the rows that are read from then on.
    NewRows,
}

/// How many rows a vertex may reject. It parses from a count, or a percentage such as `5%`.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum RejectLimit {
    /// At most this many rows.
    Rows(u64),
    /// At most this share, from 0 to 100, of the rows that it read.
    Percent(f64),
}

impl RejectLimit {
    pub(crate) fn is_passed(self, rejected: u64, judged: u64) -> bool {
        match self {
            Self::Rows(most) => rejected > most,
            // The margin keeps a share that is exactly at the limit from failing on a rounding error.
            Self::Percent(most) => rejected as f64 * 100.0 > most * judged as f64 * (1.0 + 1e-14),
        }
    }
}

impl FromStr for RejectLimit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let limit = match text.trim().strip_suffix('%') {
            Some(share) => share.trim().parse().ok().filter(|share| (0.0..=100.0).contains(share)).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Rows),
        };
        limit.ok_or_else(|| {
            Error::invalid(format!("`{text}` is neither a count nor a percentage"))
                .with_help("write a number of rows, or a share such as \"5%\"")
                .with_setting("max_rejected")
        })
    }
}

impl fmt::Display for RejectLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(rows) => write!(f, "{rows}"),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}
