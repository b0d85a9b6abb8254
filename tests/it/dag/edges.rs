use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fanfold::arrow::array::{
    ArrayRef, AsArray, DictionaryArray, Float64Array, Int32Array, Int64Array, ListArray, RecordBatch, StringViewArray,
};
use fanfold::arrow::compute::concat_batches;
use fanfold::arrow::datatypes::{Int32Type, Int64Type};
use fanfold::dag::Edge;
use fanfold::function::{from_batch, to_batch};
use fanfold::runtime::{Collector, Inputs};
use fanfold::source::IterSource;
use fanfold::store::Store;
use fanfold::{Result, Vertex};
use serde::{Deserialize, Serialize};

use super::support::*;

const BUDGETS: [usize; 3] = [1, 400_000, 1 << 30];

/// Emits each key with the index of the task that got it.
async fn tag_with_task(inputs: Inputs, out: Collector) -> Result<()> {
    let mut input = inputs.merged()?.typed::<Pair>()?;
    while let Some(pair) = input.next_row().await? {
        out.emit(to_batch(&[Pair { value: out.task_index() as i64, ..pair }])?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn three_sources_read_one_by_one_come_in_the_order_asked_for() {
    let union = process("union", |mut inputs, out| async move {
        for name in ["c", "a", "b"] {
            let mut input = inputs.take(name)?;
            while let Some(rows) = input.next_rows().await? {
                out.emit(rows).await?;
            }
        }
        Ok(())
    });
    let rows = |key| pairs((0..100).map(|value| (key, value)));
    let job =
        job([source("a", rows(1)), source("b", rows(2)), source("c", rows(3)), union.input("a").input("b").input("c")]);
    let ([union], report) = collect(job, ["union"]).await;
    assert_eq!(read::<Pair>(&union), [rows(3), rows(1), rows(2)].concat());
    assert_eq!(report.counters.vertex("union").get("read"), 300);
}

#[tokio::test]
async fn interleaved_inputs_take_turns_until_each_ends() {
    let turns = process("turns", |inputs, out| async move {
        let mut inputs = inputs.interleaved();
        while let Some((name, rows)) = inputs.next_rows().await? {
            out.count_in("from", name, rows.len() as u64);
            out.emit(rows).await?;
        }
        Ok(())
    });
    let rows = |name, key, count| sliced(name, &to_batch(&pairs((0..count).map(|value| (key, value)))).unwrap(), 1);
    let job =
        job([rows("a", 1, 3), rows("b", 2, 1), rows("c", 3, 2), turns.input("a").input("b").input("c").parallelism(1)]);
    let ([turns], report) = collect(job, ["turns"]).await;
    assert_eq!(read::<Pair>(&turns), pairs([(1, 0), (2, 0), (3, 0), (1, 1), (3, 1), (1, 2)]));
    assert_eq!(report.counters.vertex("turns").group("from").collect::<Vec<_>>(), [("a", 3), ("b", 1), ("c", 2)]);
}

#[tokio::test]
async fn merged_inputs_are_one_sorted_run_only_if_all_are_sorted_alike() {
    let by_key = || Edge::one_to_one().sorted_by("key");
    for (second, expected) in
        [(by_key(), [(1, 11), (1, 21), (2, 20), (3, 10)]), (Edge::one_to_one(), [(1, 11), (3, 10), (2, 20), (1, 21)])]
    {
        let merge = process("merge", pass_on).input_via("a", by_key()).input_via("b", second);
        let job = job([source("a", pairs([(3, 10), (1, 11)])), source("b", pairs([(2, 20), (1, 21)])), merge]);
        assert_eq!(read::<Pair>(&collect(job, ["merge"]).await.0[0]), pairs(expected));
    }
}

#[tokio::test]
async fn sort_is_stable_with_nulls_last_and_keeps_origins_at_any_budget() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Row {
        name: Option<String>,
        rank: i32,
        number: i64,
    }
    let mut random = fastrand::Rng::with_seed(1);
    let names =
        ["", "a", "a\0", "a long name that differs only at its end 1", "a long name that differs only at its end 2"];
    let row = |number| Row {
        name: names.get(random.usize(..6)).map(|name| name.to_string()),
        rank: random.i32(-9..9),
        number,
    };
    let rows: Vec<_> = (0..6000).map(row).collect();
    let mut expected = rows.clone();
    expected.sort_by_key(|row| (row.name.is_none(), row.name.clone(), Reverse(row.rank)));

    for memory in BUDGETS {
        let rows = rows.clone();
        let part = move |part: usize| rows[part * 200..][..200].iter().cloned().map(Ok).collect::<Vec<_>>();
        let check = process("check", |inputs, out| async move {
            let mut input = inputs.merged()?;
            while let Some(rows) = input.next_rows().await? {
                for (index, row) in from_batch::<Row>(rows.batch())?.iter().enumerate() {
                    let origin = rows.origin(index).unwrap();
                    assert_eq!(
                        (origin.source, origin.line),
                        (&*format!("raw[{}]", row.number / 200), row.number % 200 + 1)
                    );
                }
                out.emit(rows).await?;
            }
            Ok(())
        });
        let edge = Edge::one_to_one().sorted_by("name").sorted_by_descending("rank");
        let job =
            job([Vertex::source("raw", IterSource::in_parts(30, part)), check.input_via("raw", edge).parallelism(1)]);
        assert!(read::<Row>(&collect(job.memory(memory), ["check"]).await.0[0]) == expected, "budget {memory}");
    }
}

#[tokio::test]
async fn sort_spills_only_beyond_its_budget() {
    for (memory, spills) in [(100_000, true), (1 << 30, false)] {
        let (journal, spilled) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
        let (folder, seen) = (journal.path().join("test/staging/1/spill"), spilled.clone());
        let watch = process("watch", move |inputs, _| {
            let (folder, seen) = (folder.clone(), seen.clone());
            async move { inputs.merged()?.next_rows().await.map(|_| seen.store(folder.exists(), Ordering::SeqCst)) }
        });
        let job = job([source("raw", numbered(10_000)), watch.input_via("raw", Edge::one_to_one().sorted_by("key"))]);
        with_outputs(job, ["watch"])
            .0
            .memory(memory)
            .journal(Store::local(journal.path()).unwrap())
            .run()
            .await
            .unwrap();
        assert_eq!(spilled.load(Ordering::SeqCst), spills);
        assert!(!journal.path().join("test/staging/1").exists());
    }
}

#[tokio::test]
async fn views_dictionaries_and_lists_survive_slicing_spilling_and_sorting() {
    let batch = |order: Vec<i64>| {
        let texts: Vec<_> = order.iter().map(|number| format!("text that is not inlined {}", number % 300)).collect();
        let lists = order.iter().map(|&number| (number % 5 > 0).then(|| vec![Some(number); number as usize % 3]));
        let columns: [(_, ArrayRef); 4] = [
            ("key", Arc::new(Int64Array::from(order.clone()))),
            ("view", Arc::new(StringViewArray::from_iter_values(&texts))),
            ("dictionary", Arc::new(texts.iter().map(String::as_str).collect::<DictionaryArray<Int32Type>>())),
            ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let (input, expected) = (batch((0..2000).map(|number| number * 7 % 2000).collect()), batch((0..2000).collect()));
    for memory in BUDGETS {
        let sort = process("sort", pass_on).input_via("raw", Edge::grouped(["key"])).parallelism(1);
        let ([sorted], _) = collect(job([sliced("raw", &input, 30), sort]).memory(memory), ["sort"]).await;
        assert!(concat_batches(&input.schema(), &sorted.batches()).unwrap() == expected, "budget {memory}");
    }
}

#[tokio::test]
async fn groups_stream_whole_at_any_budget_and_can_be_left_early() {
    // Key 0 is far larger than the small budgets, and key 3 is left after its first batch.
    let rows = pairs((0..20_000).map(|value| (if value % 3 == 0 { value % 50 } else { 0 }, value)));
    let mut expected = BTreeMap::new();
    for row in &rows {
        *expected.entry(row.key).or_insert(0) += if row.key == 3 { 0 } else { row.value };
    }
    for memory in BUDGETS {
        let sums = process("sums", |inputs, out| async move {
            let mut input = inputs.merged()?;
            while let Some(mut group) = input.next_group().await? {
                let mut sum = Pair { key: group.key()["key"].as_primitive::<Int64Type>().value(0), value: 0 };
                while let Some(batch) = group.next_batch().await?.filter(|_| sum.key != 3) {
                    let rows = from_batch::<Pair>(&batch)?;
                    assert!(rows.iter().all(|row| row.key == sum.key));
                    sum.value += rows.iter().map(|row| row.value).sum::<i64>();
                }
                out.emit(to_batch(&[sum])?).await?;
            }
            Ok(())
        });
        let job = job([sliced("raw", &to_batch(&rows).unwrap(), 900), sums.input_via("raw", Edge::grouped(["key"]))]);
        assert_eq!(sorted(read::<Pair>(&collect(job.memory(memory), ["sums"]).await.0[0])), pairs(expected.clone()));
    }
}

#[tokio::test]
async fn reading_groups_of_an_ungrouped_edge_says_how_to_group_it() {
    let groups = process("groups", |inputs, _| async move { inputs.merged()?.next_group().await.map(drop) });
    let error = failure(job([source("raw", numbered(3)), groups.input("raw")]), ["groups"]).await;
    assert_eq!(error.to_string(), "transform `groups`: `raw` is not grouped");
    assert!(error.help().unwrap().contains("Edge::grouped"));
}

#[tokio::test]
async fn both_zeros_and_all_nans_are_one_key_each() {
    let keys: ArrayRef = Arc::new(Float64Array::from(vec![0.0, f64::NAN, -0.0, -f64::NAN, 1.0]));
    let count = process("count", |inputs, out| async move {
        let mut input = inputs.merged()?;
        while input.next_group().await?.is_some() {
            out.count("groups", 1);
        }
        Ok(())
    });
    let raw = sliced("raw", &RecordBatch::try_from_iter([("key", keys)]).unwrap(), 1);
    let (_, report) =
        collect(job([raw, count.input_via("raw", Edge::grouped(["key"])).parallelism(8)]), ["count"]).await;
    assert_eq!(report.counters.vertex("count").get("groups"), 3);
}

#[tokio::test]
async fn equal_keys_of_different_widths_meet_in_one_task() {
    let narrow: ArrayRef = Arc::new(Int32Array::from_iter_values(0..40));
    let narrow = RecordBatch::try_from_iter([("key", narrow.clone()), ("value", narrow)]).unwrap();
    let by_key = || Edge::scatter_gather(["key"]);
    let tag = process("tag", tag_with_task).input_via("wide", by_key()).input_via("narrow", by_key());
    let job = job([source("wide", pairs((0..40).map(|key| (key, 0)))), sliced("narrow", &narrow, 9), tag]);
    let tagged = sorted(read::<Pair>(&collect(job, ["tag"]).await.0[0]));
    assert_eq!(tagged.len(), 80);
    assert!(tagged.chunks(2).all(|both| both[0] == both[1]), "{tagged:?}");
    assert!((0..3).all(|task| tagged.iter().any(|pair| pair.value == task)));
}

#[tokio::test]
async fn custom_partitioner_picks_each_rows_task() {
    let by_tens = Edge::grouped(["key"]).partitioner(|keys, tasks| {
        assert_eq!((keys.num_columns(), tasks), (1, 3));
        Ok(keys["key"].as_primitive::<Int64Type>().values().iter().map(|key| *key as usize / 10).collect())
    });
    let raw = source("raw", pairs((0..30).rev().map(|key| (key, 0))));
    let ([tagged], _) = collect(job([raw, process("tag", tag_with_task).input_via("raw", by_tens)]), ["tag"]).await;
    assert_eq!(read::<Pair>(&tagged), pairs((0..30).map(|key| (key, key / 10))));
}

#[tokio::test]
async fn partitioner_that_would_lose_rows_fails_the_job() {
    for (tasks, expected) in
        [(vec![0], "gave 1 tasks for 2 rows"), (vec![0, 3], "chose task 3, but the tasks are 0 to 2")]
    {
        let edge = Edge::scatter_gather(["key"]).partitioner(move |_, _| Ok(tasks.clone()));
        let error = failure(job([source("raw", numbered(2)), copy("next").input_via("raw", edge)]), ["next"]).await;
        assert_eq!(error.to_string(), format!("source `raw`: the partitioner of its edge to `next` {expected}"));
    }
}

#[tokio::test]
async fn tiny_batches_cross_an_exchange_joined_and_in_order() {
    let raw = sliced("raw", &to_batch(&numbered(3000)).unwrap(), 1);
    let ([all], _) = collect(job([raw, process("all", pass_on).input("raw").parallelism(1)]), ["all"]).await;
    assert_eq!(read::<Pair>(&all), numbered(3000));
    assert!(all.batches().len() <= 3, "{} batches", all.batches().len());
}

#[tokio::test]
async fn fused_vertex_that_stops_reading_does_not_hold_up_its_sibling() {
    let first = process("first", |inputs, _| async move { inputs.merged()?.next_rows().await.map(drop) });
    let raw = sliced("raw", &to_batch(&numbered(500)).unwrap(), 10);
    let ([_, all], _) = collect(job([raw, first.input("raw"), copy("all").input("raw")]), ["first", "all"]).await;
    assert_eq!(read::<Pair>(&all), numbered(500));
}
