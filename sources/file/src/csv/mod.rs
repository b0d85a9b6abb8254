//! Delimited text.
//!
//! [`discover`] works out each file's [`Layout`] from its first records. A task then reads a part of the file:
//! [`scan`] gives blocks of well-formed records, and [`decode`] turns each block into a batch.

mod cut;
mod decode;
mod dialect;
mod discover;
mod folders;
pub(crate) mod grid;
mod header;
mod lines;
mod marks;
pub(crate) mod names;
mod prefix;
mod quotes;
pub(crate) mod replay;
mod sample;
mod scan;
mod sniff;
mod text;
mod tokenizer;
pub(crate) mod totals;

use async_trait::async_trait;
use decode::Decoder;
use dialect::Dialect;
use fanfold::Result;
use fanfold::arrow::datatypes::{Fields, SchemaRef};
use fanfold::source::Prefix;
use fanfold_formats::values::{Order, Style};
use folders::FolderColumns;
use scan::Scanner;
use serde::{Deserialize, Serialize};
use totals::Totals;

use crate::emitter::Emitter;
use crate::format::{Found, Reader};
use crate::input::{InputFile, PrefixEnd, TextForm, TextPart};
use crate::partitions::Partition;
use crate::settings::Settings;

pub(crate) struct CsvReader;

/// How one file is written.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    form: TextForm,
    dialect: Dialect,
    /// The lines above the header or the first row.
    skipped_lines: u64,
    /// The header as it is written, without its line end.
    header: Option<String>,
    /// Where the rows start in the text, and on which line.
    data_start: usize,
    first_line: u64,
    /// The fields in each record.
    width: usize,
    /// The fields after this many come from trailing separators, and must be empty.
    used_width: usize,
    /// Whether the job says what quotes mean, which leaves no doubt about any.
    is_quote_given: bool,
    /// A writer that quotes every field can only write null as `""`.
    is_all_quoted: bool,
    /// For each stored column of the schema, its field and how that is spelled.
    columns: Vec<(usize, Style)>,
    /// The schema's other columns.
    partitions: Vec<Partition>,
    /// Those of them that are optional and null, since no folder gives them either.
    absent: Vec<String>,
    /// The header's names that the schema lacks.
    unread: Vec<String>,
}

impl Layout {
    /// Whether a prefix holds at most the header.
    fn is_above_rows(&self, end: PrefixEnd) -> bool {
        matches!(end, PrefixEnd::BeforeLine(offset) | PrefixEnd::WithinLine(offset) if offset <= self.data_start as u64)
    }
}

#[async_trait]
impl Reader for CsvReader {
    type Layout = Layout;
    type Part = TextPart;

    async fn discover(settings: &Settings, files: &[InputFile]) -> Result<Found<Layout>> {
        discover::discover(settings, files).await
    }

    async fn survey(settings: &Settings, file: &InputFile) -> Result<Fields> {
        discover::survey(settings, file).await
    }

    fn describe(layout: &Layout) -> String {
        if layout.width == 0 {
            return "empty".to_owned();
        }
        let shows = |test: fn(&Style) -> bool| layout.columns.iter().any(|(_, style)| test(style));
        let partitions: Vec<_> = layout
            .partitions
            .iter()
            .filter(|partition| !layout.absent.contains(&partition.name))
            .map(|partition| partition.name.as_str())
            .collect();
        let remarks = [
            (layout.header.is_some(), "header"),
            (layout.header.is_none(), "no header"),
            (layout.skipped_lines > 0, &format!("skip_rows {}", layout.skipped_lines)),
            (layout.used_width < layout.width, "a trailing separator"),
            (layout.is_all_quoted, "every field quoted, so \"\" is null"),
            (shows(|style| style.mark.is_comma()), "decimal comma"),
            (shows(|style| style.order == Some(Order::DayFirst)), "day before month"),
            (shows(|style| style.order == Some(Order::MonthFirst)), "month before day"),
            (!partitions.is_empty(), &format!("partitioned by {}", partitions.join(", "))),
            (!layout.absent.is_empty(), &format!("without {}", names::listed(&layout.absent))),
            (!layout.unread.is_empty(), &format!("columns not read: {}", names::listed(&layout.unread))),
        ];
        let remarks: Vec<_> = remarks.into_iter().filter(|(applies, _)| *applies).map(|(_, remark)| remark).collect();
        format!("{}, {}, {}", layout.form, layout.dialect, remarks.join(", "))
    }

    async fn prefix(settings: &Settings, schema: &SchemaRef, file: &InputFile, length: u64) -> Result<Prefix> {
        prefix::prefix(settings, schema, file, length).await
    }

    async fn cut(file: &InputFile, layout: &Layout, offsets: &[u64]) -> Result<Vec<(TextPart, u64)>> {
        Ok(cut::cut(file, layout, offsets).await?.into_iter().map(TextPart::with_size).collect())
    }

    async fn read(
        settings: &Settings,
        schema: &SchemaRef,
        file: &InputFile,
        layout: &Layout,
        part: &TextPart,
        out: &Emitter<'_>,
    ) -> Result<Vec<String>> {
        let stored = folders::stored_schema(schema, &layout.partitions);
        let folders = FolderColumns::new(settings, schema, file, &layout.partitions)?;
        let decoder = Decoder::new(settings, &stored, layout);
        let (mut reader, text, line) = part.open(file, &layout.form, layout.dialect.newline).await?;
        let preamble = if part.starts_the_file() { layout.data_start } else { 0 };
        let mut scanner = Scanner::new(file, layout, preamble, line).judging_by(&decoder).starting_with(text);
        let mut totals = Totals::new(file, settings, layout);
        if part.starts_the_file() && layout.skipped_lines > 0 {
            out.count("skipped_lines", layout.skipped_lines);
        }
        while let Some(block) = scanner.next(&mut reader).await? {
            out.count("blank", block.records.blank + block.records.repeated_headers);
            if block.records.repeated_headers > 0 {
                out.count("repeated_headers", block.records.repeated_headers);
            }
            let (rows, rejections) = decoder.decode(&block, totals.ends(&block).await?)?;
            if !rejections.is_empty() {
                out.note_layout(file.location(), &replay::Written::of(layout))?;
            }
            out.reject(rejections).await?;
            out.emit(folders.add_to(rows)?).await?;
            reader.advance(out);
        }
        reader.finish(out);
        Ok(layout.unread.clone())
    }
}
