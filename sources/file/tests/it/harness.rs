//! Runs a source in a real job, and gives what came out as text.

use std::path::Path;
use std::time::{Duration, SystemTime};

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::util::display::{ArrayFormatter, FormatOptions};
use fanfold::source::Source;
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Error, Job, Output, Report, Result, Vertex};
use fanfold_source_file::FileSource;
use tempfile::TempDir;

pub(crate) struct Folder(TempDir);

#[derive(Debug, PartialEq)]
pub(crate) struct Read {
    pub(crate) schema: String,
    /// Values joined by `|`, with `∅` for null.
    pub(crate) rows: Vec<String>,
    pub(crate) rejected: Vec<Rejected>,
    pub(crate) blank: u64,
    pub(crate) notes: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Rejected {
    pub(crate) source: String,
    pub(crate) line: u64,
    pub(crate) column: String,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) record: String,
}

impl Read {
    pub(crate) fn reasons(&self) -> Vec<(u64, &str)> {
        self.rejected.iter().map(|row| (row.line, row.reason.as_str())).collect()
    }

    /// The rows, of which none may have been rejected.
    #[track_caller]
    pub(crate) fn clean(self) -> Vec<String> {
        assert_eq!(self.rejected, []);
        self.rows
    }
}

impl Folder {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().canonicalize().unwrap().join(name).to_str().unwrap().to_owned()
    }

    pub(crate) fn add(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        write_finished(Path::new(&path), content);
    }

    /// Adds a file, and gives a source that reads it.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> FileSource {
        self.add(name, content);
        self.source(name)
    }

    pub(crate) fn source(&self, name: &str) -> FileSource {
        FileSource::new(self.path(name))
    }
}

/// Writes a file as if a minute ago, so that the source does not wait to see whether more is coming.
pub(crate) fn write_finished(path: &Path, content: impl AsRef<[u8]>) {
    let mut file = std::fs::File::create(path).unwrap();
    std::io::Write::write_all(&mut file, content.as_ref()).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
}

/// A job that appends a source's rows and rejections to memory.
pub(crate) struct Trial {
    journal: TempDir,
    pub(crate) rows: MemoryOutput,
    rejected: MemoryOutput,
}

impl Trial {
    pub(crate) fn new() -> Self {
        Self { journal: TempDir::new().unwrap(), rows: MemoryOutput::new(), rejected: MemoryOutput::new() }
    }

    pub(crate) fn job(&self, source: impl Source, parallelism: usize) -> Job {
        Job::new("test")
            .journal(Store::local(self.journal.path()).unwrap())
            .parallelism(parallelism)
            .vertex(Vertex::source("raw", source))
            .output(Output::new("rows", self.rows.clone()).input("raw"))
            .output(Output::new("rejected", self.rejected.clone()).input("raw.rejected"))
    }

    pub(crate) fn run(&self, source: impl Source, parallelism: usize) -> Result<Report> {
        block_on(self.job(source, parallelism).run())
    }
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

pub(crate) fn try_read(source: impl Source + Clone, parallelism: usize) -> Result<Read> {
    let trial = Trial::new();
    let checked = block_on(trial.job(source.clone(), parallelism).check())?.parts.remove(0);
    let report = trial.run(source, parallelism)?;
    let rows: Vec<_> = cells(&trial.rows.batches()).into_iter().map(|row| row.join("|")).collect();
    let rejected = cells(&trial.rejected.batches()).into_iter().map(|row| {
        let [_, _, source, line, column, reason, message, record] = row.try_into().unwrap();
        Rejected { source, line: line.parse().unwrap(), column, reason, message, record }
    });
    let (rejected, counters) = (rejected.collect::<Vec<_>>(), report.counters.vertex("raw"));
    assert_eq!((counters.get("rows"), counters.get("rejected")), (rows.len() as u64, rejected.len() as u64));
    let schema = fanfold::schema::format(&checked.schema.unwrap());
    Ok(Read { schema, rows, rejected, blank: counters.get("blank"), notes: checked.notes })
}

#[track_caller]
pub(crate) fn read(source: FileSource) -> Read {
    try_read(source, 2).unwrap()
}

#[track_caller]
pub(crate) fn refusal(source: FileSource) -> Error {
    try_read(source, 2).unwrap_err()
}

pub(crate) fn declared(source: FileSource, schema: &str) -> FileSource {
    source.schema(fanfold::schema::parse(schema).unwrap())
}

fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("∅");
    let rows_of = |batch: &RecordBatch| {
        let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap());
        let columns: Vec<_> = columns.collect();
        let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect();
        (0..batch.num_rows()).map(row).collect::<Vec<_>>()
    };
    batches.iter().flat_map(rows_of).collect()
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut compressed = vec![];
    let mut encoder = flate2::read::GzEncoder::new(bytes, flate2::Compression::fast());
    std::io::Read::read_to_end(&mut encoder, &mut compressed).unwrap();
    compressed
}

pub(crate) fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}
