//! The `[outputs.NAME]` tables.

use std::sync::Arc;

use fanfold::output::{Mode, OutputFormat};
use fanfold::{Error, Output, Result};
use fanfold_sink_file::FileOutput;
use fanfold_sink_sql::SqlOutput;

use super::section::{Builder, Keys, Kind, Section, suggest};
use super::stand_in::Nowhere;
use super::units;

pub(super) const COMMON: Keys = Keys { required: &["inputs"], optional: &[] };

pub(super) const KINDS: [Kind<Arc<dyn OutputFormat>>; 2] = [
    Kind {
        name: "file",
        keys: Keys {
            required: &["path", "format"],
            optional: &["mode", "compression", "partition_by", "file_size", "spreadsheet_safe", "replace_foreign"],
        },
        build: file,
    },
    Kind {
        name: "sql",
        keys: Keys { required: &["url", "table"], optional: &["mode", "key", "partition_by"] },
        build: sql,
    },
];

const MODES: [(&str, Mode); 4] = [
    ("append", Mode::Append),
    ("replace", Mode::Replace),
    ("replace_partitions", Mode::ReplacePartitions),
    ("upsert", Mode::Upsert),
];

/// The output, and whether it is on another machine.
pub(super) fn read(keys: &mut Section<'_>) -> (Output, bool) {
    let format = keys.part(COMMON, &KINDS);
    let inputs = keys.inputs();
    let is_remote = format.as_ref().is_some_and(|format| format.is_remote());
    let output = Output::shared(keys.name(), format.unwrap_or_else(|| Arc::new(Nowhere)));
    (inputs.into_iter().flatten().fold(output, Output::input), is_remote)
}

fn file(keys: &mut Section<'_>) -> Option<Arc<dyn OutputFormat>> {
    let path = keys.destination("path", "").and_then(|path| keys.resolve("path", &path));
    let format = keys.parsed("format", str::parse);
    let (mode, compression) = (keys.parsed("mode", mode), keys.parsed("compression", str::parse));
    let (partition_by, file_size) = (keys.texts("partition_by"), keys.amount("file_size", units::size));
    let (spreadsheet_safe, replace_foreign) = (keys.flag("spreadsheet_safe"), keys.flag("replace_foreign"));
    let output = FileOutput::new(path?, format?)
        .with(mode, FileOutput::mode)
        .with(compression, FileOutput::compression)
        .with(partition_by, FileOutput::partition_by)
        .with(file_size, FileOutput::file_size)
        .with(spreadsheet_safe, FileOutput::spreadsheet_safe)
        .with(replace_foreign, FileOutput::replace_foreign);
    Some(Arc::new(output))
}

fn sql(keys: &mut Section<'_>) -> Option<Arc<dyn OutputFormat>> {
    let (url, table) = (keys.destination("url", "sqlite://"), keys.text("table"));
    let (mode, key, partition_by) = (keys.parsed("mode", mode), keys.texts("key"), keys.texts("partition_by"));
    let output = SqlOutput::new(url?, table?)
        .relative_to(keys.folder())
        .with(mode, SqlOutput::mode)
        .with(key, SqlOutput::key)
        .with(partition_by, SqlOutput::partition_by);
    Some(Arc::new(output))
}

fn mode(text: &str) -> Result<Mode> {
    MODES.iter().find(|(name, _)| *name == text).map(|(_, mode)| *mode).ok_or_else(|| {
        Error::invalid(format!("unknown mode `{text}`")).with_help(suggest(text, "modes", &MODES.map(|(name, _)| name)))
    })
}
