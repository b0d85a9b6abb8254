//! Groups in memory and beyond it, most of them against totals kept in a map.

use std::collections::BTreeMap;
use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use fanfold::arrow::datatypes::Int64Type;
use fanfold_transform_sql::Query;

use crate::support::{Ran, Table, job, run, sorted};

const TOTALS: &str = "select k, count(*) as c, sum(n) as t, min(n) as lo from a group by k";

/// Checks the count, sum and least of the row numbers under each key.
async fn check(keys: Int64Array, tasks: usize, memory: usize) -> Ran {
    let mut expected = BTreeMap::<_, [i64; 3]>::new();
    for (number, key) in (0..).zip(&keys) {
        let [count, sum, _] = expected.entry(key).or_insert([0, 0, number]);
        (*count, *sum) = (*count + 1, *sum + number);
    }
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..keys.len() as i64));
    let batch = RecordBatch::try_from_iter([("k", Arc::new(keys) as ArrayRef), ("n", numbers)]).unwrap();
    let table = Table { name: "a", batch, bytes: 1 << 30 };
    let ran = run(job(&[table], Query::new(TOTALS)).parallelism(tasks).memory(memory), &["it"]).await.unwrap();
    for batch in &ran.ports[0] {
        let [keys, totals @ ..] = [0, 1, 2, 3].map(|column| batch.column(column).as_primitive::<Int64Type>());
        for (row, key) in keys.iter().enumerate() {
            assert_eq!(expected.remove(&key), Some(totals.map(|column| column.value(row))), "{key:?}");
        }
    }
    assert_eq!(expected.first_key_value(), None);
    ran
}

#[tokio::test]
async fn many_groups_have_their_totals_in_memory_and_beyond_it() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut key = || match random.u8(..20) {
        0 => random.choice([None, Some(0), Some(-1), Some(i64::MIN), Some(i64::MAX)]).unwrap(),
        1..10 => Some(random.i64(-40_000..40_000) << 32),
        _ => Some(random.i64(-40_000..40_000)),
    };
    let keys = Int64Array::from_iter((0..200_000).map(|_| key()));
    for (memory, spills) in [(1 << 30, false), (1 << 20, true)] {
        let ran = check(keys.clone(), 2, memory).await;
        assert_eq!(ran.report.counters.vertex("it").get("spilled_bytes") > 0, spills);
    }
}

#[tokio::test]
async fn keys_that_repeat_only_after_a_million_rows_are_still_merged() {
    check(Int64Array::from_iter_values((0..1_010_000).map(|row| row % 900_000)), 1, 1 << 30).await;
}

#[tokio::test]
async fn keys_keep_their_type() {
    for (kind, first, second) in [
        ("smallint", "-32768", "7"),
        ("date", "1969-12-31", "2024-02-29"),
        ("timestamp", "1969-12-31T23:59:59.000001", "2024-02-29T12:00:00"),
        ("timestamptz", "1969-12-31T23:59:59Z", "2024-02-29T12:00:00Z"),
    ] {
        let table =
            Table::csv("a", &format!("k {kind}, n int"), &format!("{first},1\n,2\n{second},3\n{first},4\n,5\n"));
        let ran = run(job(&[table], Query::new(TOTALS)).parallelism(2), &["it"]).await.unwrap();
        assert_eq!(sorted(ran.rows(0)), [format!("{first}|2|5|1"), format!("{second}|1|3|3"), "null|2|7|2".to_owned()]);
        assert!(ran.columns().starts_with(&format!("k {kind},")), "{}", ran.columns());
    }
}

#[tokio::test]
async fn groups_of_any_keys_and_aggregates_are_the_same_in_memory_and_beyond_it() {
    let mut random = fastrand::Rng::with_seed(2);
    let row = |n: usize| {
        let (key, float) = (random.u32(..70_000), random.choice(["0.0", "-0.0", "NaN", "1.5", ""]).unwrap());
        let text = if key % 1000 == 0 { String::new() } else { format!("{key:0>30}") };
        format!("{text},{float},{n}\n")
    };
    let rows: String = (0..90_000).map(row).collect();
    let tables = [Table::csv("a", "s text, f double, n bigint", &rows).large()];
    for sql in [
        "select s, count(*) as c, avg(n) as a, max(n) as hi from a group by s",
        "select s, abs(f) as f, sum(n) as t from a group by s, f",
        "select substr(s, 2) as s, sum(f) as f from a group by 1",
        "select distinct s, n % 3 as n from a",
    ] {
        let within = async |memory| run(job(&tables, Query::new(sql)).parallelism(1).memory(memory), &["it"]).await;
        let (held, spilled) = (within(1 << 30).await.unwrap(), within(1 << 20).await.unwrap());
        let has_spilled = [&held, &spilled].map(|ran| ran.report.counters.vertex("it").get("spilled_bytes") > 0);
        assert_eq!(has_spilled, [false, true], "{sql}");
        assert!(sorted(held.rows(0)) == sorted(spilled.rows(0)), "{sql}");
    }
}

#[tokio::test]
async fn groups_far_beyond_memory_are_written_to_disk_once() {
    const GROUPS: i64 = 400_000;
    let ran = check(Int64Array::from_iter_values((0..GROUPS).map(|key| key * 7919)), 1, 1 << 20).await;
    // A key and three totals, and the headers of small batches.
    let per_group = ran.report.counters.vertex("it").get("spilled_bytes") / GROUPS as u64;
    assert!((40..60).contains(&per_group), "{per_group}");
}
