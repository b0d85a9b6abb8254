//! Decodes a file that this sink wrote.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, RecordBatch, StringArray, StringBuilder};
use fanfold::output::json_texts;
use fanfold::{Error, Result};
use fanfold_formats::encode::{Compression, Format, Marking};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::layout::Layout;
use crate::names::partition_values;

const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;

type Batches<'a> = Box<dyn Iterator<Item = io::Result<RecordBatch>> + 'a>;

/// Gives the file's rows with the columns that its folders name. Text files give every column as text.
pub(super) fn read(
    file: File,
    key: &str,
    layout: &Layout,
    each: &mut (dyn FnMut(RecordBatch) -> Result<()> + Send),
) -> Result<()> {
    let damaged = |cause| Error::data(format!("{key} cannot be read: {cause}"));
    for batch in batches(file, key, layout).map_err(damaged)? {
        let batch = batch.map_err(damaged)?;
        let repeated =
            |value: Option<String>| Arc::new(StringArray::from(vec![value.as_deref(); batch.num_rows()])) as ArrayRef;
        let stored =
            batch.schema_ref().fields().iter().map(|field| field.name().clone()).zip(batch.columns().iter().cloned());
        each(RecordBatch::try_from_iter(
            stored.chain(partition_values(key).map(|(name, value)| (name, repeated(value)))),
        )?)?;
    }
    Ok(())
}

fn batches<'a>(file: File, key: &str, layout: &'a Layout) -> io::Result<Batches<'a>> {
    let (format, compression) = Format::of_file(key).ok_or(io::ErrorKind::InvalidData)?;
    if format == Format::Parquet {
        return Ok(parquet_batches(file)?);
    }
    text_batches(file, format, compression, layout)
}

pub(crate) fn parquet_batches(file: File) -> io::Result<Box<dyn Iterator<Item = io::Result<RecordBatch>> + Send>> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let row_bytes =
        builder.metadata().row_groups().iter().map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
    let rows = (BATCH_BYTES / row_bytes.unwrap_or(0).max(1) as usize).clamp(1, BATCH_ROWS);
    Ok(Box::new(builder.with_batch_size(rows).build()?.map(|batch| batch.map_err(io::Error::other))))
}

fn text_batches(file: File, format: Format, compression: Compression, layout: &Layout) -> io::Result<Batches<'_>> {
    let mut text = BufReader::with_capacity(1 << 16, decompressed(file, compression)?);
    if format == Format::Jsonl {
        let keys = Vec::from_iter(layout.stored.fields().iter().map(|field| field.name().as_str()));
        let decode = move |lines: String| json_texts(&keys, lines.lines()).map_err(io::Error::other);
        return Ok(Box::new(std::iter::from_fn(move || {
            Some(records(&mut text, BATCH_BYTES, false).transpose()?.and_then(&decode))
        })));
    }
    let mut names = Vec::new();
    each_cell(&records(&mut text, 1, true)?.unwrap_or_default(), layout.marking, |cell, _| {
        let name = cell.unwrap_or_default();
        names.push(name.strip_prefix('\'').filter(|_| layout.all.index_of(name).is_err()).unwrap_or(name).to_owned());
        Some(())
    })?;
    let decode = move |lines: String| csv_batch(&names, &lines, layout.marking);
    Ok(Box::new(std::iter::from_fn(move || Some(records(&mut text, BATCH_BYTES, true).transpose()?.and_then(&decode)))))
}

pub(crate) fn decompressed<'a>(
    stored: impl Read + Send + 'a,
    compression: Compression,
) -> io::Result<Box<dyn Read + Send + 'a>> {
    Ok(match compression {
        Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(stored)),
        Compression::Zstd => Box::new(zstd::Decoder::new(stored)?),
        _ => Box::new(stored),
    })
}

/// The next whole records, of at least this many bytes unless they are the last.
pub(crate) fn records(text: &mut impl BufRead, bytes: usize, has_quotes: bool) -> io::Result<Option<String>> {
    let (mut lines, mut is_quoted) = (String::new(), false);
    while (lines.len() < bytes || is_quoted)
        && let length @ 1.. = text.read_line(&mut lines)?
    {
        is_quoted ^= has_quotes && lines[lines.len() - length..].bytes().filter(|byte| *byte == b'"').count() % 2 == 1;
    }
    Ok(Some(lines).filter(|lines| !lines.is_empty()))
}

fn csv_batch(names: &[String], lines: &str, marking: Marking) -> io::Result<RecordBatch> {
    let (mut columns, mut at) = (Vec::from_iter(names.iter().map(|_| StringBuilder::new())), 0);
    each_cell(lines, marking, |cell, is_last| {
        columns.get_mut(at).filter(|_| is_last == (at + 1 == names.len()))?.append_option(cell);
        at = if is_last { 0 } else { at + 1 };
        Some(())
    })?;
    RecordBatch::try_from_iter(names.iter().zip(columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef)))
        .map_err(io::Error::other)
}

/// Shows each cell, and whether it ends its record. No CSV crate tells null, which is nothing, from `""`.
fn each_cell(
    mut text: &str,
    marking: Marking,
    mut visit: impl FnMut(Option<&str>, bool) -> Option<()>,
) -> io::Result<()> {
    let mut quoted = String::new();
    let mut next = |text: &mut &str| {
        let cell = if text.starts_with('"') {
            quoted.clear();
            while let Some(inside) = text.strip_prefix('"') {
                let (piece, rest) = inside.split_once('"')?;
                quoted.extend([piece, if rest.starts_with('"') { "\"" } else { "" }]);
                *text = rest;
            }
            Some(marking.unmarked(&quoted))
        } else {
            let (bare, rest) = text.split_at(text.find([',', '\n', '\r']).unwrap_or(text.len()));
            *text = rest;
            Some(bare).filter(|bare| !bare.is_empty())
        };
        let is_last = !text.starts_with(',');
        *text = [",", "\n", "\r\n"].iter().find_map(|end| text.strip_prefix(end)).or(text.is_empty().then_some(""))?;
        visit(cell, is_last)
    };
    while !text.is_empty() {
        next(&mut text)
            .ok_or_else(|| io::Error::other("a record has stray quotes, or not as many fields as the header"))?;
    }
    Ok(())
}
