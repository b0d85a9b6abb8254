use fanfold::ErrorKind;
use fanfold_transform_sql::{Filter, Query};

use crate::support::{Table, failure, job, run};

async fn query(columns: &str, rows: &str, sql: &str) -> Vec<String> {
    let table = [Table::csv("t", columns, rows)];
    let one = run(job(&table, Query::new(sql)), &["it"]).await.unwrap().rows(0);
    assert_eq!(run(job(&table, Query::new(sql)).parallelism(3), &["it"]).await.unwrap().rows(0).len(), one.len());
    one
}

#[tokio::test]
async fn decimal_literals_stay_exact() {
    let rows =
        query("d decimal(20,2)", "123456789012345678.10\n", "select d * 1.1 as a, 0.1 + 0.2 = 0.3 as b from t").await;
    assert_eq!(rows, ["135802467913580245.910|true"]);
}

#[tokio::test]
async fn a_double_that_meets_a_decimal_literal_stays_a_double() {
    let sql = "select x > 0.0 as a, x between 0.0 and 1e301 as b, x in (0.1, 0.5) as c, coalesce(x, 0.5) as d, \
        case when x > 1 then x else 0.25 end as e from t";
    let expected = ["true|true|false|1e-30|0.25", "true|true|false|1e300|1e300", "true|true|true|0.1|0.25"];
    assert_eq!(query("x double", "1e-30\n1e300\n0.1\n", sql).await, expected);
    let ran = run(job(&[Table::csv("t", "x real", "0.1\n1e30\n")], Filter::new("x = 0.1")), &["it"]).await.unwrap();
    assert_eq!(ran.rows(0), ["0.1"]);
}

#[tokio::test]
async fn overflow_is_an_error_wherever_it_happens() {
    let rows = format!("9223372036854775807,{0},1e308\n5,{0},1e308\n", "9".repeat(38));
    let table = [Table::csv("t", "n bigint, d decimal(38,0), x double", &rows)];
    for sql in [
        "select n + 1 as v from t",
        "select n * 2 as v from t",
        "select -(-n - 1) as v from t",
        "select n from t where n + 1 < 0",
        "select 9223372036854775807 + 1 as v from t",
        "select sum(n) as v from t",
        "select sum(d) as v from t",
        "select sum(x) as v from t",
        "select d + 1 as v from t",
        "select d, sum(n) as v from t group by d",
        "select sum(distinct n) as v, count(distinct d) as w from t",
        "select sum(n) over (order by n) as v from t",
        "select sum(n) over (order by n rows 1 preceding) as v from t",
        "select count(*) as v from t group by n + 1",
    ] {
        let error = failure(job(&table, Query::new(sql)), &["it"]).await;
        assert_eq!(error.kind(), ErrorKind::Data, "{sql}: {error}");
        assert!(error.message().contains("overflows") || error.message().contains("too large"), "{sql}: {error}");
    }
}

#[tokio::test]
async fn a_sum_that_fits_is_right_although_its_parts_do_not() {
    let rows = "9223372036854775807\n9223372036854775807\n-9223372036854775807\n";
    assert_eq!(query("n bigint", rows, "select sum(n) as total from t").await, ["9223372036854775807"]);
}

#[tokio::test]
async fn a_sum_of_doubles_is_rounded_once_at_any_parallelism() {
    let mut random = fastrand::Rng::with_seed(7);
    // Multiples of 2^-40 below 2^80, whose true sum an i128 holds.
    let units: Vec<i128> = (0..600).map(|_| i128::from(random.i64(-1 << 52..1 << 52)) << random.u32(..64)).collect();
    let value = |units: i128| units as f64 / 2_f64.powi(40);
    let rows: String =
        units.iter().enumerate().map(|(row, units)| format!("{},{:e}\n", row % 20, value(*units))).collect();
    let table = [Table::csv("t", "k int, x double", &rows)];
    let expected: Vec<f64> = (0..20).map(|key| value(units.iter().skip(key).step_by(20).sum())).collect();
    for tasks in [1, 2, 7] {
        let sums = job(&table, Query::new("select sum(x) as total from t group by k order by k")).parallelism(tasks);
        let sums = run(sums, &["it"]).await.unwrap().rows(0);
        assert_eq!(Vec::from_iter(sums.iter().map(|sum| sum.parse::<f64>().unwrap())), expected);
    }
}

#[tokio::test]
async fn sums_keep_nulls_infinities_and_small_terms() {
    let rows = "1,1e16\n1,1\n1,-1e16\n2,\n3,inf\n3,1\n4,inf\n4,-inf\n";
    let sums = query("k int, x double", rows, "select sum(x) as s, avg(x) as a from t group by k order by k").await;
    assert_eq!(sums, ["1.0|0.3333333333333333", "null|null", "inf|inf", "NaN|NaN"]);
}
