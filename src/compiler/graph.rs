//! Which inputs each output partition is made from.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Names an input file or an output partition. Cloning is cheap.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    layer: Arc<str>,
    name: Arc<str>,
}

impl Key {
    /// An input's name is its path within the layer. An output's is its value of the partition column, or the values
    /// of several joined by `/`, such as `12/7`.
    pub fn new(layer: impl AsRef<str>, name: impl AsRef<str>) -> Self {
        Self { layer: layer.as_ref().into(), name: name.as_ref().into() }
    }

    /// The layer's name.
    pub fn layer(&self) -> &str {
        &self.layer
    }

    /// The name within the layer.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.layer, self.name)
    }
}

/// Edges from inputs to the outputs that depend on them. Everything is listed in the order of the keys.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DepGraph {
    by_input: Adjacency,
    by_output: Adjacency,
}

/// No set is empty.
type Adjacency = BTreeMap<Key, BTreeSet<Key>>;

impl DepGraph {
    /// A graph without edges.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says that the output depends on the input.
    pub fn add(&mut self, input: &Key, output: &Key) {
        self.by_input.entry(input.clone()).or_default().insert(output.clone());
        self.by_output.entry(output.clone()).or_default().insert(input.clone());
    }

    /// Removes one edge, if it is there.
    pub fn remove(&mut self, input: &Key, output: &Key) {
        unlink(&mut self.by_input, input, output);
        unlink(&mut self.by_output, output, input);
    }

    /// Removes every edge of an input.
    pub fn remove_input(&mut self, input: &Key) {
        for output in self.by_input.remove(input).unwrap_or_default() {
            unlink(&mut self.by_output, &output, input);
        }
    }

    /// Whether the output depends on the input.
    pub fn contains(&self, input: &Key, output: &Key) -> bool {
        self.by_input.get(input).is_some_and(|outputs| outputs.contains(output))
    }

    /// The inputs that have an edge.
    pub fn inputs(&self) -> impl Iterator<Item = &Key> + Send {
        self.by_input.keys()
    }

    /// The outputs that have an edge.
    pub fn outputs(&self) -> impl Iterator<Item = &Key> + Send {
        self.by_output.keys()
    }

    /// The inputs on which an output depends.
    pub fn inputs_of<'a>(&'a self, output: &Key) -> impl Iterator<Item = &'a Key> + Send + use<'a> {
        self.by_output.get(output).into_iter().flatten()
    }

    /// The outputs that depend on an input.
    pub fn outputs_of<'a>(&'a self, input: &Key) -> impl Iterator<Item = &'a Key> + Send + use<'a> {
        self.by_input.get(input).into_iter().flatten()
    }
}

fn unlink(adjacency: &mut Adjacency, from: &Key, to: &Key) {
    if adjacency.get_mut(from).is_some_and(|keys| keys.remove(to) && keys.is_empty()) {
        adjacency.remove(from);
    }
}
