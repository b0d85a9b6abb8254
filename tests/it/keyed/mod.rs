//! Keyed state and timers.

mod encoding;
mod fit;
mod timers;
mod values;
#[expect(dead_code, reason = "the example's main")]
#[path = "../../../examples/views_and_clicks.rs"]
mod views_and_clicks;

use std::time::Duration;

use fanfold::function::{self, Emitter, Function, KeyedRowFunction, from_batch};
use fanfold::keyed::{KeyState, Keying, Timer, Value};
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Job, Output, Result, RunOptions, Vertex};
use serde::{Deserialize, Serialize};

use self::views_and_clicks::Log;

const COUNT: Value<u64> = Value::new("count");

#[derive(Clone, Serialize, Deserialize)]
struct Row {
    key: String,
    at: i64,
}

#[derive(Serialize, Deserialize)]
struct Line {
    text: String,
}

#[derive(Deserialize)]
struct JustKey {
    key: String,
}

type OnRow = fn(i64, &mut KeyState<'_>) -> Result<Option<String>>;
type OnTimer = fn(Timer, &mut KeyState<'_>) -> Result<Option<String>>;

/// Emits what its parts give, after the key.
struct Script(OnRow, OnTimer);

impl KeyedRowFunction for Script {
    type In = Row;
    type Out = Line;

    async fn call(&mut self, row: Row, state: &mut KeyState<'_>, out: &mut Emitter<Line>) -> Result<()> {
        let Some(text) = self.0(row.at, state)? else { return Ok(()) };
        out.emit(Line { text: format!("{} {text}", row.key) }).await
    }

    async fn on_timer(&mut self, timer: Timer, state: &mut KeyState<'_>, out: &mut Emitter<Line>) -> Result<()> {
        let Some(text) = self.1(timer, state)? else { return Ok(()) };
        let key = state.key_as::<JustKey>()?.key;
        out.emit(Line { text: format!("{key} {text}") }).await
    }
}

fn keying() -> Keying {
    Keying::by(["key"]).event_time("at", Duration::from_micros(10))
}

fn script(on_row: OnRow, on_timer: OnTimer) -> Function {
    function::keyed_rows(keying(), move || Script(on_row, on_timer))
}

fn without_timers(on_row: OnRow) -> Function {
    script(on_row, |_, _| panic!("no timer was set"))
}

fn count(value: &Value<u64>, state: &mut KeyState<'_>) -> Result<Option<String>> {
    let count = state.get(value)?.unwrap_or(0) + 1;
    state.set(value, &count)?;
    Ok(Some(count.to_string()))
}

fn counter() -> Function {
    without_timers(|_, state| count(&COUNT, state))
}

/// A journal, a growing log and an output, for a series of runs.
struct Stream {
    journal: tempfile::TempDir,
    log: Vec<Row>,
    output: MemoryOutput,
    vertex: &'static str,
    parallelism: usize,
    incremental: bool,
    options: RunOptions,
}

impl Stream {
    fn new() -> Self {
        let (journal, output, options) = (tempfile::tempdir().unwrap(), MemoryOutput::new(), RunOptions::new());
        Self { journal, log: Vec::new(), output, vertex: "it", parallelism: 1, incremental: true, options }
    }

    fn job(&self, function: Function) -> Job {
        Job::new("keyed")
            .journal(Store::local(self.journal.path()).unwrap())
            .incremental(self.incremental)
            .parallelism(self.parallelism)
            .vertex(Vertex::source("log", Log(self.log.clone())))
            .vertex(Vertex::transform(self.vertex, function).input("log"))
            .output(Output::new("out", self.output.clone()).input(self.vertex))
    }

    /// Adds rows to the log and runs once. Gives the lines that the run published.
    async fn try_run(&mut self, function: Function, rows: &[(&str, i64)]) -> Result<Vec<String>> {
        self.log.extend(rows.iter().map(|&(key, at)| Row { key: key.to_owned(), at }));
        let before = self.output.batches().len();
        self.job(function).run_with(self.options.clone()).await?;
        let batches = self.output.batches().split_off(before);
        Ok(batches.iter().flat_map(|batch| from_batch::<Line>(batch).unwrap()).map(|line| line.text).collect())
    }

    async fn run(&mut self, function: Function, rows: &[(&str, i64)]) -> Vec<String> {
        self.try_run(function, rows).await.unwrap()
    }

    async fn refusal(&mut self, function: Function, rows: &[(&str, i64)]) -> String {
        self.try_run(function, rows).await.unwrap_err().message().to_owned()
    }

    /// The table files in the journal, with their contents.
    fn state_files(&self) -> Vec<(String, Vec<u8>)> {
        let files = std::fs::read_dir(self.journal.path().join("keyed/state")).unwrap().map(Result::unwrap);
        files.map(|file| (file.file_name().into_string().unwrap(), std::fs::read(file.path()).unwrap())).collect()
    }
}

#[tokio::test]
async fn the_example_joins_clicks_and_times_out_a_view() {
    let expected = [
        "run 2: view 1 of /tea was clicked in minute 5",
        "run 2: view 3 of /scones was clicked in minute 3",
        "run 3: view 2 of /jam got no click",
    ];
    assert_eq!(views_and_clicks::run().await.unwrap(), expected);
}
