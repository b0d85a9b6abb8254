//! The traits behind every vertex that is not a source.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

use super::constraints::OrderedConstraints;
use super::origins::OriginsKept;
use super::volatility::{VolatileCall, Volatility};
use super::{Dependence, Edge, ProgramFile, REJECTED_PORT};
use crate::Result;
use crate::collector::{Collector, MAIN_PORT};
use crate::input::{Inputs, unknown_input};
use crate::keyed::Keying;
use crate::rows::{rejected_schema, union_schema};

/// A vertex's settings. Given its inputs' schemas, it declares its ports before any row is read.
///
/// ```
/// use fanfold::dag::{Blueprint, Dependence, InputSchemas, Processor, Transform};
/// use fanfold::runtime::{Collector, Inputs};
/// use fanfold::{Result, Vertex, async_trait};
///
/// struct Union;
///
/// #[async_trait]
/// impl Transform for Union {
///     async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
///         Ok(Blueprint::new(Union).emits(inputs.merged()?).depends(Dependence::row_by_row()))
///     }
/// }
///
/// #[async_trait]
/// impl Processor for Union {
///     async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
///         let mut input = inputs.merged()?;
///         while let Some(rows) = input.next_rows().await? {
///             out.emit(rows).await?;
///         }
///         Ok(())
///     }
/// }
///
/// let all = Vertex::transform("all", Union).input("web").input("stores");
/// ```
#[async_trait]
pub trait Transform: Send + Sync + 'static {
    /// Checks the settings against the inputs, and says what the vertex emits and what runs its tasks.
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint>;

    /// The vertices and ports that its settings name. They are inputs of its vertex, whether or not that lists them.
    fn implied_inputs(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The work of a vertex's tasks.
#[async_trait]
pub trait Processor: Send + Sync + 'static {
    /// Runs one attempt at one task, on the task's own thread, so it may compute and block. Nothing that it emits
    /// counts unless the whole attempt is accepted, and it is dropped midway if the attempt fails elsewhere.
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()>;
}

/// What a [`Transform`] knows of its inputs, each named `vertex` or `vertex.port`.
#[derive(Debug, Clone)]
pub struct InputSchemas {
    pub(crate) inputs: Vec<InputSchema>,
    pub(crate) side_inputs: Vec<String>,
    pub(crate) now: SystemTime,
}

#[derive(Debug, Clone)]
pub(crate) struct InputSchema {
    pub(crate) name: String,
    pub(crate) schema: SchemaRef,
    pub(crate) source_bytes: Option<u64>,
    pub(crate) is_lookup: bool,
    pub(crate) volatile_columns: BTreeMap<String, VolatileCall>,
}

impl InputSchemas {
    /// The inputs' names and schemas, in the order that they were given.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &SchemaRef)> {
        self.inputs.iter().map(|input| (input.name.as_str(), &input.schema))
    }

    /// The schema of one input. The error for an unknown name lists the real ones.
    pub fn get(&self, name: &str) -> Result<&SchemaRef> {
        let found = self.iter().find_map(|(input, schema)| (input == name).then_some(schema));
        found.ok_or_else(|| unknown_input(name, self.iter().map(|(input, _)| input)))
    }

    /// The schema of the inputs' union by column name, which [`Inputs::merged`] gives. A function's side inputs are
    /// not part of it.
    pub fn merged(&self) -> Result<SchemaRef> {
        union_schema(self.iter().filter(|(name, _)| self.side_inputs.iter().all(|side| side != name)))
    }

    /// Whether an input is made from [lookups](crate::Vertex::lookup) alone, so that every run gives it whole.
    pub fn is_lookup(&self, name: &str) -> bool {
        self.inputs.iter().any(|input| input.name == name && input.is_lookup)
    }

    /// The size of the files upstream of an input, where that is known. It is a hint for planning joins.
    #[cfg(feature = "internal-api")]
    pub fn source_bytes(&self, name: &str) -> Option<u64> {
        self.inputs.iter().find(|input| input.name == name)?.source_bytes
    }

    /// The call from which an input's column comes, if that depends on the time or on chance.
    #[cfg(feature = "internal-api")]
    pub fn volatile_call(&self, name: &str, column: &str) -> Option<&VolatileCall> {
        self.inputs.iter().find(|input| input.name == name)?.volatile_columns.get(column)
    }

    /// The volatility of a vertex that passes on its inputs' columns under their names, and adds none.
    #[cfg(feature = "internal-api")]
    pub fn volatility(&self) -> Volatility {
        self.joint_volatility()
    }

    pub(crate) fn joint_volatility(&self) -> Volatility {
        let columns = self.inputs.iter().flat_map(|input| input.volatile_columns.clone()).collect();
        Volatility { columns, ..Volatility::default() }
    }

    /// The time for a transform that puts it in rows. A cluster plans the transform again for each task, and gives
    /// each the same time.
    pub fn now(&self) -> SystemTime {
        self.now
    }
}

/// A planned vertex: its processor, its ports, and how its input must reach it.
#[derive(Clone)]
#[must_use]
pub struct Blueprint {
    pub(crate) processor: Arc<dyn Processor>,
    pub(crate) ports: Vec<Port>,
    pub(crate) edges: BTreeMap<String, Edge>,
    pub(crate) combiners: BTreeMap<String, Blueprint>,
    /// With the edge by which its rows reach this blueprint's processor.
    pub(crate) first_half: Option<Box<(Blueprint, Edge)>>,
    pub(crate) single_task: bool,
    pub(crate) holds_rows: bool,
    pub(crate) reads_only: Option<Vec<usize>>,
    pub(crate) looks_at: Option<Vec<usize>>,
    pub(crate) dependence: Dependence,
    pub(crate) origins_kept: OriginsKept,
    /// `None` stands for [`InputSchemas::volatility`].
    pub(crate) volatility: Option<Volatility>,
    pub(crate) definition: String,
    pub(crate) files: Vec<ProgramFile>,
    pub(crate) keying: Option<Keying>,
    pub(crate) constraints: Option<OrderedConstraints>,
}

#[derive(Debug, Clone)]
pub(crate) struct Port {
    pub(crate) name: String,
    pub(crate) schema: SchemaRef,
    pub(crate) kind: PortKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PortKind {
    Plain,
    /// Its first row fails the job unless something reads it.
    Guarded,
    Rejected,
    /// What a mirror takes of a table whose main port has its changes.
    Current,
    /// Leads straight to the output of its name.
    Output,
}

impl Port {
    pub(crate) fn main(schema: SchemaRef) -> Self {
        Self { name: MAIN_PORT.to_owned(), schema, kind: PortKind::Plain }
    }

    pub(crate) fn rejected() -> Self {
        Self { name: REJECTED_PORT.to_owned(), schema: rejected_schema(), kind: PortKind::Rejected }
    }
}

impl Blueprint {
    /// A vertex with no ports yet.
    pub fn new(processor: impl Processor) -> Self {
        let (ports, edges, combiners) = Default::default();
        Self {
            processor: Arc::new(processor),
            ports,
            edges,
            combiners,
            first_half: None,
            single_task: false,
            holds_rows: false,
            reads_only: None,
            looks_at: None,
            dependence: Dependence::undeclared(),
            origins_kept: OriginsKept::All,
            volatility: None,
            definition: String::new(),
            files: Vec::new(),
            keying: None,
            constraints: None,
        }
    }

    /// Declares the main port, for [`Collector::emit`].
    pub fn emits(self, schema: SchemaRef) -> Self {
        self.with_port(Port::main(schema))
    }

    /// Declares a named port, for [`Collector::emit_to`].
    pub fn port(self, name: impl Into<String>, schema: SchemaRef) -> Self {
        self.with_port(Port { name: name.into(), schema, kind: PortKind::Plain })
    }

    /// Declares a port for rows that must not vanish: if nothing reads it, its first row fails the job.
    pub fn guarded_port(self, name: impl Into<String>, schema: SchemaRef) -> Self {
        self.with_port(Port { name: name.into(), schema, kind: PortKind::Guarded })
    }

    /// Declares the guarded port `rejected`, for [`Collector::reject`].
    pub fn rejects(self) -> Self {
        self.with_port(Port::rejected())
    }

    /// Declares that the vertex writes straight to a named output, with [`Collector::write`].
    pub fn output(self, name: impl Into<String>, schema: SchemaRef) -> Self {
        self.with_port(Port { name: name.into(), schema, kind: PortKind::Output })
    }

    /// Requires a kind of edge for one input.
    pub fn edge(mut self, input: impl Into<String>, edge: Edge) -> Self {
        self.edges.insert(input.into(), edge);
        self
    }

    /// Passes one input through `combiner` in the tasks that produce it, before it crosses its edge. The input
    /// keeps its name, and has the schema of the combiner's main port.
    pub fn combiner(mut self, input: impl Into<String>, combiner: Blueprint) -> Self {
        self.combiners.insert(input.into(), combiner);
        self
    }

    /// Gives the vertex a second exchange. `first` takes the inputs, with its own edges and combiners, and what it
    /// emits crosses `edge` to be the only input of this processor.
    #[cfg(feature = "internal-api")]
    pub fn after(mut self, first: Blueprint, edge: Edge) -> Self {
        self.first_half = Some(Box::new((first, edge)));
        self
    }

    /// For a combiner: its input has only these columns, and no origins, so that the rest need not be made for it.
    #[cfg(feature = "internal-api")]
    pub fn reading_only(mut self, columns: Vec<usize>) -> Self {
        self.reads_only = Some(columns.clone());
        self.looking_at(columns)
    }

    /// For a vertex of one input: the values of its other columns have no effect, so a source need not read them.
    #[cfg(feature = "internal-api")]
    pub fn looking_at(mut self, columns: Vec<usize>) -> Self {
        self.looks_at = Some(columns);
        self
    }

    /// Runs the vertex as one task that sees every row, in source order, whatever its parallelism.
    pub fn single_task(mut self) -> Self {
        self.single_task = true;
        self
    }

    /// Claims a share of the job's memory, which [`Collector::memory`] then gives.
    pub fn holds_rows(mut self) -> Self {
        self.holds_rows = true;
        self
    }

    /// Says how the rows depend on the input. An incremental or following job assumes otherwise that any row may
    /// depend on all of it.
    pub fn depends(mut self, dependence: Dependence) -> Self {
        self.dependence = dependence;
        self
    }

    /// Gives the settings that decide the rows, as text, so that an incremental job notices when they change. The
    /// state keeps a digest of it, so the same settings must always give the same text.
    pub fn defined_by(mut self, settings: impl Into<String>) -> Self {
        self.definition = settings.into();
        self
    }

    /// Makes a file's content part of the definition, while it exists. One that the vertex `may_write` counts only if
    /// it turns out not to.
    #[cfg(feature = "internal-api")]
    pub fn defined_by_file(mut self, name: impl Into<String>, path: PathBuf, may_write: bool) -> Self {
        self.files.push(ProgramFile::new(name.into(), path, may_write));
        self
    }

    /// Says which rows of the main port keep their origins, so that a check can tell where rejected rows have none.
    #[cfg(feature = "internal-api")]
    pub fn keeps_origins(mut self, kept: OriginsKept) -> Self {
        self.origins_kept = kept;
        self
    }

    /// Says what depends on the time or on chance, so that an incremental job can refuse what would lose rows.
    #[cfg(feature = "internal-api")]
    pub fn volatility(mut self, volatility: Volatility) -> Self {
        self.volatility = Some(volatility);
        self
    }

    /// Gives the vertex [state and timers](crate::keyed::TaskState) for each key. The rows of every input that is not
    /// broadcast go to the task that has their key's state.
    pub fn keyed(mut self, keying: Keying) -> Self {
        self.single_task |= keying.has_one_key();
        self.keying = Some(keying);
        self.depends(Dependence::own_state())
    }

    fn with_port(mut self, port: Port) -> Self {
        self.ports.push(port);
        self
    }
}
