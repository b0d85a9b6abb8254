"""Databases as people set them up: their own dialects, zones, hidden columns, publications and pools."""

import sqlite3
import threading
from contextlib import ExitStack, closing, contextmanager
from datetime import date

import pytest

from lab import servers
from lab.project import Copying, Project, files, part, table
from lab.readers import connect, sql


@pytest.fixture
def project(fanfold, tmp_path):
    return Project(fanfold, tmp_path)


@pytest.fixture
def copy(fanfold, tmp_path):
    def job(url, **keys):
        job = Copying(fanfold, tmp_path, type="sql", url=url, **keys)
        job.top["incremental"] = "cursor" in keys
        job.run()
        return job

    return job


def load(project, text, schema, **keys):
    project.write("raw/1.csv", text)
    project.define(files(schema=schema), table("t", "raw", **keys), top="")


def test_a_new_sqlite_table_holds_decimals_as_numbers(project):
    load(project, "amount\n9.50\n25.00\n100.00\n", "amount decimal(10,2)")
    project.run()
    assert sql(project.database, "select max(amount), sum(amount > 20) from t") == [(100, 2)]


def test_a_decimal_that_sqlite_would_round_is_refused_with_the_way_out(project):
    load(project, "amount\n1234567890123456.78\n", "amount decimal(20,2)")
    message = project.fanfold("run", project.job, status=1).stderr
    assert "1234567890123456.78" in message and "text" in message
    assert project.in_table("t") == []


def test_a_sqlite_table_of_the_first_release_keeps_its_decimals_as_text(project):
    load(project, "amount\n1234567890123456.70\n", "amount decimal(20,2)")
    (project.root / "out").mkdir()
    with closing(sqlite3.connect(project.root / "out/out.db")) as old:
        old.execute("create table t (amount DECIMAL_TEXT(20,2))")
    project.run()
    assert project.in_table("t") == [("1234567890123456.70",)]


def test_a_mysql_query_is_in_the_servers_own_dialect(copy, mysql):
    sql(mysql, "create table t as select seq as id from seq_1_to_4")
    assert copy(mysql, query="select id from t where id = 1 || id = 2").ids() == [1, 2]


def test_an_invisible_column_is_copied(copy, mysql):
    sql(mysql, "create table t (id int, note varchar(9) invisible)")
    sql(mysql, "insert into t (id, note) values (1, 'hidden')")
    assert copy(mysql, table="t").read() == [{"id": 1, "note": "hidden"}]


def test_postgres_sessions_are_in_the_databases_time_zone(copy, project, postgres):
    sql(postgres, f"alter database {postgres.rpartition('/')[2]} set timezone = 'Asia/Tokyo'")
    instant = "'2024-03-01 20:00:00Z'::text::timestamptz"
    assert copy(postgres, query=f"select {instant}::date as day").read() == [{"day": "2024-03-02"}]
    sql(postgres, f"create table t (id int, day date default {instant}::date)")
    load(project, "id\n1\n", "id int", url=postgres)
    project.run()
    assert sql(postgres, "select * from t") == [(1, date(2024, 3, 2))]


def test_null_cursors_under_a_not_null_that_was_never_validated_do_not_vanish(copy, postgres):
    sql(postgres, "create table t (id int primary key, n int); insert into t values (1, 1), (2, null)")
    # What PostgreSQL 18's NOT NULL … NOT VALID leaves in the catalog.
    sql(postgres, "update pg_attribute set attnotnull = true where attrelid = 't'::regclass and attname = 'n'")
    job = copy(postgres, table="t", cursor="n")
    assert job.ids() == [1]
    assert [row["record"] for row in job.read("rejected")] == ['{"id":"2","n":null}']


def test_a_new_table_in_a_publication_of_all_tables_is_replaced_twice(project, postgres):
    sql(postgres, "create publication everything for all tables")
    for n in (1, 2):
        load(project, f"id\n{n}\n", "id int", url=postgres, mode="replace")
        project.run()
        assert sql(postgres, "select * from t") == [(n,)]


def test_check_refuses_to_replace_a_published_table_with_no_replica_identity(project, postgres):
    sql(postgres, "create publication everything for all tables; create table t (id int); insert into t values (0)")
    load(project, "id\n1\n", "id int", url=postgres, mode="replace")
    ended = project.fanfold("check", project.job, status=None)
    assert ended.status != 0 and "REPLICA IDENTITY" in ended.stderr


def test_an_upsert_may_supply_an_identity_column_outside_its_key_but_not_change_it(project, postgres):
    sql(postgres, "create table t (id int generated always as identity, code text primary key, n int)")
    for rows in ("1,a,1\n", "1,a,2\n5,b,3\n"):
        load(project, f"id,code,n\n{rows}", "id int, code text, n int", url=postgres, mode="upsert", key=["code"])
        project.run()
    project.write("raw/1.csv", "id,code,n\n7,a,4\n")
    assert "GENERATED ALWAYS" in project.fanfold("run", project.job, status=1).stderr
    assert sql(postgres, "select * from t order by id") == [(1, "a", 2), (5, "b", 3)]


@contextmanager
def busy(url):
    """A client that keeps taking the pool's connections, and uses their unnamed statement."""
    stop = threading.Event()

    def work():
        with closing(connect(url)) as connection:
            while not stop.is_set():
                connection.execute("select pg_sleep(%s)", [0.001], prepare=False)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_every_mode_and_a_cursor_work_through_a_busy_pgbouncer(project, postgres):
    sql(postgres, "create table orders (id int primary key, day int)")
    with servers.pgbouncer(postgres) as url, ExitStack() as neighbours:
        for _ in range(4):
            neighbours.enter_context(busy(url))
        settings = sql(postgres, "show all")
        outputs = [
            table("upserted", "raw", url=url, mode="upsert", key=["id"]),
            table("replaced", "raw", url=url, mode="replace"),
            table("by_day", "raw", url=url, by=["day"]),
        ]
        project.define(part("sources", "raw", type="sql", url=url, table="orders"), *outputs, top="")
        follower = Project(project.fanfold, project.root / "cursor")
        source = part("sources", "raw", type="sql", url=url, table="orders", cursor="id")
        follower.define(source, table("appended", "raw", url=url))
        for n in range(6):
            sql(postgres, f"insert into orders values ({n}, {n % 2})")
            project.run()
            follower.run()
        changed = {row[0] for _ in range(4) for row in sql(url, "show all") if row not in settings}
        assert changed <= {"application_name"}
    for name in ("upserted", "replaced", "by_day", "appended"):
        assert sql(postgres, f"select * from {name} order by id") == [(n, n % 2) for n in range(6)], name
