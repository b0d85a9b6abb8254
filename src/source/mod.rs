//! The trait that a source implements.
//!
//! A [`Source`] first [discovers](Source::discover) its schema and its inputs, then cuts the inputs into
//! [`Split`]s. Tasks read the splits, perhaps in another process and more than once.

mod discovery;
mod files;
mod iter;
mod log;
mod memory;
mod replay;
mod scope;
mod since;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
pub use discovery::{Discovery, SourceInput};
pub use files::{DuplicateFiles, InputFiles, Prefix, RemovedFiles};
pub use iter::IterSource;
pub use log::{Lag, Purpose, Reader};
pub use memory::MemorySource;
pub use replay::{Replayed, ReplayedRecord};
pub use scope::RunScope;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use since::Since;

use crate::collector::Collector;
use crate::output::Payload;
pub use crate::rows::Metadata;
use crate::{Error, Result};

/// Where a job's rows come from. Every source has a main port and the port `rejected`.
///
/// ```
/// use fanfold::function::{schema_of, to_batch};
/// use fanfold::runtime::Collector;
/// use fanfold::source::{Discovery, Source, Split};
/// use fanfold::testing::MemoryOutput;
/// use fanfold::{Job, Output, Result, Vertex, async_trait};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Month {
///     year: i32,
///     month: i32,
/// }
///
/// struct Calendar;
///
/// #[async_trait]
/// impl Source for Calendar {
///     async fn discover(&self) -> Result<Discovery> {
///         Ok(Discovery::new(schema_of::<Month>()?))
///     }
///
///     async fn splits(&self, _: &Discovery, _parallelism: usize) -> Result<Vec<Split>> {
///         (2020..2025).map(|year| Split::new(&year, 12)).collect()
///     }
///
///     async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
///         let year = split.decode()?;
///         let months: Vec<_> = (1..=12).map(|month| Month { year, month }).collect();
///         out.emit(to_batch(&months)?).await
///     }
/// }
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let report = Job::new("calendar")
/// # .journal(fanfold::store::Store::local(folder.path().join("journal"))?)
///     .vertex(Vertex::source("months", Calendar))
///     .output(Output::new("all", MemoryOutput::new()).input("months"))
///     .run()
///     .await?;
/// assert_eq!(report.outputs[0].rows, 60);
/// # Ok(())
/// # }
/// ```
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

    /// Whether a file or a table that appeared at this absolute path or URL would become an input.
    fn would_read(&self, _file: &str) -> bool {
        false
    }

    /// Whether having no rows may delete those of the outputs, whatever
    /// [`Vertex::allow_empty`](crate::Vertex::allow_empty) says.
    fn allows_empty(&self) -> bool {
        false
    }

    /// Whether it reads a log of changes, which makes its job incremental.
    fn reads_log(&self) -> bool {
        false
    }

    /// Whether its rows are messages with a key and an offset. It then emits, after its schema's columns, one for each of
    /// [`Collector::message_metadata`].
    fn has_messages(&self) -> bool {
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

    /// What `discover_since` listed, with the further columns or wider types that these new files bring, or `None` if
    /// they bring none. The job is then planned again from that listing, and this is asked of it in turn.
    async fn widen(&self, _listing: &Discovery, _inputs: Vec<SourceInput>) -> Result<Option<Discovery>> {
        Ok(None)
    }

    /// What a [`Metadata::File`] column holds for the rows of the input at this location.
    fn file_name(&self, location: &str) -> String {
        location.to_owned()
    }

    /// How the job tells that a file was moved, copied or extended. Without this, a file is known by its location too,
    /// and is always read from its start.
    fn input_files(&self) -> Option<&dyn InputFiles> {
        None
    }

    /// The settings, other than the schema and the place, that decide which rows an input gives. An incremental job
    /// keeps a digest of this text, and so notices when they change.
    fn definition(&self) -> String {
        String::new()
    }

    /// As [`Source::definition`], for the settings that only say where a file has its columns, such as aliases. After a
    /// change an incremental job rebuilds its partitions, and goes on adding to its other outputs.
    fn column_rules(&self) -> String {
        String::new()
    }

    /// Makes what was discovered ready to be read. It is called for all the sources of a run before any is cut into splits.
    async fn enlist(&self, discovery: Discovery, _scope: &mut RunScope) -> Result<Discovery> {
        Ok(discovery)
    }

    /// Cuts what was discovered into splits, in source order. Neighbouring splits are dealt to at most `parallelism`
    /// tasks, evenly by size.
    async fn splits(&self, _discovery: &Discovery, _parallelism: usize) -> Result<Vec<Split>> {
        Ok(vec![Split::new(&(), 0)?])
    }

    /// Emits the rows of one split. A retry must read the same input or fail, and an input that ends early is an
    /// error. It runs on the task's own thread, so it may compute and block.
    ///
    /// A [rejection](crate::runtime::Rejection::bad_file) may stand for a whole file, which must then give no row.
    async fn read(&self, split: &Split, out: &Collector) -> Result<()>;

    /// Learns that the run of this discovery has committed, so that its server can let go of what was read. After a crash
    /// only the next [`Since`] shows that.
    async fn acknowledge(&self, _discovery: &Discovery) -> Result<()> {
        Ok(())
    }

    /// How far it is behind its log, if it has a place in one. It changes nothing.
    async fn lag(&self, _since: &Since) -> Result<Option<Lag>> {
        Ok(None)
    }

    /// Emits or rejects each of some records that it rejected earlier, under today's settings. Their input may be gone.
    async fn replay(&self, records: Replayed, out: &Collector) -> Result<()> {
        records.send_as_json(out).await
    }

    /// Whether each row of the input at this location has its line as its position, so that a replay can give it the same.
    fn has_row_per_line(&self, _location: &str) -> bool {
        true
    }

    /// The fingerprint of the first `length` bytes of an input, by which a rerun knows a committed file that was
    /// touched or has grown. It is stored, so the way of computing it may never change.
    async fn fingerprint(&self, input: &SourceInput, _length: u64) -> Result<u128> {
        Err(Error::invalid(format!("the source lists {} but cannot fingerprint it", input.location())))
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
