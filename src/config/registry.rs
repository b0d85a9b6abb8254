//! The kinds that a job file may name.

use std::sync::Arc;

use super::Kind;
use crate::dag::Transform;
use crate::output::OutputFormat;
use crate::source::Source;

/// The kinds of source, transform and output that a job file may name. Each connector's crate has a `kinds()` that
/// gives its own. A kind takes the place of an earlier one of its name.
#[must_use]
#[derive(Clone, Default)]
pub struct Registry {
    sources: Vec<Kind<Arc<dyn Source>>>,
    transforms: Vec<Kind<Arc<dyn Transform>>>,
    outputs: Vec<Kind<Arc<dyn OutputFormat>>>,
}

impl Registry {
    /// A registry with no kinds.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a kind of source.
    pub fn source<S: Source>(mut self, kind: Kind<S>) -> Self {
        insert(&mut self.sources, kind.map(|source| Arc::new(source) as _));
        self
    }

    /// Adds a kind of transform.
    pub fn transform<T: Transform>(mut self, kind: Kind<T>) -> Self {
        insert(&mut self.transforms, kind.map(|transform| Arc::new(transform) as _));
        self
    }

    /// Adds a kind of output.
    pub fn output<O: OutputFormat>(mut self, kind: Kind<O>) -> Self {
        insert(&mut self.outputs, kind.map(|format| Arc::new(format) as _));
        self
    }

    /// Adds all the kinds of another registry.
    pub fn with(mut self, other: Self) -> Self {
        other.sources.into_iter().for_each(|kind| insert(&mut self.sources, kind));
        other.transforms.into_iter().for_each(|kind| insert(&mut self.transforms, kind));
        other.outputs.into_iter().for_each(|kind| insert(&mut self.outputs, kind));
        self
    }
}

#[cfg(feature = "internal-api")]
impl Registry {
    /// The kinds of source, in the order added.
    pub fn sources(&self) -> &[Kind<Arc<dyn Source>>] {
        &self.sources
    }

    /// The kinds of transform, in the order added.
    pub fn transforms(&self) -> &[Kind<Arc<dyn Transform>>] {
        &self.transforms
    }

    /// The kinds of output, in the order added.
    pub fn outputs(&self) -> &[Kind<Arc<dyn OutputFormat>>] {
        &self.outputs
    }
}

fn insert<T>(kinds: &mut Vec<Kind<T>>, kind: Kind<T>) {
    kinds.retain(|earlier| earlier.name != kind.name);
    kinds.push(kind);
}
