"""A SQL source with a cursor gives each row once, whatever the cursor's values and however runs are cut."""

import random
from collections import Counter
from contextlib import closing

import pytest

from lab.command import paused
from lab.following import following
from lab.project import Copying
from lab.readers import connect, sql


@pytest.fixture
def copy(fanfold, tmp_path):
    return lambda url, **keys: Copying(fanfold, tmp_path, type="sql", url=url, **({"table": "t", "cursor": "c"} | keys))


def insert(url, *rows):
    sql(url, "insert into t values " + ", ".join(f"({', '.join(map(str, row))})" for row in rows))


def timestamp(url):
    return "timestamptz" if url.startswith("postgres") else "datetime(6)"


def test_random_histories_with_ties_twins_nulls_late_rows_and_kills_equal_the_table(copy, database):
    sql(database, "create table t (v int, c int)")
    job, chance, now = copy(database, lookback=3), random.Random(7), 0
    for step in range(8):
        now += chance.choice([0, 0, 1, 5])
        cursors = [now, now, now - 1, now - 3, "null"]
        insert(database, (0, now), *[(chance.randrange(2), chance.choice(cursors)) for _ in range(6)])
        if step % 3 == 1:
            point = "kill@output.prepared" if step == 1 else "kill@journal.outcome"
            assert job.run(status=None, FANFOLD_FAIL_POINT=point).status != 0
        job.run()
        assert job.count("v", "c") == Counter(sql(database, "select v, c from t"))
    assert job.run().outcomes == ["skipped"]


def test_each_type_of_cursor_reads_ties_and_later_rows_once(copy, database, tmp_path):
    cases = [
        ("bigint", [-(2**63), 5, 2**63 - 1]),
        ("decimal(10,2)", [-1.5, -1.25, 7.75]),
        ("double precision", [-0.5, 0.25, 1e300]),
        ("date", ["'1969-12-31'", "'2026-02-28'", "'9999-12-31'"]),
        (
            timestamp(database),
            ["'1969-12-31 23:59:59.5'", "'2026-03-01 10:00:00.000001'", "'2026-03-01 10:00:00.000002'"],
        ),
        ("varchar(20)", ["'B''; --'", "'b''; --'", "'é'"]),
    ]
    for index, (kind, values) in enumerate(cases):
        sql(database, "drop table if exists t")
        sql(database, f"create table t (id int, c {kind})")
        job = copy(database)
        job.folder = tmp_path / str(index)
        job.folder.mkdir()
        for step, pair in enumerate([values[:1] * 2, values[:2], values[1:], values[2:] * 2]):
            insert(database, (2 * step, pair[0]), (2 * step + 1, pair[1]))
            job.run()
        assert job.ids() == list(range(8)), kind


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_lookback_finds_a_transaction_that_commits_late(copy, request, kind):
    url = request.getfixturevalue(kind)
    sql(url, f"create table t (id int, c {'timestamptz' if kind == 'postgres' else 'timestamp'} not null)")
    job = copy(url, table=None, query="select id, c from t where id > 0 -- note", lookback="5m")
    with closing(connect(url)) as slow:
        slow.cursor().execute("begin")
        slow.cursor().execute("insert into t values (1, '2026-03-01 10:00:00')")
        insert(url, (2, "'2026-03-01 10:05:00'"), (0, "'2026-03-01 10:05:00'"))
        job.run()
        assert job.ids() == [2]
        slow.cursor().execute("commit")
    job.run()
    job.source["lookback"] = "1h"
    assert job.run().outcomes == ["skipped"]
    assert job.ids() == [1, 2]


@pytest.mark.parametrize("kind", ["timestamptz", "text"])
def test_sqlite_times_are_ordered_as_times_and_other_values_come_once(copy, sqlite, kind):
    sql(sqlite, f"create table t (id int, c {kind})")
    job = copy(sqlite, lookback="1s")
    insert(sqlite, (1, "'2026-03-01T12:00:00+02:00'"), (2, "'soon'"))
    job.run()
    insert(sqlite, (3, "'2026-03-01 10:30:00'"), (4, 17))
    job.run()
    assert job.run().outcomes == ["skipped"]
    assert (job.ids(), len(job.read("rejected"))) == (([1, 2, 3, 4], 0) if kind == "text" else ([1, 3], 2))


def test_infinity_does_not_hide_later_rows(copy, postgres):
    sql(postgres, "create table t (id int, c timestamp not null)")
    job = copy(postgres)
    insert(postgres, (1, "'infinity'"), (2, "'2026-01-01'"))
    job.run()
    insert(postgres, (3, "'2026-01-02'"))
    job.run()
    assert (job.ids(), [row["reason"] for row in job.read("rejected")]) == ([2, 3], ["out_of_range"])


def test_changed_row_is_not_new_under_a_primary_key_cursor_or_a_key(copy, database):
    sql(database, "create table t (id int primary key, c int, state int)")
    insert(database, (1, 1, 0), (2, 1, 0))
    for name, keys in [("by_id", {"cursor": "id", "lookback": 10}), ("by_key", {"key": ["id"]})]:
        job = copy(database, **keys)
        job.top["name"] = name
        job.run()
        sql(database, "update t set state = state + 1")
        assert job.run().outcomes == ["skipped"]


def test_upsert_gets_the_row_with_the_highest_cursor_and_changes_at_an_equal_one(copy, database, tmp_path):
    sql(database, "create table t (id int, c int, v int)")
    job, target = copy(database), f"sqlite://{tmp_path}/target.db"
    job.outputs = f'[outputs.o]\ntype="sql"\ninputs=["raw"]\nurl="{target}"\ntable="o"\nmode="upsert"\nkey=["id"]'
    insert(database, (1, 9, 90), (1, 2, 20), (2, 3, 30), (1, 5, 50))
    for value in [90, 91, 90]:
        sql(database, f"update t set v = {value} where c = 9")
        job.run()
        assert sql(target, "select id, v from o order by id") == [(1, value), (2, 30)]


def test_rows_that_change_between_planning_and_reading_come_once(copy, fanfold, postgres):
    sql(postgres, "create table t (id int, c int)")
    insert(postgres, (1, 1), (2, 2))
    job = copy(postgres)
    with paused(fanfold, job.write(), "journal.begin") as resume:
        insert(postgres, (3, 2), (4, 3))
        sql(postgres, "update t set c = 4 where id = 1")
        resume().expect(0)
    assert job.ids() == [2, 3]
    job.run()
    assert job.count("id", "c") == Counter(sql(postgres, "select * from t"))


def test_retry_after_a_lost_connection_reads_the_planned_range_once(copy, fanfold, postgres):
    sql(postgres, "create table t as select n as id, n / 10 as c from generate_series(1, 20000) n")
    job = copy(postgres, table=None, query="select *, repeat('x', 1500) as filler from t")
    job.outputs = '[transforms.slim]\ntype="sql"\ninputs=["raw"]\nquery="select id from raw"\n' + job.outputs
    job.outputs = job.outputs.replace('inputs = ["raw"]', 'inputs = ["slim"]')
    with paused(fanfold, job.write(), "task.wrote") as resume:
        readers = "from pg_stat_activity where datname = current_database() and application_name = 'fanfold'"
        assert sql(postgres, f"select pg_terminate_backend(pid) {readers}") == [(True,)]
        insert(postgres, (20001, 2001))
        resume().expect(0)
    assert job.ids() == list(range(1, 20001))
    job.run()
    assert job.ids() == list(range(1, 20002))


def test_small_epochs_cut_through_ties_and_a_lost_connection_is_replaced(copy, fanfold, database):
    sql(database, "create table t (id int, c int, filler text)")
    rows = [(n // 2, "null" if n < 60 else n // 250, f"'{'x' * 4000}'") for n in range(600)]
    insert(database, *rows)
    job = copy(database, lookback=1)
    job.top |= {"epoch": "20ms", "memory": "4MiB"}
    with following(fanfold, job.write()) as follower:
        follower.until_rows("rows", 600)
        assert len(follower.commits) > 2
        if database.startswith("postgres"):
            others = "from pg_stat_activity where datname = current_database() and application_name = 'fanfold'"
            kept = sql(database, f"select pid {others}")
            insert(database, rows[-1])
            follower.until_rows("rows", 601)
            assert len(kept) == 1 and sql(database, f"select pid {others}") == kept
            sql(database, f"select pg_terminate_backend(pid) {others}")
        insert(database, *rows[260:])
        follower.until_rows("rows", sql(database, "select count(*) from t")[0][0])
        follower.finish()
    assert job.run().outcomes == ["skipped"]
    assert job.count("id", "c") == Counter(sql(database, "select id, c from t"))


def test_switching_between_plain_and_incremental_runs_loads_nothing_twice(copy, sqlite):
    sql(sqlite, "create table t (id int, c int)")
    insert(sqlite, (1, 1), (2, 2))
    job = copy(sqlite)
    job.top["incremental"] = False
    job.run()
    insert(sqlite, (3, 2))
    job.top["incremental"] = True
    job.run()
    job.top["incremental"] = False
    assert "--force" in job.run(status=1).stderr
    assert job.ids() == [1, 2, 3]


def test_other_rows_than_those_of_the_committed_position_are_refused(copy, database):
    sql(database, "create table t (id int, c int)")
    sql(database, "create table u (id int, c int)")
    insert(database, (1, 1))
    copy(database).run()
    insert(database, (2, 2))
    changes = [
        {"table": "u"},
        {"table": None, "query": "select * from t where c > 0"},
        {"cursor": "id"},
        {"key": ["id"]},
    ]
    for change in changes:
        assert "--reset-state" in copy(database, **change).run(status=1).stderr
    sql(database, "alter table t add column more int")
    assert "the columns were" in copy(database).run(status=1).stderr
    assert copy(database).ids() == [1]


def test_cursors_that_cannot_work_are_refused(copy, postgres, mysql):
    sql(postgres, "create table t (c numeric, flag boolean, id int, at date)")
    sql(mysql, "create table t (c decimal(65,0))")
    for url, keys, message in [
        (postgres, {}, "no order"),
        (mysql, {}, "no order"),
        (postgres, {"cursor": "flag"}, "cannot be a cursor"),
        (postgres, {"cursor": "ID"}, "no column `ID`"),
        (postgres, {"cursor": "id", "lookback": "5m"}, "give a number"),
        (postgres, {"cursor": "at", "lookback": 5}, "give a duration"),
        (postgres, {"cursor": None, "lookback": 5}, "needs a `cursor`"),
    ]:
        assert message in copy(url, **keys).run(status=2).stderr
