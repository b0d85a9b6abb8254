//! Reads quarantined records again under today's settings, without their files.

use fanfold::Result;
use fanfold::runtime::Collector;
use fanfold::source::{Replayed, ReplayedRecord, Source, SourceInput};
use fanfold_formats::json::{Batch, Record, Rules};

use crate::columns::Columns;
use crate::emitter::Emitter;
use crate::input::InputFile;
use crate::settings::Settings;
use crate::{FileSource, Format, csv, frame, json};

pub(crate) async fn replay(source: &FileSource, records: Replayed, out: &Collector) -> Result<()> {
    let schema = records.schema().clone();
    let declared = source.settings.schema.as_ref().map_or(0, |schema| schema.fields().len());
    let added = source.settings.evolves().then(|| schema.fields().len().saturating_sub(declared));
    let settings = source.settings.reading(&Columns { schema: schema.clone(), added });
    if frame::is_frame(records.location()) {
        let batch = Batch::new(json::rules(&settings), &schema, records.location());
        return send_typed(batch, &records, out).await;
    }
    let file = file_at(source, records.location())?;
    let format = format_of(&settings, &file)?;
    let Some(records) = records.without(|record| !record.is_edited && is_lossy(record, format), out).await? else {
        return Ok(());
    };
    if format == Format::Csv {
        return csv::replay::replay(&settings, &file, records, out).await;
    }
    let rules = Rules { is_untyped: format == Format::Xml, ..json::rules(&settings) };
    let batch =
        Batch::new(rules, &schema, file.location()).with_defaults(json::folder_values(&settings, &schema, &file)?);
    match format {
        Format::Parquet | Format::Avro => send_typed(batch, &records, out).await,
        _ => send(batch, &records, out).await,
    }
}

/// Typed formats have columns that no JSON file gives.
async fn send_typed(mut batch: Batch<'_>, records: &Replayed, out: &Collector) -> Result<()> {
    let has_bytes = records.schema().flattened_fields().iter().any(|field| field.data_type().is_binary());
    if has_bytes || batch.finish().is_err() { records.send_as_json(out).await } else { send(batch, records, out).await }
}

async fn send(mut batch: Batch<'_>, records: &Replayed, out: &Collector) -> Result<()> {
    for ReplayedRecord { rejection, line, position, .. } in records.records() {
        batch.push(&Record { bytes: rejection.text().as_bytes(), line: *line, position: *position })?;
    }
    json::send(&mut batch, &Emitter::to(out)).await
}

/// Whether the record does not show what is wrong with the row, so that reading it again would pass wrong values on.
fn is_lossy(record: &ReplayedRecord, format: Format) -> bool {
    match record.rejection.reason() {
        "invalid_encoding" | "totals_row" | "error_cell" => true,
        "too_many_fields" => format == Format::Xlsx,
        "too_precise" => matches!(format, Format::Xlsx | Format::Parquet),
        "ambiguous_date" => format == Format::Parquet,
        _ => false,
    }
}

/// Stands for a file that may be gone, and so cannot be read.
pub(crate) fn file_at(source: &FileSource, location: &str) -> Result<InputFile> {
    Ok(source.storage.open(SourceInput::new(location, 0, ""))?.named(source.file_name(location)))
}

pub(crate) fn format_of(settings: &Settings, file: &InputFile) -> Result<Format> {
    settings.format.map_or_else(|| Format::of_file(file), Ok)
}
