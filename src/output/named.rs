//! An output of a job: a name, a sink, and the ports that feed it.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use super::OutputFormat;
use crate::{Place, Result};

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
    /// By table. They are kept, since a sink keeps what it has learnt between epochs.
    tables: Arc<Mutex<HashMap<String, Arc<dyn OutputFormat>>>>,
}

impl Output {
    /// An output fed by its [inputs](Self::input), and by any transform that [writes to it](crate::dag::Blueprint::output).
    pub fn new(name: impl Into<String>, format: impl OutputFormat) -> Self {
        Self::shared(name, Arc::new(format))
    }

    /// As [`Output::new`], for a format whose type is chosen at run time.
    pub fn shared(name: impl Into<String>, format: Arc<dyn OutputFormat>) -> Self {
        Self { name: name.into(), format, inputs: Vec::new(), tables: Arc::default() }
    }

    /// Takes the rows of `vertex` or `vertex.port`. Several inputs are a union by column name. With `source.*`, it
    /// stands for one output for each table of that source, named `output.table`.
    #[must_use]
    pub fn input(mut self, input: impl Into<String>) -> Self {
        self.inputs.push(input.into());
        self
    }

    /// The source for each of whose tables it stands.
    pub(crate) fn source_of_tables(&self) -> Option<&str> {
        self.inputs.iter().find_map(|input| input.strip_suffix(".*").filter(|source| !source.contains('.')))
    }

    pub(crate) fn for_table(&self, table: &str) -> Result<Self> {
        let format = match self.tables.lock().unwrap_or_else(PoisonError::into_inner).entry(table.to_owned()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(self.format.for_table(table)?).clone(),
        };
        Ok(Self::shared(format!("{}.{table}", self.name), format))
    }

    /// The output of this name, which may be one of those that another stands for.
    pub(crate) fn find(outputs: &[Self], name: &str) -> Option<Self> {
        let of_table = |output: &Self| {
            output.source_of_tables()?;
            output.for_table(name.strip_prefix(&output.name)?.strip_prefix('.')?).ok()
        };
        outputs.iter().find(|output| output.name == name).cloned().or_else(|| outputs.iter().find_map(of_table))
    }

    pub(crate) fn place(&self) -> Place {
        Place::Output(self.name.clone())
    }
}
