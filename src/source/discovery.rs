//! What a source knows before it reads a row.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::output::{Payload, SourceTable};

/// What a source found.
#[derive(Debug, Clone)]
pub struct Discovery {
    schema: SchemaRef,
    pub(crate) inputs: Option<Arc<[SourceInput]>>,
    file: Option<String>,
    notes: Vec<String>,
    details: Payload,
    pub(crate) memory: Option<Payload>,
    /// For a source that resumes, whether it has rows to read.
    pub(crate) has_new_rows: Option<bool>,
    pub(crate) backlog: u64,
    pub(crate) awaited: Option<String>,
    /// A digest of what it reads, if that is not files.
    pub(crate) origin: Option<String>,
    /// Set for a source that stands for several tables.
    pub(crate) tables: Option<Arc<[(String, Discovery)]>>,
    pub(crate) table: Option<SourceTable>,
    /// The schema of what a mirror gets, where that is not the main port's.
    pub(crate) current: Option<SchemaRef>,
    pub(crate) warnings: Vec<String>,
    pub(crate) lag: Option<u64>,
    local: Option<Arc<dyn Any + Send + Sync>>,
    /// Why no other process can read it.
    pub(crate) needs_driver: Option<&'static str>,
}

impl Discovery {
    /// A source of rows with this schema.
    pub fn new(schema: SchemaRef) -> Self {
        let (inputs, file, notes, details, memory, has_new_rows, backlog, awaited, origin) = Default::default();
        let (tables, table, current, warnings, lag, local, needs_driver) = Default::default();
        Self {
            schema,
            inputs,
            file,
            notes,
            details,
            memory,
            has_new_rows,
            backlog,
            awaited,
            origin,
            tables,
            table,
            current,
            warnings,
            lag,
            local,
            needs_driver,
        }
    }

    /// A source that stands for these tables, each of which is the port of its name. The source is asked for the splits of
    /// each table's discovery, and of no other. Each table has its own memory, beside the source's.
    pub fn of_tables(tables: Vec<(String, Self)>) -> Self {
        Self { tables: Some(tables.into()), ..Self::new(Arc::new(Schema::empty())) }
    }

    /// Says that the rows are those of a table, so that an output which takes them as they are can mirror it.
    #[must_use]
    pub fn with_table(self, table: SourceTable) -> Self {
        Self { table: Some(table), ..self }
    }

    /// Says that the rows are a [table](Self::with_table)'s changes. A mirror then takes the rows that go to
    /// [`Collector::CURRENT`](crate::runtime::Collector::CURRENT), with these columns: all the table's rows or, if they
    /// are partial, those that changed, with [`SourceTable::DELETED`] after the columns.
    #[must_use]
    pub fn with_current_rows(mut self, columns: &Schema, is_partial: bool) -> Self {
        let flag = is_partial.then(|| Arc::new(Field::new(SourceTable::DELETED, DataType::Boolean, false)));
        self.current = Some(Arc::new(Schema::new(Vec::from_iter(columns.fields().iter().cloned().chain(flag)))));
        let table = self.table.get_or_insert_default();
        (table.is_logged, table.is_partial) = (true, is_partial);
        self
    }

    /// Adds something that the user should know.
    #[must_use]
    pub fn with_warning(mut self, warning: impl Into<String>) -> Self {
        self.warnings.push(warning.into());
        self
    }

    /// Says how many bytes of a log lie after the committed position.
    #[must_use]
    pub fn with_lag(self, bytes: u64) -> Self {
        Self { lag: Some(bytes), ..self }
    }

    /// Attaches what cannot be serialized, such as a connection. A task in this process
    /// [gets it too](crate::runtime::Collector::local).
    #[must_use]
    pub fn with_local(self, value: Arc<impl Any + Send + Sync>) -> Self {
        Self { local: Some(value), ..self }
    }

    /// Says why only this process can read the rows, so that a job on a cluster is refused.
    #[must_use]
    pub fn needing_driver(self, why: &'static str) -> Self {
        Self { needs_driver: Some(why), ..self }
    }

    /// The value given to [`Discovery::with_local`], if it has this type.
    pub fn local<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.local.clone()?.downcast().ok()
    }

    pub(crate) fn any_local(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.local.clone()
    }

    /// Lists the files that hold the rows. The job remembers the committed ones, so that a rerun appends none twice.
    #[must_use]
    pub fn with_inputs(mut self, inputs: Vec<SourceInput>) -> Self {
        self.inputs = Some(inputs.into());
        self
    }

    /// Names the table, query or stream that holds the rows, where reading it again gives many of the same. A full run
    /// with no key then appends them only once, unless the job [repeats](crate::Job::repeat). Only a digest is stored.
    #[must_use]
    pub fn identified_by(mut self, origin: &str) -> Self {
        self.origin = Some(format!("{:016x}", twox_hash::XxHash3_64::oneshot(origin.as_bytes())));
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

    /// Attaches what [`Source::splits`](super::Source::splits) needs to know.
    pub fn with_details(mut self, details: &impl Serialize) -> Result<Self> {
        self.details = Payload::new(details)?;
        Ok(self)
    }

    /// Attaches what the next run's [`Since::memory`](super::Since::memory) gives if this one commits, such as an
    /// inferred schema or the position after these rows. It is stored, so it holds no secrets, and later versions must
    /// be able to read it.
    pub fn with_memory(mut self, memory: &impl Serialize) -> Result<Self> {
        self.memory = Some(Payload::new(memory)?);
        Ok(self)
    }

    /// Says that the splits hold just the rows after the committed position, and whether there are any.
    #[must_use]
    pub fn resuming(mut self, has_new_rows: bool) -> Self {
        self.has_new_rows = Some(has_new_rows);
        self
    }

    /// Says about how many rows are left waiting because of [`Since::limit`](super::Since::limit).
    #[must_use]
    pub fn with_backlog(mut self, rows: u64) -> Self {
        self.backlog = rows;
        self
    }

    /// Says that input is [waited for](super::Since::is_following) that does not exist yet, such as "a file in
    /// /data/in". If the schema has no columns, the job is not planned until it does.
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

    /// The tables that it stands for, by name.
    pub fn tables(&self) -> &[(String, Self)] {
        self.tables.as_deref().unwrap_or_default()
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
        self.has_new_rows = Some(false);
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
    start: u64,
    duplicate_of: Option<String>,
}

impl SourceInput {
    /// A file at an absolute path or URL. The stamp changes whenever its content may have, as an ETag does.
    pub fn new(location: impl Into<String>, size: u64, stamp: impl Into<String>) -> Self {
        Self { location: location.into(), size, stamp: stamp.into(), start: 0, duplicate_of: None }
    }

    /// The same file, of which only the rows after this many stored bytes are to be read.
    #[must_use]
    pub fn starting_at(self, start: u64) -> Self {
        Self { start, ..self }
    }

    /// The same file, whose bytes before its [start](Self::start) repeat the file at this location.
    #[must_use]
    pub fn duplicating(self, original: impl Into<String>) -> Self {
        Self { duplicate_of: Some(original.into()), ..self }
    }

    /// How many stored bytes to pass over. They are [whole rows](super::Prefix::WholeRows), and may be the whole file.
    /// The rows after them keep the line numbers and the values that reading all of it would give.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// If set, the source gives one rejected row, `duplicate_file`, that names this file and the original.
    pub fn duplicate_of(&self) -> Option<&str> {
        self.duplicate_of.as_deref()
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
