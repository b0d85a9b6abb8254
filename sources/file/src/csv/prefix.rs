//! Whether a file's first bytes are whole records.

use fanfold::Result;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::source::Prefix;

use super::cut::is_proven_boundary;
use super::decode::Decoder;
use super::discover::examine_alone;
use super::scan::Scanner;
use crate::input::{InputFile, PrefixEnd, TextReader};
use crate::settings::Settings;

pub(super) async fn prefix(settings: &Settings, schema: &SchemaRef, file: &InputFile, length: u64) -> Result<Prefix> {
    let (layout, stored) = examine_alone(settings, schema, file).await?;
    let data_start = layout.data_start as u64;
    let end = if length < file.size() {
        match PrefixEnd::find(file, &layout.form, layout.dialect.newline, length).await? {
            end if layout.is_above_rows(end) => return Ok(Prefix::NoRows),
            PrefixEnd::BeforeLine(offset) => Some(offset),
            PrefixEnd::WithinLine(_) | PrefixEnd::Undecodable => return Ok(Prefix::Partial),
        }
    } else {
        None
    };

    let decoder = Decoder::new(settings, &stored, &layout);
    let mut reader = TextReader::open(file, &layout.form, 0..file.size())?;
    let mut scanner = Scanner::new(file, &layout, layout.data_start, layout.first_line)
        .judging_by(&decoder)
        .stopping_after(end.map_or(u64::MAX, |end| end - data_start));
    loop {
        let Some(block) = scanner.next(&mut reader).await? else { return Ok(Prefix::NoRows) };
        if !(block.records.lines.is_empty() && block.records.rejections.is_empty()) {
            break;
        }
    }
    let Some(end) = end else { return Ok(Prefix::WholeRows) };
    // What follows a line nearly always shows that no quoted field is open there, which saves scanning up to it.
    if let Some(text_start) = layout.form.plain_start()
        && is_proven_boundary(file, layout.dialect, text_start + end).await?
    {
        return Ok(Prefix::WholeRows);
    }
    while scanner.next(&mut reader).await?.is_some() {}
    Ok(if scanner.has_overrun() { Prefix::Partial } else { Prefix::WholeRows })
}
