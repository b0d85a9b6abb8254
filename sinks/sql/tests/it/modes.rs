//! The modes, on new tables and on existing ones.

use fanfold::arrow::array::RecordBatch;
use fanfold::output::Mode;
use fanfold::{ErrorKind, Outcome, RunOptions};
use fanfold_sink_sql::SqlOutput;

use crate::support::*;

on_every_database!(
    append_creates_the_table_and_adds_to_it,
    rows_of_many_frames_all_arrive,
    columns_match_by_name_and_the_others_get_their_defaults,
    replace_keeps_a_check_an_index_and_a_view,
    zero_rows_make_an_empty_table_and_empty_a_replaced_one,
    upsert_updates_by_a_key_that_minds_case_and_keeps_other_columns,
    upsert_refuses_one_key_twice_and_a_null_key,
    upsert_never_overwrites_a_row_that_shares_another_unique_value,
    replace_partitions_leaves_other_partitions_and_matches_null,
    replace_partitions_minds_case_and_spaces_in_a_column_that_does_not,
    two_outputs_to_one_table_are_refused_however_they_spell_it,
    odd_names_stay_text,
    dry_run_leaves_no_table_of_the_users,
);

async fn append_creates_the_table_and_adds_to_it(db: Db) {
    db.write(db.table("t"), people(&["1|ann", "2|NULL"])).await.unwrap();
    let report = db.write(db.table("t"), people(&["3|"])).await.unwrap();
    assert_eq!(db.sql("select id, name from t").await, ["1|ann", "2|NULL", "3|"]);
    assert_eq!(db.tables().await, ["_fanfold_commits", "t"]);
    let ledger =
        format!("out0|job|{}|2|{}", db.pick("t".into(), "public.t".into(), format!("{}.t", db.name)), report.run);
    assert_eq!(db.sql("select output, job, table_name, sequence, run_id from _fanfold_commits").await, [ledger]);
}

async fn rows_of_many_frames_all_arrive(db: Db) {
    let mut lines: Vec<String> = (0..24_000).map(|id| format!("{id}|{}", "é'".repeat(id % 260))).collect();
    db.write(db.table("t"), rows(PEOPLE, &lines)).await.unwrap();
    lines.sort();
    assert!(db.sql("select id, name from t").await == lines);
}

async fn columns_match_by_name_and_the_others_get_their_defaults(db: Db) {
    let identity = db.pick("integer primary key", "int generated always as identity", "int auto_increment primary key");
    db.sql(&format!(
        "create table t (n {identity}, name varchar(9), kind varchar(9) not null default 'new', id int not null, \
         twice int generated always as (id * 2) stored, note text)"
    ))
    .await;
    db.write(db.table("t"), rows("ID bigint, Name text", &["7|ann"])).await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|ann|new|7|14|NULL"]);
    db.write(db.table("t"), rows("n int, id int", &["0|8"])).await.unwrap();
    assert_eq!(db.sql("select n from t where id = 8").await, ["0"]);
}

async fn replace_keeps_a_check_an_index_and_a_view(db: Db) {
    db.sql(
        "create table t (id bigint, name varchar(9), constraint positive check (id > 0)); \
         create unique index by_name on t (name); create view v as select name from t; insert into t values (9, 'old')",
    )
    .await;
    let table = db.table("t").mode(Mode::Replace);
    db.write(table.clone(), people(&["1|ann", "2|bo"])).await.unwrap();
    assert_refused(db.write(table.clone(), people(&["3|cy", "-1|di"])).await, &["positive"]);
    assert_eq!(assert_refused(db.write(table, people(&["3|cy", "4|cy"])).await, &["name"]).kind(), ErrorKind::Data);
    assert_eq!(db.sql("select * from v").await, ["ann", "bo"]);
}

async fn zero_rows_make_an_empty_table_and_empty_a_replaced_one(db: Db) {
    db.write(db.table("t"), people(&[])).await.unwrap();
    assert_eq!(db.sql("select count(id), count(name) from t").await, ["0|0"]);
    // One row in two tasks leaves one of them empty.
    db.write(db.table("u"), people(&["1|ann"])).await.unwrap();
    assert_eq!(db.sql("select * from u").await, ["1|ann"]);
    db.write(db.table("u").mode(Mode::Replace), people(&[])).await.unwrap();
    assert_eq!(db.sql("select count(name) from u").await, ["0"]);
}

async fn upsert_updates_by_a_key_that_minds_case_and_keeps_other_columns(db: Db) {
    let schema = "code text, n int, name text";
    let table = db.table("t").mode(Mode::Upsert).key(["n", "code"]);
    db.write(table.clone(), rows(schema, &["a|1|x", "A|1|y", "a |1|z", "a|2|w"])).await.unwrap();
    db.sql("alter table t add column note varchar(9); update t set note = 'kept'").await;
    db.write(table.clone(), rows(schema, &["A|1|NULL", "b|1|new"])).await.unwrap();
    db.write(table, rows("code text, n int", &["a|1", "c|1"])).await.unwrap();
    let expected = ["A|1|NULL|kept", "a |1|z|kept", "a|1|x|kept", "a|2|w|kept", "b|1|new|NULL", "c|1|NULL|NULL"];
    assert_eq!(db.sql("select * from t").await, expected);
}

async fn upsert_refuses_one_key_twice_and_a_null_key(db: Db) {
    let table = db.table("t").mode(Mode::Upsert).key(["id"]);
    db.write(table.clone(), people(&["41|ann"])).await.unwrap();
    for twice in [["41|a", "2|b", "41|c"], ["41|a", "52|b", "52|c"]] {
        assert_refused(db.write(table.clone(), people(&twice)).await, &["same key `id`", &twice[2][..2]]);
    }
    assert_refused(db.write(table, people(&["NULL|a"])).await, &["`id`", "null"]);
    assert_eq!(db.sql("select * from t").await, ["41|ann"]);
}

async fn upsert_never_overwrites_a_row_that_shares_another_unique_value(db: Db) {
    let unique = db.pick("unique on conflict replace", "unique", "unique");
    db.sql(&format!(
        "create table t (id integer primary key, name varchar(9) {unique}); insert into t values (1, 'ann')"
    ))
    .await;
    let table = db.table("t").mode(Mode::Upsert).key(["id"]);
    assert_refused(db.write(table, people(&["2|ann"])).await, &["name"]);
    assert_eq!(db.sql("select * from t").await, ["1|ann"]);
}

async fn replace_partitions_leaves_other_partitions_and_matches_null(db: Db) {
    let schema = "id int, day date, land text";
    let table = db.table("t").mode(Mode::ReplacePartitions).partition_by(["day", "land"]);
    let old = ["1|2024-01-01|de", "2|2024-01-01|DE", "3|2024-01-02|de", "4|2024-01-01|NULL", "5|NULL|NULL"];
    db.write(table.clone(), rows(schema, &old)).await.unwrap();
    let new = ["6|2024-01-01|de", "7|2024-01-01|NULL", "8|2024-01-03|fr", "9|2024-01-01|de"];
    db.write(table.clone(), rows(schema, &new)).await.unwrap();
    db.write(table, rows(schema, &[] as &[&str])).await.unwrap();
    assert_eq!(db.sql("select id from t").await, ["2", "3", "5", "6", "7", "8", "9"]);
}

async fn replace_partitions_minds_case_and_spaces_in_a_column_that_does_not(db: Db) {
    if db.dialect == Postgres {
        db.sql("create collation loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)").await;
    }
    let text = db.pick("text collate nocase", "text collate loose", "varchar(9) collate utf8mb4_general_ci");
    db.sql(&format!("create table t (id int, day int, land {text})")).await;
    let schema = "id int, day int, land text";
    let table = db.table("t").mode(Mode::ReplacePartitions).partition_by(["day", "land"]);
    let old = ["1|1|a", "2|1|A", "3|NULL|a", "4|1|b", "5|1|c", "6|1|C", "7|NULL|A"];
    db.write(table.clone(), rows(schema, &old)).await.unwrap();
    db.write(table, rows(schema, &["8|1|A", "8|NULL|A", "8|1|b ", "9|1|c", "9|1|C"])).await.unwrap();
    assert_eq!(db.sql("select id from t").await, ["1", "3", "4", "8", "8", "8", "9", "9"]);
}

async fn two_outputs_to_one_table_are_refused_however_they_spell_it(db: Db) {
    let other_name = db.pick("main.T".to_owned(), "public.t".to_owned(), format!("{}.t", db.name));
    let outputs = [(db.table("t"), people(&["1|ann"])), (db.table(&other_name), people(&["2|bo"]))];
    assert_refused(db.write_all(&outputs).await, &["`out0`", "`out1`"]);
    assert!(db.tables().await.is_empty());
}

async fn odd_names_stay_text(db: Db) {
    let names = ["select", "Größe \"a\" `b` 'c'", "?; -- $1 \\ %s.x"];
    let plain = rows("a int, b text, c text", &["1|x'); drop table t; --\\|y"]);
    let batch = RecordBatch::try_from_iter(names.into_iter().zip(plain.columns().iter().cloned())).unwrap();
    for name in ["Order \"x\"; `y` ?", "p", "t", "i"] {
        let table = db.table(name);
        db.write(table.clone().mode(Mode::Upsert).key([names[2]]), batch.clone()).await.unwrap();
        db.write(table.mode(Mode::ReplacePartitions).partition_by([names[1]]), batch.clone()).await.unwrap();
        let columns = names.map(|name| db.dialect.quote(name)).join(", ");
        let read = format!("select {columns} from {}", db.dialect.quote(name));
        assert_eq!(db.sql(&read).await, ["1|x'); drop table t; --\\|y"]);
    }
    if db.dialect == Postgres {
        db.sql("create schema \"Sales\"").await;
    }
    let schema = db.pick("main", "Sales", &db.name);
    db.write(db.table(&format!("{schema}.\"v1.2\"")), people(&["1|ann"])).await.unwrap();
    let read = format!("select * from {}.{}", db.dialect.quote(schema), db.dialect.quote("v1.2"));
    assert_eq!(db.sql(&read).await, ["1|ann"]);
}

async fn dry_run_leaves_no_table_of_the_users(db: Db) {
    let job = db.job("job", &[(db.table("t"), people(&["1|ann"]))]);
    assert_eq!(job.run_with(RunOptions::new().dry_run(true)).await.unwrap().outcome, Outcome::DryRun);
    assert_eq!(db.tables().await, db.pick(&[][..], &["_fanfold_commits"], &["_fanfold_commits"]));
}

#[tokio::test]
async fn relative_sqlite_path_starts_at_the_given_folder() {
    let db = Db::new(Sqlite).await;
    db.write(SqlOutput::new("sqlite://out/test.db", "t").relative_to(db.folder.path()), people(&["1|ann"]))
        .await
        .unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|ann"]);
}
