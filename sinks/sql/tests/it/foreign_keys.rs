//! Tables that point at each other.

use fanfold::output::Mode;
use fanfold::{ErrorKind, Place};

use crate::support::*;

on_every_database!(
    child_listed_before_its_parent_is_replaced_with_it,
    replace_that_would_cascade_elsewhere_is_refused,
    orphan_on_the_last_row_changes_neither_table,
);

const CHILDREN: &str = "id bigint, parent bigint";

async fn linked(db: &Db, rule: &str) {
    db.sql(&format!(
        "create table parents (id bigint primary key, name text); \
         create table children (id bigint, parent bigint, foreign key (parent) references parents (id) {rule}); \
         insert into parents values (1, 'old'); insert into children values (10, 1)"
    ))
    .await;
}

async fn both(db: &Db) -> Vec<String> {
    [db.sql("select * from parents").await, db.sql("select * from children").await].concat()
}

async fn child_listed_before_its_parent_is_replaced_with_it(db: Db) {
    linked(&db, "").await;
    let children = (db.table("children").mode(Mode::Replace), rows(CHILDREN, &["20|2"]));
    db.write_all(&[children, (db.table("parents").mode(Mode::Replace), people(&["2|new"]))]).await.unwrap();
    assert_eq!(both(&db).await, ["2|new", "20|2"]);
}

async fn replace_that_would_cascade_elsewhere_is_refused(db: Db) {
    linked(&db, "on delete cascade").await;
    let parents = (db.table("parents").mode(Mode::Replace), people(&["1|new"]));
    let children = |mode| (db.table("children").mode(mode), rows(CHILDREN, &["20|1"]));
    assert_refused(db.write_all(std::slice::from_ref(&parents)).await, &["cascade", "children`"]);
    assert_refused(db.write_all(&[parents.clone(), children(Mode::Append)]).await, &["cascade"]);
    db.write(db.table("parents").mode(Mode::Upsert).key(["id"]), people(&["1|upserted"])).await.unwrap();
    assert_eq!(both(&db).await, ["1|upserted", "10|1"]);
    db.write_all(&[parents, children(Mode::Replace)]).await.unwrap();
    assert_eq!(both(&db).await, ["1|new", "20|1"]);
}

async fn orphan_on_the_last_row_changes_neither_table(db: Db) {
    linked(&db, db.pick("deferrable initially deferred", "deferrable initially deferred", "")).await;
    let outputs =
        [(db.table("parents"), people(&["2|new"])), (db.table("children"), rows(CHILDREN, &["20|2", "30|3"]))];
    let error = assert_refused(db.write_all(&outputs).await, &["children"]);
    assert_eq!((error.kind(), error.place()), (ErrorKind::Data, Some(&Place::Output("out1".into()))));
    assert_eq!(both(&db).await, ["1|old", "10|1"]);
}

async fn row_may_point_at_a_much_later_one_of_its_table(db: Db) {
    db.sql("create table t (id bigint primary key, parent bigint references t (id))").await;
    let lines: Vec<String> = (0..9000).map(|id| format!("{id}|8999")).collect();
    for _ in 0..2 {
        db.write(db.table("t").mode(Mode::Replace), rows(CHILDREN, &lines)).await.unwrap();
    }
    assert_eq!(db.sql("select count(distinct id), min(parent) from t").await, ["9000|8999"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn partitioned_tables_are_loaded_parents_first_and_replaced_together() {
    let db = Db::new(Postgres).await;
    db.sql(
        "create table parents (id bigint primary key, name text) partition by range (id); \
         create table all_parents partition of parents default; \
         create table children (id bigint, parent bigint references parents on delete cascade) partition by range (id); \
         create table all_children partition of children default",
    )
    .await;
    let parents = (db.table("parents").mode(Mode::Replace), people(&["2|new"]));
    assert_refused(db.write_all(std::slice::from_ref(&parents)).await, &["cascade", "`public.children`"]);
    for _ in 0..2 {
        let children = (db.table("children").mode(Mode::Replace), rows(CHILDREN, &["20|2"]));
        db.write_all(&[children, parents.clone()]).await.unwrap();
    }
    assert_eq!(both(&db).await, ["2|new", "20|2"]);
}

on!(sqlite_alone, Sqlite, [], row_may_point_at_a_much_later_one_of_its_table);
on!(
    postgres_alone,
    Postgres,
    [ignore = "needs PostgreSQL; run scripts/test"],
    row_may_point_at_a_much_later_one_of_its_table
);
