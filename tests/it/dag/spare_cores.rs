//! A source that has read much moves to a core that has no task.

use std::sync::{Arc, Mutex};

use fanfold::function::{schema_of, to_batch};
use fanfold::runtime::Collector;
use fanfold::source::{Discovery, Source, Split};
use fanfold::{Error, Job, Result, Vertex, async_trait};

use super::support::{Pair, collect, copy, failure, job, numbered, process, read};

const MIB: u64 = 1 << 20;

/// One split of 100 batches, of a MiB each.
#[derive(Clone, Default)]
struct Long {
    /// The batch at which the first attempt fails.
    fails_at: Option<usize>,
    /// For each batch read, whether that was on a thread of the source's own.
    moved: Arc<Mutex<Vec<bool>>>,
}

#[async_trait]
impl Source for Long {
    async fn discover(&self) -> Result<Discovery> {
        Ok(Discovery::new(schema_of::<Pair>()?))
    }

    async fn splits(&self, _: &Discovery, _: usize) -> Result<Vec<Split>> {
        Ok(vec![Split::new(&(), 100 * MIB)?])
    }

    async fn read(&self, _: &Split, out: &Collector) -> Result<()> {
        for (index, rows) in numbered(1000).chunks(10).enumerate() {
            if self.fails_at == Some(index) && out.attempt() == 1 {
                return Err(Error::transient("the disk hiccuped"));
            }
            self.moved.lock().unwrap().push(std::thread::current().name() == Some("source"));
            out.emit(to_batch(rows)?).await?;
            out.advance(MIB);
        }
        Ok(())
    }
}

fn reading(source: &Long, next: Vertex, cores: usize) -> Job {
    job([Vertex::source("long", source.clone()), next.input("long")]).parallelism(cores)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn source_moves_only_to_a_spare_core_and_its_rows_keep_their_order() {
    for (cores, moves) in [(1, false), (2, true)] {
        let source = Long::default();
        let ([output], _) = collect(reading(&source, copy("next"), cores), ["next"]).await;
        assert_eq!(read::<Pair>(&output), numbered(1000));
        let moved = source.moved.lock().unwrap();
        assert_eq!((moved[7], moved[99]), (false, moves));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn source_that_fails_after_it_moved_is_retried_and_gives_each_row_once() {
    let source = Long { fails_at: Some(90), ..Long::default() };
    let (outputs, _) = collect(reading(&source, copy("next"), 2), ["long", "next"]).await;
    assert!(outputs.iter().all(|output| read::<Pair>(output) == numbered(1000)));
    let moved = source.moved.lock().unwrap();
    assert_eq!((moved.len(), moved[89], moved[189]), (190, true, true));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn failure_downstream_stops_the_moved_source_and_leaves_nothing() {
    let refuses = process("next", |inputs, out| async move {
        let mut input = inputs.merged()?;
        for _ in 0..50 {
            out.emit(input.next_rows().await?.unwrap()).await?;
        }
        Err(Error::data("no more, thank you"))
    });
    let source = Long::default();
    let error = failure(reading(&source, refuses, 2), ["long", "next"]).await;
    assert!(error.to_string().contains("no more, thank you"), "{error}");
    assert_eq!(source.moved.lock().unwrap().last(), Some(&true));
}
