use std::collections::BTreeSet;

use fanfold::Vertex;
use fanfold_transform_sql::{Filter, IdFrom, Query, RowId};
use twox_hash::XxHash3_128;

use crate::support::{Table, failure, job, mistakes, run, sorted, sources};

fn hash(text: &str) -> String {
    format!("{:032x}", XxHash3_128::oneshot(text.as_bytes()))
}

fn last_column(rows: Vec<String>) -> Vec<String> {
    rows.iter().map(|row| row.rsplit('|').next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn ids_are_the_documented_hashes() {
    let columns = "n int, s text, d decimal(5,2), x double, b boolean, day date, at timestamp, z timestamptz, t time";
    let rows = "7,é,1.5,2,true,2024-03-01,2024-03-01T10:00:00.5,2024-03-01T10:00:00Z,10:00:00\n,,,,,,,,\n";
    let table = [Table::csv("raw", columns, rows)];
    let content =
        "1:7,2:é,4:1.50,3:2.0,4:true,10:2024-03-01,23:2024-03-01T10:00:00.500,20:2024-03-01T10:00:00Z,8:10:00:00,";
    let cases = [
        (IdFrom::Position, ["3:raw,1:1,1:0,", "3:raw,1:2,1:0,"]),
        (IdFrom::Content, [content, "-,-,-,-,-,-,-,-,-,"]),
        (IdFrom::Columns(vec!["s".into(), "n".into()]), ["2:é,1:7,", "-,-,"]),
    ];
    for (from, hashed) in cases {
        let ran = run(job(&table, RowId::new("id").from(from)), &["it"]).await.unwrap();
        assert_eq!(last_column(ran.rows(0)), hashed.map(hash));
    }
}

#[tokio::test]
async fn rows_that_share_an_origin_get_distinct_ids_at_any_parallelism() {
    let table = [Table::csv("raw", "n int", &"1\n".repeat(300))];
    let ids = async |tasks, own_tasks| {
        let job = sources(&table)
            .parallelism(tasks)
            .vertex(Vertex::transform("copy", Query::new("select 2 as n from raw")).input("raw"))
            .vertex(Vertex::transform("both", Filter::new("true")).input("raw").input("copy"))
            .vertex(Vertex::transform("it", RowId::new("id")).input("both").input("raw").parallelism(own_tasks));
        sorted(run(job, &["it"]).await.unwrap().rows(0))
    };
    let first = ids(1, 1).await;
    assert_eq!(BTreeSet::from_iter(last_column(first.clone())).len(), 900);
    assert_eq!(ids(4, 3).await, first);
    assert_eq!(ids(2, 5).await, first);
}

#[tokio::test]
async fn rows_with_no_position_and_wrong_columns_are_refused() {
    let table = [Table::csv("raw", "n int", "1\n")];
    let grouped = sources(&table)
        .vertex(Vertex::transform("totals", Query::new("select count(*) as c from raw")).input("raw"))
        .vertex(Vertex::transform("it", RowId::new("id")).input("totals"));
    assert!(failure(grouped, &["it"]).await.message().contains("no position"));

    let found = mistakes(job(&table, RowId::new("n").from(IdFrom::Columns(vec!["m".into()])))).await;
    assert_eq!(found, ["column: the new column cannot be named `n`", "from: there is no column `m`"]);
}
