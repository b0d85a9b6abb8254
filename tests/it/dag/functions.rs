use fanfold::dag::{Blueprint, Edge, InputSchemas};
use fanfold::function::{self, BatchFunction, Emitter, RowFunction, from_batch, schema_of, to_batch};
use fanfold::runtime::{Collector, Rejection, Rows};
use fanfold::testing::MemoryOutput;
use fanfold::{Output, Result, Vertex};
use serde::{Deserialize, Serialize};

use super::support::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Value {
    value: i64,
}

/// Has no main port: keys below its setting go to a port, and the others to an output.
struct Split {
    below: i64,
}

impl RowFunction for Split {
    type In = Pair;
    type Out = ();

    fn declare(&self, _: &InputSchemas, vertex: Blueprint) -> Result<Blueprint> {
        Ok(vertex.port("low", schema_of::<Pair>()?).output("high", schema_of::<Value>()?))
    }

    async fn call(&mut self, pair: Pair, out: &mut Emitter<()>) -> Result<()> {
        out.count_in("keys", &pair.key.to_string(), 1);
        if pair.key < self.below {
            out.emit_to("low", pair).await
        } else {
            out.write("high", Value { value: pair.value }).await
        }
    }
}

#[derive(Default)]
struct Sum(Pair);

impl RowFunction for Sum {
    type In = Pair;
    type Out = Pair;

    async fn call(&mut self, pair: Pair, _: &mut Emitter<Pair>) -> Result<()> {
        self.0 = Pair { key: pair.key, value: self.0.value + pair.value };
        Ok(())
    }

    async fn end_group(&mut self, out: &mut Emitter<Pair>) -> Result<()> {
        out.emit(std::mem::take(&mut self.0)).await
    }
}

impl BatchFunction for Sum {
    async fn call(&mut self, rows: Rows, _: &Collector) -> Result<()> {
        for pair in from_batch::<Pair>(rows.batch())? {
            self.0 = Pair { key: pair.key, value: self.0.value + pair.value };
        }
        Ok(())
    }

    async fn end_group(&mut self, out: &Collector) -> Result<()> {
        out.emit(to_batch(&[std::mem::take(&mut self.0)])?).await
    }
}

#[tokio::test]
async fn row_function_emits_to_a_named_port_and_an_output_and_counts_in_groups() {
    let high = MemoryOutput::new();
    let split = Vertex::transform("split", function::rows(|| Split { below: 2 })).input("raw");
    let job = job([source("raw", numbered(700)), split]).output(Output::new("high", high.clone()));
    let ([low], report) = collect(job, ["split.low"]).await;

    let (expected_low, expected_high): (Vec<_>, Vec<_>) = numbered(700).into_iter().partition(|pair| pair.key < 2);
    assert_eq!(read::<Pair>(&low), expected_low);
    assert_eq!(read::<Value>(&high), expected_high.iter().map(|pair| Value { value: pair.value }).collect::<Vec<_>>());
    let counters = report.counters.vertex("split");
    assert_eq!((counters.get("rows"), counters.get_in("ports", "low"), counters.get_in("keys", "6")), (700, 200, 100));
}

#[tokio::test]
async fn row_and_batch_functions_see_the_end_of_every_group() {
    let expected = pairs((0..7).map(|key| (key, (key..7000).step_by(7).sum())));
    for function in [function::rows(Sum::default), function::batches(Sum::default)] {
        let sums = Vertex::transform("sums", function).input_via("raw", Edge::grouped(["key"]));
        let ([sums], _) = collect(job([source("raw", numbered(7000)), sums]).memory(1000), ["sums"]).await;
        assert_eq!(sorted(read::<Pair>(&sums)), expected);
    }
}

#[tokio::test]
async fn filter_keeps_columns_that_its_struct_lacks_and_counts_the_dropped() {
    let even = Vertex::transform("even", function::filter(|row: &Value| row.value % 2 == 0)).input("raw");
    let ([even], report) = collect(job([source("raw", numbered(99)), even]), ["even"]).await;
    assert_eq!(read::<Pair>(&even), numbered(99).into_iter().step_by(2).collect::<Vec<_>>());
    assert_eq!(report.counters.vertex("even").get("dropped"), 49);
}

#[tokio::test]
async fn one_row_that_makes_very_many_leaves_in_bounded_batches() {
    let many = function::flat_map(|_: Pair| (0..20_000).map(|value| Value { value }));
    let ([many], _) =
        collect(job([source("raw", numbered(1)), Vertex::transform("many", many).input("raw")]), ["many"]).await;
    assert!(read::<Value>(&many).iter().map(|row| row.value).eq(0..20_000));
    assert!(many.batches().iter().all(|batch| batch.num_rows() <= 8192));
}

#[tokio::test]
async fn origins_survive_filter_flat_map_and_an_exchange() {
    let check = function::try_map(|row: Value| match row.value {
        -150 | 301 => Err(Rejection::new("unlucky", "not this one")),
        _ => Ok(row),
    });
    let signs = function::flat_map(|pair: Pair| [pair.value, -pair.value].map(|value| Value { value }));
    let job = job([
        source("raw", numbered(400)),
        Vertex::transform("late", function::filter(|pair: &Pair| pair.value > 100)).input("raw"),
        Vertex::transform("signs", signs).input("late"),
        Vertex::transform("check", check).input_via("signs", Edge::grouped(["value"])).parallelism(1),
    ]);
    let ([kept, rejected], _) = collect(job.memory(1), ["check", "check.rejected"]).await;
    let expected = [(151, r#"{"value":-150}"#), (302, r#"{"value":301}"#)].map(|(line, record)| Rejected {
        vertex: "check".into(),
        source: Some("raw".into()),
        line: Some(line),
        reason: "unlucky".into(),
        record: record.into(),
    });
    assert_eq!(read::<Rejected>(&rejected), expected);
    assert_eq!(read::<Value>(&kept).len(), 2 * 299 - 2);
}
