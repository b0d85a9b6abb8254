//! An output of a job: a name, a sink, and the ports that feed it.

use std::sync::Arc;

use super::OutputFormat;
use crate::Place;

/// A named destination, and the ports that feed it.
///
/// ```
/// use fanfold::Output;
/// use fanfold::testing::MemoryOutput;
///
/// let quarantine = Output::new("quarantine", MemoryOutput::new()).input("raw.rejected").input("clean.rejected");
/// ```
#[derive(Clone)]
pub struct Output {
    pub(crate) name: String,
    pub(crate) format: Arc<dyn OutputFormat>,
    pub(crate) inputs: Vec<String>,
}

impl Output {
    /// An output fed by its [inputs](Self::input), and by any transform that [writes to it](crate::dag::Blueprint::output).
    pub fn new(name: impl Into<String>, format: impl OutputFormat) -> Self {
        Self::shared(name, Arc::new(format))
    }

    /// As [`Output::new`], for a format whose type is chosen at run time.
    pub fn shared(name: impl Into<String>, format: Arc<dyn OutputFormat>) -> Self {
        Self { name: name.into(), format, inputs: Vec::new() }
    }

    /// Takes the rows of `vertex` or `vertex.port`. Several inputs are a union by column name.
    #[must_use]
    pub fn input(mut self, input: impl Into<String>) -> Self {
        self.inputs.push(input.into());
        self
    }

    pub(crate) fn place(&self) -> Place {
        Place::Output(self.name.clone())
    }
}
