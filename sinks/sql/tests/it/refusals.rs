//! What is refused before any row is read.

use fanfold::ErrorKind;
use fanfold::output::{Mode, OutputFormat};
use fanfold_sink_sql::SqlOutput;

use crate::support::*;

on_every_database!(
    check_creates_nothing,
    every_misfit_between_rows_and_table_is_reported_at_once,
    view_is_refused,
    long_names_that_differ_at_the_end_are_kept_apart_or_refused,
);

async fn check_creates_nothing(db: Db) {
    db.job("job", &[(db.table("t"), people(&["1|ann"]))]).check().await.unwrap();
    assert!(!db.folder.path().join("out").exists());
    assert!(db.tables().await.is_empty());
}

async fn every_misfit_between_rows_and_table_is_reported_at_once(db: Db) {
    db.sql("create table t (id bigint, needed int not null, twice int generated always as (id * 2) stored)").await;
    let check = async |table, schema| db.job("job", &[(table, rows(schema, &[] as &[&str]))]).check().await;
    let error = assert_refused(
        check(db.table("t"), "id text, extra int, twice int").await,
        &["output `out0`", "column `id`", "the rows' text", "no column `extra`", "`twice`", "generated"],
    );
    assert_eq!((error.kind(), error.iter().count()), (ErrorKind::Refused, 3));
    let upsert = db.table("t").mode(Mode::Upsert).key(["id"]);
    assert_refused(check(upsert, "id int").await, &["`needed`", "NOT NULL", "no primary key or unique index"]);
    assert_eq!(db.tables().await, ["t"]);
}

async fn view_is_refused(db: Db) {
    db.sql("create view t as select 1 as id, 'a' as name").await;
    assert_refused(db.write(db.table("t"), people(&["1|ann"])).await, &["view"]);
}

async fn long_names_that_differ_at_the_end_are_kept_apart_or_refused(db: Db) {
    for length in [60, 63, 64, 65, 70] {
        let [a, b] = ["a", "b"].map(|end| format!("{}{end}", "n".repeat(length - 1)));
        let result = db.write_all(&[(db.table(&a), people(&["1|a"])), (db.table(&b), people(&["2|b"]))]).await;
        if length > db.pick(usize::MAX, 63, 64) {
            assert_refused(result, &[&a, &b, "limit"]);
        } else {
            result.unwrap();
            assert_eq!(db.sql(&format!("select a.name, b.name from {a} a, {b} b")).await, ["a|b"]);
        }
    }
}

#[test]
fn mistakes_in_the_settings_are_all_named() {
    let schema = people(&[]).schema();
    let settings_at_fault = |output: SqlOutput| {
        let error = output.check_settings(&schema).unwrap_err();
        assert!(error.iter().all(|error| error.kind() == ErrorKind::Invalid));
        error.iter().map(|error| error.setting().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(settings_at_fault(SqlOutput::new("oracle://db", "t").mode(Mode::Upsert)), ["url", "mode"]);
    let output = SqlOutput::new("sqlite:a.db", "_fanfold_commits").key(["ids"]).partition_by(["name"]);
    assert_eq!(settings_at_fault(output), ["table", "partition_by", "key"]);
}

#[tokio::test]
async fn file_that_is_no_database_is_refused_and_left_alone() {
    let db = Db::new(Sqlite).await;
    let path = db.folder.path().join("notes.txt");
    std::fs::write(&path, "some notes, not a database").unwrap();
    for (end, why) in [("", "not a database"), ("/a.db", "not a folder")] {
        let table = SqlOutput::new(format!("sqlite://{}{end}", path.display()), "t");
        assert_refused(db.write(table, people(&["1|ann"])).await, &[why]);
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), "some notes, not a database");
}

#[tokio::test]
async fn server_that_never_answers_is_given_up_without_showing_the_password() {
    let db = Db::new(Sqlite).await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let table = SqlOutput::new(format!("postgres://me:hunter2@{address}/shop?connect_timeout=1"), "t");
    let error = assert_refused(db.job("job", &[(table.clone(), people(&[]))]).check().await, &["no answer", "out0"]);
    assert!(!format!("{error:?} {table:?}").contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs MariaDB; run scripts/test"]
async fn engine_without_transactions_is_refused() {
    let db = Db::new(MySql).await;
    db.sql("create table t (id bigint, name text) engine = MyISAM").await;
    assert_refused(db.write(db.table("t"), people(&["1|ann"])).await, &["MyISAM", "no transactions"]);

    db.write(db.table("u"), people(&["1|ann"])).await.unwrap();
    db.sql("alter table _fanfold_commits drop primary key, engine = MyISAM").await;
    assert_refused(db.write(db.table("u"), people(&["2|bob"])).await, &["_fanfold_commits", "MyISAM"]);
}
