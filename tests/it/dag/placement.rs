//! Which vertices share their tasks, `separate` and `cpus`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fanfold::dag::Edge;
use fanfold::function::to_batch;
use fanfold::{Error, ErrorKind};
use tokio::sync::Barrier;

use super::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_separate_vertex_that_fails_does_not_run_its_input_again() {
    for (is_separate, expected_runs) in [(false, 2), (true, 1)] {
        let runs = Arc::new(AtomicUsize::new(0));
        let counted = runs.clone();
        let first = process("first", move |inputs, out| {
            counted.fetch_add(1, SeqCst);
            pass_on(inputs, out)
        });
        let flaky = process("flaky", async |inputs, out| {
            pass_on(inputs, out.clone()).await?;
            if out.attempt() == 1 { Err(Error::transient("a hiccup")) } else { Ok(()) }
        });
        let vertices = [source("raw", numbered(50)), first.input("raw"), flaky.input("first").separate(is_separate)];
        let ([output], _) = collect(job(vertices), ["flaky"]).await;
        assert_eq!((read::<Pair>(&output), runs.load(SeqCst)), (numbered(50), expected_runs));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn as_many_tasks_run_at_once_as_their_cpus_leave_room_for() {
    for (cpus, at_once) in [(1, 6), (2, 3), (3, 2), (4, 1), (100, 1)] {
        let shared = Arc::new((AtomicUsize::new(0), AtomicUsize::new(0), Barrier::new(at_once)));
        let seen = shared.clone();
        let heavy = process("heavy", move |inputs, out| {
            let seen = seen.clone();
            async move {
                let (running, most, barrier) = &*seen;
                most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                barrier.wait().await;
                pass_on(inputs, out).await?;
                running.fetch_sub(1, SeqCst);
                Ok(())
            }
        });
        let vertices = [sliced("raw", &to_batch(&numbered(60)).unwrap(), 10), heavy.input("raw").cpus(cpus)];
        let ([output], _) = collect(job(vertices).parallelism(6), ["heavy"]).await;
        assert_eq!((read::<Pair>(&output), shared.1.load(SeqCst)), (numbered(60), at_once));
    }
}

#[tokio::test]
async fn no_cpus_is_a_mistake() {
    let error = failure(job([source("raw", numbered(1)).cpus(0)]), ["raw"]).await;
    assert_eq!((error.kind(), error.setting()), (ErrorKind::Invalid, Some("cpus")));
}

#[tokio::test]
async fn a_vertex_with_side_inputs_shares_its_main_inputs_tasks_unless_they_need_those() {
    let side = || source("side", numbered(3));
    let few = || process("side", async |_, out| out.emit(to_batch(&numbered(3))?).await);
    for (side, is_fused) in [(side(), true), (few().input("raw"), false), (few().input("raw").separate(true), false)] {
        let both = process("both", pass_on).input("raw").input_via("side", Edge::broadcast());
        let vertices = [source("raw", numbered(50)), side, both];
        let graph = with_outputs(job(vertices.clone()), ["both"]).0.graph().await.unwrap().to_string();
        let (_, last_stage) = graph.rsplit_once("\nstage ").unwrap();
        assert_eq!(last_stage.contains("raw (source"), is_fused, "{graph}");
        let ([output], _) = collect(job(vertices), ["both"]).await;
        assert_eq!(sorted(read::<Pair>(&output)), sorted([numbered(50), numbered(3)].concat()));
    }
}
