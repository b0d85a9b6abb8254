//! Runs a source whose values may be nested, and gives its rows as JSON.

use std::fs;

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::json::LineDelimitedWriter;
use fanfold::runtime::VertexCounters;
use fanfold::source::Source;
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Job, Output, Result, Vertex};
use fanfold_source_file::FileSource;
use serde::Deserialize;
use tempfile::TempDir;

#[derive(Debug)]
pub(crate) struct Loaded {
    pub(crate) schema: String,
    /// Without their nulls.
    pub(crate) rows: Vec<String>,
    pub(crate) rejected: Vec<Rejected>,
    pub(crate) counters: VertexCounters,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Rejected {
    pub(crate) line: usize,
    #[serde(default)]
    pub(crate) column: String,
    pub(crate) reason: String,
    pub(crate) record: String,
}

impl Loaded {
    /// The line, column and reason of each rejected row.
    pub(crate) fn faults(&self) -> Vec<(usize, &str, &str)> {
        self.rejected.iter().map(|row| (row.line, row.column.as_str(), row.reason.as_str())).collect()
    }
}

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        crate::harness::write_finished(&path, content);
        self
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// An empty schema is inferred.
    pub(crate) fn source(&self, schema: &str) -> FileSource {
        let source = FileSource::new(self.path(""));
        if schema.is_empty() { source } else { source.schema(fanfold::schema::parse(schema).unwrap()) }
    }
}

pub(crate) fn load_file(name: &str, content: impl AsRef<[u8]>, schema: &str) -> Result<Loaded> {
    load(Folder::new().with(name, content).source(schema), |job| job)
}

pub(crate) fn load(source: FileSource, adjust: impl FnOnce(Job) -> Job) -> Result<Loaded> {
    let (journal, rows, rejected) = (tempfile::tempdir().unwrap(), MemoryOutput::new(), MemoryOutput::new());
    let job = Job::new("test")
        .journal(Store::local(journal.path())?)
        .max_attempts(1)
        .vertex(Vertex::source("files", source.clone()))
        .output(Output::new("rows", rows.clone()).input("files"))
        .output(Output::new("rejected", rejected.clone()).input("files.rejected"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let report = runtime.block_on(adjust(job).run())?;
    if let Some(error) = report.error {
        return Err(error);
    }
    let schema = match rows.batches().first() {
        Some(batch) => batch.schema(),
        None => runtime.block_on(source.discover())?.schema().clone(),
    };
    Ok(Loaded {
        schema: fanfold::schema::format(&schema),
        rows: json_lines(&rows.batches()),
        rejected: json_lines(&rejected.batches()).iter().map(|row| serde_json::from_str(row).unwrap()).collect(),
        counters: report.counters.vertex("files").clone(),
    })
}

pub(crate) fn count_splits(source: &FileSource, parallelism: usize) -> usize {
    let splits = async { source.splits(&source.discover().await?, parallelism).await };
    tokio::runtime::Runtime::new().unwrap().block_on(splits).unwrap().len()
}

fn json_lines(batches: &[RecordBatch]) -> Vec<String> {
    let mut writer = LineDelimitedWriter::new(Vec::new());
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    String::from_utf8(writer.into_inner()).unwrap().lines().map(str::to_owned).collect()
}
