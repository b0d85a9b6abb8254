use fanfold::Outcome;
use fanfold::keyed::Clock;

use super::*;

const NONE: [&str; 0] = [];

fn tell(timer: Timer, _: &mut KeyState<'_>) -> Result<Option<String>> {
    Ok(Some(timer.time.to_string()))
}

fn at_each_row() -> Function {
    script(|at, state| state.set_timer(Clock::Event, at).map(|()| None), tell)
}

#[tokio::test]
async fn event_timers_fire_once_and_in_order_when_the_watermark_passes_them() {
    let mut stream = Stream::new();
    assert_eq!(stream.run(at_each_row(), &[("a", 5), ("b", -3), ("a", 5), ("b", 7)]).await, NONE);
    assert_eq!(stream.run(at_each_row(), &[("a", 2), ("c", 17)]).await, ["b -3", "a 2", "a 5"]);
    assert_eq!(stream.run(at_each_row(), &[("c", 18)]).await, ["b 7"]);
    assert_eq!(stream.job(at_each_row()).run().await.unwrap().outcome, Outcome::Skipped);
}

#[tokio::test]
async fn one_keys_rows_move_the_watermark_of_every_task() {
    let mut stream = Stream::new();
    stream.parallelism = 5;
    let keys = ["a", "b", "c", "d", "e", "f", "g", "h"];
    assert_eq!(stream.run(at_each_row(), &keys.map(|key| (key, 1))).await, NONE);
    stream.parallelism = 3;
    let mut fired = stream.run(at_each_row(), &[("z", 100)]).await;
    fired.sort();
    assert_eq!(fired, keys.map(|key| format!("{key} 1")));
}

#[tokio::test]
async fn the_watermark_never_falls_and_ignores_impossible_times() {
    let telling = || without_timers(|_, state| Ok(Some(format!("{:?}", state.watermark()))));
    let mut stream = Stream::new();
    assert_eq!(stream.run(telling(), &[("a", 50)]).await, ["a None"]);
    assert_eq!(stream.run(telling(), &[("a", 3), ("b", i64::MAX)]).await, ["a Some(40)", "b Some(40)"]);
    assert_eq!(stream.run(telling(), &[("a", 4)]).await, ["a Some(40)"]);
}

#[tokio::test]
async fn a_timer_can_set_and_cancel_those_that_are_due_after_it() {
    let function = script(
        |at, state| [at, at + 5].into_iter().try_for_each(|at| state.set_timer(Clock::Event, at)).map(|()| None),
        |timer, state| {
            state.cancel_timer(Clock::Event, 5);
            state.set_timer(Clock::Event, timer.time + 4)?;
            tell(timer, state)
        },
    );
    assert_eq!(Stream::new().run(function, &[("a", 0), ("b", 20)]).await, ["a 0", "a 4", "a 8"]);
}

#[tokio::test]
async fn a_timer_that_sets_itself_again_fires_once_in_each_run() {
    let stubborn = || {
        script(
            |at, state| state.set_timer(Clock::Event, at).map(|()| None),
            |timer, state| state.set_timer(timer.clock, timer.time).and_then(|()| tell(timer, state)),
        )
    };
    let mut stream = Stream::new();
    assert_eq!(stream.run(stubborn(), &[("a", 0), ("b", 20)]).await, ["a 0"]);
    assert_eq!(stream.run(stubborn(), &[]).await, ["a 0"]);
}

#[tokio::test]
async fn a_processing_timer_starts_a_run_with_no_new_input() {
    let after_its_time = || {
        script(
            |at, state| state.set_timer(Clock::Processing, state.now() + at).map(|()| None),
            |timer, state| Ok(Some(format!("{:?} {}", timer.clock, timer.time <= state.now()))),
        )
    };
    let mut stream = Stream::new();
    let rows = [("now", 0), ("soon", 1), ("tomorrow", 86_400_000_000)];
    assert_eq!(stream.run(after_its_time(), &rows).await, ["now Processing true"]);
    assert_eq!(stream.run(after_its_time(), &[]).await, ["soon Processing true"]);
    assert_eq!(stream.job(after_its_time()).run().await.unwrap().outcome, Outcome::Skipped);
}

#[tokio::test]
async fn a_plain_run_fires_every_timer_and_still_ends() {
    let repeating = script(
        |at, state| state.set_timer(Clock::Event, at + 100).map(|()| None),
        |timer, state| state.set_timer(Clock::Event, timer.time + 100).and_then(|()| tell(timer, state)),
    );
    let mut stream = Stream::new();
    stream.incremental = false;
    assert_eq!(stream.run(repeating, &[("a", 0), ("b", 250)]).await, ["a 100", "a 200", "a 300", "b 350"]);
}

#[tokio::test]
async fn an_event_timer_needs_an_event_time() {
    let timeless = function::keyed_rows(Keying::by(["key"]), || {
        Script(|at, state| state.set_timer(Clock::Event, at).map(|()| None), tell)
    });
    assert_eq!(Stream::new().refusal(timeless, &[("a", 0)]).await, "its rows have no event time");
}

#[tokio::test]
async fn a_processing_timer_wakes_a_following_job() {
    let function = script(
        |at, state| state.set_timer(Clock::Processing, state.now() + at).map(|()| None),
        |timer, state| Ok(Some(format!("{:?} {}", timer.clock, timer.time <= state.now()))),
    );
    let mut stream = Stream::new();
    stream.log.push(Row { key: "a".to_owned(), at: 200_000 });
    let job = stream.job(function).epoch(Duration::from_millis(10));
    let handle = job.follow_handle();
    let watch = async {
        while stream.output.batches().is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        handle.finish();
        Ok(())
    };
    tokio::time::timeout(Duration::from_secs(60), futures::future::try_join(job.follow(), watch))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(from_batch::<Line>(&stream.output.batches()[0]).unwrap()[0].text, "a Processing true");
    assert_eq!(stream.job(counter()).status().await.unwrap().runs.len(), 2, "idle epochs commit nothing");
}
