use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fanfold::dag::{Blueprint, Edge, InputSchemas};
use fanfold::function::{self, Emitter, RowFunction, schema_of, to_batch};
use fanfold::source::IterSource;
use fanfold::testing::MemoryOutput;
use fanfold::{Error, ErrorKind, Output, Result, Vertex};

use super::support::*;

/// Gives each row a random key, and sends it both ways. Its first two attempts die midway.
#[derive(Default)]
struct Dice {
    seen: u64,
}

impl RowFunction for Dice {
    type In = Pair;
    type Out = Pair;

    fn declare(&self, _: &InputSchemas, vertex: Blueprint) -> Result<Blueprint> {
        Ok(vertex.output("direct", schema_of::<Pair>()?))
    }

    async fn call(&mut self, pair: Pair, out: &mut Emitter<Pair>) -> Result<()> {
        self.seen += 1;
        match (out.task().attempt(), self.seen) {
            (1, 150) => panic!("the dice fell off the table"),
            (2, 250) => return Err(Error::transient("the table wobbled")),
            _ => out.count_in("dice", "thrown", 1),
        }
        let thrown = Pair { key: fastrand::i64(..), ..pair };
        out.write("direct", thrown).await?;
        out.emit(thrown).await
    }

    async fn finish(&mut self, out: &mut Emitter<Pair>) -> Result<()> {
        out.count("seen", self.seen);
        Ok(())
    }
}

/// Passes everything on, and then fails its first attempt.
fn flaky(name: &str) -> Vertex {
    process(name, |inputs, out| async move {
        pass_on(inputs, out.clone()).await?;
        if out.attempt() == 1 { Err(Error::transient("not yet")) } else { Ok(()) }
    })
}

/// A source whose first `failures` attempts fail after 500 rows, and the number of its attempts.
fn failing_source(failures: usize, kind: ErrorKind) -> (Vertex, Arc<AtomicUsize>) {
    let attempts = Arc::new(AtomicUsize::new(0));
    let counted = attempts.clone();
    let source = IterSource::in_parts(1, move |_| {
        let fails = counted.fetch_add(1, Ordering::SeqCst) < failures;
        let row = move |pair: Pair| {
            if fails && pair.value == 500 { Err(Error::new(kind, "the line dropped")) } else { Ok(pair) }
        };
        numbered(1000).into_iter().map(row)
    });
    (Vertex::source("raw", source), attempts)
}

#[tokio::test(start_paused = true)]
async fn random_values_with_forced_retries_leave_all_outputs_agreeing_and_count_accepted_attempts_only() {
    let direct = MemoryOutput::new();
    let job = job([
        sliced("raw", &to_batch(&numbered(900)).unwrap(), 50),
        Vertex::transform("dice", function::rows(Dice::default)).input("raw"),
        flaky("shuffled").input_via("dice", Edge::grouped(["key"])),
        flaky("gathered").input("dice").parallelism(1),
    ]);
    let job = job.memory(20_000).output(Output::new("direct", direct.clone()));
    let (outputs, report) = collect(job, ["dice", "shuffled", "gathered"]).await;

    let thrown = read::<Pair>(&direct);
    assert!(thrown.iter().map(|pair| pair.value).eq(0..900));
    for output in &outputs {
        assert_eq!(sorted(read::<Pair>(output)), sorted(thrown.clone()));
        assert_eq!(output.leftovers(), [""; 0]);
    }
    let count = |vertex, name| report.counters.vertex(vertex).get(name);
    assert_eq!(
        [count("raw", "rows"), count("dice", "seen"), count("shuffled", "read"), count("gathered", "rows")],
        [900; 4]
    );
    assert_eq!(report.counters.vertex("dice").get_in("dice", "thrown"), 900);
}

#[tokio::test(start_paused = true)]
async fn attempt_that_dies_midway_and_a_retry_that_splits_rows_differently_give_exactly_the_input() {
    let cut = process("cut", |_, out| async move {
        let size = [0, 7, 100, 33][out.attempt() as usize];
        for (index, rows) in numbered(1000).chunks(size).enumerate() {
            if out.attempt() < 3 && index == 6 {
                return Err(Error::transient("died mid-file"));
            }
            out.emit(to_batch(rows)?).await?;
        }
        Ok(())
    });
    let dealt = flaky("dealt").input_via("cut", Edge::scatter_gather::<&str>([]));
    let (outputs, _) = collect(job([source("raw", vec![]), cut.input("raw"), dealt]).memory(1), ["cut", "dealt"]).await;
    for output in outputs {
        assert_eq!(sorted(read::<Pair>(&output)), sorted(numbered(1000)));
    }
}

#[tokio::test(start_paused = true)]
async fn source_that_fails_midway_is_an_error_and_never_a_short_input() {
    for (kind, tries, prefix) in [(ErrorKind::Transient, 3, "failed 3 times: "), (ErrorKind::Data, 1, "")] {
        let (raw, attempts) = failing_source(usize::MAX, kind);
        let careless = process("careless", |inputs, out| async move { pass_on(inputs, out).await.or(Ok(())) });
        let job = job([raw, careless.input("raw"), copy("shuffled").input_via("raw", Edge::grouped(["key"]))]);
        let error = failure(job, ["raw", "careless", "shuffled"]).await;
        assert_eq!(error.to_string(), format!("source `raw`: {prefix}the line dropped"));
        assert_eq!(attempts.load(Ordering::SeqCst), tries);
    }
}

#[tokio::test(start_paused = true)]
async fn source_that_fails_midway_once_is_read_again_without_doubles() {
    let ([raw], _) = collect(job([failing_source(1, ErrorKind::Transient).0]), ["raw"]).await;
    assert_eq!(read::<Pair>(&raw), numbered(1000));
}

#[tokio::test(start_paused = true)]
async fn function_that_always_panics_fails_the_run_and_not_the_process() {
    let broken = Vertex::transform("broken", function::map(|_: Pair| -> Pair { panic!("no way") })).input("raw");
    let error = failure(job([source("raw", numbered(5)), broken]).max_attempts(2), ["raw", "broken"]).await;
    assert_eq!(error.to_string(), "transform `broken`: failed 2 times: panicked: no way");
    assert_eq!(error.kind(), ErrorKind::Panic);
}

#[tokio::test]
async fn stop_ends_a_sort_of_an_endless_source() {
    let job = job([]).memory(100_000);
    let stop = job.stop_handle();
    let endless = IterSource::new(move || {
        let stop = stop.clone();
        (0..)
            .inspect(move |&value| {
                if value == 20_000 {
                    stop.stop()
                }
            })
            .map(|value| Pair { key: 0, value })
    });
    let job = job
        .vertex(Vertex::source("raw", endless))
        .vertex(copy("sort").input_via("raw", Edge::one_to_one().sorted_by("key")));
    assert_eq!(failure(job, ["sort"]).await.kind(), ErrorKind::Stopped);
}
