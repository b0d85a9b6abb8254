//! Passwords, privileges and TLS.

use fanfold::ErrorKind;
use fanfold::output::Mode;
use fanfold_sink_sql::SqlOutput;

use crate::support::*;

on!(
    postgres,
    Postgres,
    [ignore = "needs PostgreSQL; run scripts/test"],
    user_with_few_privileges_is_told_each_that_is_missing,
    wrong_password_is_refused_and_no_password_is_stored,
    role_that_owns_one_schema_works_in_it_under_row_security,
    sequence_of_a_serial_column_needs_its_own_privilege,
    verify_full_accepts_the_right_certificate_only,
    two_host_names_of_one_database_share_a_transaction
);
on!(
    mysql,
    MySql,
    [ignore = "needs MariaDB; run scripts/test"],
    user_with_few_privileges_is_told_each_that_is_missing,
    wrong_password_is_refused_and_no_password_is_stored
);

async fn user_with_few_privileges_is_told_each_that_is_missing(db: Db) {
    let url = db.add_user("hunter2").await;
    let grant = async |what: &str| db.sql(&format!("grant {what} to {}", db.name)).await;
    let check = async |table: &SqlOutput| db.job("job", &[(table.clone(), people(&[]))]).check().await;
    db.sql("create table t (id bigint primary key, name text); insert into t values (9, 'old')").await;
    grant("select on t").await;
    let replace = SqlOutput::new(&url, "t").mode(Mode::Replace);
    assert_refused(check(&replace).await, &["denied", "INSERT", "DELETE", "CREATE", "_fanfold_commits"]);

    db.write(db.table("other"), people(&[])).await.unwrap();
    grant("select, insert, update on _fanfold_commits").await;
    grant("insert, delete on t").await;
    db.write(replace, people(&["1|ann"])).await.unwrap();
    assert_eq!(Client::open(&url).await.rows("select * from t").await, ["1|ann"], "the grant outlives a replace");

    assert_refused(check(&SqlOutput::new(&url, "new")).await, &["denied"]);
    let upsert = SqlOutput::new(&url, "t").mode(Mode::Upsert).key(["id"]);
    assert_refused(check(&upsert).await, db.pick(&[][..], &["UPDATE"], &["UPDATE", "Access denied"]));
    grant("update on t").await;
    if db.dialect == MySql {
        grant(&format!("create temporary tables on {}.*", db.name)).await;
    }
    db.write(upsert.clone(), people(&["1|bo"])).await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|bo"]);

    let mixed = [(upsert, people(&["1|cy"])), (db.table("other"), people(&["1|cy"]))];
    assert_refused(db.write_all(&mixed).await, &["output `out1`", "as the user of output `out0`"]);
}

async fn wrong_password_is_refused_and_no_password_is_stored(db: Db) {
    let url = db.add_user("hunter2").await;
    db.sql(&format!("grant all on {} to {}", db.pick("", "schema public", &format!("{}.*", db.name)), db.name)).await;
    let wrong = SqlOutput::new(url.replace("hunter2", "hunter3"), "t");
    let error = assert_refused(db.write(wrong, people(&["1|ann"])).await, &["output `out0`", "cannot connect"]);
    assert_eq!(error.kind(), ErrorKind::Refused);
    let report = db.write(SqlOutput::new(url, "t"), people(&["1|ann"])).await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["1|ann"]);
    let (journal, mut shown) = (db.store("journals"), format!("{error:?} {report:?}"));
    for file in journal.list().await.unwrap() {
        shown.push_str(&String::from_utf8_lossy(&journal.get(&file.key).await.unwrap().unwrap()));
    }
    assert!(shown.contains("_fanfold_commits") && !shown.contains("hunter"), "{shown}");
}

async fn role_that_owns_one_schema_works_in_it_under_row_security(db: Db) {
    let (url, role) = (db.add_user("hunter2").await, &db.name);
    db.sql(&format!(
        "create schema sales authorization {role}; revoke execute on function pg_control_system from public"
    ))
    .await;
    let table = SqlOutput::new(url, "sales.t");
    db.write(table.clone(), people(&["1|ann"])).await.unwrap();
    db.sql("alter table sales.t enable row level security, force row level security; create policy p on sales.t using (id < 5)")
        .await;
    db.write(table.clone(), people(&["2|bo"])).await.unwrap();
    assert_refused(db.write(table, people(&["7|cy"])).await, &["row-level security"]);
    assert_eq!(db.sql("select t.*, sequence from sales.t, sales._fanfold_commits").await, ["1|ann|2", "2|bo|2"]);
}

async fn sequence_of_a_serial_column_needs_its_own_privilege(db: Db) {
    let (url, role) = (db.add_user("hunter2").await, &db.name);
    db.sql(&format!("create table t (id serial, name text); grant insert on t to {role}")).await;
    db.sql(&format!("grant create on schema public to {role}")).await;
    let names = db.job("job", &[(SqlOutput::new(&url, "t"), rows("name text", &["ann"]))]);
    assert_refused(names.check().await, &["USAGE ON SEQUENCE", "t_id_seq"]);
    let ids = db.job("job", &[(SqlOutput::new(&url, "t"), people(&["7|bo"]))]);
    assert_refused(ids.check().await, &["GRANT SELECT, UPDATE ON SEQUENCE", "t_id_seq"]);
    db.sql(&format!("grant select, update on sequence t_id_seq to {role}")).await;
    ids.run().await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["7|bo"]);
}

async fn verify_full_accepts_the_right_certificate_only(db: Db) {
    db.sql(
        "create function uses_tls() returns boolean language sql as 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'; \
         create table t (id bigint, name text, tls boolean default uses_tls())",
    )
    .await;
    let url = format!("{}?sslmode=verify-full", db.url.replace("127.0.0.1", "localhost"));
    let error = assert_refused(db.write(SqlOutput::new(&url, "t"), people(&["1|ann"])).await, &["certificate"]);
    assert_eq!(error.kind(), ErrorKind::Refused);
    let trusting = format!("{url}&sslrootcert={}", variable("FANFOLD_TEST_POSTGRES_CA"));
    db.write(SqlOutput::new(trusting, "t"), people(&["2|bo"])).await.unwrap();
    assert_eq!(db.sql("select * from t").await, ["2|bo|t"]);
}

async fn two_host_names_of_one_database_share_a_transaction(db: Db) {
    let other = SqlOutput::new(db.url.replace("127.0.0.1", "localhost"), "b");
    db.write_all(&[(db.table("a"), people(&["1|ann"])), (other, people(&["2|bo"]))]).await.unwrap();
    assert_eq!(db.sql("select a.xmin = b.xmin from a, b").await, ["t"]);
}
