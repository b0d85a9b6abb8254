"""A source waits for a slow server, and gives up on a silent one or a locked table."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from lab.places import server
from lab.project import Copying
from lab.readers import connect, sql
from lab.relay import relay
from lab.streams import Stream

ROWS = 3000


@pytest.fixture(params=["postgres", "mysql"])
def url(request):
    url = request.getfixturevalue(request.param)
    numbers = f"generate_series(1, {ROWS}) as seq" if request.param == "postgres" else f"seq_1_to_{ROWS}"
    sql(url, f"create table t as select seq as id, repeat('x', 400) as filler from {numbers}")
    return url


@pytest.fixture
def copy(fanfold, tmp_path):
    def job(url, **keys):
        # The relay has to see the statements.
        plain = "sslmode=disable" if url.startswith("postgres") else "ssl-mode=disabled"
        job = Copying(fanfold, tmp_path, type="sql", url=f"{url}?connect_timeout=1&{plain}", **keys)
        job.top["incremental"] = False
        return job

    return job


@pytest.mark.parametrize("cue", [{"silent_after_bytes": 300_000}, {"silent_at_request": b"SELECT * FROM"}])
def test_server_that_goes_silent_fails_the_run_and_frees_the_job(copy, url, cue):
    with relay(url) as way:
        vars(way).update(cue, silences_all=True)
        job = copy(way.url, table="t")
        failed = job.run(status=None)
        assert failed.status != 0 and "has stopped answering" in failed.stderr
        assert (way.silenced, job.ids()) == (1, [])
        way.is_silent = False
        job.run()
    assert job.ids() == list(range(1, ROWS + 1))


def test_connection_that_a_firewall_drops_is_replaced(copy, url):
    with relay(url) as way:
        way.silent_after_bytes = 300_000
        job = copy(way.url, table="t")
        job.run()
        assert way.silenced == 1
    assert job.ids() == list(range(1, ROWS + 1))


def test_slow_query_outlasts_the_checks(copy, url):
    pause = "pg_sleep(7)::text" if url.startswith("postgres") else "sleep(7)"
    job = copy(url, query=f"select id, {pause} as slept from t where id = 1")
    job.run()
    assert job.ids() == [1]


def test_locked_table_fails_the_run(fanfold, tmp_path, postgres, mysql, sqlite):
    """The databases are tried at once, since each takes 30 s."""
    locks = {postgres: "lock table t", mysql: "lock tables t write", sqlite: "insert into t values (2)"}
    jobs = []
    with ExitStack() as stack:
        for index, (url, lock) in enumerate(locks.items()):
            sql(url, "create table t (id int)")
            sql(url, "insert into t values (1)")
            holder = stack.enter_context(closing(connect(url))).cursor()
            holder.execute("begin exclusive" if url == sqlite else "begin")
            holder.execute(lock)
            (tmp_path / str(index)).mkdir()
            jobs.append(Copying(fanfold, tmp_path / str(index), type="sql", url=url, table="t", cursor="id"))
        with ThreadPoolExecutor() as pool:
            for ended in pool.map(lambda job: job.run(status=None), jobs):
                assert ended.status != 0 and "cannot read table t" in ended.stderr and "lock" in ended.stderr
    for job in jobs:
        job.run()
        assert job.ids() == [1]


def test_nats_connection_that_goes_silent_is_replaced(fanfold, tmp_path):
    stream = Stream(server("FANFOLD_TEST_NATS"))
    stream.publish({"id": n} for n in range(ROWS))
    with relay(stream.url) as way:
        way.silent_after_bytes = 100_000
        job = Copying(fanfold, tmp_path, type="nats", url=way.url, stream=stream.name, schema="id bigint")
        job.run()
        assert way.silenced == 1
    stream.call(lambda js: js.delete_stream(stream.name))
    assert job.ids() == list(range(ROWS))
