use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use fanfold::Error;
use fanfold::dag::{Blueprint, InputSchemas};
use fanfold::function::{KeyedBatchFunction, schema_of, to_batch};
use fanfold::keyed::{Key, TaskState};
use fanfold::runtime::{Collector, Inputs, Rows};

use super::*;

#[tokio::test]
async fn values_follow_their_keys_through_changes_of_parallelism() {
    let keys: Vec<String> = (0..200).map(|key| format!("k{key}")).collect();
    let (mut stream, mut random, mut model) = (Stream::new(), fastrand::Rng::with_seed(1), BTreeMap::new());
    for parallelism in [1, 7, 2, 3, 16, 1] {
        let rows: Vec<_> = (0..300).map(|_| (keys[random.usize(..keys.len())].as_str(), 0)).collect();
        let mut expected = Vec::new();
        for (key, _) in &rows {
            expected.push(format!("{key} {}", model.entry(*key).and_modify(|count| *count += 1).or_insert(1)));
        }
        stream.parallelism = parallelism;
        let mut lines = stream.run(counter(), &rows).await;
        lines.sort();
        expected.sort();
        assert_eq!(lines, expected);
    }
}

#[tokio::test]
async fn failed_attempts_failed_runs_and_dry_runs_leave_the_state_untouched() {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    let mut stream = Stream::new();
    let failing_once = without_timers(|at, state| {
        let line = count(&COUNT, state);
        if at == 1 && !HAS_FAILED.swap(true, Ordering::SeqCst) { Err(Error::transient("a hiccup")) } else { line }
    });
    assert_eq!(stream.run(failing_once, &[("a", 0), ("a", 1)]).await, ["a 1", "a 2"]);
    assert!(HAS_FAILED.load(Ordering::SeqCst));

    let failing = without_timers(|_, state| count(&COUNT, state).and(Err(Error::data("bad"))));
    assert_eq!(stream.refusal(failing, &[("a", 2)]).await, "bad");
    stream.job(counter()).run_with(RunOptions::new().dry_run(true)).await.unwrap();
    assert_eq!(stream.run(counter(), &[]).await, ["a 3"]);
}

#[tokio::test]
async fn another_version_is_upgraded_or_refused() {
    const TEXT: Value<String> = Value::new("count").version(2).upgrade(|old| {
        assert_eq!(old.version(), 1);
        Ok("x".repeat(old.read()?))
    });
    let mut stream = Stream::new();
    stream.run(counter(), &[("a", 0), ("a", 0)]).await;

    let not_upgraded = without_timers(|_, state| state.get(&Value::new("count").version(2)));
    assert_eq!(stream.refusal(not_upgraded, &[("a", 0)]).await, "the value `count` is stored in version 1, not 2");
    let retyped = without_timers(|_, state| state.get(&Value::new("count")));
    assert!(stream.refusal(retyped, &[]).await.starts_with("version 1 of the value `count` is not a"));
    let upgraded = without_timers(|_, state| {
        state.set(&TEXT, &format!("{}y", state.get(&TEXT)?.unwrap()))?;
        state.get(&TEXT)
    });
    assert_eq!(stream.run(upgraded, &[]).await, ["a xxy"]);
    assert_eq!(stream.refusal(counter(), &[("a", 0)]).await, "the value `count` is stored in version 2, not 1");
}

#[tokio::test]
async fn a_value_expires_unless_it_is_set_again() {
    let living = || {
        without_timers(|at, state| {
            let earlier = count(&COUNT.time_to_live(Duration::ZERO), state)?;
            if at == 1 {
                state.set(&COUNT.time_to_live(Duration::from_secs(3600)), &10)?;
            }
            Ok(earlier)
        })
    };
    let mut stream = Stream::new();
    assert_eq!(
        stream.run(living(), &[("brief", 0), ("brief", 0), ("long", 1)]).await,
        ["brief 1", "brief 2", "long 1"]
    );
    assert_eq!(stream.run(living(), &[("brief", 0), ("long", 0)]).await, ["brief 1", "long 11"]);

    // Expired values go even if their keys never return, so nothing is left to hold up a renaming.
    stream.run(without_timers(|_, _| Ok(None)), &[("other", 0)]).await;
    stream.vertex = "renamed";
    stream.options = RunOptions::new().force(true);
    assert_eq!(stream.run(counter(), &[("long", 0)]).await, ["long 1"]);
}

#[tokio::test]
async fn a_value_that_could_not_be_read_back_is_refused_when_it_is_set() {
    let function = without_timers(|_, state| state.set(&Value::new("mean"), &f64::NAN).map(|()| None));
    assert!(Stream::new().refusal(function, &[("a", 0)]).await.starts_with("the value `mean` cannot be stored"));
    let function =
        without_timers(|_, state| state.set(&Value::new("means"), &vec![None, Some(f32::INFINITY)]).map(|()| None));
    assert!(Stream::new().refusal(function, &[("a", 0)]).await.starts_with("the value `means` cannot be stored"));
}

#[tokio::test]
async fn entries_merge_this_runs_edits_with_the_committed_ones() {
    let editing = || {
        without_timers(|at, state| {
            let name = at.unsigned_abs() as u8;
            if at > 0 {
                state.set_entry(&[name], vec![name])
            } else {
                state.remove_entries(&[name]..&[name + 2])
            }
            let names: Vec<_> = state.entries(&[2]..&[9]).map(|(name, _)| name[0]).collect();
            Ok(Some(format!("{names:?} {:?}", state.entry(&[4]))))
        })
    };
    let mut stream = Stream::new();
    stream.run(editing(), &[("a", 1), ("a", 4), ("a", 6), ("a", 9), ("b", 5)]).await;
    let expected = ["a [3, 4, 6] Some([4])", "a [3, 4, 6] Some([4])", "a [6] None", "a [4, 6] Some([4])"];
    assert_eq!(stream.run(editing(), &[("a", 3), ("a", 6), ("a", -3), ("a", 4)]).await, expected);
    assert_eq!(stream.run(editing(), &[("a", -6), ("b", 8)]).await, ["a [4] Some([4])", "b [5, 8] None"]);
}

#[tokio::test]
async fn a_run_writes_only_what_it_changed() {
    let keys: Vec<String> = (0..5000).map(|key| format!("k{key}")).collect();
    let mut stream = Stream::new();
    stream.run(counter(), &Vec::from_iter(keys.iter().map(|key| (key.as_str(), 0)))).await;
    let before = stream.state_files();
    assert_eq!(stream.run(counter(), &[("k7", 1)]).await, ["k7 2"]);
    let size = |files: &[(String, Vec<u8>)]| files.iter().map(|(_, content)| content.len()).sum::<usize>();
    let new: Vec<_> = stream.state_files().into_iter().filter(|file| !before.contains(file)).collect();
    assert!(size(&before) > 100_000 && size(&new) < 2000, "{} bytes, then {}", size(&before), size(&new));
}

#[tokio::test]
async fn a_batch_function_gets_one_key_at_a_time_between_its_hooks() {
    static CALLS: Mutex<Vec<String>> = Mutex::new(Vec::new());

    /// Emits the total of each key that an epoch touched.
    #[derive(Default)]
    struct Totals(Vec<Key>);

    impl KeyedBatchFunction for Totals {
        fn declare(&self, _: &InputSchemas, vertex: Blueprint) -> Result<Blueprint> {
            Ok(vertex.emits(schema_of::<Line>()?))
        }

        async fn start_epoch(&mut self, _: Inputs, state: &mut TaskState, _: &Collector) -> Result<()> {
            CALLS.lock().unwrap().push(format!("start {:?}", state.watermark()));
            Ok(())
        }

        async fn call(&mut self, rows: Rows, state: &mut KeyState<'_>, _: &Collector) -> Result<()> {
            let keys: Vec<_> = from_batch::<Row>(rows.batch())?.into_iter().map(|row| row.key).collect();
            CALLS.lock().unwrap().push(keys.concat());
            self.0.push(state.key().clone());
            state.set_timer(fanfold::keyed::Clock::Event, 0)?;
            state.set(&COUNT, &(state.get(&COUNT)?.unwrap_or(0) + rows.len() as u64))
        }

        async fn on_timer(&mut self, _: Timer, _: &mut KeyState<'_>, _: &Collector) -> Result<()> {
            CALLS.lock().unwrap().push("timer".to_owned());
            Ok(())
        }

        async fn end_epoch(&mut self, state: &mut TaskState, out: &Collector) -> Result<()> {
            CALLS.lock().unwrap().push("end".to_owned());
            for key in &self.0 {
                let state = state.of(key);
                let text = format!("{} {:?}", state.key_as::<JustKey>()?.key, state.get(&COUNT)?);
                out.emit(to_batch(&[Line { text }])?).await?;
            }
            Ok(())
        }
    }

    let (mut stream, totals) = (Stream::new(), function::keyed_batches(keying(), Totals::default));
    assert_eq!(stream.run(totals.clone(), &[("a", 1), ("b", 2), ("a", 3)]).await, ["a Some(2)", "b Some(1)"]);
    assert_eq!(stream.run(totals, &[("b", 20)]).await, ["b Some(2)"]);
    assert_eq!(CALLS.lock().unwrap().join(", "), "start None, aa, b, end, start Some(-7), b, timer, timer, end");
}
