//! What a table shows of a job's commits.

use fanfold::output::{Destination, OutputFormat};
use fanfold_sink_sql::SqlOutput;

use crate::support::*;

on_every_database!(
    each_journal_shows_its_latest_run_on_this_table,
    dropped_table_is_missing_and_a_new_one_has_only_new_marks,
    mark_outlasts_an_output_that_is_renamed_or_moved,
    outputs_whose_long_names_share_a_row_each_have_a_mark,
);
on!(postgres_alone, Postgres, [ignore = "needs PostgreSQL; run scripts/test"], mark_is_found_in_another_schemas_ledger);

async fn find(table: &SqlOutput) -> Destination {
    table.destination("job", &people(&[]).schema()).await.unwrap()
}

/// The marks as `journal 2 run2`, after `missing` if the table is.
async fn shown_at(table: &SqlOutput, job: &str, destination: &Destination) -> Vec<String> {
    let published = table.published(job, destination).await.unwrap().unwrap();
    let marks = published.marks().iter();
    let marks = marks.map(|mark| format!("{} {} {}", mark.journal_id().unwrap(), mark.sequence(), mark.run_id()));
    (!published.exists()).then(|| "missing".to_owned()).into_iter().chain(marks).collect()
}

async fn shown(table: &SqlOutput) -> Vec<String> {
    shown_at(table, "job", &find(table).await).await
}

async fn publish(db: &Db, journal: &str, sequence: u64, output: &str, table: &str) {
    db.prepare(journal, sequence, &[(output, db.table(table), people(&["1|ann"]))]).await.publish().await.unwrap();
}

async fn each_journal_shows_its_latest_run_on_this_table(db: Db) {
    let (table, before) = (db.table("t"), find(&db.table("t")).await);
    assert_eq!(shown(&table).await, ["missing"]);
    assert!(!db.folder.path().join("out").exists());
    assert!(db.tables().await.is_empty());
    for (journal, sequence, output, table) in
        [("a", 9, "out", "t"), ("a", 10, "out", "t"), ("b", 1, "out", "t"), ("a", 11, "other", "u")]
    {
        publish(&db, journal, sequence, output, table).await;
    }
    db.prepare("a", 12, &[("out", db.table("t"), people(&["2|bo"]))]).await.committer.abort_job().await.unwrap();
    db.sql("delete from t").await;
    assert_eq!(shown_at(&table, "job", &before).await, ["a 10 run10", "b 1 run1"]);
    assert!(shown_at(&table, "Job", &before).await.is_empty());
    db.sql("drop table _fanfold_commits").await;
    assert!(shown(&table).await.is_empty());
}

async fn dropped_table_is_missing_and_a_new_one_has_only_new_marks(db: Db) {
    publish(&db, "a", 1, "out", "t").await;
    let (table, before) = (db.table("t"), find(&db.table("t")).await);
    db.sql("drop table t").await;
    assert_eq!(shown_at(&table, "job", &before).await, ["missing", "a 1 run1"]);
    assert!(!table.holds_rows_of("job", &before).await.unwrap());
    publish(&db, "b", 1, "out", "t").await;
    assert_eq!(shown(&table).await, ["b 1 run1"]);
    assert_eq!(db.sql("select * from t").await, ["1|ann"]);
}

async fn mark_outlasts_an_output_that_is_renamed_or_moved(db: Db) {
    let history = [("old", "t"), ("new", "t"), ("new", "u"), ("old", "v"), ("new", "v")];
    for (sequence, (output, table)) in (1..).zip(history) {
        publish(&db, "a", sequence, output, table).await;
    }
    for (table, mark) in [("t", "a 2 run2"), ("u", "a 3 run3"), ("v", "a 5 run5")] {
        assert_eq!(shown(&db.table(table)).await, [mark]);
    }
}

async fn outputs_whose_long_names_share_a_row_each_have_a_mark(db: Db) {
    let [first, second] = ["a", "b"].map(|end| "n".repeat(127) + end);
    let outputs = [(&*first, db.table("t"), people(&["1|ann"])), (&*second, db.table("u"), people(&["2|bo"]))];
    for sequence in [1, 2] {
        db.prepare("a", sequence, &outputs).await.publish().await.unwrap();
    }
    for table in ["t", "u"] {
        assert_eq!(shown(&db.table(table)).await, ["a 2 run2"]);
    }
}

async fn mark_is_found_in_another_schemas_ledger(db: Db) {
    let (url, role) = (db.add_user("hunter2").await, &db.name);
    db.sql(&format!("create schema sales authorization {role}; create schema staff authorization {role}")).await;
    db.sql("create schema odd; create table odd._fanfold_commits (x int); grant usage on schema odd to public").await;
    db.sql("grant select on odd._fanfold_commits to public").await;
    let [sales, staff] = ["sales.t", "staff.t"].map(|table| SqlOutput::new(&url, table));
    let outputs = [("a", sales, people(&["1|ann"])), ("b", staff.clone(), people(&["2|bo"]))];
    db.prepare("a", 1, &outputs).await.publish().await.unwrap();
    assert_eq!(shown(&staff).await, ["a 1 run1"]);
}
