//! A data frame that stands in for a source. It is typed as a Parquet file is, and known by its rows.

mod digest;
mod spool;

use std::sync::Arc;

use async_trait::async_trait;
use fanfold::arrow::array::RecordBatchReader;
use fanfold::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use fanfold::config::{Key, Kind};
use fanfold::runtime::Collector;
use fanfold::source::{
    Discovery, DuplicateFiles, InputFiles, Prefix, RemovedFiles, Replayed, Since, Source, SourceInput, Split,
};
use fanfold::store::Bytes;
use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use self::spool::Spool;
use crate::columnar;
use crate::columnar::fit::{Decoded, Fitter};
use crate::columnar::schema::FileColumns;
use crate::emitter::Emitter;
use crate::kinds::with_frame_keys;
use crate::{FileSource, NewColumns};

const SCHEME: &str = "frame://";
/// How much of a stream is held before the rest goes to a temporary file.
const HELD_OF_A_STREAM: usize = 32 << 20;
/// Progress and the planning of joins go by bytes, which differ between layouts of the same rows.
const BYTES_OF_A_VALUE: u64 = 8;
/// How many of an incremental job's frames are told from its latest.
const REMEMBERED: usize = 1000;

/// Rows that a program gives a job. Every attempt at a task sees the same rows.
///
/// It is loaded as a file would be that is written anew for each run, and whose content is its rows in any order.
#[must_use]
pub struct Frame {
    name: String,
    /// `None` where only the declared columns are needed.
    spool: Option<Spool>,
    key: String,
}

/// A [`Frame`], with the settings that a job file gives its source.
pub struct FrameSource {
    frame: Arc<Frame>,
    files: FileSource,
    is_lookup: bool,
}

/// A frame that an incremental job has committed, as digests.
#[derive(PartialEq, Serialize, Deserialize)]
struct Delivery {
    rows: u64,
    key: Option<u64>,
}

impl Delivery {
    /// Refuses what would be skipped although it is new, or loaded although it is not. The latest comes first.
    fn check_against(&self, earlier: &[Self]) -> Result<()> {
        let is_rerun = if self.key.is_some() { earlier.contains(self) } else { earlier.first() == Some(self) };
        let problem = match self.key {
            _ if is_rerun => return Ok(()),
            Some(_) if earlier.iter().any(|other| other.key == self.key) => "the key was committed with other rows",
            None if earlier.iter().any(|other| other.rows == self.rows) => "these rows were committed before",
            _ => return Ok(()),
        };
        Err(Error::refused(problem).with_help("to load them, give the run a key of its own"))
    }
}

pub(crate) fn is_frame(location: &str) -> bool {
    location.starts_with(SCHEME)
}

impl Frame {
    /// Reads the rows for the source of this name. Beyond 32 MiB they go to a temporary file, unless the program holds them
    /// all in memory anyway.
    pub fn read(name: impl Into<String>, stream: impl RecordBatchReader, is_in_memory: bool) -> Result<Self> {
        let spool = Spool::fill(stream, if is_in_memory { usize::MAX } else { HELD_OF_A_STREAM })?;
        Ok(Self { spool: Some(spool), ..Self::absent(name) })
    }

    /// No rows, in the columns that the source declares. That is enough to verify, compact and replay.
    pub fn absent(name: impl Into<String>) -> Self {
        Self { name: name.into(), spool: None, key: String::new() }
    }

    /// Gives the run's key. Under another key, the same rows are a new delivery.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.spool.as_ref().map_or(0, Spool::rows)
    }

    /// The kind with which a job file's loader replaces the source. It has a file source's keys for columns and values.
    pub fn kind(self) -> Kind<FrameSource> {
        let frame = Arc::new(self);
        with_frame_keys(Kind::new("frame", (), |()| FileSource::new("frame").removed_files(RemovedFiles::Keep)))
            .map(move |files| FrameSource { frame: frame.clone(), files, is_lookup: false })
            .key(Key::flag("lookup", "Reference data."), |source, is_lookup| FrameSource { is_lookup, ..source })
    }
}

impl FrameSource {
    fn spool(&self) -> Result<&Spool> {
        let absent =
            || Error::invalid("it has no `type`, and is given no frame").with_help("give its frame in `sources`");
        self.frame.spool.as_ref().ok_or_else(absent)
    }

    fn digest(&self) -> u128 {
        self.frame.spool.as_ref().map_or(0, |spool| spool.digest(if self.is_lookup { "" } else { &self.frame.key }))
    }

    /// `suffix` tells it from the source's other frames.
    fn list(&self, suffix: &str) -> Result<Discovery> {
        self.files.settings.check()?;
        if let Some(schema) = self.declared_schema().filter(|_| self.frame.spool.is_none() && !self.is_lookup) {
            return Ok(Discovery::new(schema).with_inputs(Vec::new()));
        }
        let (spool, location) = (self.spool()?, format!("{SCHEME}{}{suffix}", self.frame.name));
        let (schema, _) = self.columns(spool, &location)?;
        let size = (0..spool.pieces.len()).map(|piece| size_of_piece(spool, piece)).sum();
        Ok(Discovery::new(schema)
            .with_inputs(vec![SourceInput::new(location, size, format!("{:032x}", self.digest()))])
            .with_note("a data frame")
            .needing_driver("its rows are a data frame in this process"))
    }

    fn columns<'a>(&self, spool: &Spool, location: &'a str) -> Result<(SchemaRef, FileColumns<'a>)> {
        let (settings, fields) = (&self.files.settings, spool.schema.fields());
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
        self.files.settings.schema.clone()
    }

    async fn discover(&self) -> Result<Discovery> {
        let listing = self.list("")?;
        // Without a key, rows that were appended under one are no new delivery.
        let rows = self.frame.spool.as_ref().filter(|spool| spool.rows() > 0 && !self.is_lookup);
        Ok(rows.into_iter().fold(listing, |listing, spool| listing.identified_by(&spool.digest("").to_string())))
    }

    /// Here each frame is an input of its own, since a changed one could not be added to what is committed.
    async fn discover_since(&self, since: &Since) -> Result<Discovery> {
        if self.is_lookup || self.frame.spool.is_none() {
            return self.list("");
        }
        // The memory may be that of the source which this one stands in for.
        let mut earlier = since.memory::<Vec<Delivery>>().ok().flatten().unwrap_or_default();
        let key = Some(&self.frame.key).filter(|key| !key.is_empty()).map(|key| XxHash3_64::oneshot(key.as_bytes()));
        let own = Delivery { rows: self.spool()?.digest("") as u64, key };
        if self.frame.rows() > 0 {
            own.check_against(&earlier)?;
        }
        earlier.retain(|other| *other != own);
        earlier.insert(0, own);
        earlier.truncate(REMEMBERED);
        self.list(&format!("/{:016x}", self.digest() as u64))?.with_memory(&earlier)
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
        self.files.definition()
    }

    fn column_rules(&self) -> String {
        self.files.column_rules()
    }

    async fn splits(&self, discovery: &Discovery, parallelism: usize) -> Result<Vec<Split>> {
        let Some(input) = discovery.inputs().first() else { return Ok(Vec::new()) };
        let spool = self.spool()?;
        let pieces = spool.pieces.len();
        let share = pieces.div_ceil(parallelism.max(1)).max(LEAST_PIECES);
        let split = |first: usize| {
            let range = first..pieces.min(first + share);
            Split::new(&(input.location(), &range), range.clone().map(|piece| size_of_piece(spool, piece)).sum())
        };
        (0..pieces).step_by(share).map(split).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        let (spool, (location, pieces)) = (self.spool()?, split.decode::<(String, std::ops::Range<usize>)>()?);
        let (schema, columns) = self.columns(spool, &location)?;
        let fitter = Fitter::new(&self.files.settings, &schema, &columns);
        fitter.unread.iter().for_each(|name| out.count_in("ignored_columns", name, u64::from(pieces.start == 0)));
        for piece in pieces {
            let (batch, first_row) = (spool.read(piece, fitter.stored_columns())?, spool.pieces[piece].first_row);
            fitter.fit(Decoded { batch, first_row, rejections: Vec::new() })?.send(&Emitter::to(out)).await?;
            out.advance(size_of_piece(spool, piece));
        }
        Ok(())
    }

    async fn replay(&self, records: Replayed, out: &Collector) -> Result<()> {
        // The keys by which a file's rows were read are not known here.
        let is_of_file = !is_frame(records.location());
        match records.without(|_| is_of_file, out).await? {
            Some(records) => self.files.replay(records, out).await,
            None => Ok(()),
        }
    }

    async fn fingerprint(&self, input: &SourceInput, length: u64) -> Result<u128> {
        // No part of a frame is like anything else.
        Ok(self.digest() ^ u128::from(input.size() - length))
    }
}

/// Fewer are not worth a task, and a file of each output, of their own.
const LEAST_PIECES: usize = 2;

fn size_of_piece(spool: &Spool, piece: usize) -> u64 {
    (spool.pieces[piece].rows * spool.schema.fields().len()) as u64 * BYTES_OF_A_VALUE
}

/// A frame is never copied or extended.
#[async_trait]
impl InputFiles for FrameSource {
    fn duplicate_files(&self) -> DuplicateFiles {
        DuplicateFiles::Load
    }

    fn removed_files(&self) -> RemovedFiles {
        self.files.settings.removed_files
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
