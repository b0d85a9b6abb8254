//! Small jobs on tables in memory.

use std::io::Cursor;

use fanfold::arrow::array::{Int64Array, RecordBatch};
use fanfold::arrow::csv::ReaderBuilder;
use fanfold::arrow::util::display::{ArrayFormatter, FormatOptions};
use fanfold::dag::Transform;
use fanfold::runtime::{Collector, Rows};
use fanfold::source::{Discovery, Source, SourceInput, Split};
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Error, Job, Output, Report, Result, Vertex, async_trait, schema};

/// Stands for a file: its rows have lines, from 1, and it has a size.
#[derive(Clone)]
pub(crate) struct Table {
    pub(crate) name: &'static str,
    pub(crate) batch: RecordBatch,
    pub(crate) bytes: u64,
}

impl Table {
    pub(crate) fn csv(name: &'static str, columns: &str, text: &str) -> Self {
        let schema = schema::parse(columns).unwrap();
        let mut reader =
            ReaderBuilder::new(schema.clone()).with_batch_size(text.len() + 1).build(Cursor::new(text)).unwrap();
        let batch = reader.next().map_or(RecordBatch::new_empty(schema), Result::unwrap);
        Self { name, batch, bytes: text.len() as u64 }
    }

    /// Too large to broadcast, as far as a planner can tell.
    pub(crate) fn large(self) -> Self {
        Self { bytes: 1 << 30, ..self }
    }
}

#[async_trait]
impl Source for Table {
    async fn discover(&self) -> Result<Discovery> {
        Ok(Discovery::new(self.batch.schema()).with_inputs(vec![SourceInput::new(self.name, self.bytes, "")]))
    }

    async fn fingerprint(&self, _: &SourceInput, _: u64) -> Result<u128> {
        Ok(0)
    }

    async fn splits(&self, _: &Discovery, most: usize) -> Result<Vec<Split>> {
        let bound = |split: usize| self.batch.num_rows() * split / most;
        (0..most).map(|split| Split::new(&(bound(split), bound(split + 1)), 1)).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        let (first, end): (usize, usize) = split.decode()?;
        for start in (first..end).step_by(1000) {
            let length = (end - start).min(1000);
            let lines = Int64Array::from_iter_values((start + 1..=start + length).map(|line| line as i64));
            out.emit(Rows::from_lines(self.batch.slice(start, length), self.name, lines)?).await?;
        }
        Ok(())
    }
}

/// A job whose vertex `it` reads every table.
pub(crate) fn job(tables: &[Table], transform: impl Transform) -> Job {
    let vertex = tables.iter().fold(Vertex::transform("it", transform), |vertex, table| vertex.input(table.name));
    sources(tables).vertex(vertex)
}

pub(crate) fn sources(tables: &[Table]) -> Job {
    tables
        .iter()
        .fold(Job::new("test").parallelism(1), |job, table| job.vertex(Vertex::source(table.name, table.clone())))
}

pub(crate) struct Ran {
    pub(crate) report: Report,
    pub(crate) ports: Vec<Vec<RecordBatch>>,
}

impl Ran {
    pub(crate) fn rows(&self, port: usize) -> Vec<String> {
        rows(&self.ports[port])
    }

    /// `line|column|reason|message` of each rejected row.
    pub(crate) fn rejected(&self, port: usize) -> Vec<String> {
        rows(&Vec::from_iter(self.ports[port].iter().map(|batch| batch.project(&[3, 4, 5, 6]).unwrap())))
    }

    pub(crate) fn columns(&self) -> String {
        schema::format(self.ports[0][0].schema_ref())
    }
}

pub(crate) async fn run(job: Job, ports: &[&str]) -> Result<Ran> {
    let journal = tempfile::tempdir().unwrap();
    let outputs: Vec<_> = ports.iter().map(|_| MemoryOutput::new()).collect();
    let mut job = job.journal(Store::local(journal.path())?);
    for (index, (port, output)) in ports.iter().zip(&outputs).enumerate() {
        job = job.output(Output::new(format!("out{index}"), output.clone()).input(*port));
    }
    let report = job.run().await?;
    match report.error {
        Some(error) => Err(error),
        None => Ok(Ran { report, ports: outputs.iter().map(MemoryOutput::batches).collect() }),
    }
}

pub(crate) async fn failure(job: Job, ports: &[&str]) -> Error {
    run(job, ports).await.err().expect("the job should have failed")
}

/// Each mistake as `setting: message`.
pub(crate) async fn mistakes(job: Job) -> Vec<String> {
    let error = job.output(Output::new("out", MemoryOutput::new()).input("it")).check().await.unwrap_err();
    assert_eq!(error.kind(), fanfold::ErrorKind::Invalid, "{error:?}");
    error.iter().map(|error| format!("{}: {}", error.setting().unwrap_or_default(), error.message())).collect()
}

pub(crate) fn rows(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("null");
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows
}

pub(crate) fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}
