//! Windows in one full run. `tests/e2e/test_windows.py` cuts the input into many.

use std::time::Duration;

use fanfold_transform_sql::Window;

use crate::support::{Table, failure, job, mistakes, run, sorted};

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);

fn sales() -> [Table; 1] {
    let rows = "2024-03-01,tea,1,0.50\n2024-03-01,tea,0,1.00\n2024-03-02,jam,4,\n2024-03-01,tea,1,2.50\n";
    [Table::csv("sales", "day date not null, Product text, units int, price decimal(6,2)", rows)]
}

#[tokio::test]
async fn the_columns_are_the_key_the_bounds_and_the_aggregates() {
    let window = Window::new("day", DAY)
        .key(["Product"])
        .aggregate("Rows", "COUNT(*)")
        .aggregate("mean", "avg(PRICE)")
        .aggregate("each", "sum(10 / units) filter (where units <> 0) / count(*)")
        .aggregate("kinds", "approx_distinct(units)")
        .aggregate("sizes", "sum(distinct units)")
        .aggregate("top", "upper(max(lower(product)) || min('''s  )'))")
        .aggregate("least", "percentile_cont(0) within group (order by units) + first_value(price) ignore nulls");
    let ran = run(job(&sales(), window).parallelism(3), &["it"]).await.unwrap();
    let expected = [
        "jam|2024-03-02T00:00:00|2024-03-03T00:00:00|1|null|2|1|4|JAM'S  )|null",
        "tea|2024-03-01T00:00:00|2024-03-02T00:00:00|3|1.333333|6|2|1|TEA'S  )|0.5",
    ];
    assert_eq!(sorted(ran.rows(0)), expected);
    let columns = "Product text, window_start timestamp not null, window_end timestamp not null, Rows bigint not null, \
                   mean decimal(10,6), each bigint, kinds bigint not null, sizes bigint, top text, least double";
    assert_eq!(ran.columns().replace('"', ""), columns);
}

#[tokio::test]
async fn more_panes_than_are_gathered_at_once_still_add_up() {
    let rows: String = (0..140_000).map(|row| format!("2024-03-01,{},{row}\n", row % 70_000)).collect();
    let table = Table::csv("rows", "day date, id int, n bigint", &rows);
    let window = Window::new("day", DAY).key(["id"]).aggregate("total", "sum(n)");
    let ran = run(job(&[table], window), &["it"]).await.unwrap();
    let row = |id| format!("{id}|2024-03-01T00:00:00|2024-03-02T00:00:00|{}", 2 * id + 70_000);
    assert!(sorted(ran.rows(0)) == sorted((0..70_000).map(row).collect()));
}

#[tokio::test]
async fn an_argument_that_fails_shows_its_row() {
    let error = failure(job(&sales(), Window::new("day", DAY).aggregate("each", "sum(10 / units)")), &["it"]).await;
    assert!(error.message().starts_with("`sum(10 / units)` failed: division by zero\n  sales, line 2:"), "{error}");
}

#[tokio::test]
async fn every_mistake_is_reported_with_its_setting() {
    let window = Window::new("units", MINUTE)
        .slide(DAY)
        .key(["shop"])
        .aggregate("a", "units")
        .aggregate("b", "sum(units) + price")
        .aggregate("c", "sum(cost)")
        .aggregate("d", "sum(units) over ()");
    let expected = [
        "time: `units` is int, not a timestamp or a date",
        "slide: `slide` is longer than `size`, so some rows would be in no window",
        "key: there is no column `shop`",
        "aggregates.a: `units` is not an aggregate",
        "aggregates.b: `price` is outside every aggregate in `sum(units) + price`",
        "aggregates.c: there is no column `cost`",
        "aggregates.d: `sum(units) over ()` is not an aggregate",
    ];
    assert_eq!(mistakes(job(&sales(), window)).await, expected);

    let counted = |window: Window| window.aggregate("n", "count(*)");
    for (window, expected) in [
        (Window::new("day", DAY), "aggregates: it has no aggregates"),
        (counted(Window::new("day", Duration::ZERO)), "size: a window's size cannot be 0ns"),
        (counted(Window::new("day", DAY).slide(MINUTE / 60)), "slide: each row would be in 86400 windows"),
        (Window::new("day", DAY).aggregate("window_end", "count(*)"), ": two of its columns are named `window_end`"),
        (Window::new("day", DAY).aggregate("n", "max(sum(units))"), "aggregates.n: "),
    ] {
        let found = mistakes(job(&sales(), window)).await;
        assert!(found.len() == 1 && found[0].starts_with(expected), "{found:?}");
    }
}

#[tokio::test]
async fn a_percentile_is_interpolated_exactly_in_either_order() {
    let table = Table::csv("rows", "day date, n int", "2024-03-01,0\n2024-03-01,\n2024-03-01,300000000\n");
    let window = Window::new("day", DAY)
        .aggregate("up", "percentile_cont(0.00000025) within group (order by n)")
        .aggregate("down", "percentile_cont(0.25) within group (order by n desc)");
    let ran = run(job(&[table], window), &["it"]).await.unwrap();
    assert_eq!(ran.rows(0), ["2024-03-01T00:00:00|2024-03-02T00:00:00|75.0|225000000.0"]);
}
