//! Small jobs on one table in memory.

use std::io::Cursor;

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::csv::ReaderBuilder;
use fanfold::arrow::util::display::array_value_to_string;
use fanfold::dag::Transform;
use fanfold::source::MemorySource;
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Job, Output, Report, Result, Vertex, schema};

pub(crate) fn csv(columns: &str, text: &str) -> RecordBatch {
    let reader = ReaderBuilder::new(schema::parse(columns).unwrap()).with_batch_size(text.len());
    reader.build(Cursor::new(text)).unwrap().next().unwrap().unwrap()
}

/// A job whose vertex `it` reads the batch.
pub(crate) fn job(batch: &RecordBatch, transform: impl Transform) -> Job {
    let source = Vertex::source("raw", MemorySource::from(batch.clone()));
    Job::new("test").max_attempts(1).vertex(source).vertex(Vertex::transform("it", transform).input("raw"))
}

pub(crate) async fn run(job: Job, ports: &[&str]) -> Result<(Vec<Vec<RecordBatch>>, Report)> {
    let journal = tempfile::tempdir().unwrap();
    let outputs: Vec<_> = ports.iter().map(|_| MemoryOutput::new()).collect();
    let mut job = job.journal(Store::local(journal.path())?);
    for (index, (port, output)) in ports.iter().zip(&outputs).enumerate() {
        job = job.output(Output::new(format!("out{index}"), output.clone()).input(*port));
    }
    let report = job.run().await?;
    match report.error {
        Some(error) => Err(error),
        None => Ok((outputs.iter().map(MemoryOutput::batches).collect(), report)),
    }
}

pub(crate) fn rows(batches: &[RecordBatch]) -> Vec<String> {
    let row = |batch: &RecordBatch, row| {
        Vec::from_iter(batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap())).join("|")
    };
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index))).collect()
}

/// `column|reason|message` of each rejected row.
pub(crate) fn rejected(batches: &[RecordBatch]) -> Vec<String> {
    rows(&Vec::from_iter(batches.iter().map(|batch| batch.project(&[4, 5, 6]).unwrap())))
}
