use fanfold::dag::{Edge, RejectLimit};
use fanfold::function::{self, schema_of, to_batch};
use fanfold::source::IterSource;
use fanfold::testing::MemoryOutput;
use fanfold::{ErrorKind, Job, Output, Vertex};
use serde::{Deserialize, Serialize};

use super::support::*;

#[derive(Serialize, Deserialize)]
struct Named {
    key: String,
    name: String,
}

async fn mistakes(job: Job) -> String {
    let error = job.check_offline().await.unwrap_err();
    assert!(error.iter().all(|error| error.kind() == ErrorKind::Invalid));
    format!("{error:?}")
}

#[tokio::test]
async fn cycle_doubled_name_unknown_input_and_port_and_mismatched_schemas_are_reported_at_once() {
    let job = job([
        source("numbers", vec![]),
        source("numbers", vec![]),
        Vertex::source("names", IterSource::new(Vec::<Named>::new)),
        copy("hen").input("egg"),
        copy("egg").input("hen"),
        copy("typo").input("numbrs"),
        copy("port").input("numbers.rejectd"),
        copy("union").input("numbers").input("names"),
    ]);
    let expected = "\
source `numbers`: two vertices have this name
  help: rename one
transform `typo`: unknown input `numbrs`
  help: did you mean `numbers`? the vertices are `numbers`, `names`, `hen`, `egg`, `typo`, `port`, `union`
transform `hen`: its inputs form a cycle: `hen` reads `egg` reads `hen`
  help: rows flow one way: remove one of these inputs
transform `port`: unknown port: `numbers` has no port `rejectd`
  help: did you mean `numbers.rejected`? the ports are `numbers`, `numbers.rejected`
transform `union`: its inputs have mismatched schemas: `names` lacks the columns `value` of `numbers`
  help: several inputs are a union by column name; make them alike in a `sql` transform
transform `union`: its inputs have mismatched schemas: `numbers` lacks the columns `name` of `names`
  help: several inputs are a union by column name; make them alike in a `sql` transform
transform `union`: its inputs have mismatched schemas: column `key` is Int64 in `numbers` but Utf8 in `names`
  help: several inputs are a union by column name; make them alike in a `sql` transform";
    assert_eq!(mistakes(with_outputs(job, ["union"]).0).await, expected);
}

#[tokio::test]
async fn wrong_edges_do_not_hide_each_other_or_mistakes_downstream() {
    let job = job([
        source("a", vec![]),
        source("b", vec![]),
        copy("union").input_via("a", Edge::grouped(["kye"])).input_via("b", Edge::broadcast().sorted_by("time")),
        Vertex::transform("typed", function::filter(|_: &Named| true)).input("union"),
    ]);
    let expected = "\
transform `union`: the edge from `a` is keyed by `kye`, which those rows lack
  help: did you mean `key`? the columns are `key`, `value`
transform `union`: the edge from `b` is sorted by `time`, which those rows lack
  help: the columns are `key`, `value`
transform `typed`: `Named` reads the column `key` as Utf8, but it is Int64
  help: change the field's type; decimals, dates and times read as `String`
transform `typed`: `Named` reads the column `name`, which its input lacks
  help: the columns are `key`, `value`";
    assert_eq!(mistakes(with_outputs(job, ["typed"]).0).await.replace("it::dag::checks::", ""), expected);
}

#[tokio::test]
async fn wrong_settings_and_declarations_are_reported_at_once() {
    let job = job([
        source("raw", vec![]).parallelism(0),
        copy("self").input("self"),
        declared("writer", |vertex| vertex.output("lak", schema_of::<Pair>().unwrap()), pass_on).input("raw"),
        process("limited", pass_on).input("raw").max_rejected(RejectLimit::Rows(1)),
        declared("own", |vertex| vertex.edge("raw", Edge::broadcast()), pass_on).input_via("raw", Edge::one_to_one()),
    ]);
    let lake = || Output::new("lake", MemoryOutput::new()).input("raw");
    let error = job.memory(0).output(lake()).output(lake()).check_offline().await.unwrap_err();
    let expected = [
        "memory must be above zero",
        "source `raw`: parallelism must be at least 1",
        "output `lake`: two outputs have this name",
        "transform `self`: its inputs form a cycle: `self` reads `self`",
        "transform `writer`: it writes to an unknown output `lak`",
        "transform `limited`: it rejects no rows, so a limit has no use",
        "transform `own`: the transform chooses its own edge from `raw`: broadcast",
    ];
    assert_eq!(error.iter().map(ToString::to_string).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn asking_for_an_unknown_input_lists_the_real_ones() {
    let union = process("union", |mut inputs, _| async move {
        inputs.take("even")?;
        inputs.take("od").map(drop)
    });
    let job = job([source("even", vec![]), source("odd", vec![]), union.input("even").input("odd")]);
    assert_eq!(
        format!("{:?}", failure(job, ["union"]).await),
        "transform `union`: there is no input `od`\n  help: did you mean `odd`? the inputs are `odd`, `even`"
    );
}

#[tokio::test]
async fn writing_to_an_unknown_output_lists_the_real_ones_and_fails_even_if_ignored() {
    let writer = declared(
        "writer",
        |vertex| vertex.output("writer", schema_of::<Pair>().unwrap()),
        |_, out| async move {
            let _ = out.write("lake", to_batch(&numbered(1))?).await;
            Ok(())
        },
    );
    assert_eq!(
        format!("{:?}", failure(job([source("raw", vec![]), writer.input("raw")]), ["writer"]).await),
        "transform `writer`: it declares no output `lake`\n  help: the declared outputs are `writer`"
    );
}
