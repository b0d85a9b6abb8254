//! Derived data, such as map tiles or a search index, that is rebuilt only where its inputs changed.
//!
//! A [`Compiler`] turns input files into output partitions in two steps, and tells which inputs each partition is
//! made from. The job commits that [`DepGraph`] with the rows, so the next run knows what a change affects. An
//! [`IncrementalCompiler`] can also update the graph, so that the next run reads only the inputs that it needs.
//!
//! A [`Compilation`] gives a compiler its layers, and [`Job::compile`](crate::Job::compile) makes it a job.
//! `docs/compiler.md` is the manual, and the example `tiles` a whole program.

mod compilation;
mod compile_in;
mod compile_out;
mod emitter;
mod erased;
mod graph;
mod input;
mod layer;
mod plan;
mod stored;

use arrow::array::RecordBatch;
use async_trait::async_trait;
pub use compilation::Compilation;
pub use emitter::Emitter;
pub use graph::{DepGraph, Key};
pub use input::{Change, Input, Inputs};
pub use layer::{InputLayer, OutputLayer};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use stored::load_graph;

use crate::Result;

/// Builds output partitions from inputs.
///
/// Both steps run on the threads of tasks, so they may compute and block. They may be called again after a failure,
/// and must give the same result for the same inputs.
#[async_trait]
pub trait Compiler: Send + Sync + 'static {
    /// What an input hands to an output. It travels as JSON.
    type Value: Serialize + DeserializeOwned + Send + 'static;

    /// Reads one [group](InputLayer::partitioner) of inputs, by default a single one, and emits their values and the
    /// edges of the graph.
    async fn compile_in(&self, inputs: &Inputs, out: &mut Emitter<Self::Value>) -> Result<()>;

    /// Builds one partition, or gives `None` if it is empty. The rows include the partition columns.
    ///
    /// Each value comes with its input's key, in the order of those keys and then as emitted. There is at least one:
    /// a partition without values is empty.
    async fn compile_out(&self, output: &Key, values: Vec<(Key, Self::Value)>) -> Result<Option<RecordBatch>>;
}

/// A compiler that can tell what a change affects without reading every input.
///
/// [`check_compiler`](crate::testing::check_compiler) tests that its runs equal a full one.
#[async_trait]
pub trait IncrementalCompiler: Compiler {
    /// What `update_dep_graph` learnt and `compile_in_pruned` needs. It lasts for one run.
    type Carry: Send + Sync + 'static;

    /// Turns the last commit's graph into that of the present inputs. The result must have every edge that
    /// [`compile_in`](Compiler::compile_in) would emit; more only cost work. Edges of removed inputs are dropped from it.
    ///
    /// It is called once, before the tasks, unless the run builds everything. It must not block its thread for long.
    async fn update_dep_graph(
        &self,
        inputs: &Inputs,
        changes: &[Change],
        previous: DepGraph,
    ) -> Result<(DepGraph, Self::Carry)>;

    /// Takes the place of [`compile_in`](Compiler::compile_in), which it calls by default.
    ///
    /// `graph` holds the affected outputs and every input of each. Only groups with such an input, or with a new or
    /// changed one, are compiled. Values for other outputs are dropped, so they need not be computed.
    async fn compile_in_pruned(
        &self,
        inputs: &Inputs,
        _graph: &DepGraph,
        _carry: &Self::Carry,
        out: &mut Emitter<Self::Value>,
    ) -> Result<()> {
        self.compile_in(inputs, out).await
    }
}
