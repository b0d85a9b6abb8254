//! A compiler with its layers, and the job that it makes.

use std::sync::Arc;

use super::compile_in::{COMPILE_IN, CompileIn};
use super::compile_out::{COMPILE_OUT, CompileOut};
use super::erased::{AnyCompiler, AnyExtension};
use super::plan::Plan;
use super::{Compiler, IncrementalCompiler, InputLayer, Key, OutputLayer};
use crate::names::known_names;
use crate::{Error, Result, Vertex};

/// A compiler and its layers, for [`Job::compile`](crate::Job::compile).
#[derive(Clone)]
#[must_use]
pub struct Compilation {
    pub(super) compiler: Arc<dyn AnyCompiler>,
    pub(super) extension: Option<Arc<dyn AnyExtension>>,
    pub(crate) inputs: Vec<InputLayer>,
    pub(crate) outputs: Vec<OutputLayer>,
    pub(super) version: String,
    output_tasks: Option<usize>,
}

impl Compilation {
    /// After a change, every input goes through `compile_in`, and only the affected outputs are rebuilt.
    pub fn new(compiler: impl Compiler) -> Self {
        Self::of(Arc::new(compiler), None)
    }

    /// After a change, only the affected outputs are rebuilt, and only their inputs are compiled.
    pub fn incremental(compiler: impl IncrementalCompiler) -> Self {
        let compiler = Arc::new(compiler);
        Self::of(compiler.clone(), Some(compiler))
    }

    fn of(compiler: Arc<dyn AnyCompiler>, extension: Option<Arc<dyn AnyExtension>>) -> Self {
        let (inputs, outputs, version) = Default::default();
        Self { compiler, extension, inputs, outputs, version, output_tasks: None }
    }

    /// Adds an input layer.
    pub fn input(mut self, layer: InputLayer) -> Self {
        self.inputs.push(layer);
        self
    }

    /// Adds an output layer.
    pub fn output(mut self, layer: OutputLayer) -> Self {
        self.outputs.push(layer);
        self
    }

    /// Names the compiler's code and settings, which the job cannot see. A new version rebuilds everything.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: version.into(), ..self }
    }

    /// Sets how many tasks share the output partitions; by default, the job's parallelism.
    pub fn output_tasks(self, tasks: usize) -> Self {
        Self { output_tasks: Some(tasks), ..self }
    }

    pub(super) fn layer_of(&self, output: &Key) -> Result<&OutputLayer> {
        self.outputs.iter().find(|layer| layer.name() == output.layer()).ok_or_else(|| {
            let known = known_names(output.layer(), "output layers", self.outputs.iter().map(OutputLayer::name));
            Error::invalid(format!("the key {output} is of no output layer")).with_help(known)
        })
    }

    /// Without a plan they can be checked, and have nothing to do.
    pub(crate) fn vertices(self: &Arc<Self>, plan: Arc<Plan>) -> [Vertex; 2] {
        let reading = Vertex::source(COMPILE_IN, CompileIn { compilation: self.clone(), plan: plan.clone() });
        let building = Vertex::transform(COMPILE_OUT, CompileOut { compilation: self.clone(), plan }).input(COMPILE_IN);
        [reading, Vertex { parallelism: self.output_tasks, ..building }]
    }
}
