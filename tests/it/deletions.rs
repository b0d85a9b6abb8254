//! Deletions with a user's own sources and sinks.

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::function::{from_batch, schema_of, to_batch};
use fanfold::output::*;
use fanfold::runtime::{Collector, Rejection};
use fanfold::source::{Discovery, Source, Split};
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{ErrorKind, Job, Output, Report, Result, Vertex, async_trait};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

#[derive(Serialize, Deserialize)]
struct Row {
    id: i64,
}

/// Gives these ids, and a rejected row for each of these reasons.
struct Delivery(&'static [i64], &'static [&'static str]);

#[async_trait]
impl Source for Delivery {
    async fn discover(&self) -> Result<Discovery> {
        Ok(Discovery::new(schema_of::<Row>()?))
    }

    async fn read(&self, _: &Split, out: &Collector) -> Result<()> {
        out.emit(to_batch(&Vec::from_iter(self.0.iter().map(|&id| Row { id })))?).await?;
        out.reject(self.1.iter().map(|reason| Rejection::new(*reason, "it is bad")).collect()).await
    }
}

/// Replaces, keeps nothing, and does not say what it deletes.
struct Silent;

#[async_trait]
impl OutputFormat for Silent {
    fn sink(&self) -> SinkId {
        SinkId::new("silent", 1)
    }

    fn mode(&self) -> Mode {
        Mode::Replace
    }

    async fn destination(&self, _: &str, _: &SchemaRef) -> Result<Destination> {
        Ok(Destination::new("nowhere"))
    }

    async fn record_writer(&self, _: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        Ok(Box::new(Self))
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        Box::new(Self)
    }
}

#[async_trait]
impl RecordWriter for Silent {
    async fn write(&mut self, _: RecordBatch) -> Result<()> {
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<Receipt> {
        Receipt::new(&())
    }
}

#[async_trait]
impl OutputCommitter for Silent {
    async fn prepare_job(&mut self, _: &JobContext, _: &[Receipt]) -> Result<Plan> {
        Plan::new(&())
    }

    async fn commit_job(&mut self, _: &JobContext, _: &Plan) -> Result<()> {
        Ok(())
    }

    async fn abort_job(&mut self, _: &JobContext) -> Result<()> {
        Ok(())
    }
}

fn raw(ids: &'static [i64], reasons: &'static [&'static str]) -> Vertex {
    Vertex::source("raw", Delivery(ids, reasons))
}

async fn run(journal: &TempDir, source: Vertex, sink: impl OutputFormat) -> Result<Report> {
    let quarantine = Output::new("bad", MemoryOutput::new().mode(Mode::Replace)).input("raw.rejected");
    let job = Job::new("test").journal(Store::local(journal.path())?).vertex(source);
    job.output(Output::new("all", sink).input("raw")).output(quarantine).run().await
}

fn ids(output: &MemoryOutput) -> Vec<i64> {
    output.batches().iter().flat_map(|batch| from_batch::<Row>(batch).unwrap()).map(|row| row.id).collect()
}

#[tokio::test]
async fn empty_source_of_any_kind_empties_an_output_only_if_allowed() {
    let (journal, all) = (TempDir::new().unwrap(), MemoryOutput::new().mode(Mode::Replace));
    run(&journal, raw(&[1, 2], &[]), all.clone()).await.unwrap();
    let error = run(&journal, raw(&[], &[]), all.clone()).await.unwrap_err();
    assert_eq!((error.kind(), error.setting()), (ErrorKind::Refused, Some("allow_empty")));
    assert_eq!((ids(&all), all.leftovers()), (vec![1, 2], vec![]));

    let report = run(&journal, raw(&[], &[]).allow_empty(true), all.clone()).await.unwrap();
    assert_eq!(report.outputs[0].deleted, Some(2));
    assert!(ids(&all).is_empty());
}

#[tokio::test]
async fn sink_that_counts_nothing_is_taken_to_hold_rows_unless_the_job_left_it_empty() {
    let journal = TempDir::new().unwrap();
    let refusal = "source `raw`: it has no rows, and the run would delete earlier rows from output `all`";
    assert_eq!(run(&journal, raw(&[], &[]), Silent).await.unwrap_err().to_string(), refusal);
    assert_eq!(run(&journal, raw(&[1], &[]), Silent).await.unwrap().outputs[0].deleted, None);
    assert_eq!(run(&journal, raw(&[], &[]), Silent).await.unwrap_err().to_string(), refusal);
    run(&journal, raw(&[], &[]).allow_empty(true), Silent).await.unwrap();
    assert_eq!(run(&journal, raw(&[], &[]), Silent).await.unwrap().outputs[0].deleted, Some(0));
}

#[tokio::test]
async fn duplicate_files_count_towards_no_percentage_and_are_no_rows() {
    const DUPLICATES: &[&str] = &["duplicate_file"; 3];
    let (journal, all) = (TempDir::new().unwrap(), MemoryOutput::new().mode(Mode::Replace));
    run(&journal, raw(&[1], DUPLICATES), all.clone()).await.unwrap();
    run(&journal, raw(&[2], DUPLICATES).max_rejected("0%".parse().unwrap()), all.clone()).await.unwrap();
    for (source, kind) in [
        (raw(&[3], DUPLICATES).max_rejected("2".parse().unwrap()), ErrorKind::Data),
        (raw(&[3], &["invalid_value"; 2]), ErrorKind::Data),
        (raw(&[], DUPLICATES), ErrorKind::Refused),
    ] {
        assert_eq!(run(&journal, source, all.clone()).await.unwrap_err().kind(), kind);
    }
    assert_eq!(ids(&all), [2]);
}
