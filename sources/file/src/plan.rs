//! What all formats share: turning a discovery into even splits, and a split into reads.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fanfold::arrow::datatypes::{Schema, SchemaRef};
use fanfold::arrow::ipc::reader::StreamReader;
use fanfold::arrow::ipc::writer::StreamWriter;
use fanfold::runtime::{Collector, Rejection};
use fanfold::source::{Discovery, SourceInput, Split};
use fanfold::{Error, ErrorKind, Result};
use futures::future::try_join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::columns::Columns;
use crate::emitter::Emitter;
use crate::format::{Reader, with_reader};
use crate::input::InputFile;
use crate::renames::check_not_renamed;
use crate::settings::Settings;
use crate::since::Listed;
use crate::{BadFiles, FileSource, Format};

const MIN_SPLIT_SIZE: u64 = 4 << 20;

/// A reader's own value. As a tree it would take many times the memory, for every file and in several copies.
type Json = String;

/// What a discovery hands on to `splits`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Details {
    pub(crate) format: Format,
    /// As in [`Columns`].
    pub(crate) added: Option<usize>,
    pub(crate) files: Vec<Entry>,
    /// Takes their place where the files have not been opened.
    pub(crate) listed: Option<Listed>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) finding: Finding,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) enum Finding {
    /// The file [is passed over](is_passed_over).
    #[default]
    Unopened,
    /// With its reader's layout.
    Readable(Format, Json),
    /// With the reason why it cannot be read.
    Bad(String),
}

impl Finding {
    pub(crate) fn format(&self) -> Option<Format> {
        if let Self::Readable(format, _) = self { Some(*format) } else { None }
    }
}

/// The content of a split.
#[derive(Serialize, Deserialize)]
pub(crate) struct Work {
    added: Option<usize>,
    /// Arrow IPC, in base64.
    schema: String,
    pieces: Vec<Piece>,
    /// The first and the last of the files, which show what columns are usual.
    ends: Vec<(SourceInput, Entry)>,
}

#[derive(Serialize, Deserialize)]
struct Piece {
    input: SourceInput,
    entry: Entry,
    /// `None` if the file is not read.
    part: Option<Json>,
    is_first: bool,
}

/// Whether a file's rows all lie before its start, so that it need not be opened.
pub(crate) fn is_passed_over(input: &SourceInput) -> bool {
    input.start() > 0 && input.start() >= input.size()
}

pub(crate) fn nothing(schema: &SchemaRef, note: String) -> Result<Discovery> {
    let details = Details { format: Format::Csv, added: None, files: vec![], listed: None };
    Discovery::new(schema.clone()).with_inputs(vec![]).with_note(note).with_details(&details)
}

/// Lays the files end to end, and cuts the whole into about `parallelism` even splits.
pub(crate) async fn splits(source: &FileSource, discovery: &Discovery, parallelism: usize) -> Result<Vec<Split>> {
    let details: Details = discovery.details()?;
    let unread = |input: &SourceInput| input.size().saturating_sub(input.start());
    let total: u64 = discovery.inputs().iter().map(unread).sum();
    let min_size = source.settings.min_split_size.unwrap_or(MIN_SPLIT_SIZE).max(1);
    let cut_share = total.div_ceil((total / min_size).clamp(1, parallelism.max(1) as u64)).max(1);

    let files = || discovery.inputs().iter().zip(&details.files).filter(|(_, entry)| entry.finding.format().is_some());
    let mut ends =
        Vec::from_iter(files().take(1).chain(files().next_back()).map(|(input, entry)| (input.clone(), entry.clone())));
    ends.dedup_by(|a, b| a.0 == b.0);
    let mut before = 0;
    let cuts = discovery.inputs().iter().zip(details.files).map(|(input, entry)| {
        let offsets = cut_offsets(before, unread(input), cut_share, min_size / 2);
        let offsets = offsets.into_iter().map(|offset| input.start() + offset).collect();
        before += unread(input);
        cut(source, input, entry, offsets)
    });
    let pieces = try_join_all(cuts).await?;

    // A compressed file is decoded from its first byte, wherever its start is.
    let total: u64 = pieces.iter().flatten().map(|(_, size)| size).sum();
    let share = total.div_ceil(parallelism.max(1) as u64).max(1);
    let mut groups = BTreeMap::<u64, (Vec<Piece>, u64)>::new();
    let mut before = 0;
    for (piece, size) in pieces.into_iter().flatten() {
        let group = groups.entry((before + size / 2).min(total.saturating_sub(1)) / share).or_default();
        group.0.push(piece);
        group.1 += size;
        before += size;
    }
    let schema = encode_schema(discovery.schema())?;
    let split = |(pieces, size)| {
        Split::new(&Work { added: details.added, schema: schema.clone(), pieces, ends: ends.clone() }, size)
    };
    groups.into_values().map(split).collect()
}

pub(crate) async fn read(source: &FileSource, work: Work, out: &Collector) -> Result<()> {
    let schema = decode_schema(&work.schema)?;
    let settings = source.settings.reading(&Columns { schema: schema.clone(), added: work.added });
    out.count("blank", 0);
    let open = |input: &SourceInput, entry: &Entry| {
        Result::<_>::Ok(source.storage.open(input.clone())?.named(entry.name.clone()))
    };
    let ends = work.ends.iter().filter_map(|(input, entry)| Some((open(input, entry).ok()?, entry.finding.format()?)));
    let reading = Reading { settings: &settings, schema: &schema, ends: ends.collect() };
    for piece in &work.pieces {
        let location = piece.input.location();
        if let Some(original) = piece.input.duplicate_of().filter(|_| piece.is_first) {
            out.reject(vec![duplicate(&piece.input, original)]).await?;
        }
        let file = open(&piece.input, &piece.entry)?;
        let fault = match &piece.entry.finding {
            Finding::Bad(fault) => Some(fault.clone()),
            _ if settings.bad_files == BadFiles::Reject => reading.try_piece(&file, piece).await?,
            _ => None,
        };
        if let Some(fault) = fault {
            out.reject(vec![Rejection::bad_file(location, fault)]).await?;
            out.advance(piece.input.size().saturating_sub(piece.input.start()));
            continue;
        }
        for name in reading.read_piece(&file, piece, &Emitter::to(out)).await? {
            out.count_in("ignored_columns", &name, u64::from(piece.is_first));
        }
    }
    Ok(())
}

/// What the pieces of one split share.
struct Reading<'a> {
    settings: &'a Settings,
    schema: &'a SchemaRef,
    ends: Vec<(InputFile, Format)>,
}

impl Reading<'_> {
    /// Reads a file without emitting it, since rows cannot be taken back. Gives its fault, if it has one.
    async fn try_piece(&self, file: &InputFile, piece: &Piece) -> Result<Option<String>> {
        let trial = Emitter::default();
        match self.read_piece(file, piece, &trial).await {
            Ok(_) => Ok(trial
                .only_foreign()
                .map(|first| format!("nothing in it is a row, starting with {}", first.to_string().trim_end()))),
            Err(error) => self.settings.fault(file, error).await.map(Some),
        }
    }

    /// Gives the columns that were not read.
    async fn read_piece(&self, file: &InputFile, piece: &Piece, out: &Emitter<'_>) -> Result<Vec<String>> {
        let Self { settings, schema, ends } = self;
        let (Finding::Readable(format, layout), Some(part)) = (&piece.entry.finding, &piece.part) else {
            return Ok(Vec::new());
        };
        let unread = with_reader!(settings, format, R => R::read(settings, schema, file, &decode(layout)?, &decode(part)?, out).await?);
        // Under an inferred schema, their rows were rejected.
        if settings.schema.is_none() || unread.is_empty() {
            return Ok(Vec::new());
        }
        settings.check_unread(file.location(), &unread)?;
        check_not_renamed(settings, schema, (file, *format), &out.empty_columns(), ends).await.map(|()| unread)
    }
}

fn duplicate(input: &SourceInput, original: &str) -> Rejection {
    let file = input.location();
    let what = match is_passed_over(input) {
        true => format!("{file} has the same content as {original}, so its rows were not loaded again"),
        false => format!("{file} starts with the content of {original}, so only its later rows were loaded"),
    };
    let advice = "set `duplicate_files` to \"skip\" to accept that, or to \"load\" to load repeated files too";
    Rejection::new("duplicate_file", format!("{what}; {advice}")).at(file, 1)
}

/// The multiples of `share` that fall in a file starting at `start`, as offsets at least `margin` from its ends.
fn cut_offsets(start: u64, size: u64, share: u64, margin: u64) -> Vec<u64> {
    let offsets = (start / share + 1..).map(|multiple| multiple * share - start);
    offsets.take_while(|offset| offset + margin < size).filter(|&offset| offset >= margin).collect()
}

async fn cut(source: &FileSource, input: &SourceInput, entry: Entry, offsets: Vec<u64>) -> Result<Vec<(Piece, u64)>> {
    let piece = |part, is_first| Piece { input: input.clone(), entry: entry.clone(), part, is_first };
    let (format, layout) = match &entry.finding {
        Finding::Readable(format, layout) if !is_passed_over(input) => (format, layout),
        _ => return Ok(vec![(piece(None, true), input.size().saturating_sub(input.start()))]),
    };
    let file = source.storage.open(input.clone())?.named(entry.name.clone());
    // One task has to see all of a file to know that none of it is bad.
    let offsets = if source.settings.bad_files == BadFiles::Reject { &[] } else { &offsets[..] };
    let parts: Vec<(Result<Json>, u64)> = with_reader!(source.settings, format, R => {
        R::cut(&file, &decode(layout)?, offsets).await?.iter().map(|(part, size)| (encode(part), *size)).collect()
    });
    parts.into_iter().enumerate().map(|(index, (part, size))| Ok((piece(Some(part?), index == 0), size))).collect()
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Json> {
    serde_json::to_string(value).map_err(|cause| Error::invalid("cannot describe a split").because(cause))
}

fn decode<T: DeserializeOwned>(value: &str) -> Result<T> {
    serde_json::from_str(value).map_err(|cause| damaged().because(cause))
}

pub(crate) fn encode_schema(schema: &Schema) -> Result<String> {
    Ok(BASE64_STANDARD.encode(StreamWriter::try_new(Vec::new(), schema)?.into_inner()?))
}

pub(crate) fn decode_schema(text: &str) -> Result<SchemaRef> {
    let bytes = BASE64_STANDARD.decode(text).map_err(|cause| damaged().because(cause))?;
    Ok(StreamReader::try_new(bytes.as_slice(), None)?.schema())
}

fn damaged() -> Error {
    Error::new(ErrorKind::Damaged, "cannot read a split")
}
