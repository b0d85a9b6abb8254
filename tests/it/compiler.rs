//! A search index with two input layers and two output layers, sound and broken on purpose.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use fanfold::arrow::array::RecordBatch;
use fanfold::compiler::{
    Change, Compilation, Compiler, DepGraph, Emitter, IncrementalCompiler, InputLayer, Inputs, Key, OutputLayer,
};
use fanfold::function::{from_batch, schema_of, to_batch};
use fanfold::output::Mode;
use fanfold::store::Store;
use fanfold::testing::{MemoryOutput, check_compiler};
use fanfold::{Error, ErrorKind, Job, Outcome, Report, Result, RunOptions, async_trait};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::commit::faulty::{Call, Fault, Faulty};

#[derive(Serialize, Deserialize)]
struct Word {
    word: String,
    titles: String,
}

#[derive(Serialize, Deserialize)]
struct Length {
    length: i64,
    pages: i64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    MissesNewEdges,
    DropsOtherEdges,
    IgnoresTitleEdges,
    PadsKeys,
    StraysFromItsPartition,
    NamesAnUnknownLayer,
    FailsOnLengths,
}

/// Lists the titles of the pages that have each word, and counts the pages of each length. A page's title is the
/// file of its name in `titles`, or else that name.
#[derive(Clone, Default)]
struct Index {
    flaw: Option<Flaw>,
    calls: Arc<Mutex<BTreeSet<String>>>,
}

impl Index {
    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn outputs_of(&self, text: &str) -> Vec<Key> {
        let (words, width) = (text.split_whitespace(), if self.has(Flaw::PadsKeys) { 2 } else { 1 });
        let layer = if self.has(Flaw::NamesAnUnknownLayer) { "length" } else { "lengths" };
        let length = Key::new(layer, format!("{:0width$}", words.clone().count()));
        words.map(|word| Key::new("words", word)).chain([length]).collect()
    }

    fn note(&self, call: String) {
        self.calls.lock().unwrap().insert(call);
    }
}

#[async_trait]
impl Compiler for Index {
    type Value = String;

    async fn compile_in(&self, inputs: &Inputs, out: &mut Emitter<String>) -> Result<()> {
        for page in inputs.iter().filter(|input| input.key().layer() == "pages") {
            self.note(format!("in {}", page.key()));
            let title = inputs.get(&Key::new("titles", page.key().name()));
            let text = if let Some(title) = title { title.read_to_string().await? } else { page.key().name().into() };
            for output in self.outputs_of(&page.read_to_string().await?) {
                out.emit(page.key(), &output, text.clone()).await?;
                if let Some(title) = title.filter(|_| output.layer() == "words" && !self.has(Flaw::IgnoresTitleEdges)) {
                    out.depend(title.key(), &output).await?;
                }
            }
        }
        Ok(())
    }

    async fn compile_out(&self, output: &Key, titles: Vec<(Key, String)>) -> Result<Option<RecordBatch>> {
        self.note(format!("out {output}"));
        let titles: Vec<_> = titles.into_iter().map(|(_, title)| title).collect();
        let word = if self.has(Flaw::StraysFromItsPartition) { "stray" } else { output.name() }.to_owned();
        match output.layer() {
            "words" if word == "the" => Ok(None),
            "words" => to_batch(&[Word { word, titles: titles.join("+") }]).map(Some),
            _ if self.has(Flaw::FailsOnLengths) => Err(Error::data("no lengths today")),
            _ => to_batch(&[Length { length: output.name().parse().unwrap(), pages: titles.len() as i64 }]).map(Some),
        }
    }
}

#[async_trait]
impl IncrementalCompiler for Index {
    type Carry = String;

    async fn update_dep_graph(
        &self,
        all: &Inputs,
        changes: &[Change],
        mut graph: DepGraph,
    ) -> Result<(DepGraph, String)> {
        if self.has(Flaw::DropsOtherEdges) {
            graph = DepGraph::new();
        }
        for name in changes.iter().map(|change| change.key().name()).filter(|_| !self.has(Flaw::MissesNewEdges)) {
            let (page, title) = (Key::new("pages", name), Key::new("titles", name));
            graph.remove_input(&page);
            graph.remove_input(&title);
            let Some(input) = all.get(&page) else { continue };
            for output in self.outputs_of(&input.read_to_string().await?) {
                graph.add(&page, &output);
                if all.get(&title).is_some() && output.layer() == "words" && !self.has(Flaw::IgnoresTitleEdges) {
                    graph.add(&title, &output);
                }
            }
        }
        Ok((graph, changes.iter().map(|change| change.key().to_string()).collect()))
    }

    async fn compile_in_pruned(
        &self,
        inputs: &Inputs,
        graph: &DepGraph,
        carry: &String,
        out: &mut Emitter<String>,
    ) -> Result<()> {
        let edges = graph.outputs().flat_map(|to| graph.inputs_of(to).map(move |from| format!("{from}>{}", to.name())));
        self.note(format!("pruned for {carry}: {}", edges.collect::<Vec<_>>().join(" ")));
        self.compile_in(inputs, out).await
    }
}

struct Site {
    folder: TempDir,
    index: Index,
    words: MemoryOutput,
    lengths: MemoryOutput,
}

impl Site {
    fn new() -> Self {
        let partitioned = |column| MemoryOutput::new().mode(Mode::ReplacePartitions).partition_by([column]);
        let (words, lengths) = (partitioned("word"), partitioned("length"));
        let site = Self { folder: tempfile::tempdir().unwrap(), index: Index::default(), words, lengths };
        let pages = [("pages/a", "the red fox"), ("pages/b", "red hen"), ("pages/c", "owl"), ("pages/.swap", "no")];
        pages.into_iter().chain([("titles/a", "Fox")]).for_each(|(file, text)| site.write(file, text));
        site
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.folder.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn store(&self, name: &str) -> Store {
        Store::local(self.folder.path().join(name)).unwrap()
    }

    fn compilation(&self, is_incremental: bool) -> Compilation {
        let by_name =
            |layer| InputLayer::new(layer, self.store(layer)).partitioner(|key| key.name().as_bytes()[0].into());
        let index = self.index.clone();
        (if is_incremental { Compilation::incremental(index) } else { Compilation::new(index) })
            .input(by_name("pages"))
            .input(by_name("titles"))
            .output(OutputLayer::new("words", schema_of::<Word>().unwrap(), self.words.clone()).partitioner(|_| 1))
            .output(OutputLayer::new("lengths", schema_of::<Length>().unwrap(), self.lengths.clone()))
    }

    fn job(&self, compilation: Compilation) -> Job {
        Job::new("index").journal(self.store("journal")).parallelism(2).compile(compilation)
    }

    async fn run(&self, is_incremental: bool) -> Result<Report> {
        self.index.calls.lock().unwrap().clear();
        self.job(self.compilation(is_incremental)).run().await
    }

    fn calls(&self) -> Vec<String> {
        std::mem::take(&mut *self.index.calls.lock().unwrap()).into_iter().collect()
    }

    fn rows(&self) -> String {
        let words = self.words.batches().into_iter().flat_map(|batch| from_batch::<Word>(&batch).unwrap());
        let lengths = self.lengths.batches().into_iter().flat_map(|batch| from_batch::<Length>(&batch).unwrap());
        let words = words.map(|row| format!("{}={}", row.word, row.titles));
        let mut rows: Vec<_> = words.chain(lengths.map(|row| format!("{}={}", row.length, row.pages))).collect();
        rows.sort();
        rows.join(" ")
    }
}

const FIRST_ROWS: &str = "1=1 2=1 3=1 fox=Fox hen=b owl=c red=Fox+b";

#[tokio::test]
async fn a_plain_compiler_reads_everything_and_builds_only_what_is_affected() {
    let site = Site::new();
    site.run(false).await.unwrap();
    assert_eq!(site.rows(), FIRST_ROWS);
    site.write("pages/b", "red cat");
    site.run(false).await.unwrap();
    assert_eq!(site.rows(), "1=1 2=1 3=1 cat=b fox=Fox owl=c red=Fox+b");
    let built = ["out lengths:2", "out words:cat", "out words:red"];
    assert_eq!(site.calls(), [["in pages:a", "in pages:b", "in pages:c"], built].concat());
}

#[tokio::test]
async fn the_carry_and_the_pruned_graph_reach_only_the_groups_that_are_needed() {
    let site = Site::new();
    site.run(true).await.unwrap();
    site.write("titles/b", "Hen");
    let report = site.run(true).await.unwrap();
    assert_eq!(site.rows(), "1=1 2=1 3=1 fox=Fox hen=Hen owl=c red=Fox+Hen");
    let pruned = "pruned for titles:b: pages:b>hen titles:b>hen pages:a>red pages:b>red titles:a>red titles:b>red";
    assert_eq!(site.calls(), ["in pages:a", "in pages:b", "out words:hen", "out words:red", pruned]);
    assert_eq!(report.counters.vertex("compile_in").get("files"), 4);
}

#[tokio::test]
async fn a_touch_builds_nothing_and_no_change_is_skipped() {
    let site = Site::new();
    site.run(true).await.unwrap();
    site.store("pages").put("a", "the red fox").await.unwrap();
    assert_eq!(site.run(true).await.unwrap().outcome, Outcome::Committed);
    assert_eq!((site.calls().len(), site.rows().as_str()), (0, FIRST_ROWS));
    assert_eq!(site.run(true).await.unwrap().outcome, Outcome::Skipped);
}

#[tokio::test]
async fn a_new_version_or_destination_a_reset_or_force_builds_everything() {
    let mut site = Site::new();
    site.run(true).await.unwrap();
    let built = |report: Result<Report>| report.unwrap().counters.vertex("compile_out").get("built");
    assert_eq!(built(site.job(site.compilation(true)).run_with(RunOptions::new().force(true)).await), 7);
    site.words = MemoryOutput::new().mode(Mode::ReplacePartitions).partition_by(["word"]);
    assert_eq!((built(site.run(true).await), site.rows().as_str()), (7, FIRST_ROWS));
    site.store("pages").delete("c").await.unwrap();
    assert_eq!(built(site.job(site.compilation(true).version("2").output_tasks(3)).run().await), 5);
    assert_eq!(site.rows(), "2=1 3=1 fox=Fox hen=b red=Fox+b");
    site.store("pages").delete("b").await.unwrap();
    assert_eq!(built(site.job(site.compilation(true)).run_with(RunOptions::new().reset_state(true)).await), 3);
    assert_eq!(site.rows(), "3=1 fox=Fox red=Fox");
}

#[tokio::test]
async fn a_partition_whose_removal_was_abandoned_goes_with_the_next_run() {
    for is_incremental in [false, true] {
        let (site, mut words) = (Site::new(), Faulty::default());
        words.memory = site.words.clone();
        let job = || {
            let index = site.index.clone();
            let compilation = (if is_incremental { Compilation::incremental(index) } else { Compilation::new(index) })
                .input(InputLayer::new("pages", site.store("pages")))
                .output(OutputLayer::new("words", schema_of::<Word>().unwrap(), words.clone()))
                .output(OutputLayer::new("lengths", schema_of::<Length>().unwrap(), site.lengths.clone()));
            site.job(compilation)
        };
        job().run().await.unwrap();
        site.store("pages").delete("c").await.unwrap();
        words.always(Call::CommitJob, Fault::Fails(ErrorKind::Refused));
        job().run().await.unwrap_err();
        job().recover_abandoning(&["words".to_owned()]).await.unwrap();
        assert!(site.rows().contains("owl=c"));
        words.fix();
        job().run().await.unwrap();
        assert_eq!(site.rows(), "2=1 3=1 fox=a hen=b red=a+b");
    }
}

#[tokio::test]
async fn a_compilers_mistake_fails_every_layer_and_keeps_the_graph() {
    let mut site = Site::new();
    site.run(true).await.unwrap();
    site.write("pages/c", "elk");
    for (flaw, is_incremental, message) in [
        (Flaw::FailsOnLengths, true, "building lengths:1: no lengths today"),
        (Flaw::MissesNewEdges, true, "words:elk depends on pages:c, but `update_dep_graph` left that edge out"),
        (Flaw::PadsKeys, true, "the key lengths:01 names no partition of `length`"),
        (Flaw::PadsKeys, false, "names no partition of `length`"),
        (Flaw::StraysFromItsPartition, true, "building words:elk: it gave a row of the partition stray"),
        (Flaw::NamesAnUnknownLayer, true, "the key length:1 is of no output layer"),
        (Flaw::NamesAnUnknownLayer, false, "is of no output layer"),
    ] {
        site.index.flaw = Some(flaw);
        let error = site.run(is_incremental).await.unwrap_err();
        assert!(error.message().ends_with(message), "{flaw:?} gave {error}");
        assert_eq!(site.rows(), FIRST_ROWS);
    }
    site.index.flaw = None;
    site.run(true).await.unwrap();
    assert_eq!(site.rows(), "1=1 2=1 3=1 elk=c fox=Fox hen=b red=Fox+b");
}

#[tokio::test]
async fn layers_that_would_lose_rows_are_refused() {
    let mut site = Site::new();
    site.run(true).await.unwrap();
    let refusal = async |job: Job| job.run().await.unwrap_err().message().to_owned();
    let with_layer = |name, folder| site.job(site.compilation(true).input(InputLayer::new(name, site.store(folder))));
    assert!(refusal(with_layer("more", "missing")).await.starts_with("the input layer `more` has no folder"));
    assert!(refusal(with_layer("more", "journal")).await.contains("overlaps the journal"));
    assert_eq!(refusal(with_layer("pages", "titles")).await, "two input layers are named `pages`");
    assert!(refusal(site.job(site.compilation(true)).incremental(true)).await.contains("finds its own changes"));
    site.words = site.words.clone().partition_by(["titles"]);
    assert_eq!(refusal(site.job(site.compilation(true))).await, "its earlier rows are partitioned by `word`");
    site.words = site.words.clone().mode(Mode::Append);
    assert_eq!(refusal(site.job(site.compilation(true))).await, "a compiler's output must replace partitions");
    assert_eq!(site.rows(), FIRST_ROWS);
}

#[tokio::test]
async fn the_check_passes_a_sound_compiler_and_fails_broken_ones() {
    let pages = [("a", "red fox"), ("a", "the red hen"), ("b", "red owl"), ("b", ""), ("c", "owl")];
    let pages = pages.map(|(name, text)| (Key::new("pages", name), text));
    let titles = [("a", "One"), ("a", "Two"), ("b", "Three")].map(|(name, text)| (Key::new("titles", name), text));
    let (samples, mut site) = ([&pages[..], &titles].concat(), Site::new());
    for (flaw, is_incremental, failure) in [
        (None, true, None),
        (None, false, None),
        (Some(Flaw::MissesNewEdges), true, Some("the run after the changes failed")),
        (Some(Flaw::DropsOtherEdges), true, Some("")),
        (Some(Flaw::IgnoresTitleEdges), true, Some("layer `words` has")),
        (Some(Flaw::IgnoresTitleEdges), false, Some("layer `words` has")),
    ] {
        site.index.flaw = flaw;
        match (check_compiler(&site.compilation(is_incremental), &samples, 3).await, failure) {
            (Ok(()), None) => {}
            (Err(error), Some(start)) if error.message().starts_with(start) => {
                assert!(error.help().unwrap().starts_with("the history of seed 3: add "));
            }
            (result, _) => panic!("{flaw:?} gave {result:?}"),
        }
    }
    assert_eq!(site.rows(), "");
}
