"""With default settings, a SQL source misses no row that commits late, follows a mistake or is hidden by a policy."""

import random
import secrets
import tempfile
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from lab import servers
from lab.following import following
from lab.project import Copying
from lab.readers import connect, sql

# More than the newest rows among which a late one is always looked for.
MANY = 300


@pytest.fixture
def copy(fanfold, tmp_path):
    return lambda url, **keys: Copying(
        fanfold, tmp_path, type="sql", url=url, **({"table": "t", "cursor": "id"} | keys)
    )


@pytest.fixture(params=["postgres", "mysql"])
def url(request):
    return request.getfixturevalue(request.param)


def create(url, key="primary key"):
    columns = {
        "postgres": f"id serial {key}, at timestamptz not null default now()",
        "mysql": f"id int auto_increment {key or 'unique'}, at timestamp(6) not null default now(6)",
        "sqlite": "id integer primary key autoincrement, "
        "at timestamptz not null default (strftime('%Y-%m-%d %H:%M:%f', 'now'))",
    }
    sql(url, f"create table t ({columns[url.partition(':')[0]]}, v int)")


def add(url, count=1):
    """Each row in its own transaction, and so at its own time."""
    with closing(connect(url)) as connection:
        for _ in range(count):
            connection.cursor().execute("insert into t (v) values (0)")


def ids(url):
    return [n for (n,) in sql(url, "select id from t order by id")]


@contextmanager
def transaction(url, *statements):
    with closing(connect(url)) as connection:
        cursor = connection.cursor()
        for statement in ["begin", *statements]:
            cursor.execute(statement)
        yield cursor
        cursor.execute("commit")


@contextmanager
def reader(url):
    """The URL of a user who may only select from the tables that there are."""
    name = f"reader_{secrets.token_hex(4)}"
    scheme, _, place = url.partition("://")
    if scheme == "postgres":
        sql(url, f"create role {name} login password 'pw'; grant select on all tables in schema public to {name}")
        drop = f"drop owned by {name}; drop role {name}"
    else:
        sql(url, f"create user {name}@localhost identified by 'pw'")
        sql(url, f"grant select on * to {name}@localhost")
        drop = f"drop user {name}@localhost"
    try:
        yield f"{scheme}://{name}:pw@{place.partition('@')[2]}"
    finally:
        sql(url, drop)


@pytest.mark.parametrize("cursor", ["id", "at"])
@pytest.mark.parametrize("source", ["table", "query", "reader"])
def test_transaction_that_commits_late_is_read_once_and_changed_rows_are_not(copy, url, cursor, source):
    create(url)
    with reader(url) as limited:
        keys = {"table": None, "query": "select * from t"} if source == "query" else {}
        job = copy(limited if source == "reader" else url, cursor=cursor, **keys)
        # Once before anything is committed, and once after.
        for _ in range(2):
            with transaction(url, "insert into t (v) values (1)"):
                for _ in range(2):
                    add(url, MANY)
                    job.run()
                    assert job.ids() == ids(url)
                sql(url, f"update t set v = 7 where id in ({ids(url)[-2]}, {ids(url)[-MANY]})")
                assert job.run().outcomes == ["skipped"]
            job.run()
            assert job.ids() == ids(url)
        assert job.run().outcomes == ["skipped"]


def test_transaction_that_has_only_begun_keeps_its_time(copy, postgres):
    create(postgres)
    sql(postgres, "insert into t (at) values (now() - interval '1 minute')")
    with reader(postgres) as limited:
        job = copy(limited, cursor="at")
        job.run()
        with transaction(postgres) as slow:
            # Outlasts the margin that is allowed for an application's clock.
            sql(postgres, "select pg_sleep(10.5)")
            add(postgres, MANY)
            job.run()
            slow.execute("insert into t (v) values (1)")
        job.run()
    assert job.ids() == list(range(1, MANY + 3))


def test_number_drawn_before_the_insert_or_cached_by_a_session_is_read(copy, postgres):
    create(postgres)
    job = copy(postgres)
    with transaction(postgres, "select nextval('t_id_seq')") as slow:
        add(postgres, MANY)
        job.run()
        slow.execute("insert into t (id) values (currval('t_id_seq'))")
    sql(postgres, "alter sequence t_id_seq cache 20")
    with closing(connect(postgres)) as pooled:
        for _ in range(2):
            pooled.execute("insert into t (v) values (1)")
            for _ in range(2):
                add(postgres, MANY)
                job.run()
    assert job.ids() == ids(postgres)


def test_prepared_xa_transaction_is_waited_for(copy, mysql):
    create(mysql)
    job, name = copy(mysql), f"'{secrets.token_hex(4)}'"
    with closing(connect(mysql)) as slow:
        for statement in [f"xa start {name}", "insert into t (v) values (1)", f"xa end {name}", f"xa prepare {name}"]:
            slow.cursor().execute(statement)
        add(mysql, MANY)
        job.run()
    try:
        add(mysql, MANY)
        job.run()
    finally:
        sql(mysql, f"xa commit {name}")
    job.run()
    assert job.ids() == ids(mysql)


def test_prepared_transaction_is_waited_for_on_a_primary_and_a_standby(copy, tmp_path):
    with servers.postgres() as primary, tempfile.TemporaryDirectory() as folder:
        sql(primary.url, "alter system set max_prepared_transactions = 1")
        sql(primary.url, "alter system set synchronous_commit = remote_apply")
        primary.stop()
        primary.start()
        create(primary.url)
        standby = servers.Postgres(Path(folder), None)
        standby.follow(primary)
        with ExitStack() as stack:
            stack.callback(standby.stop)
            standby.start()
            sql(primary.url, "alter system set synchronous_standby_names = '*'")
            sql(primary.url, "select pg_reload_conf()")
            jobs = [copy(primary.url), copy(standby.url)]
            jobs[1].folder = tmp_path / "standby"
            jobs[1].folder.mkdir()
            with transaction(primary.url, "insert into t (v) values (1)") as slow:
                add(primary.url, MANY)
                assert [job.run().outcomes for job in jobs] == [["committed"]] * 2
                slow.execute("prepare transaction 'slow'")
            add(primary.url, MANY)
            assert [job.run().outcomes for job in jobs] == [["committed"]] * 2
            sql(primary.url, "commit prepared 'slow'")
            for job in jobs:
                job.run()
                assert job.ids() == list(range(1, 2 * MANY + 2))


@pytest.mark.parametrize(("cursor", "key"), [("id", "primary key"), ("id", ""), ("at", "primary key")])
def test_random_overlapping_transactions_are_followed_in_small_epochs(copy, fanfold, url, cursor, key):
    create(url, key)
    sql(url, "alter table t add column filler text")
    job, chance = copy(url, cursor=cursor), random.Random(5)
    job.top |= {"epoch": "20ms", "memory": "4MiB"}
    with following(fanfold, job.write()) as follower, ExitStack() as stack:
        writers = [stack.enter_context(closing(connect(url))).cursor() for _ in range(4)]
        for writer in writers:
            writer.execute("begin")
        for _ in range(30):
            writer = chance.choice(writers)
            writer.execute(
                "insert into t (filler) values " + ", ".join(["(repeat('x', 8000))"] * chance.randint(1, 90))
            )
            if chance.random() < 0.4:
                writer.execute(chance.choice(["commit", "commit", "rollback"]))
                writer.execute("begin")
                follower.until_rows("rows", len(ids(url)))
        for writer in writers:
            writer.execute("commit")
        follower.until_rows("rows", len(ids(url)))
        follower.finish()
    assert job.ids() == ids(url)


@pytest.mark.parametrize("case", ["ids", "times", "query"])
def test_state_stays_small_after_a_first_load_beside_open_transactions(copy, postgres, case):
    create(postgres)
    sql(postgres, "create table other (id serial)")
    with transaction(postgres, f"insert into {'t' if case == 'ids' else 'other'} default values"):
        sql(postgres, "insert into t (at) select now() - n * interval '1 s' from generate_series(50000, 1, -1) n")
        keys = {"ids": {}, "times": {"cursor": "at"}, "query": {"table": None, "query": "select * from t"}}[case]
        job = copy(postgres, **keys)
        job.run()
    assert len(job.stored()) < 20_000
    job.run()
    assert job.ids() == ids(postgres)


def test_rows_kept_for_a_transaction_are_let_go_in_one_commit_when_it_ends(copy, postgres):
    create(postgres, key="")
    job = copy(postgres, table=None, query="select id from t")
    with transaction(postgres, "insert into t default values") as slow:
        sql(postgres, "insert into t (v) select 0 from generate_series(1, 251000)")
        job.run()
        slow.execute("rollback")
    assert job.run().runs[0]["outputs"]["rows"]["rows"] == 0
    assert job.run().outcomes == ["skipped"]
    assert job.ids() == ids(postgres)


def test_row_dated_in_the_future_hides_no_later_row_or_change(copy, database):
    sql(database, f"create table t (id int, at {'timestamp' if database.startswith('postgres') else 'datetime'})")
    job = copy(database, cursor="at")
    sql(database, "insert into t values " + ", ".join(f"({-n}, '2206-01-01 00:00:00')" for n in range(1, MANY)))
    for n in range(3):
        sql(database, f"insert into t values ({n}, '2020-01-0{n + 1} 00:00:00')")
        job.run()
    sql(database, "update t set id = 3 where id = 2")
    sql(database, "delete from t where id < 0")
    job.run()
    assert job.ids() == list(range(1 - MANY, 4))
    assert job.run().outcomes == ["skipped"]


@pytest.mark.parametrize("mistake", [900, 2_000_000_000])
@pytest.mark.parametrize("key", ["primary key", ""])
def test_mistaken_high_id_hides_no_later_row(copy, database, mistake, key):
    sql(database, f"create table t (id int {key})")
    job = copy(database)
    for batch in [[1, 2, mistake], range(3, MANY), [MANY]]:
        sql(database, "insert into t values " + ", ".join(f"({n})" for n in batch))
        job.run()
    assert job.ids() == ids(database)
    if mistake > 1000:
        sql(database, f"update t set id = {MANY + 1} where id = {mistake}")
        job.run()
        assert job.ids() == [*ids(database), mistake]


def restart(url):
    if url.startswith("sqlite"):
        sql(url, "delete from t")
        sql(url, "delete from sqlite_sequence")
    else:
        sql(url, "truncate t restart identity" if url.startswith("postgres") else "truncate t")


@pytest.mark.parametrize("keys", [{}, {"lookback": 1000}, {"table": None, "query": "select * from t"}])
def test_ids_that_restart_are_refused_until_the_job_starts_over(copy, database, keys):
    create(database)
    add(database, 5)
    job = copy(database, **keys)
    job.run()
    restart(database)
    add(database, 2)
    for _ in range(2):
        refusal = job.run(status=1).stderr
        assert "has fallen below" in refusal and "--reset-state --force" in refusal
    job.run("--reset-state", "--force")
    add(database)
    job.run()
    assert Counter(job.ids()) == Counter([1, 2, 3, 4, 5, 1, 2, 3])


def test_restarted_sequence_that_has_passed_the_position_is_refused(copy, postgres):
    create(postgres)
    add(postgres, 2)
    job = copy(postgres)
    job.run()
    sql(postgres, "alter sequence t_id_seq restart with 10")
    add(postgres)
    job.run()
    restart(postgres)
    add(postgres, 20)
    assert "was restarted" in job.run(status=1).stderr
    assert job.ids() == [1, 2, 10]


def test_times_from_before_all_that_were_read_are_refused(copy, database):
    create(database)
    add(database, 2)
    job = copy(database, cursor="at")
    job.run()
    sql(database, "update t set at = '2001-01-01 00:00:00'")
    assert "has fallen below" in job.run(status=1).stderr


@pytest.mark.parametrize("cursor", ["id", "at"])
def test_purged_queue_goes_on(copy, database, cursor):
    create(database)
    job = copy(database, cursor=cursor)
    for purge in ["id > 1", "id > 1", "true", "true"]:
        add(database, 120)
        job.run()
        sql(database, f"delete from t where {purge}")
        assert job.run().outcomes == ["skipped"]
    assert job.ids() == list(range(1, 481))


@pytest.mark.parametrize("keys", [{}, {"table": "v"}, {"table": None, "query": "select * from t where id > 0"}])
def test_row_level_security_is_refused_unless_the_role_is_exempt(copy, postgres, keys):
    create(postgres)
    add(postgres, 2)
    sql(postgres, "alter table t enable row level security; create policy few on t using (id = 1)")
    sql(postgres, "create view v as select * from t")
    with reader(postgres) as limited:
        role = limited.removeprefix("postgres://").partition(":")[0]
        sql(postgres, f"alter view v owner to {role}")
        job = copy(limited, **keys)
        refusal = job.run(status=1).stderr
        assert 'row-level security policy for table "t"' in refusal and "BYPASSRLS" in refusal
        sql(postgres, f"alter role {role} bypassrls")
        job.run()
    assert job.ids() == [1, 2]
