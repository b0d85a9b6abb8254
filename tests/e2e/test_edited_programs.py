"""The files that a `command` names, and a `javascript` file, are part of an incremental job's definition."""

import os
import shutil
import sys

import pytest

from lab.following import drop_file, following
from lab.project import Project, csv_text, files, part, table

A, B, C = (1, "mon", "x", 10), (2, "tue", "y", 20), (3, "wed", "x", 30)
SCALE = """#!{python}
import sys
import pyarrow as pa
import pyarrow.compute as pc

factor = {factor}
with pa.ipc.open_stream(sys.stdin.buffer) as rows, pa.ipc.new_stream(sys.stdout.buffer, rows.schema) as out:
    for batch in rows:
        out.write_batch(batch.set_column(3, rows.schema.field(3), pc.multiply(batch["amount"], factor)))
"""


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.put("raw/a.csv", A)
    return project


def command(*argv):
    return part("transforms", "q", type="command", inputs=["raw"], argv=argv)


def write_program(project, factor):
    drop_file(project.root / "scale.py", SCALE.format(python=sys.executable, factor=factor))
    (project.root / "scale.py").chmod(0o755)


@pytest.mark.parametrize(
    "argv", [[sys.executable, "scale.py"], ["./scale.py"], ["sh", "-c", f"exec '{sys.executable}' scale.py"]]
)
def test_an_edited_program_is_refused_for_an_append_and_a_touched_one_is_not(fanfold, project, argv):
    project.define(files(), command(*argv), table("t", "q"))
    write_program(project, 1)
    project.run()
    write_program(project, 1)
    assert project.run()["outcome"] == "skipped"
    write_program(project, 2)
    project.put("raw/b.csv", B)
    assert "scale.py` of transform `q` changed" in project.refused()
    assert "scale.py" in fanfold("check", project.job, status=None).stderr
    project.run("--force")
    assert project.in_table("t", "amount") == [(10,), (40,)]


@pytest.mark.parametrize("argument", ["factor.txt", "--factor=factor.txt"])
def test_an_edited_argument_rebuilds_every_partition(project, argument):
    write_program(project, "int(open('factor.txt').read())")
    project.define(files(), command(sys.executable, "scale.py", argument), table("t", "q", by=["day"]))
    # The edit is at the end of a large file, and keeps its size and its time.
    for factor in [2, 3]:
        project.write("factor.txt", " " * 3_000_000 + str(factor))
        os.utime(project.root / "factor.txt", (0, 0))
        project.run()
        assert project.in_table("t", "amount") == [(10 * factor,)]


def test_an_edit_after_a_plain_run_is_noticed(project):
    job = [files(), command(sys.executable, "scale.py"), table("t", "q")]
    write_program(project, 1)
    project.define(*job, top="")
    project.run()
    write_program(project, 2)
    project.define(*job)
    assert "`scale.py` of transform `q` changed" in project.refused()


@pytest.mark.parametrize("before", [None, "", "earlier\n"])
def test_a_file_that_the_program_writes_is_no_part_of_it(project, before):
    if before is not None:
        project.write("calls.txt", before)
    project.define(files(), command("sh", "-c", 'echo called >> "$0"; cat', "calls.txt"), table("t", "q"))
    project.run()
    for name, row in [("b", B), ("c", C)]:
        project.put(f"raw/{name}.csv", row)
        project.run()
    project.write("calls.txt", "rotated\n")
    assert project.run()["outcome"] == "skipped"
    assert project.in_table("t") == [A, B, C]


def test_an_upgraded_interpreter_is_no_change(project, tmp_path_factory):
    installed = tmp_path_factory.mktemp("system") / "bin/cat"
    installed.parent.mkdir()
    shutil.copy(shutil.which("cat"), installed)
    project.define(files(), command(str(installed)), table("t", "q"))
    project.run()
    installed.write_bytes(installed.read_bytes() + b"a later version")
    project.put("raw/b.csv", B)
    project.run()
    assert project.in_table("t") == [A, B]


def test_a_record_that_lacks_a_file_takes_it_for_unchanged_and_then_watches_it(project):
    outputs = [table("t", "q"), table("days", "q", by=["day"])]
    project.define(files(), command("sh", "-c", "cat", "notes.txt"), *outputs)
    project.run()
    project.write("notes.txt", "one")
    assert project.run()["outcome"] == "skipped"
    project.put("raw/b.csv", B)
    project.run()
    assert project.in_table("t") == project.in_table("days") == [A, B]
    project.write("notes.txt", "two")
    assert "`notes.txt` of transform `q` changed" in project.refused()


def test_a_following_job_rebuilds_with_the_edited_program(fanfold, project):
    outputs = [table("t", "q"), table("days", "q", by=["day"])]
    project.define(files(), command(sys.executable, "scale.py"), *outputs, top='epoch = "50ms"')
    write_program(project, 1)
    with following(fanfold, project.job) as job:
        job.until_rows("days", 1)
        write_program(project, 2)
        job.reload()
        job.until_rows("days", 2)
        job.until_said("`scale.py` of transform `q` changed")
        drop_file(project.root / "raw/b.csv", csv_text([B]))
        job.until_rows("t", 2)
        job.finish()
    assert project.in_table("days", "amount") == [(20,), (40,)]
    assert project.in_table("t", "amount") == [(10,), (40,)]


def test_an_edited_javascript_file_is_noticed(project):
    project.define(files(), part("transforms", "q", type="javascript", inputs=["raw"], file="q.js"), table("t", "q"))
    project.write("q.js", "function transform(row, emit) { emit(row) }")
    project.run()
    project.write("q.js", "function transform(row, emit) { row.amount *= 2; emit(row) }")
    assert "transform `q` changed" in project.refused()
