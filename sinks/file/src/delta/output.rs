//! The settings of a `delta` output.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use fanfold::arrow::datatypes::{DataType, Schema, SchemaRef};
use fanfold::output::{
    Destination, Mode, NewColumns, OutputCommitter, OutputFormat, Published, ReadBack, RecordWriter, SinkId,
    SourceTable, TaskContext,
};
use fanfold::{Error, Result, async_trait};
use fanfold_delta::{Columns, Metadata, Storage, Table, blocking};
use serde::{Deserialize, Serialize};

use super::columns::{Fit, delta_columns};
use super::committer::DeltaCommitter;
use super::mirror::Mirror;
use super::publish::application;
use super::read_back::DeltaReadBack;
use super::{compaction, mirror, writer};
use crate::commit::Marks;
use crate::names::PartName;
use crate::target::Target;
use crate::{Compression, FileOutput, Format, target};

#[cfg(feature = "s3")]
use fanfold::store::S3Settings;

/// A Delta Lake table, in a folder or under an `s3://` or `az://` prefix.
///
/// The rows' columns are matched to the table's by name, and a missing table is created. A value that its column would
/// change fails the run.
///
/// ```
/// use fanfold::Output;
/// use fanfold::output::Mode;
/// use fanfold_sink_file::DeltaOutput;
///
/// let table = DeltaOutput::new("s3://lake/orders").mode(Mode::Upsert).key(["order_id"]).latest_by(["updated_at"]);
/// let output = Output::new("lake", table).input("clean");
/// ```
#[derive(Clone)]
#[must_use]
pub struct DeltaOutput {
    /// Stages and publishes its files.
    pub(super) files: FileOutput,
    mode: Mode,
    settings: Settings,
    /// For a mirror.
    source: Option<SourceTable>,
    pub(super) is_compacting: bool,
    pub(super) known: Arc<Mutex<Known>>,
}

/// What the epochs of one job need not find out again.
#[derive(Default)]
pub(super) struct Known {
    table: Option<Table>,
    pub(super) is_server_checked: bool,
    pub(super) vacuumed: Option<Instant>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) key: Vec<String>,
    pub(super) partition_by: Vec<String>,
    pub(super) latest_by: Vec<String>,
    pub(super) deleted_if: Option<String>,
    pub(super) adds_columns: bool,
    pub(super) retain: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) mirror: Option<Mirror>,
}

impl Settings {
    /// How a run of this mode is written.
    pub(super) fn acts_as(&self, mode: Mode) -> Mode {
        self.mirror.as_ref().filter(|_| mode == Mode::Mirror).map_or(mode, |mirror| mirror.acts_as)
    }

    /// Whether tasks stage rows for the driver to merge, and not files.
    pub(super) fn merges(&self, mode: Mode) -> bool {
        matches!(self.acts_as(mode), Mode::Upsert | Mode::Mirror)
    }
}

/// What the journal has of the destination, so later versions must keep reading it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Recorded {
    pub(super) settings: Settings,
    /// The rows' columns but `deleted_if`, as a new table would have them.
    pub(super) rows: Columns,
    /// The same as tasks stage them: with the names, types and partitions that the table had when the run began.
    pub(super) staged: Metadata,
}

fn names(columns: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    columns.into_iter().map(Into::into).collect()
}

impl DeltaOutput {
    /// Appends to the table at this path or URL.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let (key, partition_by, latest_by, deleted_if) = Default::default();
        let settings = Settings {
            key,
            partition_by,
            latest_by,
            deleted_if,
            adds_columns: false,
            retain: Duration::from_secs(7 * 24 * 60 * 60),
            mirror: None,
        };
        let files = FileOutput::new(path, Format::Parquet).file_size(128 << 20);
        Self { files, mode: Mode::Append, settings, source: None, is_compacting: false, known: Arc::default() }
    }

    /// Sets how the run's rows combine with those in the table.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Names the columns by which [`Mode::Upsert`] and [`Mode::Mirror`] find a row. A mirror of a table takes that
    /// table's primary key by default.
    pub fn key(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.key = names(columns);
        self
    }

    /// Names the partition columns. By default they are those of the table, and a new one has none.
    pub fn partition_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.partition_by = names(columns);
        self
    }

    /// Names the columns that order a key's versions, for [`Mode::Upsert`]. An older row then never takes the place of a
    /// newer one. Of equal ones, the later loaded wins.
    pub fn latest_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.latest_by = names(columns);
        self
    }

    /// Names a boolean column, for [`Mode::Upsert`]. It is not stored, and a row in which it is true deletes its key.
    pub fn deleted_if(mut self, column: impl Into<String>) -> Self {
        self.settings.deleted_if = Some(column.into());
        self
    }

    /// Says whether the table gains the columns that it lacks, and wider types of number. By default only a mirror
    /// does, or an output that is fed by a log of changes.
    pub fn new_columns(self, choice: NewColumns) -> Self {
        Self { files: self.files.new_columns(choice), ..self }
    }

    /// Sets how long a replaced file stays before a compaction removes it; by default, 7 days.
    pub fn retain(mut self, time: Duration) -> Self {
        self.settings.retain = time;
        self
    }

    /// Starts a new file at about this many bytes; by default, 128 MiB.
    pub fn file_size(self, bytes: u64) -> Self {
        Self { files: self.files.file_size(bytes), ..self }
    }

    /// Sets the compression; by default, Snappy.
    pub fn compression(self, compression: Compression) -> Self {
        Self { files: self.files.compression(compression), ..self }
    }

    /// Sets how to reach S3; by default, as the environment says.
    #[cfg(feature = "s3")]
    pub fn s3(self, settings: S3Settings) -> Self {
        Self { files: self.files.s3(settings), ..self }
    }

    /// With the defaults that the mode and the source give.
    fn settled(&self) -> Settings {
        let (mut settings, is_mirror) = (self.settings.clone(), self.mode == Mode::Mirror);
        settings.adds_columns = self.files.new_columns.map_or(is_mirror, |choice| choice == NewColumns::Add);
        if is_mirror {
            let source = self.source.clone().unwrap_or_default();
            if settings.key.is_empty() {
                settings.key = source.key().to_vec();
            }
            settings.deleted_if = source.is_partial().then(|| SourceTable::DELETED.to_owned());
            settings.mirror = Some(Mirror::new(&source, !settings.key.is_empty()));
        }
        settings
    }

    pub(super) fn known(&self) -> std::sync::MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn target(&self, destination: &Destination) -> Result<Arc<dyn Target>> {
        target::reopen(self.files.open(destination.location())?, destination).await
    }

    /// Does blocking work on the table's latest version, which is kept for the next call unless the work fails.
    pub(super) async fn with_table<T: Send + 'static>(
        &self,
        target: &dyn Target,
        work: impl FnOnce(&Storage, &mut Option<Table>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (output, storage) = (self.clone(), Storage::new(target.store().clone())?);
        blocking(move || {
            let known = output.known().table.take();
            let mut table = Table::latest(&storage, known)?;
            let result = work(&storage, &mut table)?;
            output.known().table = table;
            Ok(result)
        })
        .await
    }

    fn mistakes(&self, schema: &Schema) -> Vec<Error> {
        let Settings { key, partition_by, latest_by, deleted_if, .. } = &self.settings;
        let mut mistakes = self.files.mistakes();
        let mut check = |is_wrong: bool, setting: &str, message: String| {
            mistakes.extend(is_wrong.then(|| Error::invalid(message).with_setting(setting)))
        };
        check(
            self.mode == Mode::Upsert && key.is_empty(),
            "mode",
            "mode `upsert` needs `key`, the columns that identify a row".into(),
        );
        check(
            self.mode == Mode::Mirror && key.is_empty() && self.source.is_none(),
            "mode",
            "mode `mirror` needs `key`, unless its input is a table that has a primary key".into(),
        );
        check(
            self.source.as_ref().is_some_and(|table| table.is_logged() && !key.is_empty() && table.key() != key),
            "key",
            "a log names rows by their table's own key, so a mirror of it takes no other".into(),
        );
        check(
            self.mode == Mode::ReplacePartitions && partition_by.is_empty(),
            "mode",
            "`replace_partitions` needs `partition_by`".into(),
        );
        for (setting, names) in [
            ("key", &key[..]),
            ("partition_by", partition_by),
            ("latest_by", latest_by),
            ("deleted_if", deleted_if.as_slice()),
        ] {
            check(
                setting != "partition_by"
                    && self.mode != Mode::Upsert
                    && (setting, self.mode) != ("key", Mode::Mirror)
                    && !names.is_empty(),
                setting,
                format!("`{setting}` needs `mode = \"upsert\"`"),
            );
            for (index, name) in names.iter().enumerate() {
                let why = match (setting, schema.field_with_name(name).map(|field| field.data_type())) {
                    _ if names[..index].contains(name) => "twice",
                    (_, Err(_)) => "but the rows lack it",
                    ("deleted_if", Ok(DataType::Boolean)) => continue,
                    ("deleted_if", _) => "but it is not a boolean",
                    _ if Some(name) == deleted_if.as_ref() => "but it is `deleted_if`, and so not stored",
                    ("latest_by", _) if key.contains(name) => "but it is part of `key`",
                    (_, Ok(kind)) if kind.is_nested() => "but it is a list, a struct or a map",
                    _ => continue,
                };
                check(true, setting, format!("`{setting}` names column `{name}` {why}"));
            }
        }
        mistakes
    }
}

#[async_trait]
impl OutputFormat for DeltaOutput {
    fn sink(&self) -> SinkId {
        SinkId::new("delta", 1)
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn partition_columns(&self) -> &[String] {
        &self.settings.partition_by
    }

    fn ignores_order(&self) -> bool {
        !self.settings.latest_by.is_empty()
    }

    fn is_remote(&self) -> bool {
        self.files.is_remote()
    }

    fn for_table(&self, name: &str) -> Result<Arc<dyn OutputFormat>> {
        Ok(Arc::new(Self { files: self.files.at_table(name)?, known: Arc::default(), ..self.clone() }))
    }

    fn fed_by(&self, table: &SourceTable) -> Option<Arc<dyn OutputFormat>> {
        let mut output = Self { source: (self.mode == Mode::Mirror).then(|| table.clone()), ..self.clone() };
        output.files.new_columns = self.files.new_columns.or(table.is_logged().then_some(NewColumns::Add));
        Some(Arc::new(output))
    }

    fn check_settings(&self, schema: &SchemaRef) -> Result<()> {
        Error::all(self.mistakes(schema))?;
        let settings = self.settled();
        Fit::new(&settings, &delta_columns(schema, &settings)?, self.mode, None).map(drop)
    }

    async fn destination(&self, _job: &str, schema: &SchemaRef) -> Result<Destination> {
        self.files.mark_cache.clear();
        *self.known() = Known::default();
        let destination = target::describe(&self.files.store()?).await.map_err(|error| error.with_setting("path"))?;
        let (target, mut settings, mode) = (self.target(&destination).await?, self.settled(), self.mode);
        let is_key_unique = self.source.as_ref().is_some_and(|table| table.key() == settings.key);
        let rows = delta_columns(schema, &settings)?;
        let is_partial = self.source.as_ref().is_some_and(SourceTable::is_partial);
        let fitting = self.with_table(&*target, move |storage, table| {
            let fit = Fit::new(&settings, &rows, mode, table.as_ref())?;
            mirror::adapt(&mut settings, &fit, table.as_ref(), is_key_unique);
            let staged = fit.of_rows()?;
            let is_altered =
                is_partial && table.as_ref().map_or(Ok(true), |table| mirror::is_altered(storage, table))?;
            Ok((Recorded { settings, rows, staged }, table.is_some(), is_altered))
        });
        let (recorded, exists, is_altered) = fitting.await?;
        // Another job that is creating the table may have published its files already.
        if !exists && let Some(file) = target.sample().await?.iter().find(|file| PartName::parse(&file.key).is_none()) {
            return Err(Error::refused(format!(
                "{} is not a Delta table, and holds files such as {}",
                destination.location(),
                file.key
            ))
            .with_help("choose an empty folder, or convert that one to a table")
            .with_setting("path"));
        }
        let folders: String = recorded.staged.partition_columns.iter().map(|column| format!("{column}=0/")).collect();
        let typical = format!("{}/{folders}part-0.parquet", destination.location());
        Ok(target::with_table(destination, &recorded)?.publishing_files_like(typical).found_altered(is_altered))
    }

    async fn holds_rows_of(&self, job: &str, destination: &Destination) -> Result<bool> {
        let target = self.target(destination).await?;
        let has_files = self
            .with_table(&*target, |_, table| table.as_mut().map_or(Ok(false), |table| Ok(!table.files()?.is_empty())));
        Ok(has_files.await?
            && !Marks::new(&self.files, &*target, job, destination).published().await?.marks().is_empty())
    }

    // A transaction has no room for the run's id, and the log cannot be asked for a job's journals. So markers say those.
    async fn published(&self, job: &str, destination: &Destination) -> Result<Option<Published>> {
        let target = self.target(destination).await?;
        let marked = Marks::new(&self.files, &*target, job, destination).published().await?;
        let confirmed = self.with_table(&*target, move |_, table| {
            let Some(table) = table else { return Ok(Published::new(Vec::new()).missing()) };
            let mut marks = Vec::new();
            for mark in marked.marks() {
                let is_logged = match mark.journal_id() {
                    Some(journal) => table.transaction(&application(journal))? >= Some(mark.sequence() as i64),
                    None => true,
                };
                marks.extend(is_logged.then(|| mark.clone()));
            }
            Ok(Published::new(marks))
        });
        confirmed.await.map(Some)
    }

    async fn read_back(
        &self,
        _job: &str,
        destination: &Destination,
        _: &SchemaRef,
    ) -> Result<Option<Box<dyn ReadBack>>> {
        let (store, recorded) = (self.target(destination).await?.store().clone(), target::table_of(destination)?);
        Ok(Some(Box::new(blocking(move || DeltaReadBack::new(store, recorded)).await?)))
    }

    async fn compacting(&self, _job: &str, destination: &Destination) -> Result<Option<Arc<dyn OutputFormat>>> {
        let (file_size, retain) = (self.files.file_size, self.settings.retain);
        let target = self.target(destination).await?;
        let has_work = self.with_table(&*target, move |_, table| {
            let Some(table) = table else { return Ok(false) };
            Ok(!compaction::choose(table, &[], file_size, true)?.is_empty()
                || !compaction::expired(table, retain)?.is_empty())
        });
        Ok(has_work.await?.then(|| Arc::new(Self { mode: Mode::Append, is_compacting: true, ..self.clone() }) as _))
    }

    async fn record_writer(&self, task: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        writer::start(self, task).await
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        Box::new(DeltaCommitter(self.clone()))
    }
}

impl std::fmt::Debug for DeltaOutput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DeltaOutput")
            .field("files", &self.files)
            .field("mode", &self.mode)
            .field("settings", &self.settings)
            .finish()
    }
}
