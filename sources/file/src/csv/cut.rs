//! Cutting a plain file between records, without parsing what comes before the cut.
//!
//! A line can start within a record only if a quoted field is open there. Suppose that one is, and read on. If it
//! then closes badly, or not at all within the record size limit, any record that reached the line is malformed. The
//! scanner takes a malformed record a line at a time, so it comes to this line as the start of a record either way.

use std::ops::Range;

use fanfold::Result;
use fanfold_formats::limits::RECORD_BYTES;
use memchr::{memchr, memchr_iter, memrchr};

use super::Layout;
use super::dialect::Dialect;
use super::lines::end_last_line;
use super::tokenizer::{Failure, Tokenizer};
use crate::input::{InputFile, PrefixEnd, RawReader, TextPart};
use crate::source::{off_thread, on_every_core};

/// How far past an offset a boundary is sought.
const SEARCH_BYTES: usize = 4 << 20;

pub(super) async fn cut(file: &InputFile, layout: &Layout, offsets: &[u64]) -> Result<Vec<TextPart>> {
    let first = match file.input().start() {
        0 => TextPart::new(0..file.size(), layout.first_line),
        _ => off_thread(after_start(file.clone(), layout.clone())).await?,
    };
    let Some(text_start) = layout.form.plain_start() else { return Ok(vec![first]) };
    let (data_start, mut line) = (first.bytes.start.max(text_start + layout.data_start as u64), first.line);
    let mut parts = vec![first];
    let dialect = layout.dialect;
    let searches = offsets.iter().filter(|&&offset| offset >= data_start);
    let searches = searches.map(|&offset| boundary_after(file.clone(), dialect, offset)).collect();
    let mut boundaries: Vec<u64> = on_every_core(searches).await?.into_iter().flatten().collect();
    boundaries.sort_unstable();
    boundaries.dedup();

    // The last part needs no count, so the others are counted in halves to keep every core at work.
    let starts = std::iter::once(&data_start).chain(&boundaries);
    let halves =
        starts.zip(&boundaries).flat_map(|(&start, &end)| [start..start.midpoint(end), start.midpoint(end)..end]);
    let counts = on_every_core(halves.map(|half| count_lines(file.clone(), dialect.newline, half)).collect()).await?;
    for (&boundary, halves) in boundaries.iter().zip(counts.chunks(2)) {
        line += halves.iter().sum::<u64>();
        if let Some(last) = parts.last_mut() {
            last.bytes.end = boundary;
        }
        parts.push(TextPart::new(boundary..file.size(), line));
    }
    Ok(parts)
}

async fn after_start(file: InputFile, layout: Layout) -> Result<TextPart> {
    let newline = layout.dialect.newline;
    match PrefixEnd::find(&file, &layout.form, newline, file.input().start()).await? {
        end if layout.is_above_rows(end) => Ok(TextPart::new(0..file.size(), layout.first_line)),
        end => TextPart::after(file, layout.form, newline, end).await,
    }
}

/// Whether the text from a line's start on shows that a record starts there. It may do so all the same.
pub(super) async fn is_proven_boundary(file: &InputFile, dialect: Dialect, line_start: u64) -> Result<bool> {
    Ok(boundary_after(file.clone(), dialect, line_start.saturating_sub(1)).await? == Some(line_start))
}

async fn boundary_after(file: InputFile, dialect: Dialect, offset: u64) -> Result<Option<u64>> {
    let mut reader = RawReader::new(&file, offset..file.size());
    let mut text = Vec::new();
    let (mut searched, mut wanted) = (0, 0);
    loop {
        let chunk = reader.next().await?;
        match &chunk {
            Some(chunk) => text.extend_from_slice(chunk),
            None => end_last_line(&mut text, dialect.newline),
        }
        // An open field is searched again from its start, so that is done only once the text has doubled.
        if chunk.is_some() && text.len() < wanted {
            continue;
        }
        wanted = (text.len() * 2).min(text.len().max(searched + RECORD_BYTES) + 1);
        let lines = &text[..memrchr(dialect.newline, &text).map_or(0, |last| last + 1)];
        while let Some(line_end) = memchr(dialect.newline, &lines[searched..]) {
            let line = searched + line_end + 1;
            let is_proven = match open_field_end(lines, dialect, line) {
                Ok(end) => {
                    searched = end;
                    continue;
                }
                Err(Failure::Unfinished) => chunk.is_none() || text.len() - line > RECORD_BYTES,
                Err(Failure::StrayQuote | Failure::Runaway) => true,
            };
            if !is_proven {
                break;
            }
            return Ok(Some(offset + line as u64).filter(|&boundary| boundary < file.size()));
        }
        if chunk.is_none() || searched > SEARCH_BYTES || text.len() > SEARCH_BYTES + 2 * RECORD_BYTES {
            return Ok(None);
        }
    }
}

fn open_field_end(lines: &[u8], dialect: Dialect, start: usize) -> Result<usize, Failure> {
    let quote = dialect.quote.ok_or(Failure::StrayQuote)?;
    memchr(quote, &lines[start..]).ok_or(Failure::Unfinished)?;
    Tokenizer::end_of_open_field(lines, dialect, start)
}

async fn count_lines(file: InputFile, newline: u8, range: Range<u64>) -> Result<u64> {
    let mut reader = RawReader::new(&file, range);
    let mut lines = 0;
    while let Some(chunk) = reader.next().await? {
        lines += memchr_iter(newline, &chunk).count() as u64;
    }
    Ok(lines)
}
