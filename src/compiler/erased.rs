//! The compiler traits without their associated types, so that a job can hold any compiler.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;

use super::emitter::EdgeWriter;
use super::{Change, Compiler, DepGraph, Emitter, IncrementalCompiler, Inputs, Key};
use crate::{Error, Result};

#[async_trait]
pub(super) trait AnyCompiler: Send + Sync {
    async fn run_in(&self, inputs: &Inputs, edges: EdgeWriter) -> Result<EdgeWriter>;

    /// The values are JSON.
    async fn run_out(&self, output: &Key, values: Vec<(Key, String)>) -> Result<Option<RecordBatch>>;
}

#[async_trait]
pub(super) trait AnyExtension: Send + Sync {
    async fn update(
        self: Arc<Self>,
        inputs: &Inputs,
        changes: &[Change],
        previous: DepGraph,
    ) -> Result<(DepGraph, Box<dyn CompilerWithCarry>)>;
}

/// A compiler together with its carry-over value.
#[async_trait]
pub(super) trait CompilerWithCarry: Send + Sync {
    async fn run_in(&self, inputs: &Inputs, graph: &DepGraph, edges: EdgeWriter) -> Result<EdgeWriter>;
}

#[async_trait]
impl<C: Compiler> AnyCompiler for C {
    async fn run_in(&self, inputs: &Inputs, edges: EdgeWriter) -> Result<EdgeWriter> {
        let mut out = Emitter::new(edges);
        self.compile_in(inputs, &mut out).await.map(|()| out.into_edges())
    }

    async fn run_out(&self, output: &Key, values: Vec<(Key, String)>) -> Result<Option<RecordBatch>> {
        let decode = |(input, json): (Key, String)| match serde_json::from_str(&json) {
            Ok(value) => Ok((input, value)),
            Err(cause) => Err(Error::data(format!("a value from {input} cannot be read back from JSON"))
                .because(cause)
                .with_help("JSON has no NaN or infinity; emit such numbers as text")),
        };
        let values = values.into_iter().map(decode).collect::<Result<_>>()?;
        self.compile_out(output, values).await
    }
}

#[async_trait]
impl<C: IncrementalCompiler> AnyExtension for C {
    async fn update(
        self: Arc<Self>,
        inputs: &Inputs,
        changes: &[Change],
        previous: DepGraph,
    ) -> Result<(DepGraph, Box<dyn CompilerWithCarry>)> {
        let (graph, carry) = self.update_dep_graph(inputs, changes, previous).await?;
        Ok((graph, Box::new(WithCarry { compiler: self, carry })))
    }
}

struct WithCarry<C: IncrementalCompiler> {
    compiler: Arc<C>,
    carry: C::Carry,
}

#[async_trait]
impl<C: IncrementalCompiler> CompilerWithCarry for WithCarry<C> {
    async fn run_in(&self, inputs: &Inputs, graph: &DepGraph, edges: EdgeWriter) -> Result<EdgeWriter> {
        let mut out = Emitter::new(edges);
        self.compiler.compile_in_pruned(inputs, graph, &self.carry, &mut out).await.map(|()| out.into_edges())
    }
}
