"""A quarantine that replaces partitions keeps each day's rejected rows, once."""

import json
from pathlib import Path

import duckdb
import pytest

from lab.project import Project, files, folder, part, query, table
from spark_jobs import StandIn, on_spark

SHOPS = files("shops", path="shops.csv", schema="shop text, region text", lookup=True)
JOINED = query("q", "select * from raw left join shops using (shop)", ["raw", "shops"])
SUMS = query("q", "select id, sum(amount) as amount from raw group by id")
PIPED = part("transforms", "q", type="command", inputs=["raw"], argv=["cat"])
CLEAN = part("transforms", "clean", type="validate", inputs=["q"], rules={"positive": "amount > 0"})
DAYS = {"1": [(1, "mon", "x", 10), (2, "mon", "y", -1)], "2": [(3, "tue", "z", -2), (4, "tue", "x", 5)]}


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.write("shops.csv", "shop,region\nx,north\ny,south\n")
    return project


def define(project, *steps, path="raw", by=("source",), top=""):
    quarantines = [kind("bad" + kind.__name__, "clean.rejected", by=by) for kind in (folder, table)]
    project.define(files(path=path), *steps, CLEAN, table("good", "clean", by=["id"]), *quarantines, top=top)


def rejected(project):
    """The file, line and id of each row, on which both quarantines must agree."""
    in_folder, in_table = (
        sorted((json.loads(record)["id"], source and Path(source).name, line) for source, line, record in rows)
        for rows in (
            duckdb.sql(f"select source, line, record from '{project.root}/out/badfolder/**/*.parquet'").fetchall(),
            project.in_table("badtable", "source, line, record"),
        )
    )
    assert in_folder == in_table
    return in_table


def put_days(project):
    for day, rows in DAYS.items():
        project.put(f"raw/{day}.csv", *rows)


@pytest.mark.parametrize(
    ("steps", "lines"), [([SHOPS, JOINED], (3, 2)), ([SUMS], (None, None)), ([PIPED], (None, None))]
)
def test_each_days_plain_run_replaces_only_its_own_rejected_rows(project, steps, lines):
    put_days(project)
    for day in ["1", "2", "2"]:
        define(project, *steps, path=f"raw/{day}.csv")
        project.run()
    assert rejected(project) == [(2, "1.csv", lines[0]), (3, "2.csv", lines[1])]


@pytest.mark.parametrize(("steps", "line"), [([SHOPS, JOINED], 3), ([SUMS], None)])
def test_tasks_on_a_cluster_give_rejected_rows_the_same_file(fanfold, project, tmp_path, steps, line):
    StandIn(fanfold, tmp_path)
    put_days(project)
    define(project, *steps, path="raw/1.csv")
    project.run(*on_spark("local[2]"))
    assert rejected(project) == [(2, "1.csv", line)]


def test_an_incremental_run_reads_only_the_new_file_and_a_fix_clears_its_rejected_rows(project):
    define(project, SHOPS, JOINED, top="incremental = true")
    for day, rows in DAYS.items():
        project.put(f"raw/{day}.csv", *rows)
        assert project.run()["counters"]["raw"]["files"] == 1
    assert rejected(project) == [(2, "1.csv", 3), (3, "2.csv", 2)]
    project.put("raw/1.csv", (1, "mon", "x", 10), (2, "mon", "y", 100))
    project.run()
    assert rejected(project) == [(3, "2.csv", 2)]


def test_an_incremental_run_keeps_earlier_rejected_rows_that_show_no_file(project):
    define(project, PIPED, top="incremental = true")
    for day, rows in DAYS.items():
        project.put(f"raw/{day}.csv", *rows)
        project.run()
    assert rejected(project) == [(2, None, None), (3, None, None)]


@pytest.mark.parametrize(
    ("steps", "by", "words"),
    [
        ([SUMS], ["source"], "lose their file in `q`"),
        ([PIPED], ["source", "reason"], "lose their file in `q`"),
        ([SHOPS.replace("lookup = true", ""), JOINED], ["source"], "`lookup = true`"),
        ([SHOPS, JOINED.replace("left", "right")], ["source"], "lose their file in `q`"),
        ([SHOPS, JOINED], ["column"], "add `source` to `partition_by`"),
        ([SHOPS, JOINED], ["vertex", "reason"], "add `source` to `partition_by`"),
    ],
)
def test_a_plain_job_whose_runs_would_share_a_partition_of_rejected_rows_is_refused(fanfold, project, steps, by, words):
    put_days(project)
    define(project, *steps, by=by)
    for command in ["check", "run"]:
        message = " ".join(fanfold(command, project.job, status=2).stderr.split())
        assert "output `badfolder`" in message and words in message
    assert not (project.root / "out").exists()


def test_rejected_rows_are_guarded_on_their_way_through_another_transform(project):
    put_days(project)
    slim = query("slim", "select source, record from clean.rejected", ["clean.rejected"])
    outputs = [table("good", "clean", by=["id"]), table("bad", "slim", by=["source"])]
    project.define(files(), SUMS, CLEAN, slim, *outputs, top="")
    assert "would replace the null partition" in project.refused(status=2)


def test_partitions_by_run_are_never_shared(project):
    put_days(project)
    define(project, SUMS, by=["run", "column"])
    project.run()
    assert rejected(project) == [(2, None, None), (3, None, None)]
