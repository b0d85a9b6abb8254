//! The output's settings.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use fanfold::arrow::datatypes::SchemaRef;
use fanfold::output::{
    Destination, JobContext, Mode, NewColumns, OutputCommitter, OutputFormat, Published, ReadBack, RecordWriter,
    SinkId, SourceTable, TaskContext,
};
use fanfold::store::Store;
use fanfold::{Error, Result, async_trait};

use crate::commit::{Contents, FileCommitter, KnownFit, MarkCache, Marks};
use crate::layout::Layout;
use crate::names::{PartName, hash, table_folder};
use crate::read::FileReadBack;
use crate::target::Target;
use crate::write::FileWriter;
use crate::{Compression, Format, compact, target};

#[cfg(feature = "s3")]
use fanfold::store::S3Settings;

/// Writes files to a folder or an `s3://` prefix.
///
/// ```
/// use fanfold::output::Mode;
/// use fanfold::{Job, Output, Vertex};
/// use fanfold_sink_file::{Compression, FileOutput, Format};
/// use fanfold_source_file::FileSource;
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let (orders, lake) = (folder.path().join("orders.csv"), folder.path().join("lake"));
/// std::fs::write(&orders, "id,country\n1,FR\n2,PE\n")?;
/// let files = FileOutput::new(&lake, Format::Parquet)
///     .compression(Compression::Zstd)
///     .partition_by(["country"])
///     .mode(Mode::ReplacePartitions);
/// Job::new("orders")
/// # .journal(fanfold::store::Store::local(folder.path().join("journal"))?)
///     .vertex(Vertex::source("raw", FileSource::new(orders.to_string_lossy())))
///     .output(Output::new("lake", files).input("raw"))
///     .run()
///     .await?;
/// assert!(lake.join("country=PE").is_dir());
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct FileOutput {
    pub(crate) path: PathBuf,
    pub(crate) format: Format,
    pub(crate) compression: Compression,
    pub(crate) partition_by: Vec<String>,
    pub(crate) file_size: u64,
    pub(crate) spreadsheet_safe: Option<bool>,
    pub(crate) mode: Mode,
    pub(crate) replace_foreign: bool,
    /// Whether a replace leaves the files that the job did not write.
    pub(crate) spares_foreign: bool,
    pub(crate) is_compacting: bool,
    /// For a Delta table, the columns of which each file has statistics.
    pub(crate) measured: Option<Arc<[String]>>,
    pub(crate) new_columns: Option<NewColumns>,
    #[cfg(feature = "s3")]
    pub(crate) s3: S3Settings,
    /// Lets the writers and committers share connections and credentials.
    pub(crate) bucket: Arc<OnceLock<Store>>,
    pub(crate) known_fit: KnownFit,
    pub(crate) mark_cache: MarkCache,
}

impl FileOutput {
    /// An output that appends files to a folder, or to an `s3://bucket/prefix`.
    pub fn new(path: impl AsRef<Path>, format: Format) -> Self {
        Self {
            path: path.as_ref().to_owned(),
            format,
            compression: if format == Format::Parquet { Compression::Snappy } else { Compression::None },
            partition_by: Vec::new(),
            file_size: 512 << 20,
            spreadsheet_safe: None,
            mode: Mode::Append,
            replace_foreign: false,
            spares_foreign: false,
            is_compacting: false,
            measured: None,
            new_columns: None,
            #[cfg(feature = "s3")]
            s3: S3Settings::from_env(),
            bucket: Arc::default(),
            known_fit: KnownFit::default(),
            mark_cache: MarkCache::default(),
        }
    }

    /// Sets the compression; by default, Snappy for Parquet and none for text.
    #[must_use]
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// Puts rows in `column=value` folders, as Hive does. The files leave these columns out.
    #[must_use]
    pub fn partition_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.partition_by = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Starts a new file at about this many bytes; by default, 512 MiB.
    #[must_use]
    pub fn file_size(mut self, bytes: u64) -> Self {
        self.file_size = bytes;
        self
    }

    /// For CSV, puts `'` before all text that a spreadsheet would take for a formula, or before none. By default that
    /// is done in rejected rows, and elsewhere only where the formula would call a function or a program.
    #[must_use]
    pub fn spreadsheet_safe(mut self, safe: bool) -> Self {
        self.spreadsheet_safe = Some(safe);
        self
    }

    /// Appends, which is the default, replaces, or replaces partitions.
    #[must_use]
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Says whether new files may have other columns than the earlier ones, or wider types of number. The earlier files
    /// stay as they are, so readers must match columns by name.
    #[must_use]
    pub fn new_columns(mut self, choice: NewColumns) -> Self {
        self.new_columns = Some(choice);
        self
    }

    /// Lets a replace delete files that this job did not write.
    #[must_use]
    pub fn replace_foreign(mut self, replace: bool) -> Self {
        self.replace_foreign = replace;
        self
    }

    /// Sets how to reach S3; by default, as the environment says.
    #[cfg(feature = "s3")]
    #[must_use]
    pub fn s3(mut self, settings: S3Settings) -> Self {
        (self.s3, self.bucket) = (settings, Arc::default());
        self
    }

    pub(crate) fn at_table(&self, table: &str) -> Result<Self> {
        let path = self.path.to_string_lossy();
        if !path.contains("{table}") {
            return Err(Error::invalid("it stands for one output for each table, so its `path` needs `{table}`")
                .with_help("write a path such as \"lake/{table}\"")
                .with_setting("path"));
        }
        let (bucket, known_fit, mark_cache) = Default::default();
        Ok(Self {
            path: path.replace("{table}", &table_folder(table)).into(),
            bucket,
            known_fit,
            mark_cache,
            ..self.clone()
        })
    }

    pub(crate) fn store(&self) -> Result<Store> {
        let path = self.path.to_str().filter(|path| !path.is_empty());
        let path = path.ok_or_else(|| Error::invalid("the path is empty or not UTF-8").with_setting("path"))?;
        self.open(path).map_err(|error| error.with_setting("path"))
    }

    pub(crate) fn open(&self, location: &str) -> Result<Store> {
        #[cfg(feature = "s3")]
        let store = Store::open_with(location, &self.s3)?;
        #[cfg(not(feature = "s3"))]
        let store = Store::open(location)?;
        if store.local_path().is_some() {
            return Ok(store);
        }
        let shared = self.bucket.get_or_init(|| store.clone());
        Ok(if shared.location() == store.location() { shared.clone() } else { store })
    }

    /// The destination that the run recorded, which may not be today's `path`.
    pub(crate) async fn recorded_target(&self, job: &JobContext) -> Result<Arc<dyn Target>> {
        target::reopen(self.open(job.destination().location())?, job.destination()).await
    }

    pub(crate) fn mistakes(&self) -> Vec<Error> {
        let mut mistakes = Vec::new();
        let mut check = |is_wrong: bool, setting: &str, message: &str, help: &str| {
            mistakes.extend(is_wrong.then(|| Error::invalid(message).with_help(help).with_setting(setting)));
        };
        check(
            !matches!(self.mode, Mode::Append | Mode::Replace | Mode::ReplacePartitions),
            "mode",
            "files can only be appended or replaced",
            "use `append`, `replace` or `replace_partitions`; or a `delta` output",
        );
        check(
            self.mode == Mode::ReplacePartitions && self.partition_by.is_empty(),
            "mode",
            "`replace_partitions` needs `partition_by`",
            "name the partition columns, or use `replace`",
        );
        check(
            self.format.extension(self.compression).is_none(),
            "compression",
            &format!("{} files cannot be compressed with {}", self.format, self.compression),
            "use `gzip`, `zstd` or `none`",
        );
        check(self.file_size == 0, "file_size", "`file_size` must be above zero", "give a size such as \"128MiB\"");
        check(
            self.spreadsheet_safe == Some(true) && self.format != Format::Csv,
            "spreadsheet_safe",
            "`spreadsheet_safe` applies to CSV only",
            "remove it, or set `format` to `csv`",
        );
        // Resolving a folder's path would be I/O.
        if self.path.to_str().is_none_or(|path| path.is_empty() || path.contains("://")) {
            mistakes.extend(self.store().err());
        }
        mistakes
    }
}

#[async_trait]
impl OutputFormat for FileOutput {
    fn sink(&self) -> SinkId {
        SinkId::new("file", 1)
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn partition_columns(&self) -> &[String] {
        &self.partition_by
    }

    fn is_remote(&self) -> bool {
        self.path.to_str().is_some_and(|path| path.contains("://"))
    }

    fn for_table(&self, name: &str) -> Result<Arc<dyn OutputFormat>> {
        Ok(Arc::new(self.at_table(name)?))
    }

    fn fed_by(&self, table: &SourceTable) -> Option<Arc<dyn OutputFormat>> {
        let new_columns = self.new_columns.or(Some(NewColumns::Add));
        table.is_logged().then(|| Arc::new(Self { new_columns, ..self.clone() }) as _)
    }

    fn check_settings(&self, schema: &SchemaRef) -> Result<()> {
        Error::all(self.mistakes().into_iter().chain(Layout::new(self, schema).err()))
    }

    async fn destination(&self, job: &str, schema: &SchemaRef) -> Result<Destination> {
        // Only the epochs of one job share a destination. Between other runs, anything may have happened to it.
        self.mark_cache.clear();
        self.known_fit.clear();
        let store = self.store()?;
        let destination = target::describe(&store).await.map_err(|error| error.with_setting("path"))?;
        let target = target::reopen(store, &destination).await?;
        let columns = Contents::nanosecond_columns(&*target, self, &Layout::new(self, schema)?, job).await?;
        let destination = target::with_nanosecond_columns(destination, columns)?;
        let layout = Layout::at(self, schema, &destination)?;
        Contents::check_before_reading(&*target, self, &layout, job).await?;
        let folders: String = self.partition_by.iter().map(|column| format!("{column}=0/")).collect();
        let extension = self.format.extension(self.compression).unwrap_or_default();
        let typical = format!("{}/{folders}part-0{extension}", destination.location().trim_end_matches('/'));
        Ok(destination.publishing_files_like(typical))
    }

    async fn holds_rows_of(&self, job: &str, destination: &Destination) -> Result<bool> {
        let (entries, own) = (target::reopen(self.store()?, destination).await?.list().await?, hash(job));
        Ok(entries
            .iter()
            .filter_map(|entry| PartName::parse(&entry.key))
            .any(|part| part.has_rows && part.job_hash == own))
    }

    async fn published(&self, job: &str, destination: &Destination) -> Result<Option<Published>> {
        let target = target::reopen(self.open(destination.location())?, destination).await?;
        Ok(Some(Marks::new(self, &*target, job, destination).published().await?.with_removable_marks()))
    }

    async fn read_back(
        &self,
        job: &str,
        destination: &Destination,
        schema: &SchemaRef,
    ) -> Result<Option<Box<dyn ReadBack>>> {
        let target = target::reopen(self.open(destination.location())?, destination).await?;
        Ok(Some(Box::new(FileReadBack::new(target, Layout::new(self, schema)?, self.format, job))))
    }

    async fn compacting(&self, job: &str, destination: &Destination) -> Result<Option<Arc<dyn OutputFormat>>> {
        let target = target::reopen(self.open(destination.location())?, destination).await?;
        let has_work = !compact::choose(&*target, self, job).await?.is_empty();
        Ok(has_work.then(|| Arc::new(Self { mode: Mode::Append, is_compacting: true, ..self.clone() }) as _))
    }

    fn rewriting(&self, _columns: &[String]) -> Option<Arc<dyn OutputFormat>> {
        let (known_fit, mark_cache) = Default::default();
        Some(Arc::new(Self { mode: Mode::Replace, spares_foreign: true, known_fit, mark_cache, ..self.clone() }))
    }

    async fn record_writer(&self, task: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        let target = self.recorded_target(task.job()).await?;
        Ok(Box::new(FileWriter::new(self, &*target, task)?))
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        Box::new(FileCommitter::new(self.clone()))
    }
}
