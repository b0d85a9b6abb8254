//! Crashes, stale drivers, and a world that changes under a run.

use fanfold::output::Mode;
use fanfold::{ErrorKind, Event, Phase};

use crate::support::*;

on_every_database!(
    check_on_the_last_row_of_the_first_or_last_output_changes_none,
    task_that_commits_twice_or_late_leaves_one_copy,
    staged_file_that_vanishes_is_cut_or_is_altered_refuses_at_prepare,
    replace_onto_a_table_altered_since_the_start_keeps_the_old_rows,
    publishing_that_fails_for_good_keeps_its_data_and_recovers_later,
    paused_driver_changes_nothing_after_its_outputs_were_renamed,
    copy_of_a_journal_is_refused_and_not_taken_for_loaded,
    table_that_another_job_created_meanwhile_gets_both_jobs_rows,
    two_jobs_that_start_together_on_a_missing_table_leave_the_exact_union,
    two_replaces_that_start_together_leave_one_of_them,
    aborting_twice_or_from_a_fresh_process_is_harmless,
);

async fn check_on_the_last_row_of_the_first_or_last_output_changes_none(db: Db) {
    let other = Db::new(Sqlite).await;
    let create =
        |name| format!("create table {name} (id bigint, name text, constraint positive_{name} check (id > 0))");
    db.sql(&format!("{}; {}; insert into a values (9, 'old')", create("a"), create("z"))).await;
    other.sql(&format!("{}; insert into b values (9, 'old')", create("b"))).await;
    let tables =
        [db.table("a").mode(Mode::Replace), other.table("b").mode(Mode::Replace), db.table("new"), db.table("z")];
    for failing in [0, 1, 3] {
        let with_rows = |(at, table)| (table, people(&["1|ann", if at == failing { "-1|bo" } else { "2|bo" }]));
        let outputs: Vec<_> = tables.iter().cloned().enumerate().map(with_rows).collect();
        assert_refused(db.write_all(&outputs).await, &[&format!("output `out{failing}`"), "positive"]);
        assert_eq!(db.sql("select * from a union all select * from z").await, ["9|old"]);
        assert_eq!(other.sql("select * from b").await, ["9|old"]);
        assert_eq!(
            db.tables().await.into_iter().filter(|name| name != "_fanfold_commits").collect::<Vec<_>>(),
            ["a", "z"]
        );
    }
}

async fn task_that_commits_twice_or_late_leaves_one_copy(db: Db) {
    let mut run = db.stage("j", 1, &[("out", db.table("t"), people(&["1|ann"]))]).await;
    let [again, late] = ["again", "late"].map(|id| run.committer.setup_task("task", id));
    for attempt in [&again, &late] {
        attempt.write("out", people(&["1|ann"])).await.unwrap();
    }
    run.receipts = run.committer.commit_task(&again).await.unwrap();
    run.prepare().await.unwrap();
    run.publish().await.unwrap();
    run.committer.commit_task(&late).await.unwrap();
    run.crash();
    run.publish().await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|ann"]);
}

async fn staged_file_that_vanishes_is_cut_or_is_altered_refuses_at_prepare(db: Db) {
    db.write(db.table("t"), people(&["9|old"])).await.unwrap();
    for (journal, why) in [("gone", "is missing"), ("cut", "bytes in place of"), ("altered", "has been altered")] {
        let mut run = db.stage(journal, 1, &[("out", db.table("t").mode(Mode::Replace), people(&["1|ann"]))]).await;
        let store = db.store(journal);
        let key = store.list().await.unwrap().remove(0).key;
        let mut bytes = store.get(&key).await.unwrap().unwrap().to_vec();
        let last = bytes.pop().unwrap();
        bytes.extend((journal == "altered").then_some(last ^ 1));
        if journal == "gone" { store.delete(&key).await } else { store.put(&key, bytes).await }.unwrap();
        assert_refused(run.prepare().await, &[why]);
        run.committer.abort_job().await.unwrap();
        assert_eq!(db.sql("select * from t").await, ["9|old"]);
    }
}

async fn replace_onto_a_table_altered_since_the_start_keeps_the_old_rows(db: Db) {
    db.write(db.table("t"), people(&["9|old"])).await.unwrap();
    let mut run = db.stage("j", 1, &[("out", db.table("t").mode(Mode::Replace), people(&["1|ann"]))]).await;
    db.sql("alter table t drop column name; alter table t add column name int").await;
    assert_refused(run.prepare().await, &["has changed", "`name`"]);
    assert_eq!(db.sql("select id from t").await, ["9"]);
}

async fn publishing_that_fails_for_good_keeps_its_data_and_recovers_later(db: Db) {
    db.sql("create table t (id bigint primary key, name text)").await;
    let mut run = db.prepare("j", 1, &[("out", db.table("t"), people(&["1|ann", "2|bo"]))]).await;
    run.crash();
    db.sql("insert into t values (2, 'intruder')").await;
    assert_eq!(assert_refused(run.publish().await, &["output `out`"]).kind(), ErrorKind::Data);
    assert_eq!(db.sql("select * from t").await, ["2|intruder"]);
    db.sql("delete from t").await;
    run.publish().await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|ann", "2|bo"]);
}

async fn paused_driver_changes_nothing_after_its_outputs_were_renamed(db: Db) {
    let table = db.table("t").mode(Mode::Replace);
    let outputs = [("first", table.clone(), people(&["1|stale"])), ("second", db.table("u"), people(&["1|stale"]))];
    let mut paused = db.prepare("j", 1, &outputs).await;
    // Its connection is lost and its outputs are abandoned, so the database never hears of run 1.
    paused.crash();
    paused.committer.abort_job().await.unwrap();
    db.prepare("j", 2, &[("renamed", table, people(&["2|fresh"]))]).await.publish().await.unwrap();
    paused.publish().await.unwrap();
    assert_refused(paused.prepare().await, &["already loaded run 1"]);
    assert_eq!(db.sql("select * from t").await, ["2|fresh"]);
    assert_eq!(db.tables().await, ["_fanfold_commits", "t"]);
    assert_eq!(db.sql("select output, sequence from _fanfold_commits").await, ["renamed|2"]);
}

async fn copy_of_a_journal_is_refused_and_not_taken_for_loaded(db: Db) {
    let mut run = db.prepare("j", 1, &[("out", db.table("t"), people(&["1|ann"]))]).await;
    run.crash();
    db.sql(&format!(
        "{} insert into _fanfold_commits values ('j', 'out', 'job', 't', 1, 'another')",
        db.pick("create table _fanfold_commits (journal_id, output, job, table_name, sequence, run_id, primary key (journal_id, output));", "", "")
    ))
    .await;
    assert_refused(run.publish().await, &["the journal is a copy"]);
    run.committer.abort_job().await.unwrap();
}

async fn table_that_another_job_created_meanwhile_gets_both_jobs_rows(db: Db) {
    let mut run = db.prepare("j", 1, &[("out", db.table("t"), people(&["1|ann"]))]).await;
    run.crash();
    db.write(db.table("t"), people(&["2|bo"])).await.unwrap();
    run.publish().await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|ann", "2|bo"]);
    assert_eq!(db.tables().await, ["_fanfold_commits", "t"]);
}

async fn two_jobs_that_start_together_on_a_missing_table_leave_the_exact_union(db: Db) {
    let job = |name, row, tables: [&str; 2]| db.job(name, &tables.map(|table| (db.table(table), people(&[row]))));
    let (a, b) = (job("a", "1|ann", ["t", "u"]), job("b", "2|bo", ["u", "t"]));
    tokio::try_join!(a.run(), b.run()).unwrap();
    assert_eq!(db.sql("select * from t union all select * from u").await, ["1|ann", "1|ann", "2|bo", "2|bo"]);
    assert_eq!(db.tables().await, ["_fanfold_commits", "t", "u"]);
}

async fn two_replaces_that_start_together_leave_one_of_them(db: Db) {
    db.write(db.table("t"), people(&[])).await.unwrap();
    let table = db.table("t").mode(Mode::Replace);
    let mut first = db.prepare("a", 1, &[("out", table.clone(), people(&["1|ann"]))]).await;
    let mut second = db.stage("b", 1, &[("out", table, people(&["2|bo"]))]).await;
    let publishing = async {
        // Any pause gives the right result; this one gives a wrong sink the time to show it.
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        first.publish().await
    };
    tokio::try_join!(second.prepare(), publishing).unwrap();
    second.publish().await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["2|bo"]);
}

async fn aborting_twice_or_from_a_fresh_process_is_harmless(db: Db) {
    let mut run = db.prepare("j", 1, &[("out", db.table("t"), people(&["1|ann"]))]).await;
    run.crash();
    for _ in 0..2 {
        run.committer.abort_job().await.unwrap();
    }
    let mut unreported = db.stage("j", 2, &[("out", db.table("t"), people(&["2|bo"]))]).await;
    unreported.receipts.clear();
    unreported.prepare().await.unwrap();
    unreported.publish().await.unwrap();
    assert_eq!(db.sql("select count(*) from t").await, ["0"]);
    assert_eq!(db.tables().await, ["_fanfold_commits", "t"]);
}

async fn recovery_refuses_another_database_and_aborts_need_none(db: Db) {
    let elsewhere = Db::new(db.dialect).await;
    db.write(db.table("t"), people(&[])).await.unwrap();
    let job_at = |url: &str| db.job("job", &[(fanfold_sink_sql::SqlOutput::new(url, "t"), people(&["1|ann"]))]);
    let interrupt_at = async |phase: Phase| {
        let (reached, mut has_reached) = tokio::sync::mpsc::unbounded_channel();
        let job = job_at(&db.url).on_event(move |event| {
            if matches!(event, Event::Phase(now) if *now == phase) {
                reached.send(()).unwrap();
            }
        });
        tokio::select! { biased; _ = has_reached.recv() => {}, report = job.run() => panic!("it ended: {report:?}") }
    };
    interrupt_at(Phase::Preparing).await;
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let unreachable = job_at(&format!("{}://me@{closed}/db", db.pick("", "postgres", "mysql")));
    let unreachable =
        unreachable.on_event(|event| assert!(!matches!(event, Event::Warning(text) if text.contains("cleanup"))));
    assert_eq!(unreachable.recover().await.unwrap().unwrap().outcome, fanfold::Outcome::Aborted);

    interrupt_at(Phase::Publishing).await;
    let error = assert_refused(job_at(&elsewhere.url).recover().await, &["not the database", &db.name]);
    assert_eq!(error.kind(), ErrorKind::Unfinished);
    assert!(elsewhere.tables().await.is_empty());
    job_at(&db.url).recover().await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|ann"]);
}

/// Someone who takes no lock creates the table between the load and the rename.
async fn new_table_whose_name_is_taken_after_prepare_is_loaded_into_the_other(db: Db) {
    let outputs = [("a", db.table("t"), people(&["1|ann"])), ("b", db.table("u"), people(&["2|bo"]))];
    let mut run = db.prepare("j", 1, &outputs).await;
    db.sql("create table t (id bigint, name longtext); insert into t values (9, 'theirs')").await;
    for _ in 0..2 {
        run.publish().await.unwrap();
        assert_eq!(db.sql("select * from t union all select * from u").await, ["1|ann", "2|bo", "9|theirs"]);
        assert_eq!(db.tables().await, ["_fanfold_commits", "t", "u"]);
    }
}

async fn folder_removed_before_publishing_gives_no_false_success(db: Db) {
    let mut run = db.prepare("j", 1, &[("out", db.table("t"), people(&["1|ann"]))]).await;
    std::fs::remove_dir_all(db.folder.path().join("out")).unwrap();
    run.publish().await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|ann"]);

    let mut run = db.prepare("j", 2, &[("out", db.table("t"), people(&["2|bo"]))]).await;
    std::fs::remove_dir_all(db.folder.path().join("out")).unwrap();
    assert_refused(run.publish().await, &["has gone"]);
}

on!(sqlite_alone, Sqlite, [], folder_removed_before_publishing_gives_no_false_success);
on!(
    postgres_alone,
    Postgres,
    [ignore = "needs PostgreSQL; run scripts/test"],
    recovery_refuses_another_database_and_aborts_need_none
);
on!(
    mysql_alone,
    MySql,
    [ignore = "needs MariaDB; run scripts/test"],
    recovery_refuses_another_database_and_aborts_need_none,
    new_table_whose_name_is_taken_after_prepare_is_loaded_into_the_other
);
