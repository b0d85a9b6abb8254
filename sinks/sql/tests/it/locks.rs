//! Waiting for others, and not making them wait for good.

use std::time::Duration;

use fanfold::output::Mode;
use fanfold::{ErrorKind, Event, Phase};

use crate::support::*;

on_every_database!(wait_for_a_lock_ends_in_a_clean_abort);

const LEASE: Duration = Duration::from_secs(1);

async fn wait_for_a_lock_ends_in_a_clean_abort(db: Db) {
    db.write(db.table("t"), people(&["9|old"])).await.unwrap();
    let mut holder = db.client().await;
    holder.rows("begin; update t set name = 'held'").await;
    let job = db.job("job", &[(db.table("t").mode(Mode::Replace), people(&["1|ann"]))]);
    let error = assert_refused(job.lease(LEASE).retry_for(Duration::ZERO).run().await, &["output `out0`", "ock"]);
    assert_eq!(error.kind(), ErrorKind::Transient);
    holder.close().await;
    assert_eq!(db.sql("select * from t").await, ["9|old"]);
}

async fn connection_lost_after_prepare_is_loaded_again(db: Db) {
    let mut run = db.prepare("j", 1, &[("out", db.table("t"), people(&["1|ann"]))]).await;
    let sessions = db.pick(
        "",
        "select pid from pg_stat_activity where datname = current_database() and state = 'idle in transaction'",
        "select id from information_schema.processlist where db = database() \
         and id in (select trx_mysql_thread_id from information_schema.innodb_trx)",
    );
    let [own] = &db.sql(sessions).await[..] else { panic!("one session should be loading") };
    db.sql(&db.pick(String::new(), format!("select pg_terminate_backend({own})"), format!("kill {own}"))).await;
    run.publish().await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|ann"]);
}

/// The driver's only thread blocks after its outcome, so that its pings stop, until someone else gets its lock.
async fn frozen_driver_loses_its_locks_and_still_publishes_once(db: Db) {
    db.write(db.table("t"), people(&["9|old"])).await.unwrap();
    let url = db.url.clone();
    let job = db.job("job", &[(db.table("t").mode(Mode::Replace), people(&["1|ann"]))]).lease(LEASE);
    let job = job.on_event(move |event| {
        if matches!(event, Event::Phase(Phase::Publishing)) {
            let other = async { Client::open(&url).await.rows("begin; select name from t for update; commit").await };
            let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let seen = std::thread::scope(|scope| scope.spawn(|| runtime().block_on(other)).join().unwrap());
            assert_eq!(seen, ["old"]);
        }
    });
    job.run().await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|ann"]);
}

async fn later_run_disconnects_an_earlier_one_that_is_still_loading(db: Db) {
    let table = db.table("t").mode(Mode::Replace);
    let mut stale = db.prepare("j", 1, &[("out", table.clone(), people(&["1|stale"]))]).await;
    db.prepare("j", 2, &[("out", table, people(&["2|fresh"]))]).await.publish().await.unwrap();
    stale.publish().await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["2|fresh"]);
}

async fn commit_waits_for_a_reader(db: Db) {
    db.write(db.table("t"), people(&["9|old"])).await.unwrap();
    let mut reader = db.client().await;
    reader.rows("begin; select * from t").await;
    let mut run = db.prepare("j", 1, &[("out", db.table("t"), people(&["1|ann"]))]).await;
    // The staged rows go, so only the open transaction can succeed.
    db.store("j").delete_all().await.unwrap();
    let reading = async {
        tokio::time::sleep(Duration::from_millis(1500)).await;
        reader.close().await;
    };
    tokio::join!(run.publish(), reading).0.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|ann", "9|old"]);
}

on!(sqlite_alone, Sqlite, [], commit_waits_for_a_reader);
on!(
    postgres_alone,
    Postgres,
    [ignore = "needs PostgreSQL; run scripts/test"],
    connection_lost_after_prepare_is_loaded_again,
    frozen_driver_loses_its_locks_and_still_publishes_once,
    later_run_disconnects_an_earlier_one_that_is_still_loading
);
on!(
    mysql_alone,
    MySql,
    [ignore = "needs MariaDB; run scripts/test"],
    connection_lost_after_prepare_is_loaded_again,
    frozen_driver_loses_its_locks_and_still_publishes_once
);
