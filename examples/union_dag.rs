//! Two sources feed a union, which finds its inputs by source vertex name, and a last vertex sums its rows.
//!
//! `cargo run --example union_dag -- [duplicates|broadcast|filter]`

use std::process::ExitCode;

use fanfold::arrow::array::Int64Array;
use fanfold::arrow::compute::kernels::cmp::gt_eq;
use fanfold::dag::{Blueprint, Edge, InputSchemas, Processor, Transform};
use fanfold::function::{self, Emitter, RowFunction};
use fanfold::runtime::{Collector, Inputs};
use fanfold::source::IterSource;
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Error, Job, Output, Result, Vertex, async_trait};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Number {
    value: i64,
}

/// Passes on the rows of both sources, less those below its setting.
#[derive(Clone)]
struct Union {
    threshold: Option<i64>,
}

#[async_trait]
impl Transform for Union {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        Ok(Blueprint::new(self.clone()).emits(inputs.merged()?))
    }
}

#[async_trait]
impl Processor for Union {
    async fn run(&self, mut inputs: Inputs, out: Collector) -> Result<()> {
        let threshold = Int64Array::new_scalar(self.threshold.unwrap_or(i64::MIN));
        for source in ["even", "odd"] {
            let mut input = inputs.take(source)?;
            while let Some(rows) = input.next_rows().await? {
                let kept = rows.filter(&gt_eq(&rows.batch()["value"], &threshold)?)?;
                out.count_in("Union", "FilteredCount", (rows.len() - kept.len()) as u64);
                out.emit(kept).await?;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Sum(i64);

impl RowFunction for Sum {
    type In = Number;
    type Out = Number;

    async fn call(&mut self, number: Number, _: &mut Emitter<Number>) -> Result<()> {
        self.0 += number.value;
        Ok(())
    }

    async fn finish(&mut self, out: &mut Emitter<Number>) -> Result<()> {
        out.count_in("Sum", "TotalSum", self.0.unsigned_abs());
        out.emit(Number { value: self.0 }).await
    }
}

/// Gives the text to print, which ends in PASS if the counters are as expected.
pub(crate) async fn run(variant: Option<&str>) -> Result<String> {
    let (even_step, odd_edge, tasks, threshold, expected) = match variant {
        None => (2, Edge::one_to_one(), 1, None, 4950),
        Some("duplicates") => (0, Edge::one_to_one(), 1, None, 2500),
        Some("broadcast") => (2, Edge::broadcast(), 2, None, 7450),
        Some("filter") => (2, Edge::one_to_one(), 1, Some(50), 3725),
        Some(other) => {
            let error = Error::invalid(format!("unknown variant `{other}`"));
            return Err(error.with_help("give `duplicates`, `broadcast`, `filter` or none"));
        }
    };
    let fifty = |first: i64, step: i64| {
        IterSource::new(move || (0..50).map(move |index| Number { value: first + index * step }))
    };
    let union = Vertex::transform("union", Union { threshold }).input("even").input_via("odd", odd_edge);

    let journal = tempfile::tempdir().map_err(|cause| Error::io("cannot make a folder for the journal", cause))?;
    let report = Job::new("union_dag")
        .journal(Store::local(journal.path())?)
        .vertex(Vertex::source("even", fifty(0, even_step)))
        .vertex(Vertex::source("odd", fifty(1, 2)))
        .vertex(union.parallelism(tasks))
        .vertex(Vertex::transform("sum", function::rows(Sum::default)).input("union").parallelism(1))
        .output(Output::new("total", MemoryOutput::new()).input("sum"))
        .run()
        .await?;

    let total = report.counters.vertex("sum").get_in("Sum", "TotalSum");
    let filtered = report.counters.vertex("union").get_in("Union", "FilteredCount");
    let passed = total == expected && filtered == threshold.map_or(0, i64::unsigned_abs);
    let line = format!("TotalSum={total} expected={expected} {}", if passed { "PASS" } else { "FAIL" });
    Ok(if threshold.is_some() { format!("FilteredCount={filtered}\n{line}") } else { line })
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let text = run(std::env::args().nth(1).as_deref()).await?;
    println!("{text}");
    Ok(if text.ends_with("PASS") { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
