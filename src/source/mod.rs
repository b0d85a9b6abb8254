//! The trait that a source implements.
//!
//! A [`Source`] first [discovers](Source::discover) its schema and its inputs, then cuts the inputs into
//! [`Split`]s. Tasks read the splits, perhaps in another process and more than once.

mod iter;
mod memory;
mod since;

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use iter::IterSource;
pub use memory::MemorySource;
pub use since::Since;

use crate::output::Payload;
use crate::runtime::Collector;
use crate::{Error, Result};

/// Where a job's rows come from. Every source has a main port and the port `rejected`.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// The schema, if the settings alone give it. An offline check uses it.
    fn declared_schema(&self) -> Option<SchemaRef> {
        None
    }

    /// Whether `discover` needs the network, and so is left out of an offline check.
    fn is_remote(&self) -> bool {
        false
    }

    /// Checks the settings without any I/O. An offline check calls it where it leaves out `discover`.
    fn check_settings(&self) -> Result<()> {
        Ok(())
    }

    /// Whether a file that appeared at this absolute path or URL would become an input.
    fn would_read(&self, _file: &str) -> bool {
        false
    }

    /// Finds the schema and the inputs, and refuses what can be known to fail before rows are read.
    async fn discover(&self) -> Result<Discovery>;

    /// Takes the place of `discover` in a run that reads only what is new. A source of files lists them all, without
    /// opening any if its memory has their schema, and the job picks among them. Any other source
    /// [resumes](Discovery::resuming) from the position in its memory.
    async fn discover_since(&self, _since: &Since) -> Result<Discovery> {
        self.discover().await
    }

    /// Narrows what `discover_since` listed to some of its files, in the same order and with the same schema. There
    /// is at least one, and the result's splits hold no others.
    async fn select(&self, _listing: &Discovery, _inputs: Vec<SourceInput>) -> Result<Discovery> {
        Err(Error::invalid("it cannot read just some of its files, so the job cannot be incremental")
            .with_help("implement `Source::select`, or mark it as a lookup"))
    }

    /// The settings, other than the schema and the place, that decide which rows an input gives. An incremental job
    /// keeps a digest of this text, and so notices when they change.
    fn definition(&self) -> String {
        String::new()
    }

    /// Cuts what was discovered into splits, in source order. Neighbouring splits are dealt to at most `parallelism`
    /// tasks, evenly by size.
    async fn splits(&self, _discovery: &Discovery, _parallelism: usize) -> Result<Vec<Split>> {
        Ok(vec![Split::new(&(), 0)?])
    }

    /// Emits the rows of one split. A retry must read the same input or fail, and an input that ends early is an
    /// error. It runs on the task's own thread, so it may compute and block.
    async fn read(&self, split: &Split, out: &Collector) -> Result<()>;

    /// The fingerprint of the first `length` bytes of an input, by which a rerun knows a committed file that was
    /// touched or has grown. It is stored, so the way of computing it may never change.
    async fn fingerprint(&self, input: &SourceInput, _length: u64) -> Result<u128> {
        Err(Error::invalid(format!("the source lists {} but cannot fingerprint it", input.location())))
    }
}

/// What a source found.
#[derive(Debug, Clone)]
pub struct Discovery {
    schema: SchemaRef,
    inputs: Option<Arc<[SourceInput]>>,
    file: Option<String>,
    notes: Vec<String>,
    details: Payload,
    pub(crate) memory: Option<Payload>,
    /// For a source that resumes, whether it has rows to read.
    pub(crate) has_news: Option<bool>,
    pub(crate) backlog: u64,
    pub(crate) awaited: Option<String>,
}

impl Discovery {
    /// A source of rows with this schema.
    pub fn new(schema: SchemaRef) -> Self {
        let (inputs, file, notes, details, memory, has_news, backlog, awaited) = Default::default();
        Self { schema, inputs, file, notes, details, memory, has_news, backlog, awaited }
    }

    /// Lists the files that hold the rows. The job remembers the committed ones, so that a rerun appends none twice.
    #[must_use]
    pub fn with_inputs(mut self, inputs: Vec<SourceInput>) -> Self {
        self.inputs = Some(inputs.into());
        self
    }

    /// Names a file that holds the rows without being an input, such as a SQLite database, so that no output
    /// replaces it.
    #[must_use]
    pub fn stored_in(mut self, file: &Path) -> Self {
        self.file = Some(file.display().to_string());
        self
    }

    /// Adds a line for a check to show, such as a detected dialect.
    #[must_use]
    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// Attaches what [`Source::splits`] needs to know.
    pub fn with_details(mut self, details: &impl Serialize) -> Result<Self> {
        self.details = Payload::new(details)?;
        Ok(self)
    }

    /// Attaches what the next run's [`Since::memory`] gives if this one commits, such as an inferred schema or the
    /// position after these rows. It is stored, so it holds no secrets, and later versions must be able to read it.
    pub fn with_memory(mut self, memory: &impl Serialize) -> Result<Self> {
        self.memory = Some(Payload::new(memory)?);
        Ok(self)
    }

    /// Says that the splits hold just the rows after the committed position, and whether there are any.
    #[must_use]
    pub fn resuming(mut self, has_news: bool) -> Self {
        self.has_news = Some(has_news);
        self
    }

    /// Says about how many rows are left waiting because of [`Since::limit`].
    #[must_use]
    pub fn with_backlog(mut self, rows: u64) -> Self {
        self.backlog = rows;
        self
    }

    /// Says that input is [waited for](Since::is_following) that does not exist yet, such as "a file in /data/in".
    /// If the schema has no columns, the job is not planned until it does.
    #[must_use]
    pub fn waiting_for(mut self, what: impl Into<String>) -> Self {
        self.awaited = Some(what.into());
        self
    }

    /// The schema of the main port.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The files, in source order.
    pub fn inputs(&self) -> &[SourceInput] {
        self.inputs.as_deref().unwrap_or_default()
    }

    /// The lines for a check to show.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The value given to [`Discovery::with_details`].
    pub fn details<T: DeserializeOwned>(&self) -> Result<T> {
        self.details.decode("what the source discovered")
    }

    /// Every file that holds the rows.
    pub(crate) fn files(&self) -> impl Iterator<Item = &str> {
        self.inputs().iter().map(SourceInput::location).chain(self.file.as_deref())
    }

    /// Leaves nothing to read.
    pub(crate) fn pass_over(&mut self) {
        self.inputs = self.inputs.take().map(|_| Arc::default());
        self.has_news = Some(false);
    }

    pub(crate) fn lists_inputs(&self) -> bool {
        self.inputs.is_some()
    }
}

/// One file that a source reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct SourceInput {
    location: String,
    size: u64,
    stamp: String,
}

impl SourceInput {
    /// A file at an absolute path or URL. The stamp changes whenever its content may have, as an ETag does.
    pub fn new(location: impl Into<String>, size: u64, stamp: impl Into<String>) -> Self {
        Self { location: location.into(), size, stamp: stamp.into() }
    }

    /// Its absolute path or URL.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// What changes whenever its content may have.
    pub fn stamp(&self) -> &str {
        &self.stamp
    }
}

/// A bounded piece of a source's input, which any process can read. It holds no secrets.
#[derive(Debug, Clone, Serialize, serde::Deserialize)]
pub struct Split {
    size: u64,
    value: Payload,
}

impl Split {
    /// Wraps the source's own value. `size` is the work in it, in bytes where that is known.
    pub fn new(value: &impl Serialize, size: u64) -> Result<Self> {
        Ok(Self { size, value: Payload::new(value)? })
    }

    /// The source's own value.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        self.value.decode("a split")
    }

    /// The work in it.
    pub fn size(&self) -> u64 {
        self.size
    }
}
