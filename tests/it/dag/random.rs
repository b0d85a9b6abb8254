//! Random DAGs against a model that works on plain vectors. `FANFOLD_DAG_SEEDS` sets how many are tried.

use std::collections::BTreeMap;

use fanfold::arrow::array::AsArray;
use fanfold::arrow::datatypes::Int64Type;
use fanfold::dag::Edge;
use fanfold::function::{from_batch, schema_of, to_batch};
use fanfold::runtime::{Collector, Input, Inputs, Rows};
use fanfold::testing::MemoryOutput;
use fanfold::{Error, Job, Output, Result};
use fastrand::Rng;

use super::support::*;

const MAX_ATTEMPTS: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Work {
    OneByOne,
    Interleaved,
    Merged,
    SumByKey,
}

#[derive(Debug)]
struct Step {
    work: Work,
    salt: i64,
    /// Each with whether it is broadcast, which doubles its rows since the step then has two tasks.
    inputs: Vec<(String, bool)>,
}

struct Model {
    sources: usize,
    steps: Vec<Step>,
    /// The rows of every port.
    ports: BTreeMap<String, Vec<Pair>>,
}

/// Drops, changes or doubles a row.
fn change(pair: Pair, salt: i64) -> Vec<Pair> {
    let mixed = (pair.value * 31 + pair.key + salt) % 10_007;
    vec![Pair { key: mixed % 23, value: mixed }; [1, 1, 0, 2][mixed as usize % 4]]
}

fn goes_aside(pair: &Pair) -> bool {
    pair.value % 3 == 0
}

impl Model {
    fn random(random: &mut Rng) -> Self {
        let mut model = Self { sources: random.usize(1..4), steps: Vec::new(), ports: BTreeMap::new() };
        for index in 0..model.sources {
            let count = [0, 1, 40, 400][random.usize(..4)];
            model
                .ports
                .insert(format!("s{index}"), pairs((0..count).map(|_| (random.i64(0..23), random.i64(0..1000)))));
        }
        for index in 0..random.usize(1..6) {
            let work = [Work::OneByOne, Work::Interleaved, Work::Merged, Work::SumByKey][random.usize(..4)];
            let count = [1, 1, 2, 3][random.usize(..4)];
            let inputs = random.choose_multiple(model.ports.keys().cloned(), count).into_iter();
            let inputs = inputs.map(|name| (name, work != Work::SumByKey && random.u8(..6) == 0)).collect();
            model.add(&format!("t{index}"), Step { work, salt: random.i64(0..100), inputs });
        }
        model
    }

    fn add(&mut self, name: &str, step: Step) {
        let read = step.inputs.iter().flat_map(|(input, doubled)| self.ports[input].repeat(1 + usize::from(*doubled)));
        let mut rows: Vec<_> = read.collect();
        if step.work == Work::SumByKey {
            let mut sums = BTreeMap::new();
            rows.iter().for_each(|pair| *sums.entry(pair.key).or_insert(0) += pair.value);
            rows = pairs(sums);
        }
        let (aside, main) = rows.into_iter().flat_map(|pair| change(pair, step.salt)).partition(goes_aside);
        self.ports.extend([(name.to_owned(), main), (format!("{name}.aside"), aside)]);
        self.steps.push(step);
    }

    /// The same DAG with random parallelism, batch sizes, memory, edges and failures.
    fn job(&self, random: &mut Rng) -> Job {
        let memory = [1, 10_000, 200_000, 1 << 30][random.usize(..4)];
        let mut job = job([]).parallelism(random.usize(1..5)).memory(memory).max_attempts(MAX_ATTEMPTS);
        for name in (0..self.sources).map(|index| format!("s{index}")) {
            job = job.vertex(match [0, 3, 17, 1000][random.usize(..4)] {
                0 => source(&name, self.ports[&name].clone()),
                size => sliced(&name, &to_batch(&self.ports[&name]).unwrap(), size),
            });
        }
        for (index, step) in self.steps.iter().enumerate() {
            let (work, salt, seed) = (step.work, step.salt, random.u64(..));
            let mut vertex = declared(
                &format!("t{index}"),
                |vertex| vertex.port("aside", schema_of::<Pair>().unwrap()),
                move |inputs, out| Attempt::new(salt, seed, out).run(work, inputs),
            );
            let partitioned = random.bool();
            for (input, is_broadcast) in &step.inputs {
                vertex = match random_edge(random, work, *is_broadcast, partitioned) {
                    Some(edge) => vertex.input_via(input, edge),
                    None => vertex.input(input),
                };
            }
            let tasks = if step.inputs.iter().any(|input| input.1) { 2 } else { random.usize(..10) };
            let vertex = vertex.separate(random.u8(..4) == 0).cpus(random.usize(1..4));
            job = job.vertex(if (1..5).contains(&tasks) { vertex.parallelism(tasks) } else { vertex });
        }
        job
    }
}

fn random_edge(random: &mut Rng, work: Work, is_broadcast: bool, partitioned: bool) -> Option<Edge> {
    let keyed = |edge: Edge| match partitioned {
        false => edge,
        true => edge.partitioner(|keys, tasks| {
            Ok(keys["key"].as_primitive::<Int64Type>().values().iter().map(|key| *key as usize % tasks).collect())
        }),
    };
    let edge = match random.u8(..5) {
        _ if work == Work::SumByKey => return Some(keyed(Edge::grouped(["key"]))),
        _ if is_broadcast => Edge::broadcast(),
        0 | 1 => return None,
        2 => Edge::one_to_one(),
        3 => Edge::scatter_gather::<&str>([]),
        _ => keyed(Edge::scatter_gather(["key"])),
    };
    Some(if random.bool() { edge.sorted_by("value") } else { edge })
}

struct Attempt {
    salt: i64,
    out: Collector,
    /// How many more batches it handles before it fails, if it is to fail.
    fuse: Option<u8>,
}

impl Attempt {
    fn new(salt: i64, seed: u64, out: Collector) -> Self {
        let mut random = Rng::with_seed(seed ^ (out.task_index() as u64 * 16 + u64::from(out.attempt())));
        let fuse = (out.attempt() < MAX_ATTEMPTS && random.u8(..3) == 0).then(|| random.u8(..4));
        Self { salt, out, fuse }
    }

    async fn run(mut self, work: Work, inputs: Inputs) -> Result<()> {
        match work {
            Work::OneByOne => {
                for input in inputs.into_iter().rev() {
                    self.drain(input).await?;
                }
            }
            Work::Merged => self.drain(inputs.merged()?).await?,
            Work::Interleaved => {
                let mut inputs = inputs.interleaved();
                while let Some((_, rows)) = inputs.next_rows().await? {
                    self.emit(rows).await?;
                }
            }
            Work::SumByKey => self.sum(inputs.merged()?).await?,
        }
        self.fuse.map_or(Ok(()), |_| Err(Error::transient("failed at the end")))
    }

    async fn drain(&mut self, mut input: Input) -> Result<()> {
        while let Some(rows) = input.next_rows().await? {
            self.emit(rows).await?;
        }
        Ok(())
    }

    async fn sum(&mut self, mut input: Input) -> Result<()> {
        while let Some(mut group) = input.next_group().await? {
            let mut sum = Pair::default();
            while let Some(batch) = group.next_batch().await? {
                sum = from_batch(&batch)?
                    .into_iter()
                    .fold(sum, |sum, pair: Pair| Pair { value: sum.value + pair.value, ..pair });
            }
            self.emit(to_batch(&[sum])?.into()).await?;
        }
        Ok(())
    }

    async fn emit(&mut self, rows: Rows) -> Result<()> {
        if let Some(fuse) = &mut self.fuse {
            *fuse = fuse.checked_sub(1).ok_or_else(|| Error::transient("failed midway"))?;
        }
        let changed = from_batch(rows.batch())?.into_iter().flat_map(|pair| change(pair, self.salt));
        let (aside, main): (Vec<_>, Vec<_>) = changed.partition(goes_aside);
        self.out.emit(to_batch(&main)?).await?;
        self.out.emit_to("aside", to_batch(&aside)?).await
    }
}

#[tokio::test(start_paused = true)]
async fn random_dags_give_the_models_rows_at_any_parallelism_batch_size_and_memory_with_failing_attempts() {
    let seeds = std::env::var("FANFOLD_DAG_SEEDS").map_or(25, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let model = Model::random(&mut random);
        for _ in 0..2 {
            let outputs: Vec<_> = model.ports.keys().map(|port| (port, MemoryOutput::new())).collect();
            let add = |job: Job, (port, output): &(&String, MemoryOutput)| {
                job.output(Output::new(*port, output.clone()).input(*port))
            };
            let report = run(outputs.iter().fold(model.job(&mut random), add)).await;
            let report = report.unwrap_or_else(|error| panic!("seed {seed}: {error:?}"));
            for (port, output) in outputs {
                let expected = sorted(model.ports[port].clone());
                assert!(sorted(read::<Pair>(&output)) == expected, "seed {seed}, port {port}: {:?}", model.steps);
                if let Some(vertex) = port.strip_suffix(".aside") {
                    assert_eq!(report.counters.vertex(vertex).get_in("ports", "aside"), expected.len() as u64);
                }
            }
        }
    }
}
