use std::sync::Arc;

use fanfold::arrow::array::RecordBatch;
use fanfold::dag::{Blueprint, InputSchemas, Processor, Transform};
use fanfold::function::{self, from_batch};
use fanfold::runtime::{Collector, Inputs};
use fanfold::source::{IterSource, MemorySource};
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Error, Job, Output, Report, Result, Vertex, async_trait};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Pair {
    pub(super) key: i64,
    pub(super) value: i64,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Rejected {
    pub(super) vertex: String,
    pub(super) source: Option<String>,
    pub(super) line: Option<i64>,
    pub(super) reason: String,
    pub(super) record: String,
}

pub(super) fn pairs(pairs: impl IntoIterator<Item = (i64, i64)>) -> Vec<Pair> {
    pairs.into_iter().map(|(key, value)| Pair { key, value }).collect()
}

/// Values from 0, with the keys 0 to 6 in turn.
pub(super) fn numbered(rows: i64) -> Vec<Pair> {
    pairs((0..rows).map(|value| (value % 7, value)))
}

/// A source with origins, read by one task.
pub(super) fn source(name: &str, rows: Vec<Pair>) -> Vertex {
    Vertex::source(name, IterSource::new(move || rows.clone()))
}

/// A source of slices of one batch, each a split.
pub(super) fn sliced(name: &str, batch: &RecordBatch, size: usize) -> Vertex {
    let slices =
        (0..batch.num_rows()).step_by(size).map(|start| batch.slice(start, size.min(batch.num_rows() - start)));
    Vertex::source(name, MemorySource::new(batch.schema(), slices))
}

pub(super) fn copy(name: &str) -> Vertex {
    Vertex::transform(name, function::map(|pair: Pair| pair))
}

/// A vertex that emits its first input's schema, and whose processor is a closure.
pub(super) fn process<F>(name: &str, run: impl Fn(Inputs, Collector) -> F + Send + Sync + 'static) -> Vertex
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    declared(name, |vertex| vertex, run)
}

/// As `process`, with more declarations.
pub(super) fn declared<F>(
    name: &str,
    declare: fn(Blueprint) -> Blueprint,
    run: impl Fn(Inputs, Collector) -> F + Send + Sync + 'static,
) -> Vertex
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    Vertex::transform(name, Closure(declare, Arc::new(move |inputs, out| run(inputs, out).boxed())))
}

pub(super) async fn pass_on(inputs: Inputs, out: Collector) -> Result<()> {
    let mut input = inputs.merged()?;
    while let Some(rows) = input.next_rows().await? {
        out.emit(rows).await?;
    }
    Ok(())
}

type Run = dyn Fn(Inputs, Collector) -> BoxFuture<'static, Result<()>> + Send + Sync;

#[derive(Clone)]
struct Closure(fn(Blueprint) -> Blueprint, Arc<Run>);

#[async_trait]
impl Transform for Closure {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        Ok(self.0(Blueprint::new(self.clone()).emits(inputs.iter().next().unwrap().1.clone())))
    }
}

#[async_trait]
impl Processor for Closure {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        self.1(inputs, out).await
    }
}

pub(super) fn job(vertices: impl IntoIterator<Item = Vertex>) -> Job {
    vertices.into_iter().fold(Job::new("test").parallelism(3), Job::vertex)
}

/// Runs a job with a journal of its own, and checks that nothing stays in the journal's staging.
pub(super) async fn run(job: Job) -> Result<Report> {
    let journal = tempfile::tempdir().unwrap();
    let result = job.journal(Store::local(journal.path())?).run().await;
    let staged: Vec<_> = std::fs::read_dir(journal.path().join("test/staging")).into_iter().flatten().collect();
    assert!(staged.is_empty(), "{staged:?}");
    result
}

/// Runs a job with an output for each of these ports.
pub(super) async fn collect<const N: usize>(job: Job, ports: [&str; N]) -> ([MemoryOutput; N], Report) {
    let (job, outputs) = with_outputs(job, ports);
    (outputs, run(job).await.unwrap())
}

/// As `collect`, for a job that must fail and publish nothing.
pub(super) async fn failure<const N: usize>(job: Job, ports: [&str; N]) -> Error {
    let (job, outputs) = with_outputs(job, ports);
    let error = run(job).await.unwrap_err();
    for output in outputs {
        assert_eq!((output.batches(), output.leftovers()), (vec![], vec![]));
    }
    error
}

pub(super) fn with_outputs<const N: usize>(job: Job, ports: [&str; N]) -> (Job, [MemoryOutput; N]) {
    let outputs = ports.map(|_| MemoryOutput::new());
    let add =
        |job: Job, (port, output): (&str, &MemoryOutput)| job.output(Output::new(port, output.clone()).input(port));
    (ports.into_iter().zip(&outputs).fold(job, add), outputs)
}

pub(super) fn read<T: DeserializeOwned>(output: &MemoryOutput) -> Vec<T> {
    output.batches().iter().flat_map(|batch| from_batch(batch).unwrap()).collect()
}

pub(super) fn sorted<T: Ord>(mut rows: Vec<T>) -> Vec<T> {
    rows.sort();
    rows
}
