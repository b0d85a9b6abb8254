//! A data frame that stands in for a source. It is typed as a Parquet file is, and known by its rows.

mod digest;
mod spool;

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use fanfold::arrow::array::RecordBatchReader;
use fanfold::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use fanfold::config::{Key, Kind};
use fanfold::runtime::Collector;
use fanfold::source::{Discovery, DuplicateFiles, InputFiles, Prefix, RemovedFiles, Source, SourceInput, Split};
use fanfold::store::Bytes;
use fanfold::{Error, Result};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use self::spool::Spool;
use crate::columnar;
use crate::columnar::fit::{Decoded, Fitter};
use crate::columnar::schema::FileColumns;
use crate::emitter::Emitter;
use crate::kinds::with_column_keys;
use crate::settings::Settings;
use crate::source::off_thread;
use crate::{FileSource, NewColumns};

/// How much of a stream is held before the rest goes to a temporary file.
const HELD_OF_A_STREAM: usize = 32 << 20;
/// Progress and the planning of joins go by bytes, which differ between layouts of the same rows.
const BYTES_OF_A_VALUE: u64 = 8;

/// Rows that a program gives a job, as a stream that is read once. Every attempt at a task sees the same rows.
///
/// Like a file, it is appended once: a later run with the same rows, in any order, is skipped.
#[must_use]
pub struct Frame {
    name: String,
    stream: Mutex<Option<Box<dyn RecordBatchReader + Send>>>,
    held_bytes: usize,
    key: String,
    spool: OnceCell<Arc<Spool>>,
}

/// A [`Frame`], with the settings that a job file gives its source.
pub struct FrameSource {
    frame: Arc<Frame>,
    settings: Settings,
    is_lookup: bool,
}

impl Frame {
    /// The rows for the source of this name.
    pub fn new(name: impl Into<String>, stream: Box<dyn RecordBatchReader + Send>) -> Self {
        let (key, spool) = Default::default();
        Self { name: name.into(), stream: Mutex::new(Some(stream)), held_bytes: HELD_OF_A_STREAM, key, spool }
    }

    /// Says that the program holds all the rows anyway, so that none need go to a temporary file.
    pub fn in_memory(self, is_in_memory: bool) -> Self {
        Self { held_bytes: if is_in_memory { usize::MAX } else { HELD_OF_A_STREAM }, ..self }
    }

    /// Gives the run's key. Under another key, the same rows are a new delivery.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// The kind with which a job file's loader replaces the source. It has a file source's keys for columns and values.
    pub fn kind(self) -> Kind<FrameSource> {
        let frame = Arc::new(self);
        with_column_keys(Kind::new("frame", (), |()| FileSource::new("frame")))
            .map(move |files| FrameSource { frame: frame.clone(), settings: files.settings, is_lookup: false })
            .key(Key::flag("lookup", "Reference data."), |source, is_lookup| FrameSource { is_lookup, ..source })
    }

    async fn spool(&self) -> Result<&Arc<Spool>> {
        let fill = || async {
            let stream = self.stream.lock().unwrap_or_else(PoisonError::into_inner).take();
            let stream =
                stream.ok_or_else(|| Error::refused("the frame was read in part, and cannot be read again"))?;
            let (held_bytes, stop) = (self.held_bytes, CancellationToken::new());
            let _stops_when_dropped = stop.clone().drop_guard();
            off_thread(async move { Spool::fill(stream, held_bytes, &stop).map(Arc::new) }).await
        };
        self.spool.get_or_try_init(fill).await
    }
}

impl FrameSource {
    /// Another frame is another input, and not a change to the last one.
    fn identity(&self, spool: &Spool) -> (String, u128) {
        let digest = spool.digest(if self.is_lookup { "" } else { &self.frame.key });
        (format!("frame://{}/{:016x}", self.frame.name, digest as u64), digest)
    }

    fn columns<'a>(&self, spool: &Spool, location: &'a str) -> Result<(SchemaRef, FileColumns<'a>)> {
        let (settings, fields) = (&self.settings, spool.schema.fields());
        let uuids = fields.iter().filter(|field| field.extension_type_name() == Some("arrow.uuid"));
        let uuids = uuids.map(|field| field.name().clone()).collect();
        let columns = FileColumns::at(settings, location, (fields, uuids), Vec::new())?;
        let schema = columnar::settle(settings, std::slice::from_ref(&columns))?.schema;
        let mut unread = Fitter::new(settings, &schema, &columns).unread;
        if settings.new_columns != Some(NewColumns::Add) {
            return settings.check_unread(location, &unread).map(|()| (schema, columns));
        }
        unread.retain(|name| !settings.is_alias(name));
        let added = columns.stored.iter().filter(|field| unread.contains(field.name()));
        let added = added.map(|field| Arc::new(Field::clone(field).with_nullable(true)));
        let fields = Fields::from_iter(schema.fields().iter().cloned().chain(added));
        Ok((Arc::new(Schema::new(fields)), columns))
    }
}

#[async_trait]
impl Source for FrameSource {
    fn declared_schema(&self) -> Option<SchemaRef> {
        self.settings.schema.clone()
    }

    async fn discover(&self) -> Result<Discovery> {
        self.settings.check()?;
        let spool = self.frame.spool().await?;
        let (location, digest) = self.identity(spool);
        let (schema, _) = self.columns(spool, &location)?;
        let size = (0..spool.pieces.len()).map(|piece| size_of_piece(spool, piece)).sum();
        Ok(Discovery::new(schema)
            .with_inputs(vec![SourceInput::new(location, size, format!("{digest:032x}"))])
            .with_note("a data frame")
            .needing_driver("its rows are a data frame in this process"))
    }

    async fn select(&self, listing: &Discovery, _: Vec<SourceInput>) -> Result<Discovery> {
        Ok(listing.clone())
    }

    fn file_name(&self, _: &str) -> String {
        self.frame.name.clone()
    }

    fn input_files(&self) -> Option<&dyn InputFiles> {
        Some(self)
    }

    fn definition(&self) -> String {
        self.settings.definition()
    }

    fn column_rules(&self) -> String {
        self.settings.column_rules()
    }

    async fn splits(&self, discovery: &Discovery, parallelism: usize) -> Result<Vec<Split>> {
        let spool = self.frame.spool().await?;
        let pieces = if discovery.inputs().is_empty() { 0 } else { spool.pieces.len() };
        let share = pieces.div_ceil(parallelism.max(1)).max(LEAST_PIECES);
        let split = |first: usize| {
            let range = first..pieces.min(first + share);
            Split::new(&range, range.clone().map(|piece| size_of_piece(spool, piece)).sum())
        };
        (0..pieces).step_by(share).map(split).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        let (spool, pieces) = (self.frame.spool().await?, split.decode::<std::ops::Range<usize>>()?);
        let (location, _) = self.identity(spool);
        let (schema, columns) = self.columns(spool, &location)?;
        let fitter = Fitter::new(&self.settings, &schema, &columns);
        fitter.unread.iter().for_each(|name| out.count_in("ignored_columns", name, u64::from(pieces.start == 0)));
        for piece in pieces {
            let (batch, first_row) = (spool.read(piece, fitter.stored_columns())?, spool.pieces[piece].first_row);
            fitter.fit(Decoded { batch, first_row, rejections: Vec::new() })?.send(&Emitter::to(out)).await?;
            out.advance(size_of_piece(spool, piece));
        }
        Ok(())
    }

    async fn fingerprint(&self, input: &SourceInput, length: u64) -> Result<u128> {
        // No part of a frame is like anything else.
        Ok(self.identity(self.frame.spool().await?).1 ^ u128::from(input.size() - length))
    }
}

/// Fewer are not worth a task, and a file of each output, of their own.
const LEAST_PIECES: usize = 8;

fn size_of_piece(spool: &Spool, piece: usize) -> u64 {
    (spool.pieces[piece].rows * spool.schema.fields().len()) as u64 * BYTES_OF_A_VALUE
}

/// A frame is never moved, copied or extended, and an earlier one is not missed.
#[async_trait]
impl InputFiles for FrameSource {
    fn duplicate_files(&self) -> DuplicateFiles {
        DuplicateFiles::Load
    }

    fn removed_files(&self) -> RemovedFiles {
        RemovedFiles::Keep
    }

    fn is_same_file(&self, stamp: &str, now: &SourceInput) -> Option<bool> {
        Some(stamp == now.stamp())
    }

    async fn being_written(&self, inputs: &[&SourceInput]) -> Result<Vec<bool>> {
        Ok(vec![false; inputs.len()])
    }

    async fn head(&self, input: &SourceInput, length: u64) -> Result<Bytes> {
        Ok(input.stamp().bytes().cycle().take(length as usize).collect())
    }

    async fn prefix(&self, _: &Discovery, input: &SourceInput, length: u64) -> Result<Prefix> {
        Ok(if length == input.size() { Prefix::WholeRows } else { Prefix::Partial })
    }
}
