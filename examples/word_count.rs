//! A typed word count: a closure splits lines, and a grouped edge brings each word's rows together.
//!
//! `cargo run --example word_count`

use fanfold::dag::Edge;
use fanfold::function::{self, Emitter, RowFunction};
use fanfold::source::IterSource;
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Error, Job, Output, Result, Vertex};
use serde::{Deserialize, Serialize};

const TEXT: &str = "Read once,\nwrite to many places,\ncommit once:\nall places or none.";

#[derive(Serialize, Deserialize)]
struct Line {
    text: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Count {
    word: String,
    count: u64,
}

fn words(line: Line) -> Vec<Count> {
    let words = line.text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| Count { word: word.to_lowercase(), count: 1 }).collect()
}

#[derive(Default)]
struct Total(Count);

impl RowFunction for Total {
    type In = Count;
    type Out = Count;

    async fn call(&mut self, row: Count, _: &mut Emitter<Count>) -> Result<()> {
        self.0 = Count { count: self.0.count + row.count, ..row };
        Ok(())
    }

    async fn end_group(&mut self, out: &mut Emitter<Count>) -> Result<()> {
        out.emit(std::mem::take(&mut self.0)).await
    }
}

/// Gives the lines to print, the commonest word first.
pub(crate) async fn run() -> Result<Vec<String>> {
    let counts = MemoryOutput::new();
    let by_count = Edge::one_to_one().sorted_by_descending("count").sorted_by("word");
    let journal = tempfile::tempdir().map_err(|cause| Error::io("cannot make a folder for the journal", cause))?;
    Job::new("word_count")
        .journal(Store::local(journal.path())?)
        .vertex(Vertex::source("lines", IterSource::new(|| TEXT.lines().map(|text| Line { text: text.into() }))))
        .vertex(Vertex::transform("words", function::flat_map(words)).input("lines"))
        .vertex(Vertex::transform("totals", function::rows(Total::default)).input_via("words", Edge::grouped(["word"])))
        .vertex(
            Vertex::transform("ranked", function::map(|row: Count| row)).input_via("totals", by_count).parallelism(1),
        )
        .output(Output::new("counts", counts.clone()).input("ranked"))
        .run()
        .await?;

    let mut lines = Vec::new();
    for batch in counts.batches() {
        lines.extend(function::from_batch::<Count>(&batch)?.iter().map(|row| format!("{} {}", row.count, row.word)));
    }
    Ok(lines)
}

#[tokio::main]
async fn main() -> Result<()> {
    println!("{}", run().await?.join("\n"));
    Ok(())
}
