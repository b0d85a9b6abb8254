use fanfold::arrow::datatypes::SchemaRef;
use fanfold::dag::{Blueprint, Edge, Processor};
use fanfold::function::schema_of;
use fanfold::runtime::{Collector, Inputs};
use fanfold::source::{Discovery, Source, Split};
use fanfold::{Error, Job, Result, Vertex, async_trait};

use super::support::*;

struct Combiner;

#[async_trait]
impl Processor for Combiner {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        pass_on(inputs, out).await
    }
}

/// A remote source that cannot be reached.
struct Down(Option<SchemaRef>);

#[async_trait]
impl Source for Down {
    fn declared_schema(&self) -> Option<SchemaRef> {
        self.0.clone()
    }

    fn is_remote(&self) -> bool {
        true
    }

    async fn discover(&self) -> Result<Discovery> {
        assert!(self.0.is_none(), "it connected although the schema is declared");
        Err(Error::refused("the server is down"))
    }

    async fn read(&self, _: &Split, _: &Collector) -> Result<()> {
        Err(Error::refused("the server is down"))
    }
}

fn small_job(name: &str) -> Job {
    let job = job([source("raw", vec![]), copy(name).input_via("raw", Edge::broadcast()).parallelism(2)]);
    with_outputs(job, [name, "raw.rejected"]).0
}

#[tokio::test]
async fn text_shows_stages_ports_edges_combiners_and_outputs() {
    let combined =
        |vertex: Blueprint| vertex.combiner("clean", Blueprint::new(Combiner).emits(schema_of::<Pair>().unwrap()));
    let job = job([
        Vertex::source("raw", Down(schema_of::<Pair>().ok())),
        copy("clean").input("raw"),
        declared("totals", combined, pass_on).input_via("clean", Edge::grouped(["key"]).sorted_by_descending("value")),
    ]);
    let expected = "\
job test
stage 1
  raw (source; ports: rejected)
  clean (transform; ports: rejected)
    <- raw: one-to-one
  totals (combiner)
    <- clean: one-to-one
stage 2
  totals (transform)
    <- clean, combined: scatter-gather, grouped by (key), sorted by (value desc)
outputs
  totals (memory, append)
    <- totals
  clean.rejected (memory, append)
    <- clean.rejected
";
    assert_eq!(with_outputs(job, ["totals", "clean.rejected"]).0.graph().await.unwrap().to_string(), expected);
}

#[tokio::test]
async fn source_without_a_declared_schema_is_asked_for_it() {
    let (job, _) = with_outputs(job([Vertex::source("raw", Down(None))]), ["raw"]);
    assert_eq!(job.graph().await.unwrap_err().to_string(), "source `raw`: the server is down");
}

#[tokio::test]
async fn mermaid_keeps_odd_names_as_text() {
    let expected = r##"flowchart LR
  subgraph s0 ["stage 1"]
    v0["raw (source; ports: rejected)"]
  end
  subgraph s1 ["stage 2 (parallelism 2)"]
    v1["#34;#93;#60;b#62;#92;n (transform; ports: rejected)"]
  end
  o0[("#34;#93;#60;b#62;#92;n (memory, append)")]
  o1[("raw.rejected (memory, append)")]
  v0 -->|"broadcast"| v1
  v1 --> o0
  v0 -->|"rejected"| o1
"##;
    assert_eq!(small_job("\"]<b>\n").graph().await.unwrap().to_mermaid(), expected);
}

#[tokio::test]
async fn dot_keeps_odd_names_as_text() {
    let expected = r#"digraph "test" {
  rankdir=LR;
  node [shape=box];
  subgraph cluster_0 {
    label="stage 1";
    v0 [label="raw (source; ports: rejected)"];
  }
  subgraph cluster_1 {
    label="stage 2 (parallelism 2)";
    v1 [label="a\"&amp;\\N (transform; ports: rejected)"];
  }
  o0 [shape=cylinder, label="a\"&amp;\\N (memory, append)"];
  o1 [shape=cylinder, label="raw.rejected (memory, append)"];
  v0 -> v1 [label="broadcast"];
  v1 -> o0 [label=""];
  v0 -> o1 [label="rejected"];
}
"#;
    assert_eq!(small_job("a\"&\\N").graph().await.unwrap().to_dot(), expected);
}
