//! What all formats share: turning files into a discovery, that into even splits, and a split into reads.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fanfold::arrow::datatypes::{Schema, SchemaRef};
use fanfold::arrow::ipc::reader::StreamReader;
use fanfold::arrow::ipc::writer::StreamWriter;
use fanfold::runtime::{Collector, Rejection};
use fanfold::source::{Discovery, Prefix, SourceInput, Split};
use fanfold::{Error, ErrorKind, Result};
use futures::future::try_join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::format::{Found, Reader};
use crate::input::InputFile;
use crate::settings::Settings;
use crate::since::{Listed, Memory};
use crate::{FileSource, Format};

const MIN_SPLIT_SIZE: u64 = 4 << 20;

/// How many different descriptions of files a check shows.
const NOTES: usize = 10;

/// A reader's own value. As a tree it would take many times the memory, for every file and in several copies.
type Json = String;

/// What a discovery hands on to `splits`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Details {
    pub(crate) format: Format,
    /// Each file's name and layout. Both may be empty for a file that [is passed over](is_passed_over).
    pub(crate) files: Vec<(String, Json)>,
    /// Takes their place where the files have not been opened.
    pub(crate) listed: Option<Listed>,
}

/// The content of a split.
#[derive(Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) format: Format,
    /// Arrow IPC, in base64.
    schema: String,
    pieces: Vec<Piece>,
}

#[derive(Serialize, Deserialize)]
struct Piece {
    input: SourceInput,
    name: String,
    layout: Json,
    /// `None` if the file is passed over.
    part: Option<Json>,
    is_first: bool,
}

pub(crate) async fn discover<R: Reader>(settings: &Settings, format: Format, files: &[InputFile]) -> Result<Discovery> {
    let Found { schema, layouts } = R::discover(settings, files).await?;
    let mut notes = summarize(files, layouts.iter().map(R::describe));
    if settings.schema.is_none() {
        notes.push(format!("inferred schema: {}", fanfold::schema::format(&schema)));
    }
    let inputs = files.iter().map(|file| file.input().clone()).collect();
    let files = files.iter().zip(&layouts).map(|(file, layout)| Ok((file.name().to_owned(), encode(layout)?)));
    let details = Details { format, files: files.collect::<Result<_>>()?, listed: None };
    let discovery = Discovery::new(schema.clone()).with_memory(&Memory::new(settings, format, &schema)?)?;
    notes.into_iter().fold(discovery, Discovery::with_note).with_inputs(inputs).with_details(&details)
}

pub(crate) async fn prefix<R: Reader>(
    settings: &Settings,
    schema: &SchemaRef,
    file: &InputFile,
    length: u64,
) -> Result<Prefix> {
    R::prefix(settings, schema, file, length).await
}

/// Whether a file's rows all lie before its start, so that it need not be opened.
pub(crate) fn is_passed_over(input: &SourceInput) -> bool {
    input.start() > 0 && input.start() >= input.size()
}

pub(crate) fn nothing(schema: &SchemaRef, note: String) -> Result<Discovery> {
    let details = Details { format: Format::Csv, files: vec![], listed: None };
    Discovery::new(schema.clone()).with_inputs(vec![]).with_note(note).with_details(&details)
}

/// Lays the files end to end, and cuts the whole into about `parallelism` even splits.
pub(crate) async fn splits<R: Reader>(
    source: &FileSource,
    discovery: &Discovery,
    details: Details,
    parallelism: usize,
) -> Result<Vec<Split>> {
    let unread = |input: &SourceInput| input.size().saturating_sub(input.start());
    let total: u64 = discovery.inputs().iter().map(unread).sum();
    let min_size = source.settings.min_split_size.unwrap_or(MIN_SPLIT_SIZE).max(1);
    let cut_share = total.div_ceil((total / min_size).clamp(1, parallelism.max(1) as u64)).max(1);

    let mut before = 0;
    let cuts = discovery.inputs().iter().zip(details.files).map(|(input, (name, layout))| {
        let offsets = cut_offsets(before, unread(input), cut_share, min_size / 2);
        let offsets = offsets.into_iter().map(|offset| input.start() + offset).collect();
        before += unread(input);
        cut::<R>(source, input, name, layout, offsets)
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
    let split = |(pieces, size)| Split::new(&Work { format: details.format, schema: schema.clone(), pieces }, size);
    groups.into_values().map(split).collect()
}

pub(crate) async fn read<R: Reader>(source: &FileSource, work: Work, out: &Collector) -> Result<()> {
    let schema = decode_schema(&work.schema)?;
    out.count("blank", 0);
    for Piece { input, name, layout, part, is_first } in work.pieces {
        if let Some(original) = input.duplicate_of().filter(|_| is_first) {
            out.reject(vec![duplicate(&input, original)]).await?;
        }
        let Some(part) = part else { continue };
        let file = source.storage.open(input)?.named(name);
        R::read(&source.settings, &schema, &file, &decode(&layout)?, &decode(&part)?, out).await?;
    }
    Ok(())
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

async fn cut<R: Reader>(
    source: &FileSource,
    input: &SourceInput,
    name: String,
    layout: Json,
    offsets: Vec<u64>,
) -> Result<Vec<(Piece, u64)>> {
    if is_passed_over(input) {
        return Ok(vec![(Piece { input: input.clone(), name, layout, part: None, is_first: true }, 0)]);
    }
    let file = source.storage.open(input.clone())?.named(name.clone());
    let parts = R::cut(&file, &decode(&layout)?, &offsets).await?;
    let piece = |(index, (part, size))| {
        let (input, name, layout) = (input.clone(), name.clone(), layout.clone());
        Ok((Piece { input, name, layout, part: Some(encode(&part)?), is_first: index == 0 }, size))
    };
    parts.into_iter().enumerate().map(piece).collect()
}

/// One note for each different description, naming its first file.
fn summarize(files: &[InputFile], descriptions: impl Iterator<Item = String>) -> Vec<String> {
    let mut kinds: Vec<(String, &str, usize)> = vec![];
    let mut left_out = 0;
    for (file, description) in files.iter().zip(descriptions) {
        match kinds.iter().position(|(known, ..)| *known == description) {
            Some(kind) => kinds[kind].2 += 1,
            None if kinds.len() < NOTES => kinds.push((description, file.name(), 0)),
            None => left_out += 1,
        }
    }
    let notes = kinds.into_iter().map(|(description, name, others)| match others {
        0 => format!("{name}: {description}"),
        _ => format!("{name} and {others} more: {description}"),
    });
    notes.chain((left_out > 0).then(|| format!("{left_out} more files differ in other ways"))).collect()
}

fn encode(value: &impl Serialize) -> Result<Json> {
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
