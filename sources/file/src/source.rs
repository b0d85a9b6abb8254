//! The public source and its settings.

use std::sync::Arc;

use async_trait::async_trait;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::runtime::Collector;
use fanfold::source::{Discovery, DuplicateFiles, InputFiles, RemovedFiles, Since, Source, SourceInput, Split};
#[cfg(feature = "s3")]
use fanfold::store::S3Settings;
use fanfold::{Error, ErrorKind, Result};

use crate::input::{self, Storage};
use crate::replay;
use crate::settings::Settings;
use crate::{BadFiles, Format, NewColumns, listing, plan};
use fanfold::source::Replayed;

/// Reads the files at a path. The methods are named as the job file's keys; whatever is not given is detected.
#[derive(Debug, Clone)]
#[must_use]
pub struct FileSource {
    pub(crate) settings: Settings,
    pub(crate) storage: Arc<Storage>,
}

impl FileSource {
    /// A file, a folder or a glob, on this machine or under `s3://`. Text may be compressed, and a zip archive is read
    /// as a folder.
    pub fn new(path: impl Into<String>) -> Self {
        Self { settings: Settings { path: path.into(), ..Settings::default() }, storage: Arc::default() }
    }

    /// Sets the format of every file. By default their extensions give it.
    pub fn format(mut self, format: Format) -> Self {
        self.settings.format = Some(format);
        self
    }

    /// Declares the columns, which are matched to each file's by name. See [`fanfold::schema::parse`].
    pub fn schema(mut self, schema: SchemaRef) -> Self {
        self.settings.schema = Some(schema);
        self
    }

    /// Lists the texts that mean null, besides the empty unquoted cell.
    pub fn null_values(mut self, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.null_values = values.into_iter().map(Into::into).collect();
        self
    }

    /// Takes a path that matches nothing, or only files of zero bytes, as no rows, which needs a declared schema. It
    /// also has the effect of [`Vertex::allow_empty`](fanfold::Vertex::allow_empty).
    pub fn allow_empty(mut self, allow: bool) -> Self {
        self.settings.allow_empty = allow;
        self
    }

    /// Says what becomes of a new file with rows whose content an appending output already has. By default they are not
    /// loaded, and one rejected row names both files.
    pub fn duplicate_files(mut self, choice: DuplicateFiles) -> Self {
        self.settings.duplicate_files = choice;
        self
    }

    /// Sets the ASCII character between fields.
    pub fn delimiter(mut self, delimiter: impl Into<String>) -> Self {
        self.settings.delimiter = Some(delimiter.into());
        self
    }

    /// Sets the ASCII character around fields, or with `""` says that there is none.
    pub fn quote(mut self, quote: impl Into<String>) -> Self {
        self.settings.quote = Some(quote.into());
        self
    }

    /// Sets the ASCII character that escapes a quote, or with `""` says that quotes are only doubled.
    pub fn escape(mut self, escape: impl Into<String>) -> Self {
        self.settings.escape = Some(escape.into());
        self
    }

    /// Says whether the first row names the columns. Without a header, columns are matched by position.
    pub fn header(mut self, header: bool) -> Self {
        self.settings.header = Some(header);
        self
    }

    /// Sets how many lines come before the table in each file.
    pub fn skip_rows(mut self, lines: usize) -> Self {
        self.settings.skip_rows = Some(lines);
        self
    }

    /// Names the encoding, such as `utf-8`, `windows-1252` or `shift_jis`. It is UTF-8 by default, and a byte order
    /// mark overrides it.
    pub fn encoding(mut self, encoding: impl Into<String>) -> Self {
        self.settings.encoding = Some(encoding.into());
        self
    }

    /// Sets the decimal separator to `.` or `,`. The other one may then separate thousands.
    pub fn decimal_separator(mut self, separator: impl Into<String>) -> Self {
        self.settings.decimal_separator = Some(separator.into());
        self
    }

    /// Gives the form of dates, and of the dates in timestamps, in `strftime` notation such as `%d/%m/%Y`.
    pub fn date_format(mut self, format: impl Into<String>) -> Self {
        self.settings.date_format = Some(format.into());
        self
    }

    /// Gives the form of timestamps in `strftime` notation, such as `%d/%m/%y %H.%M`.
    pub fn timestamp_format(mut self, format: impl Into<String>) -> Self {
        self.settings.timestamp_format = Some(format.into());
        self
    }

    /// Names the zone of `timestamptz` values that have no offset, such as `Europe/Berlin`. By default it is UTC.
    pub fn time_zone(mut self, zone: impl Into<String>) -> Self {
        self.settings.time_zone = Some(zone.into());
        self
    }

    /// Gives a sign or code that numbers may carry, as in `$1,234.50`. With it, `(12.50)` is negative.
    pub fn currency(mut self, sign: impl Into<String>) -> Self {
        self.settings.currency = Some(sign.into());
        self
    }

    /// Names a workbook's sheet. By default it must have only one that shows any cells.
    pub fn sheet(mut self, name: impl Into<String>) -> Self {
        self.settings.sheet = Some(name.into());
        self
    }

    /// Names the XML element that is a row, or gives the path to the rows in JSON, such as `data.items`.
    pub fn record(mut self, record: impl Into<String>) -> Self {
        self.settings.record = Some(record.into());
        self
    }

    /// Gives other names under which files may have a declared column.
    pub fn aliases(mut self, column: impl Into<String>, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.aliases.push((column.into(), names.into_iter().map(Into::into).collect()));
        self
    }

    /// Lists the declared columns that a file may lack. They are then null.
    pub fn optional(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.optional = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Says what becomes of a column that the schema lacks. By default it is ignored if that is declared, and refused
    /// if it is inferred.
    pub fn new_columns(mut self, choice: NewColumns) -> Self {
        self.settings.new_columns = Some(choice);
        self
    }

    /// Says what becomes of a file that cannot be read.
    pub fn bad_files(mut self, choice: BadFiles) -> Self {
        self.settings.bad_files = choice;
        self
    }

    /// Says what an incremental job does with the partitions of a file that is no longer there.
    pub fn removed_files(mut self, choice: RemovedFiles) -> Self {
        self.settings.removed_files = choice;
        self
    }

    /// Says how to reach S3. By default the `AWS_*` variables and profiles do.
    #[cfg(feature = "s3")]
    pub fn s3(mut self, settings: S3Settings) -> Self {
        self.storage = Arc::new(Storage::with_s3(settings));
        self
    }

    /// Sets the fewest bytes for which a file is cut among tasks; by default, 4 MiB. It never changes the rows.
    pub fn min_split_size(mut self, bytes: u64) -> Self {
        self.settings.min_split_size = Some(bytes);
        self
    }
}

#[async_trait]
impl Source for FileSource {
    fn declared_schema(&self) -> Option<SchemaRef> {
        self.settings.schema.clone()
    }

    fn is_remote(&self) -> bool {
        self.settings.path.contains("://")
    }

    fn check_settings(&self) -> Result<()> {
        self.settings.check()?;
        self.settings.check_for(self.settings.format.as_slice())
    }

    fn allows_empty(&self) -> bool {
        self.settings.allow_empty
    }

    fn would_read(&self, file: &str) -> bool {
        listing::would_list(&self.settings.path, file)
    }

    async fn discover(&self) -> Result<Discovery> {
        self.settings.check()?;
        let (source, files) = (self.clone(), self.list_when_finished().await?);
        off_thread(async move { source.examine(&files).await }).await
    }

    async fn discover_since(&self, since: &Since) -> Result<Discovery> {
        off_thread(self.clone().list_since(since.clone())).await
    }

    async fn select(&self, listing: &Discovery, inputs: Vec<SourceInput>) -> Result<Discovery> {
        off_thread(self.clone().examine_some(listing.clone(), inputs)).await
    }

    async fn widen(&self, listing: &Discovery, inputs: Vec<SourceInput>) -> Result<Option<Discovery>> {
        if !self.settings.evolves() {
            return Ok(None);
        }
        off_thread(self.clone().widen_listing(listing.clone(), inputs)).await
    }

    fn file_name(&self, location: &str) -> String {
        listing::name_below(self.storage.folder.get_or_init(|| listing::folder(&self.settings.path)), location)
            .to_owned()
    }

    fn column_rules(&self) -> String {
        self.settings.column_rules()
    }

    fn input_files(&self) -> Option<&dyn InputFiles> {
        Some(self)
    }

    fn definition(&self) -> String {
        self.settings.definition()
    }

    async fn splits(&self, discovery: &Discovery, parallelism: usize) -> Result<Vec<Split>> {
        plan::splits(self, discovery, parallelism).await
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        plan::read(self, split.decode()?, out).await
    }

    async fn replay(&self, records: Replayed, out: &Collector) -> Result<()> {
        replay::replay(self, records, out).await
    }

    fn has_row_per_line(&self, location: &str) -> bool {
        if crate::frame::is_frame(location) {
            return true;
        }
        let format = replay::file_at(self, location).and_then(|file| replay::format_of(&self.settings, &file));
        self.settings.record.is_none()
            && matches!(format, Ok(Format::Csv | Format::Jsonl | Format::Parquet | Format::Avro))
    }

    async fn fingerprint(&self, input: &SourceInput, length: u64) -> Result<u128> {
        let file = self.storage.open(input.clone())?;
        off_thread(input::fingerprint(file.clone(), length)).await.or_else(|error| file.identity_if_damaged(error))
    }
}

/// Runs such work a few at a time, since each thread holds buffers. The results keep their order.
pub(crate) async fn on_every_core<T: Send + 'static>(
    work: Vec<impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    let cores = std::thread::available_parallelism().map_or(1, std::num::NonZero::get);
    let mut running = std::collections::VecDeque::new();
    let mut results = Vec::with_capacity(work.len());
    for piece in work {
        running.push_back(off_thread(piece));
        if running.len() == cores
            && let Some(oldest) = running.pop_front()
        {
            results.push(oldest.await?);
        }
    }
    for piece in running {
        results.push(piece.await?);
    }
    Ok(results)
}

/// Starts work that computes or blocks on a thread of its own, so that the driver's I/O goes on meanwhile.
pub(crate) fn off_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let runtime = tokio::runtime::Handle::current();
    let running = tokio::task::spawn_blocking(move || runtime.block_on(work));
    async { running.await.map_err(|cause| Error::new(ErrorKind::Panic, "cannot examine the files").because(cause))? }
}
