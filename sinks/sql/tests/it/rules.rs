//! Policies, inheritance, rules and triggers: tables on which a statement does not do what it says.

use fanfold::output::{Deleted, Mode};
use fanfold_sink_sql::SqlOutput;

use crate::support::*;

on!(sqlite, Sqlite, [], trigger_that_skips_an_insert_fails_the_run, trigger_that_skips_a_delete_fails_the_run);
on!(
    postgres,
    Postgres,
    [ignore = "needs PostgreSQL; run scripts/test"],
    trigger_that_skips_an_insert_fails_the_run,
    trigger_that_skips_a_delete_fails_the_run,
    row_security_refuses_all_but_an_append_until_the_role_is_exempt,
    row_security_that_is_enabled_during_a_run_refuses_it,
    upsert_updates_the_row_in_an_inheriting_child,
    trigger_may_send_rows_to_a_child_and_skip_idle_updates,
    every_mode_reaches_the_partitions_of_a_table,
    replacing_a_parent_is_refused_where_the_job_appends_to_its_child,
    rule_that_replaces_a_statement_is_refused_by_check
);

fn modes(table: &SqlOutput) -> [SqlOutput; 3] {
    let with = |mode| table.clone().mode(mode);
    [with(Mode::Replace), with(Mode::ReplacePartitions).partition_by(["id"]), with(Mode::Upsert).key(["id"])]
}

async fn create_skipping_trigger(db: &Db, event: &str, condition: &str) {
    db.sql("create table t (id bigint primary key, name text); insert into t values (1, 'old')").await;
    if db.dialect == Postgres {
        db.sql("create function skip() returns trigger language plpgsql as 'begin return null; end'").await;
    }
    let action = db.pick("begin select raise(ignore); end", "execute function skip()", "");
    db.sql(&format!("create trigger picky before {event} on t for each row when ({condition}) {action}")).await;
}

async fn trigger_that_skips_an_insert_fails_the_run(db: Db) {
    create_skipping_trigger(&db, "insert", "new.id = 3").await;
    for table in modes(&db.table("t")).into_iter().chain([db.table("t")]) {
        assert_refused(db.write(table, people(&["2|bo", "3|cy"])).await, &["`picky`", "kept 1 of the rows"]);
    }
    db.write(db.table("t"), people(&["2|bo"])).await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|old", "2|bo"]);
}

async fn trigger_that_skips_a_delete_fails_the_run(db: Db) {
    create_skipping_trigger(&db, "delete", "old.name = 'old'").await;
    let by_name = db.table("t").mode(Mode::ReplacePartitions).partition_by(["name"]);
    for table in [db.table("t").mode(Mode::Replace), by_name] {
        assert_refused(db.write(table, people(&["2|old"])).await, &["`picky`", "kept rows"]);
    }
    assert_eq!(db.sql("select * from t").await, ["1|old"]);
    db.sql("update t set name = 'free'").await;
    db.write(db.table("t").mode(Mode::Replace), people(&["2|bo"])).await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["2|bo"]);
}

/// A table with one row, as a role that does not own it.
async fn granted_table(db: &Db) -> SqlOutput {
    let (url, role) = (db.add_user("hunter2").await, &db.name);
    db.sql(&format!(
        "create table t (id bigint primary key, name text); insert into t values (1, 'theirs'); \
         create policy own on t using (name <> 'theirs'); grant all on t to {role}; grant all on schema public to {role}"
    ))
    .await;
    SqlOutput::new(url, "t")
}

async fn row_security_refuses_all_but_an_append_until_the_role_is_exempt(db: Db) {
    let (table, role) = (granted_table(&db).await, &db.name);
    db.sql("alter table t enable row level security").await;
    let assert_all_refused = async || {
        for table in modes(&table) {
            let job = db.job("job", &[(table, people(&["1|ann"]))]);
            assert_refused(job.check().await, &["row-level security", "`public.t`", role]);
        }
    };
    assert_all_refused().await;
    db.write(table.clone(), people(&["2|bo"])).await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|theirs", "2|bo"]);

    db.sql("create policy reading on t for select using (true)").await;
    assert_all_refused().await;
    db.sql(&format!("create policy loading on t to {role} using (true)")).await;
    for table in modes(&table) {
        db.write(table, people(&["1|ann"])).await.unwrap();
        assert_eq!(db.sql("select * from t").await, ["1|ann"]);
        db.sql("update t set name = 'theirs'").await;
    }
    db.sql("create policy narrow on t as restrictive using (id > 1)").await;
    assert_all_refused().await;
    db.sql(&format!("alter role {role} bypassrls")).await;
    db.write(table.mode(Mode::Replace), people(&["3|cy"])).await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["3|cy"]);
}

async fn row_security_that_is_enabled_during_a_run_refuses_it(db: Db) {
    let table = granted_table(&db).await.mode(Mode::Replace);
    let mut run = db.stage("j", 1, &[("out", table, people(&["2|bo"]))]).await;
    db.sql("alter table t enable row level security").await;
    assert_refused(run.prepare().await, &["row-level security"]);
    assert_eq!(db.sql("select * from t").await, ["1|theirs"]);
}

async fn upsert_updates_the_row_in_an_inheriting_child(db: Db) {
    db.sql(
        "create table t (id bigint primary key, name text); create table child (note text) inherits (t); \
         create table grandchild () inherits (child); insert into t values (1, 'old'); \
         insert into child values (2, 'old', 'kept'); insert into grandchild values (3, 'old', 'kept')",
    )
    .await;
    let table = db.table("t").mode(Mode::Upsert).key(["id"]);
    db.write(table.clone(), people(&["1|ann", "2|bo", "3|cy", "4|di"])).await.unwrap();
    db.write(table, rows("id bigint", &["3", "5"])).await.unwrap();
    let expected = ["1|ann|t", "2|bo|child", "3|cy|grandchild", "4|di|t", "5|NULL|t"];
    assert_eq!(db.sql("select *, tableoid::regclass from t").await, expected);
    assert_eq!(db.sql("select note from child").await, ["kept", "kept"]);
}

async fn trigger_may_send_rows_to_a_child_and_skip_idle_updates(db: Db) {
    db.sql(
        "create table t (id bigint primary key, name text); create table child () inherits (t); \
         create function route() returns trigger language plpgsql as \
         'begin if new.id < 9 then insert into child values (new.*); end if; return null; end'; \
         create trigger routing before insert on t for each row execute function route(); \
         create trigger idle before update on child for each row execute function suppress_redundant_updates_trigger()",
    )
    .await;
    db.write(db.table("t"), people(&["1|ann", "2|bo"])).await.unwrap();
    db.write(db.table("t").mode(Mode::Upsert).key(["id"]), people(&["1|ann", "2|new", "3|cy"])).await.unwrap();
    assert_refused(db.write(db.table("t"), people(&["4|di", "9|lost"])).await, &["`routing`", "kept 1 of the rows"]);
    assert_eq!(db.sql("select * from child").await, ["1|ann", "2|new", "3|cy"]);
}

async fn every_mode_reaches_the_partitions_of_a_table(db: Db) {
    db.sql(
        "create table t (id bigint primary key, name text) partition by range (id); \
         create table low partition of t for values from (0) to (5); create table high partition of t default; \
         insert into t values (1, 'old'), (7, 'old')",
    )
    .await;
    for (round, table) in modes(&db.table("t")).into_iter().enumerate() {
        let lines = [format!("1|{round}"), format!("7|{round}")];
        db.write(table, rows(PEOPLE, &lines)).await.unwrap();
        assert_eq!(db.sql("select * from t").await, lines);
    }
}

async fn replacing_a_parent_is_refused_where_the_job_appends_to_its_child(db: Db) {
    db.sql("create table t (id bigint, name text); create table child () inherits (t)").await;
    db.sql("insert into t values (1, 'old'); insert into child values (2, 'old')").await;
    let outputs = |mode| {
        let parent = ("parent", db.table("t").mode(Mode::Replace), people(&["3|cy"]));
        [("child", db.table("child").mode(mode), people(&["4|di"])), parent]
    };
    assert_refused(db.stage("j", 1, &outputs(Mode::Append)).await.prepare().await, &["output `child` keeps"]);
    let mut run = db.prepare("j", 2, &outputs(Mode::Replace)).await;
    assert_eq!(["parent", "child"].map(|name| run.plans[0].deleted(name)), [2, 1].map(|n| Deleted::new().rows(n)));
    run.publish().await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["3|cy", "4|di"]);
}

async fn rule_that_replaces_a_statement_is_refused_by_check(db: Db) {
    db.sql(
        "create table t (id bigint primary key, name text, address inet); \
         create rule forever as on delete to t do instead nothing; create rule closed as on insert to t do instead nothing",
    )
    .await;
    let check = async |table, batch| db.job("job", &[(table, batch)]).check().await;
    for (table, rule) in modes(&db.table("t")).into_iter().zip(["`forever`", "`forever`", "`closed`"]) {
        assert_refused(check(table, people(&[])).await, &[rule]);
    }
    assert_refused(check(db.table("t"), rows("id bigint, address text", &["1|127.0.0.1"])).await, &["`closed`"]);
    db.write(db.table("t"), people(&["1|ann"])).await.unwrap();
    assert_eq!(db.sql("select id, name from t").await, ["1|ann"]);
}
