//! Reads quarantined lines again, as their file was written.

use fanfold::Result;
use fanfold::arrow::compute::concat_batches;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::runtime::{Collector, Rejection, Rows};
use fanfold::source::{Replayed, ReplayedRecord};
use fanfold_formats::values::{Mark, Style};
use serde::{Deserialize, Serialize};

use super::decode::Decoder;
use super::dialect::Dialect;
use super::folders::{FolderColumns, stored_schema};
use super::sample::Sample;
use super::scan::Scanner;
use super::{Layout, discover, names};

use crate::input::{InputFile, Storage, TextForm};
use crate::partitions::{self, Partition};
use crate::settings::Settings;

/// What a line does not show of its file. The history stores it, so later versions must keep reading it.
#[derive(Serialize, Deserialize)]
pub(super) struct Written {
    dialect: Dialect,
    header: Option<String>,
    width: usize,
    used_width: usize,
    is_all_quoted: bool,
    /// By field.
    styles: Vec<(usize, Style)>,
}

impl Written {
    pub(super) fn of(layout: &Layout) -> Self {
        let Layout { dialect, width, used_width, is_all_quoted, .. } = *layout;
        Self {
            dialect,
            header: layout.header.clone(),
            width,
            used_width,
            is_all_quoted,
            styles: layout.columns.clone(),
        }
    }

    /// The layout for today's schema and settings, or why the file has none.
    fn layout(self, settings: &Settings, schema: &SchemaRef, file: &InputFile) -> Result<Result<Layout, String>> {
        let (quote, escape) =
            (settings.quote()?.unwrap_or(self.dialect.quote), settings.escape()?.unwrap_or(self.dialect.escape));
        let (dialect, mut partitions) =
            (Dialect { quote, escape, ..self.dialect }, partitions::in_schema(settings, schema, file)?);
        let mut positions = Vec::new();
        if let Some(header) = &self.header {
            let line = format!("{header}{}", char::from(dialect.newline));
            let sample = Sample::read(&line, 0, self.dialect);
            let names = sample
                .rows
                .first()
                .map(|row| names::distinct(sample.values(row).take(self.used_width)))
                .unwrap_or_default();
            for (field, position) in schema.fields().iter().zip(settings.positions(schema, &names)) {
                let folder = partitions.iter().position(|partition| partition.name == *field.name());
                match (position, folder) {
                    (Some(_), Some(folder)) => drop(partitions.remove(folder)),
                    (None, None) if settings.is_optional(field) => {
                        partitions.push(Partition { name: field.name().clone(), value: None })
                    }
                    (None, None) => {
                        return Ok(Err(format!(
                            "its file lacks the column `{}`; set `aliases` or `optional`",
                            field.name()
                        )));
                    }
                    _ => {}
                }
                positions.extend(position);
            }
        } else {
            partitions.retain(|_| schema.fields().len() != self.used_width);
            positions.extend(0..schema.fields().len() - partitions.len());
            if positions.len() != self.used_width {
                return Ok(Err(format!(
                    "its file has no header and {} columns, and the schema now has {}",
                    self.used_width,
                    positions.len()
                )));
            }
        }
        let unseen = Style { mark: Mark::Unknown, order: None };
        let styled =
            |position| self.styles.iter().copied().find(|(field, _)| *field == position).unwrap_or((position, unseen));
        Ok(Ok(Layout {
            form: TextForm::plain(),
            dialect,
            skipped_lines: 0,
            columns: positions.into_iter().map(styled).collect(),
            header: self.header,
            data_start: 0,
            first_line: 1,
            width: self.width,
            used_width: self.used_width,
            is_quote_given: true,
            is_all_quoted: self.is_all_quoted && settings.quote.is_none(),
            partitions,
            absent: Vec::new(),
            unread: Vec::new(),
        }))
    }
}

pub(crate) async fn replay(settings: &Settings, file: &InputFile, records: Replayed, out: &Collector) -> Result<()> {
    let schema = records.schema();
    // A run of format version 1 noted nothing, so only the file itself can tell.
    let written = match records.layout::<Written>()? {
        None => match Storage::find(file).await {
            Some(file) => Some(Written::of(&discover::examine_alone(settings, schema, &file).await?.0)),
            None => None,
        },
        noted => noted,
    };
    let stays = |record: &ReplayedRecord, why: &str| {
        Rejection::new(record.rejection.reason(), why).at(file.location(), record.line).record(record.rejection.text())
    };
    let unknown = || Ok(Err("nothing shows how its file was written; put the file back".to_owned()));
    let layout = match written.map_or_else(unknown, |written| written.layout(settings, schema, file))? {
        Ok(layout) => layout,
        Err(why) => return out.reject(records.records().iter().map(|record| stays(record, &why)).collect()).await,
    };
    let stored = stored_schema(schema, &layout.partitions);
    let decoder = Decoder::new(settings, &stored, &layout);
    let mut scanner = Scanner::new(file, &layout, 0, 1);
    let (mut batches, mut lines, mut rejections) = (Vec::new(), Vec::new(), Vec::new());
    for record in records.records() {
        let block = scanner.alone(record.rejection.text(), record.line.unsigned_abs())?;
        match decoder.decode(&block, false)? {
            (rows, bad) if rows.len() + bad.len() != 1 => rejections.push(stays(record, "the record is not one row")),
            (rows, bad) if bad.is_empty() => {
                batches.push(rows.into_batch());
                lines.push(record.line);
            }
            (_, bad) => rejections.extend(bad),
        }
    }
    out.reject(rejections).await?;
    let rows = Rows::from_lines(concat_batches(&stored, &batches)?, file.location(), lines.into())?;
    out.emit(FolderColumns::new(settings, schema, file, &layout.partitions)?.add_to(rows)?).await
}
