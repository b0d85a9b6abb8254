//! The edges and values that `compile_in` yields, as rows of an exchange.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::plan::{Plan, Scope};
use super::{Compilation, Key};
use crate::collector::Collector;
use crate::json::to_exact_json;
use crate::rows::{Encoder, schema_of};
use crate::{Error, Result};

/// Where `compile_in` puts the graph's edges and the values that travel along them.
///
/// Once a call has failed, so has the attempt.
pub struct Emitter<V> {
    edges: EdgeWriter,
    value: PhantomData<fn(V)>,
}

impl<V: Serialize + Send> Emitter<V> {
    /// Hands a value to an output, which thereby depends on the input.
    pub async fn emit(&mut self, input: &Key, output: &Key, value: V) -> Result<()> {
        let encode = move || {
            let json = to_exact_json(&value);
            json.map(Some).map_err(|cause| Error::data("cannot write a value as JSON").because(cause))
        };
        self.edges.edge(input, output, encode).await
    }

    /// Says that an output depends on an input without getting a value from it, as when that input shaped the value
    /// of another.
    pub async fn depend(&mut self, input: &Key, output: &Key) -> Result<()> {
        self.edges.edge(input, output, || Ok(None)).await
    }

    /// Adds to one of the counters of the vertex `compile_in`.
    pub fn count(&self, name: &str, amount: u64) {
        self.edges.task.count(name, amount);
    }

    pub(super) fn new(edges: EdgeWriter) -> Self {
        Self { edges, value: PhantomData }
    }

    pub(super) fn into_edges(self) -> EdgeWriter {
        self.edges
    }
}

/// One without an input only has its output looked at.
#[derive(Serialize, Deserialize)]
pub(super) struct EdgeRow {
    pub(super) slot: u64,
    pub(super) layer: String,
    pub(super) output: String,
    pub(super) input_layer: Option<String>,
    pub(super) input: Option<String>,
    pub(super) value: Option<String>,
}

pub(super) struct EdgeWriter {
    compilation: Arc<Compilation>,
    plan: Arc<Plan>,
    task: Collector,
    encoder: Encoder,
}

impl EdgeWriter {
    pub(super) fn new(compilation: Arc<Compilation>, plan: Arc<Plan>, task: Collector) -> Result<Self> {
        Ok(Self { compilation, plan, task, encoder: Encoder::new(&schema_of::<EdgeRow>()?)? })
    }

    /// Brings an output to the notice of `compile_out`, even if no edge leads to it any more.
    pub(super) async fn mention(&mut self, output: &Key) -> Result<()> {
        self.push(None, output, None)?;
        self.flush_if_full().await
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        let batch = self.encoder.finish().map_err(|error| self.task.running.fail(error))?;
        self.task.emit(batch).await
    }

    async fn edge(
        &mut self,
        input: &Key,
        output: &Key,
        value: impl FnOnce() -> Result<Option<String>> + Send,
    ) -> Result<()> {
        let pushed = match self.is_wanted(input, output) {
            Ok(true) => value().and_then(|value| self.push(Some(input), output, value)),
            unwanted => unwanted.map(drop),
        };
        pushed.map_err(|error| self.task.running.fail(error))?;
        self.flush_if_full().await
    }

    fn is_wanted(&self, input: &Key, output: &Key) -> Result<bool> {
        match &self.plan.scope {
            Scope::Full { .. } => self.plan.check_input(input).map(|()| true),
            Scope::Pruned { pruned, .. } if pruned.contains(input, output) => Ok(true),
            Scope::Pruned { updated, .. } if updated.contains(input, output) => Ok(false),
            Scope::Pruned { .. } => {
                Err(Error::invalid(format!("{output} depends on {input}, but `update_dep_graph` left that edge out"))
                    .with_help("add the edge there, and give the compilation a new `version`"))
            }
        }
    }

    fn push(&mut self, input: Option<&Key>, output: &Key, value: Option<String>) -> Result<()> {
        self.encoder.push(&EdgeRow {
            slot: self.compilation.layer_of(output)?.slot_of(output),
            layer: output.layer().to_owned(),
            output: output.name().to_owned(),
            input_layer: input.map(|key| key.layer().to_owned()),
            input: input.map(|key| key.name().to_owned()),
            value,
        })
    }

    async fn flush_if_full(&mut self) -> Result<()> {
        if self.encoder.is_full() { self.flush().await } else { Ok(()) }
    }
}
