"""An append to PostgreSQL starts loading while tasks still run, with the same guarantees."""

import pytest

from lab.command import paused
from lab.kills import KILLED, steps_of
from lab.readers import read_folder, sql, tables

FILES, ROWS = 12, 50
ALL = [(number, number + 1) for number in range(FILES * ROWS)]
JOB = """
name = "preload"
journal = "journal"
parallelism = 1

[sources.raw]
type = "file"
path = "in"
schema = "id bigint, next bigint"
parallelism = 12

[outputs.table]
type = "sql"
inputs = ["raw"]
url = "${DATABASE_URL}"
table = "links"

[outputs.folder]
type = "file"
inputs = ["raw"]
path = "out"
format = "parquet"
"""


@pytest.fixture
def job(fanfold, tmp_path, postgres):
    (tmp_path / "in").mkdir()
    for file in range(FILES):
        rows = "".join(f"{number},{following}\n" for number, following in ALL[file * ROWS :][:ROWS])
        (tmp_path / f"in/{file:02}.csv").write_text(f"id,next\n{rows}")
    (tmp_path / "job.toml").write_text(JOB)
    fanfold.env["DATABASE_URL"] = postgres
    return tmp_path / "job.toml"


def contents(job, postgres):
    table = sql(postgres, "select id, next from links order by id") if "links" in tables(postgres) else []
    assert sorted(tuple(row.values()) for row in read_folder(job.with_name("out"), "parquet").to_pylist()) == table
    return table


def test_rows_loaded_early_arrive_once(fanfold, job, postgres):
    steps = steps_of(fanfold("run", job, env={"FANFOLD_FAIL_POINT": "list"}))
    assert "output.preloaded#1" in steps
    assert contents(job, postgres) == ALL


def test_verbose_run_does_not_pass_on_the_servers_notices(fanfold, job):
    assert "transaction in progress" not in fanfold("run", job, "-v").stderr


@pytest.mark.parametrize(("step", "recovered"), [("output.preloaded", []), ("journal.outcome", ALL)])
def test_kill_leaves_all_or_none(fanfold, job, postgres, step, recovered):
    fanfold("run", job, status=KILLED, env={"FANFOLD_FAIL_POINT": f"kill@{step}"})
    assert contents(job, postgres) == []
    fanfold("recover", job)
    assert contents(job, postgres) == recovered
    fanfold("run", job)
    assert contents(job, postgres) == ALL


def test_connection_lost_after_an_early_load_starts_the_load_again(fanfold, job, postgres):
    with paused(fanfold, job, "output.preloaded") as resume:
        others = "from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"
        assert (True,) in sql(postgres, f"select pg_terminate_backend(pid) {others}")
        resume().expect(0)
    assert contents(job, postgres) == ALL


def test_staged_rows_that_vanish_after_their_early_load_abort_the_run(fanfold, job, postgres):
    with paused(fanfold, job, "output.preloaded") as resume:
        min(job.parent.glob("journal/preload/staging/1/0/*/rows"), key=lambda path: path.stat().st_mtime_ns).unlink()
        assert "is missing" in resume().expect(1).stderr
    assert contents(job, postgres) == []


@pytest.mark.parametrize("bad", [0, len(ALL) - 1])
def test_refused_row_changes_nothing(fanfold, job, postgres, bad):
    sql(postgres, f"create table links (id bigint constraint wanted check (id <> {bad}), next bigint)")
    assert "wanted" in fanfold("run", job, status=1).stderr
    assert contents(job, postgres) == []


def test_table_that_points_at_itself_is_loaded_in_one_statement(fanfold, job, postgres):
    sql(postgres, "create table links (id bigint primary key, next bigint references links)")
    sql(postgres, f"insert into links values ({len(ALL)}, null)")
    fanfold("run", job)
    assert sql(postgres, "select id, next from links where next is not null order by id") == ALL
