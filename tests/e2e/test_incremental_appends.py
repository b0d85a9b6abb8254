"""Incremental jobs give each new row once to the outputs that append or upsert."""

import json
import os
import re
import shutil

import pyarrow
import pyarrow.parquet
import pytest

from lab.project import Project, files, folder, part, query, table
from lab.readers import sql

A, B, C = (1, "mon", "x", 10), (2, "tue", "y", 20), (3, "tue", "x", 5)
APPENDS = [files(), folder("lake", "raw"), table("t", "raw")]


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path / "job")
    project.define(*APPENDS)
    project.put("raw/a.csv", A)
    return project


def assert_loaded(project, *rows):
    assert project.in_folder("lake") == project.in_table("t") == list(rows)


def test_new_files_are_loaded_once_and_a_run_with_nothing_new_writes_nothing(fanfold, project):
    project.define(*APPENDS, top="")
    project.run()
    project.define(*APPENDS)
    project.put("raw/b.csv", B)
    assert project.run("--key", "k")["counters"]["raw"] == {"rows": 1, "rejected": 0, "files": 1, "blank": 0}
    os.utime(project.root / "raw/b.csv")
    (project.root / "raw/a.csv").unlink()
    before = project.stored(".")
    assert project.run()["outcome"] == "skipped"
    assert project.stored(".") == before
    project.define(*APPENDS, top="")
    assert project.run()["outcome"] == "skipped"
    assert_loaded(project, A, B)
    assert "state: 2 committed files, 1 committed key" in fanfold("status", project.job).stdout


def test_a_changed_file_is_an_error_unless_forced(project):
    project.run()
    project.put("raw/a.csv", B, A)
    assert "a.csv has changed since it was committed" in project.refused()
    project.run("--force")
    assert project.run()["outcome"] == "skipped"
    assert_loaded(project, A, A, B)


def test_a_changed_query_is_refused_until_it_is_forced_on_new_rows(project):
    def define(factor):
        project.define(files(), query("q", f"select id, amount * {factor} as amount from raw"), table("t", "q"))

    define(1)
    project.run()
    define(2)
    project.put("raw/b.csv", B)
    assert "transform `q` changed" in project.refused()
    project.run("--force")
    assert (project.run()["outcome"], project.in_table("t")) == ("skipped", [(1, 10), (2, 40)])


def test_an_added_output_is_refused_by_name_and_forcing_doubles_nothing(project):
    project.run()
    project.define(*APPENDS, table("added", "raw"))
    project.put("raw/b.csv", B)
    assert "output `added`" in project.refused()
    project.run("--force")
    assert project.run()["outcome"] == "skipped"
    assert project.in_table("added") == [A, B]
    assert_loaded(project, A, B)


@pytest.mark.parametrize("top", ["", "incremental = true"])
def test_check_warns_of_what_a_run_would_refuse(fanfold, project, top):
    project.define(*APPENDS, top=top)
    project.run()
    assert "is ready to run" in fanfold("check", project.job).stdout
    project.define(*APPENDS, table("added", "raw"), top=top)
    checked = fanfold("check", project.job)
    assert "a single run would be refused" in checked.stdout
    assert "output `added`" in checked.stderr
    assert "output `added`" in project.refused()


def test_a_changed_lookup_does_not_append_the_rejects_of_another_again(project):
    lookups = [files(name, path=f"{name}.csv", schema="size bigint", lookup=True) for name in ("shops", "towns")]
    project.define(*APPENDS, *lookups, table("bad", "shops.rejected", "towns.rejected"))
    project.write("shops.csv", "size\n1\nhuge\n")
    project.write("towns.csv", "size\n1\ntiny\n")
    project.run()
    project.write("shops.csv", "size\n1\nvast\n")
    project.run("--force")
    assert project.in_table("bad", "record") == [("huge",), ("tiny",), ("vast",)]


def test_a_job_that_is_moved_with_its_outputs_goes_on_when_forced(fanfold, project):
    project.run()
    moved = Project(fanfold, project.root.rename(project.root.with_name("moved")))
    moved.put("raw/b.csv", B)
    moved.write("raw/empty.csv", "")
    assert "output `lake`" in moved.refused()
    assert "gets new rows only" in fanfold("run", moved.job, "--force").stderr
    assert moved.run()["outcome"] == "skipped"
    assert_loaded(moved, A, B)


def test_an_output_that_was_left_out_for_a_while_catches_up(project):
    project.run()
    project.define(*APPENDS[:2])
    project.put("raw/b.csv", B)
    project.run()
    project.define(*APPENDS)
    project.put("raw/c.csv", C)
    assert "output `t`" in project.refused()
    project.run("--force")
    assert_loaded(project, A, B, C)


def test_a_plain_run_leaves_its_definitions_and_lookups_for_an_incremental_one(project):
    def define(least, **top):
        shops = files("shops", path="shops.csv", schema="shop text, size bigint", lookup=True)
        joined = query("q", f"select id, size from raw join shops using (shop) where id > {least}", ["raw", "shops"])
        project.define(files(), shops, joined, table("t", "q"), table("bad", "shops.rejected"), **top)

    shops = "shop,size\nx,1\ny,2\nz,huge\n"
    project.write("shops.csv", shops)
    define(0, top="")
    project.run()
    define(-1)
    assert "transform `q` changed" in project.refused()
    define(0)
    project.write("shops.csv", shops.replace("2", "3"))
    assert "lookup `shops` changed" in project.refused()
    project.write("shops.csv", shops)
    assert project.run()["outcome"] == "skipped"
    project.put("raw/b.csv", B)
    project.run()
    assert (project.in_table("t"), project.in_table("bad", "line")) == ([(1, 1), (2, 2)], [(4,)])


@pytest.mark.parametrize("top", ["", "incremental = true"])
def test_a_renamed_cursor_is_refused_and_told_to_take_its_name_back(project, top):
    def define(name, **top):
        source = part("sources", name, type="sql", url=origin, table="people", cursor="id")
        project.define(source, table("t", name), **top)

    origin = f"sqlite://{project.root}/origin.db"
    sql(origin, "create table people (id integer primary key)")
    sql(origin, "insert into people values (1)")
    define("raw", top=top)
    project.run()
    define("renamed")
    assert "rename it back" in project.refused()
    define("raw")
    assert (project.run()["outcome"], project.in_table("t")) == ("skipped", [(1,)])


def test_rows_and_the_saved_position_are_one_commit_at_every_step(fanfold, project):
    project.run()
    project.put("raw/b.csv", B)
    saved = shutil.copytree(project.root, project.root.with_name("saved"))
    listing = fanfold("run", project.job, env={"FANFOLD_FAIL_POINT": "list"}).stderr
    steps = sorted(set(re.findall(r"fail point: (\S+)", listing)))
    assert {"journal.state", "journal.outcome", "journal.published"} <= set(steps)
    for step in steps:
        shutil.rmtree(project.root)
        shutil.copytree(saved, project.root)
        fanfold("run", project.job, env={"FANFOLD_FAIL_POINT": f"kill@{step}"}, status=-9)
        project.run()
        assert_loaded(project, A, B)


def test_a_lost_journal_or_a_reset_never_doubles_rows_unless_forced(project, database):
    project.define(files(), folder("lake", "raw"), table("t", "raw", url=database))
    project.run()
    messages = [project.refused("--reset-state")]
    shutil.rmtree(project.root / ".fanfold")
    messages.append(project.refused())
    assert all(words in text for text in messages for words in ["output `lake`", "output `t`", "earlier rows"])
    project.run("--force")
    assert project.in_folder("lake") == sql(database, "select * from t") == [A, A]
    shutil.rmtree(project.root / "out/lake")
    sql(database, "delete from t")
    project.run("--reset-state")
    assert project.in_folder("lake") == sql(database, "select * from t") == [A]


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_bytes(path.read_bytes()[:-1])])
def test_damaged_state_is_an_error_until_it_is_reset(fanfold, project, harm):
    project.define(files(), table("t", "raw", mode="upsert", key=["id"]))
    project.run()
    for path in (project.root / ".fanfold/sales/state").iterdir():
        kept = path.read_bytes()
        harm(path)
        message = project.refused()
        assert path.name in message and "--reset-state" in message
        assert path.name in fanfold("status", project.job, status=1).stderr
        path.write_bytes(kept)
    harm(path)
    project.run("--reset-state")
    assert (project.run()["outcome"], project.in_table("t")) == ("skipped", [A])


def test_the_later_row_in_source_order_wins_an_upsert(project, database):
    output = table("t", "raw", url=database, mode="upsert", key=["id"])
    project.define(files(), output, top="incremental = true\nparallelism = 4")
    for file in range(12):
        project.put(f"raw/b{file:02}.csv", *[(row % 50, "mon", "x", file * 1000 + row) for row in range(100)])
    project.run()
    project.put("raw/c.csv", (0, "mon", "x", 1), (0, "mon", "x", 2))
    project.run()
    assert sql(database, "select amount from t order by id") == [(2,)] + [(11050 + id,) for id in range(1, 50)]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_the_inferred_schema_is_kept_and_a_new_column_is_never_dropped(project, kind):
    def put(name, **row):
        path = project.root / f"in/year=2026/{name}.{kind}"
        project.write(
            path, json.dumps(row) if kind == "jsonl" else f"{','.join(row)}\n{','.join(map(str, row.values()))}"
        )
        if kind == "parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), path)

    project.define(part("sources", "raw", type="file", path="in"), table("t", "raw"))
    put("a", id=1, code="A1")
    project.run()
    put("b", code="12", id=2)
    assert project.run()["counters"]["raw"]["files"] == 1
    if kind != "parquet":
        project.write(f"in/year=2026/empty.{kind}", "")
        assert project.run()["counters"]["raw"]["rows"] == 0
    assert project.in_table("t") == [(1, "A1", 2026), (2, "12", 2026)]
    put("c", id=3, code="B", colour="red")
    assert "colour" in project.refused()


def test_a_source_that_cannot_tell_what_is_new_is_refused(project):
    origin = f"sqlite://{project.root}/origin.db"
    sql(origin, "create table people (id integer)")
    project.define(part("sources", "raw", type="sql", url=origin, table="people"), table("t", "raw"))
    assert "`cursor`" in project.refused(status=2)
