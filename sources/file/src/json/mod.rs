//! Files of JSON Lines and JSON arrays.

mod line_starts;
mod prefix;

use async_trait::async_trait;
use fanfold::Result;
use fanfold::arrow::datatypes::{Fields, SchemaRef};
use fanfold::source::Prefix;
use fanfold_formats::json::{Batch, Framing, KeyCheck, Record, Records, Rules, Survey, explain};
use fanfold_formats::limits::INFERENCE_BYTES;
use fanfold_formats::values::Style;
use serde::{Deserialize, Serialize};

use self::line_starts::line_starts;
use crate::emitter::Emitter;
use crate::format::{Found, Reader};
use crate::input::{Head, InputFile, PrefixEnd, TextForm, TextPart, TextReader, cannot_resume};
use crate::settings::Settings;
use crate::source::off_thread;
use crate::{Format, partitions};

/// How much of each file inference reads at least, however many there are.
pub(crate) const MIN_SAMPLE_BYTES: u64 = 16 << 10;

/// How much is searched for a declared column's key.
const KEY_SEARCH_BYTES: u64 = 4 << 20;

pub(crate) struct JsonReader;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    form: TextForm,
    framing: Framing,
}

#[async_trait]
impl Reader for JsonReader {
    type Layout = Layout;
    type Part = TextPart;

    async fn discover(settings: &Settings, files: &[InputFile]) -> Result<Found<Layout>> {
        if let Some(schema) = &settings.schema {
            Batch::new(rules(settings), schema, "").finish()?;
        }
        let mut survey = Survey::new(rules(settings));
        let known = settings.schema.as_ref().or(settings.remembered.as_ref());
        let mut keys = key_check(settings);
        let mut budget = if keys.is_some() { KEY_SEARCH_BYTES } else { INFERENCE_BYTES };
        let mut unvisited: u64 = files.iter().map(InputFile::size).sum();
        let mut layouts = Vec::new();
        for file in files {
            let head = Head::read(file, settings.encoding()?).await?;
            let framing = detect_framing(settings, file, &head);
            layouts.push(Layout { form: head.form.clone(), framing });
            let share = (budget.saturating_mul(file.size()) / unvisited.max(1)).max(MIN_SAMPLE_BYTES);
            unvisited -= file.size();
            let seen = match &mut keys {
                None if known.is_some() => continue,
                None => {
                    sample(file, head, framing, share, |record| survey.observe(file.location(), record).map(|()| true))
                        .await?
                }
                Some(keys) => {
                    partitions::of_file(settings, file)?.iter().for_each(|partition| keys.excuse(&partition.name));
                    if !keys.is_open() {
                        continue;
                    }
                    sample(file, head, framing, share, |record| {
                        keys.observe(file.location(), record).map(|()| keys.is_open())
                    })
                    .await?
                }
            };
            budget = budget.saturating_sub(seen);
        }
        keys.map_or(Ok(()), KeyCheck::finish)?;
        let schema = match known {
            Some(known) => known.clone(),
            None => partitions::add_inferred(settings, survey.schema()?.fields(), files)?,
        };
        Ok(Found { schema, layouts })
    }

    async fn survey(settings: &Settings, file: &InputFile) -> Result<Fields> {
        let head = Head::read(file, settings.encoding()?).await?;
        let (framing, mut survey) = (detect_framing(settings, file, &head), Survey::new(rules(settings)));
        // Any record may be the only one with a key.
        sample(file, head, framing, u64::MAX, |record| survey.observe(file.location(), record).map(|()| true)).await?;
        Ok(survey.fields())
    }

    fn describe(layout: &Layout) -> String {
        format!("{}, {}", if layout.framing == Framing::Document { "JSON" } else { "JSON Lines" }, layout.form)
    }

    async fn prefix(settings: &Settings, _: &SchemaRef, file: &InputFile, length: u64) -> Result<Prefix> {
        prefix::prefix(settings, file, length).await
    }

    async fn cut(file: &InputFile, layout: &Layout, offsets: &[u64]) -> Result<Vec<(TextPart, u64)>> {
        let first = match file.input().start() {
            0 => TextPart::new(0..file.size(), 1),
            _ => off_thread(after_start(file.clone(), layout.clone())).await?,
        };
        let from = (first.bytes.start, first.line);
        let mut parts = vec![first];
        if let (Framing::Lines(terminator), Some(_)) = (layout.framing, layout.form.plain_start())
            && !offsets.is_empty()
        {
            for (start, line) in line_starts(file, terminator, from, offsets).await? {
                if let Some(last) = parts.last_mut() {
                    last.bytes.end = start;
                }
                parts.push(TextPart::new(start..file.size(), line));
            }
        }
        Ok(parts.into_iter().map(TextPart::with_size).collect())
    }

    async fn read(
        settings: &Settings,
        schema: &SchemaRef,
        file: &InputFile,
        layout: &Layout,
        part: &TextPart,
        out: &Emitter<'_>,
    ) -> Result<Vec<String>> {
        let newline = if let Framing::Lines(terminator) = layout.framing { terminator } else { b'\n' };
        let (mut reader, text, line) = part.open(file, &layout.form, newline).await?;
        let mut records = Records::new(layout.framing, line.cast_signed());
        *records.buffer() = text;
        let mut batch =
            Batch::new(rules(settings), schema, file.location()).with_defaults(folder_values(settings, schema, file)?);
        loop {
            feed(&mut reader, &mut records).await?;
            while let Some(record) = records.next_record().map_err(|stop| explain(file.location(), stop))? {
                batch.push(&record)?;
                if batch.is_full() {
                    send(&mut batch, out).await?;
                }
            }
            reader.advance(out);
            if reader.is_done() {
                break;
            }
        }
        send(&mut batch, out).await?;
        out.count("blank", records.blank_lines());
        reader.finish(out);
        Ok(batch.unread().to_vec())
    }
}

pub(crate) fn rules(settings: &Settings) -> Rules<'_> {
    let Settings { null_values, aliases, inferred, .. } = settings;
    Rules { null_values, spelling: settings.spelling(Style::default()), aliases, inferred, is_untyped: false }
}

/// Looks for misspelled columns, unless these are only some of the source's files.
pub(crate) fn key_check(settings: &Settings) -> Option<KeyCheck<'_>> {
    let mut keys = KeyCheck::new(settings.schema.as_deref().filter(|_| !settings.is_partial)?);
    settings.optional.iter().chain(settings.aliases.iter().map(|(name, _)| name)).for_each(|name| keys.excuse(name));
    Some(keys)
}

/// What the file's folders give the records that lack a key.
pub(crate) fn folder_values(
    settings: &Settings,
    schema: &SchemaRef,
    file: &InputFile,
) -> Result<Vec<(String, String)>> {
    let partitions = partitions::in_schema(settings, schema, file)?.into_iter();
    Ok(partitions.filter_map(|partition| Some((partition.name, partition.value?))).collect())
}

pub(crate) async fn send(batch: &mut Batch<'_>, out: &Emitter<'_>) -> Result<()> {
    let (rows, rejections) = batch.finish()?;
    out.reject(rejections).await?;
    out.emit(rows).await
}

fn detect_framing(settings: &Settings, file: &InputFile, head: &Head) -> Framing {
    let expects_lines = settings.format.map_or(file.extension() != "json", |format| format == Format::Jsonl);
    Framing::detect(&head.text, expects_lines)
}

async fn after_start(file: InputFile, layout: Layout) -> Result<TextPart> {
    let Framing::Lines(terminator) = layout.framing else { return Err(cannot_resume(&file)) };
    let end = PrefixEnd::find(&file, &layout.form, terminator, file.input().start()).await?;
    TextPart::after(file, layout.form, terminator, end).await
}

async fn feed(reader: &mut TextReader, records: &mut Records) -> Result<()> {
    reader.read(records.buffer()).await?;
    if reader.is_done() {
        records.complete();
    }
    Ok(())
}

/// Shows `observe` about `share` bytes of a file's first records while it gives true, and tells how many they took.
async fn sample(
    file: &InputFile,
    head: Head,
    framing: Framing,
    share: u64,
    mut observe: impl FnMut(&Record<'_>) -> Result<bool> + Send,
) -> Result<u64> {
    let Head { text, mut rest, .. } = head;
    let mut records = Records::new(framing, 1);
    *records.buffer() = text;
    let mut seen = 0;
    loop {
        feed(&mut rest, &mut records).await?;
        while let Some(record) = records.next_record().map_err(|stop| explain(file.location(), stop))? {
            let wants_more = observe(&record)?;
            seen += record.bytes.len() as u64;
            if seen >= share || !wants_more {
                return Ok(seen);
            }
        }
        if rest.is_done() {
            return Ok(seen);
        }
    }
}
