//! The `[sources.NAME]` tables.

use fanfold::{Error, Result, Vertex, schema};
use fanfold_source_file::{DuplicateFiles, FileSource};
use fanfold_source_nats::NatsSource;
use fanfold_source_sql::{Lookback, SqlSource};

use super::section::{Builder, Keys, Kind, Reader, Section};
use super::stand_in::Unknown;
use super::{document, units};

pub(super) const COMMON: Keys =
    Keys { required: &[], optional: &["parallelism", "max_rejected", "lookup", "allow_empty"] };

const FILE_KEYS: Keys = Keys {
    required: &["path"],
    optional: &[
        "format",
        "schema",
        "null_values",
        "duplicate_files",
        "delimiter",
        "quote",
        "escape",
        "header",
        "skip_rows",
        "encoding",
        "decimal_separator",
        "date_format",
        "timestamp_format",
    ],
};

pub(super) const KINDS: [Kind<Vertex>; 3] = [
    Kind { name: "file", keys: FILE_KEYS, build: |keys| file(keys).map(|source| Vertex::source(keys.name(), source)) },
    Kind {
        name: "sql",
        keys: Keys { required: &["url"], optional: &["table", "query", "cursor", "lookback", "key"] },
        build: sql,
    },
    Kind {
        name: "nats",
        keys: Keys { required: &["url", "stream", "schema"], optional: &["subject", "start", "accept_loss_to"] },
        build: nats,
    },
];

pub(super) fn read(keys: &mut Section<'_>) -> Vertex {
    let vertex = keys.part(COMMON, &KINDS).unwrap_or_else(|| {
        let declared = keys.peek("schema").and_then(|text| schema::parse(&text).ok());
        Vertex::source(keys.name(), Unknown(declared))
    });
    vertex
        .with(keys.flag("allow_empty"), Vertex::allow_empty)
        .with(keys.parallelism(), Vertex::parallelism)
        .with(keys.amount("max_rejected", str::parse), Vertex::max_rejected)
        .with(keys.flag("lookup").filter(|lookup| *lookup), |vertex, _| vertex.lookup())
}

/// A file source from the lines of its table alone.
pub(crate) fn read_file_source(text: &str) -> Result<FileSource> {
    let (root, syntax_errors) = document::parse(text);
    Error::all(syntax_errors.into_iter().map(|(error, _)| error))?;
    let mut reader = Reader::default();
    let source =
        Section::new(&mut reader, &root, None).part(COMMON, &[Kind { name: "file", keys: FILE_KEYS, build: file }]);
    Error::all(reader.mistakes.into_iter().map(|(error, _)| error))?;
    source.ok_or_else(|| Error::invalid("the keys do not describe a file source"))
}

fn file(keys: &mut Section<'_>) -> Option<FileSource> {
    // The source takes the folders that exist by their names, so glob characters in the job's folder do no harm.
    let path = keys.location("path").and_then(|path| keys.resolve("path", &path));
    let source = FileSource::new(path.clone().unwrap_or_default())
        .with(keys.parsed("format", str::parse), FileSource::format)
        .with(keys.parsed("schema", schema::parse), FileSource::schema)
        .with(keys.texts("null_values"), FileSource::null_values)
        .with(keys.flag("allow_empty"), FileSource::allow_empty)
        .with(keys.parsed("duplicate_files", duplicate_files), FileSource::duplicate_files)
        .with(keys.text("delimiter"), FileSource::delimiter)
        .with(keys.text("quote"), FileSource::quote)
        .with(keys.text("escape"), FileSource::escape)
        .with(keys.flag("header"), FileSource::header)
        .with(keys.count("skip_rows"), FileSource::skip_rows)
        .with(keys.text("encoding"), FileSource::encoding)
        .with(keys.text("decimal_separator"), FileSource::decimal_separator)
        .with(keys.text("date_format"), FileSource::date_format)
        .with(keys.text("timestamp_format"), FileSource::timestamp_format);
    path.and(Some(source))
}

fn duplicate_files(text: &str) -> Result<DuplicateFiles> {
    match text {
        "reject" => Ok(DuplicateFiles::Reject),
        "skip" => Ok(DuplicateFiles::Skip),
        "load" => Ok(DuplicateFiles::Load),
        _ => Err(Error::invalid(format!("`{text}` is not a way to treat duplicate files"))
            .with_help("write \"reject\", \"skip\" or \"load\"")),
    }
}

fn sql(keys: &mut Section<'_>) -> Option<Vertex> {
    let (cursor, lookback, row_key) = (keys.text("cursor"), keys.amount("lookback", lookback), keys.texts("key"));
    let url = keys.location("url");
    let key = keys.one_of("table", "query")?;
    let subject = keys.text(key)?;
    let source = if key == "table" { SqlSource::table(url?, subject) } else { SqlSource::query(url?, subject) };
    let source =
        source.with(cursor, SqlSource::cursor).with(lookback, SqlSource::lookback).with(row_key, SqlSource::key);
    Some(Vertex::source(keys.name(), source.relative_to(keys.folder())))
}

fn lookback(text: &str) -> Result<Lookback> {
    text.trim().parse().map(Lookback::Number).or_else(|_| units::duration(text).map(Lookback::Time)).map_err(|error| {
        error.with_help("write a duration such as \"5m\" for a cursor of times, or a number such as 1000 for ids")
    })
}

fn nats(keys: &mut Section<'_>) -> Option<Vertex> {
    let (url, stream, schema) = (keys.location("url"), keys.text("stream"), keys.parsed("schema", schema::parse));
    let (subject, start, accepted) =
        (keys.text("subject"), keys.parsed("start", str::parse), keys.count("accept_loss_to"));
    let source = NatsSource::new(url?, stream?, schema?)
        .with(subject, NatsSource::subject)
        .with(start, NatsSource::start)
        .with(accepted, NatsSource::accept_loss_to);
    Some(Vertex::source(keys.name(), source))
}
