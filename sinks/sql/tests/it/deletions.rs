//! The counts of what a run deletes.

use fanfold::arrow::array::RecordBatch;
use fanfold::output::{Deleted, Mode};
use fanfold_sink_sql::SqlOutput;

use crate::support::*;

on_every_database!(
    each_member_counts_the_rows_that_it_deletes,
    only_partitions_that_had_rows_are_counted,
    rows_that_a_cascade_deletes_are_counted,
);

async fn deleted_by(db: &Db, sequence: u64, outputs: &[(&str, SqlOutput, RecordBatch)]) -> Vec<Deleted> {
    let mut run = db.prepare("j", sequence, outputs).await;
    let deleted = outputs.iter().map(|(name, ..)| run.plans[0].deleted(name)).collect();
    run.publish().await.unwrap();
    deleted
}

async fn each_member_counts_the_rows_that_it_deletes(db: Db) {
    let outputs = [
        ("upserted", db.table("a").mode(Mode::Upsert).key(["id"]), people(&["1|ann"])),
        ("two", db.table("b").mode(Mode::Replace), people(&["1|ann", "2|bo"])),
        ("one", db.table("c").mode(Mode::Replace), people(&["3|cy"])),
    ];
    let rows = |rows| Deleted::new().rows(rows);
    assert_eq!(deleted_by(&db, 1, &outputs).await, [Deleted::new(), rows(0), rows(0)]);
    assert_eq!(deleted_by(&db, 2, &outputs).await, [Deleted::new(), rows(2), rows(1)]);
}

async fn only_partitions_that_had_rows_are_counted(db: Db) {
    let text = db.pick("text collate nocase", "text", "varchar(9) collate utf8mb4_general_ci");
    db.sql(&format!("create table t (id bigint, name {text})")).await;
    let table = db.table("t").mode(Mode::ReplacePartitions).partition_by(["name"]);
    let old = people(&["1|a", "2|a", "3|A", "4|NULL", "5|NULL", "6|b"]);
    assert_eq!(deleted_by(&db, 1, &[("out", table.clone(), old)]).await, [Deleted::new().rows(0).partitions(0)]);
    let new = people(&["7|a", "8|A", "9|NULL", "9|new", "9|B"]);
    assert_eq!(deleted_by(&db, 2, &[("out", table, new)]).await, [Deleted::new().rows(5).partitions(3)]);
    assert_eq!(db.sql("select * from t").await, ["6|b", "7|a", "8|A", "9|B", "9|NULL", "9|new"]);
}

async fn rows_that_a_cascade_deletes_are_counted(db: Db) {
    db.sql(
        "create table t (id bigint primary key, boss bigint, foreign key (boss) references t (id) on delete cascade); \
         insert into t values (1, null), (2, 1), (3, 2)",
    )
    .await;
    let output = ("out", db.table("t").mode(Mode::Replace), rows("id bigint", &["7"]));
    assert_eq!(deleted_by(&db, 1, &[output]).await, [Deleted::new().rows(3)]);
    assert_eq!(db.sql("select id from t").await, ["7"]);
}
