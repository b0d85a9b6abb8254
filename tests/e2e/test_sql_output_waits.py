"""A SQL output waits for a slow server, and gives up on a silent one."""

import pytest

from lab.readers import sql
from lab.relay import relay

JOB = """
name = "waits"
journal = "journal"
lease = "1s"
retry_for = "${RETRY_FOR}"

[sources.raw]
type = "file"
path = "in.csv"
schema = "id bigint, name text"

[outputs.table]
type = "sql"
inputs = ["raw"]
url = "${DATABASE_URL}"
table = "t"
mode = "replace"
"""
OLD, NEW = [(9, "old")], [(1, "Zebedee"), (2, "bo")]


@pytest.fixture(params=["postgres", "mysql"])
def url(request):
    url = request.getfixturevalue(request.param)
    sql(url, "create table t (id bigint, name text)")
    sql(url, "insert into t values (9, 'old')")
    return url


@pytest.fixture
def call(fanfold, tmp_path):
    (tmp_path / "in.csv").write_text("id,name\n1,Zebedee\n2,bo\n")
    (tmp_path / "job.toml").write_text(JOB)

    def call(command, url, status=0, retry_for="100ms"):
        # The relay has to see the statements.
        plain = "sslmode=disable" if url.startswith("postgres") else "ssl-mode=disabled"
        env = {"DATABASE_URL": f"{url}?connect_timeout=1&{plain}", "RETRY_FOR": retry_for}
        return fanfold(command, tmp_path / "job.toml", status=status, env=env)

    return call


def rows(url):
    return sql(url, "select * from t order by id")


@pytest.mark.parametrize("cue", [b"'', '', 0, ''", b"Zebedee"], ids=["ledger", "rows"])
def test_server_that_goes_silent_while_loading_aborts_the_run(call, url, cue):
    with relay(url) as way:
        way.silent_at_request, way.silences_all = cue, True
        failed = call("run", way.url, status=None)
        assert failed.status != 0 and "output `table`" in failed.stderr
        assert (way.silenced, rows(url)) == (1, OLD)
        way.is_silent = False
        call("run", way.url, retry_for="60s")
    assert rows(url) == NEW


@pytest.mark.parametrize("cue", [b"Zebedee", b"SELECT 1; COMMIT"], ids=["rows", "commit"])
def test_connection_that_a_firewall_drops_is_replaced(call, url, cue):
    with relay(url) as way:
        way.silent_at_request = cue if url.startswith("postgres") else cue.removeprefix(b"SELECT 1; ")
        call("run", way.url, retry_for="60s")
        assert way.silenced == 1
    assert rows(url) == NEW


def test_check_gives_up_on_a_server_that_goes_silent(call, url):
    with relay(url) as way:
        way.silent_at_request, way.silences_all = b"_fanfold_commits", True
        failed = call("check", way.url, status=None)
        assert failed.status != 0 and "output `table`" in failed.stderr and way.silenced == 1


def test_slow_load_outlasts_the_checks(call, url):
    """The 14 s are more than a statement outside a load may take."""
    if url.startswith("postgres"):
        body = "begin perform pg_sleep(7); return new; end"
        sql(url, f"create function slow() returns trigger language plpgsql as '{body}'")
        sql(url, "create trigger slow before insert on t for each row execute function slow()")
    else:
        sql(url, "create trigger slow before insert on t for each row set @slept = sleep(7)")
    call("run", url)
    assert rows(url) == NEW
