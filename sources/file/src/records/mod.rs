//! Formats whose parser turns each row into a JSON object, which is then typed as one of a JSON file is.

mod json_path;
mod sheet;
mod workbook;
mod xml;

use std::marker::PhantomData;

use async_trait::async_trait;
use fanfold::Result;
use fanfold::arrow::datatypes::{Fields, SchemaRef};
use fanfold::runtime::Rejection;
use fanfold::source::Prefix;
use fanfold_formats::json::{Batch, KeyCheck, Record, Rules, Survey};
use fanfold_formats::limits::INFERENCE_BYTES;

pub(crate) use self::json_path::JsonPath;
pub(crate) use self::workbook::Workbook;
pub(crate) use self::xml::Xml;
use crate::emitter::Emitter;
use crate::format::{Found, Reader, whole};
use crate::input::InputFile;
use crate::input::blocking::{self, Produced};
use crate::json::{self, MIN_SAMPLE_BYTES};
use crate::partitions;
use crate::settings::Settings;

/// How much is handed from the parser's thread at once.
const CHUNK_BYTES: usize = 128 << 10;

/// Finds the rows of one format.
pub(crate) trait Parser: 'static {
    const NAME: &str;
    /// As in [`Rules`].
    const IS_UNTYPED: bool = false;

    /// Sends each row of a file that has bytes. It blocks.
    fn parse(settings: &Settings, file: &InputFile, send: &mut dyn FnMut(Row) -> Result<()>) -> Result<()>;
}

pub(crate) struct Row {
    json: String,
    line: i64,
    /// What the parser already knows to be wrong with it.
    fault: Option<Rejection>,
}

impl Row {
    fn record(&self, position: i64) -> Record<'_> {
        Record { bytes: self.json.as_bytes(), line: self.line, position }
    }
}

pub(crate) struct RecordReader<P>(PhantomData<P>);

#[async_trait]
impl<P: Parser> Reader for RecordReader<P> {
    type Layout = ();
    type Part = ();

    async fn discover(settings: &Settings, files: &[InputFile]) -> Result<Found<()>> {
        let known = settings.schema.as_ref().or(settings.remembered.as_ref());
        let (mut survey, mut keys) = (Survey::new(rules::<P>(settings)), json::key_check(settings));
        let share = if known.is_some() { 0 } else { INFERENCE_BYTES / files.len() as u64 }.max(MIN_SAMPLE_BYTES);
        for file in files {
            for partition in partitions::of_file(settings, file)? {
                keys.iter_mut().for_each(|keys| keys.excuse(&partition.name));
            }
            sample::<P>(settings, file, share, |record| match &mut keys {
                Some(keys) => keys.observe(file.location(), record),
                None => survey.observe(file.location(), record),
            })
            .await?;
        }
        keys.map_or(Ok(()), KeyCheck::finish)?;
        let schema = match known {
            Some(known) => known.clone(),
            None => partitions::add_inferred(settings, survey.schema()?.fields(), files)?,
        };
        Batch::new(rules::<P>(settings), &schema, "").finish()?;
        Ok(Found { schema, layouts: vec![(); files.len()] })
    }

    async fn survey(settings: &Settings, file: &InputFile) -> Result<Fields> {
        let mut survey = Survey::new(rules::<P>(settings));
        sample::<P>(settings, file, u64::MAX, |record| survey.observe(file.location(), record)).await?;
        Ok(survey.fields())
    }

    fn describe((): &()) -> String {
        P::NAME.to_owned()
    }

    async fn prefix(settings: &Settings, _: &SchemaRef, file: &InputFile, length: u64) -> Result<Prefix> {
        if length < file.size() {
            return Ok(Prefix::Partial);
        }
        Ok(if start::<P>(settings, file).next().await?.is_some() { Prefix::WholeRows } else { Prefix::NoRows })
    }

    async fn cut(file: &InputFile, (): &(), _: &[u64]) -> Result<Vec<((), u64)>> {
        whole(file)
    }

    async fn read(
        settings: &Settings,
        schema: &SchemaRef,
        file: &InputFile,
        (): &(),
        (): &(),
        out: &Emitter<'_>,
    ) -> Result<Vec<String>> {
        let defaults = json::folder_values(settings, schema, file)?;
        let mut batch = Batch::new(rules::<P>(settings), schema, file.location()).with_defaults(defaults);
        let (mut chunks, mut position) = (start::<P>(settings, file), 0);
        while let Some(chunk) = chunks.next().await? {
            for mut row in chunk {
                position += 1;
                match row.fault.take() {
                    Some(fault) => batch.push_rejected(&row.record(position), fault),
                    None => batch.push(&row.record(position))?,
                }
                if batch.is_full() {
                    json::send(&mut batch, out).await?;
                }
            }
        }
        json::send(&mut batch, out).await?;
        out.advance(file.size());
        Ok(batch.unread().to_vec())
    }
}

fn rules<P: Parser>(settings: &Settings) -> Rules<'_> {
    Rules { is_untyped: P::IS_UNTYPED, ..json::rules(settings) }
}

/// Starts parsing. No chunk is empty.
fn start<P: Parser>(settings: &Settings, file: &InputFile) -> Produced<Vec<Row>> {
    let settings = settings.clone();
    blocking::produce(file, move |file, send| {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        if file.size() == 0 {
            return Ok(());
        }
        P::parse(&settings, file, &mut |row| {
            bytes += row.json.len();
            chunk.push(row);
            if bytes < CHUNK_BYTES {
                return Ok(());
            }
            bytes = 0;
            send(std::mem::take(&mut chunk))
        })?;
        if chunk.is_empty() { Ok(()) } else { send(chunk) }
    })
}

/// Shows `observe` about `share` bytes of a file's first good rows.
async fn sample<P: Parser>(
    settings: &Settings,
    file: &InputFile,
    share: u64,
    mut observe: impl FnMut(&Record<'_>) -> Result<()> + Send,
) -> Result<()> {
    let (mut chunks, mut seen) = (start::<P>(settings, file), 0);
    while seen < share
        && let Some(chunk) = chunks.next().await?
    {
        for row in chunk.iter().filter(|row| row.fault.is_none()) {
            seen += row.json.len() as u64;
            observe(&row.record(0))?;
        }
    }
    Ok(())
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
