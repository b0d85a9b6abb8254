//! Incremental jobs made of a user's own source and functions.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fanfold::arrow::array::Int64Array;
use fanfold::dag::{Dependence, Edge};
use fanfold::function::{self, Emitter, Function, RowFunction, from_batch, schema_of, to_batch};
use fanfold::output::Mode;
use fanfold::runtime::{Collector, Rows};
use fanfold::source::{Discovery, Source, SourceInput, Split};
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{ErrorKind, Job, Outcome, Output, Result, Vertex, async_trait};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

#[derive(Serialize, Deserialize)]
struct Sale {
    day: i64,
    cents: i64,
}

/// Files of one sale each.
#[derive(Clone, Default)]
struct Files(Arc<Mutex<BTreeMap<String, (i64, i64)>>>);

impl Files {
    fn put(&self, name: &str, day: i64, cents: i64) {
        self.0.lock().unwrap().insert(name.to_owned(), (day, cents));
    }

    fn get(&self, name: &str) -> (i64, i64) {
        self.0.lock().unwrap()[name]
    }
}

#[async_trait]
impl Source for Files {
    async fn discover(&self) -> Result<Discovery> {
        let files = self.0.lock().unwrap();
        let inputs = files.iter().map(|(name, sale)| SourceInput::new(name, 1, format!("{sale:?}")));
        Ok(Discovery::new(schema_of::<Sale>()?).with_inputs(inputs.collect()))
    }

    async fn select(&self, listing: &Discovery, inputs: Vec<SourceInput>) -> Result<Discovery> {
        Ok(listing.clone().with_inputs(inputs))
    }

    async fn splits(&self, discovery: &Discovery, _: usize) -> Result<Vec<Split>> {
        discovery.inputs().iter().map(|input| Split::new(&input.location(), 1)).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        let name: String = split.decode()?;
        let (day, cents) = self.get(&name);
        out.emit(Rows::from_lines(to_batch(&[Sale { day, cents }])?, &name, Int64Array::from(vec![1]))?).await
    }

    async fn fingerprint(&self, input: &SourceInput, _: u64) -> Result<u128> {
        let (day, cents) = self.get(input.location());
        Ok((day * 1000 + cents) as u128)
    }
}

#[derive(Default)]
struct Total(Option<Sale>);

impl RowFunction for Total {
    type In = Sale;
    type Out = Sale;

    async fn call(&mut self, sale: Sale, _: &mut Emitter<Sale>) -> Result<()> {
        self.0.get_or_insert(Sale { day: sale.day, cents: 0 }).cents += sale.cents;
        Ok(())
    }

    async fn end_group(&mut self, out: &mut Emitter<Sale>) -> Result<()> {
        out.emit(self.0.take().unwrap()).await
    }
}

struct Shop {
    journal: TempDir,
    files: Files,
    totals: MemoryOutput,
}

impl Shop {
    fn new() -> Self {
        let totals = MemoryOutput::new().mode(Mode::ReplacePartitions).partition_by(["day"]);
        let shop = Self { journal: tempfile::tempdir().unwrap(), files: Files::default(), totals };
        shop.files.put("a", 1, 10);
        shop.files.put("b", 2, 20);
        shop
    }

    fn job(&self, factor: i64, total: Function) -> Job {
        let scale = function::map(move |sale: Sale| Sale { cents: sale.cents * factor, ..sale });
        Job::new("shop")
            .incremental(true)
            .journal(Store::local(self.journal.path()).unwrap())
            .vertex(Vertex::source("sales", self.files.clone()))
            .vertex(Vertex::transform("scaled", scale).input("sales").revision(factor.to_string()))
            .vertex(Vertex::transform("total", total).input_via("scaled", Edge::grouped(["day"])))
            .output(Output::new("totals", self.totals.clone()).input("total"))
    }

    /// The outcome, how many files were read, and the totals afterwards.
    async fn run(&self, factor: i64) -> (Outcome, u64, Vec<(i64, i64)>) {
        let total = function::rows(Total::default).depends(Dependence::grouped_by(["day"]));
        let report = self.job(factor, total).run().await.unwrap();
        let sales = self.totals.batches().into_iter().flat_map(|batch| from_batch::<Sale>(&batch).unwrap());
        let mut totals: Vec<_> = sales.map(|sale| (sale.day, sale.cents)).collect();
        totals.sort_unstable();
        (report.outcome, report.counters.vertex("sales").get("files"), totals)
    }
}

#[tokio::test]
async fn a_grouping_function_is_run_on_the_files_of_the_changed_partitions() {
    let shop = Shop::new();
    assert_eq!(shop.run(1).await, (Outcome::Committed, 2, vec![(1, 10), (2, 20)]));
    assert_eq!(shop.run(1).await, (Outcome::Skipped, 0, vec![(1, 10), (2, 20)]));
    shop.files.put("c", 2, 5);
    assert_eq!(shop.run(1).await, (Outcome::Committed, 2, vec![(1, 10), (2, 25)]));
    shop.files.put("a", 3, 10);
    assert_eq!(shop.run(1).await, (Outcome::Committed, 1, vec![(2, 25), (3, 10)]));
    assert_eq!(shop.run(2).await, (Outcome::Committed, 3, vec![(2, 50), (3, 20)]));
}

#[tokio::test]
async fn a_function_that_declares_no_dependence_is_refused() {
    let error = Shop::new().job(1, function::rows(Total::default)).check().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.message().contains("`total`") && error.message().contains("`Dependence`"), "{error}");
}
