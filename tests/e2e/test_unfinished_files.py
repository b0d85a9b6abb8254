"""A file that is still being written is not taken, and links lead to no file twice."""

import gzip
import io
import os
import time

import pyarrow
import pyarrow.parquet
import pytest

from lab.command import wait
from lab.following import following
from lab.project import Project, csv_text, files, folder, query

A, B = (1, "mon", "x", 10), (2, "tue", "y", 12345)
TEXT = csv_text([B]).encode()
START, REST = TEXT[:-4], TEXT[-4:]
FOLLOWING = 'epoch = "50ms"'


@pytest.fixture
def project(fanfold, tmp_path):
    (tmp_path / "job/raw").mkdir(parents=True)
    return Project(fanfold, tmp_path / "job")


def begin(project, name, start=START):
    """Open a file as its writer does, and write its start. The writer has been idle since."""
    path = project.root / name
    path.parent.mkdir(exist_ok=True)
    writer = path.open("wb", buffering=0)
    writer.write(start)
    os.utime(path, (0, 0))
    return writer


def in_format(extension, row):
    if extension == "parquet":
        stored = io.BytesIO()
        record = dict(zip(["id", "day", "shop", "amount"], row, strict=True))
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), stored)
        return stored.getvalue()
    text = csv_text([row]).encode()
    return gzip.compress(text) if extension == "csv.gz" else text


def test_a_plain_run_names_an_open_file_and_replaces_nothing(project):
    project.define(files(), folder("lake", "raw", mode="replace"), top="")
    project.put("raw/a.csv", A)
    project.run()
    with begin(project, "raw/b.csv") as writer:
        assert "b.csv is still being written" in project.refused()
        writer.write(REST)
    project.run()
    assert project.in_folder("lake") == [A, B]


@pytest.mark.parametrize("stays_open", [True, False])
def test_a_plain_run_waits_for_a_writer_that_soon_finishes(fanfold, project, stays_open):
    project.define(files(), folder("lake", "raw"), top="")
    path = project.root / "raw/b.csv"
    with path.open("wb", buffering=0) as writer:
        writer.write(START)
        if not stays_open:
            writer.close()
        run = fanfold.start("run", project.job)
        time.sleep(0.7)
        with path.open("ab") as again:
            again.write(REST)
    wait(run).expect(0)
    assert project.in_folder("lake") == [B]


@pytest.mark.parametrize("extension", ["csv", "csv.gz", "parquet"])
@pytest.mark.parametrize("schema", [{}, {"schema": None}], ids=["declared", "inferred"])
def test_an_incremental_job_leaves_an_open_file_for_a_later_run(project, extension, schema):
    project.define(files(**schema), folder("lake", "raw"))
    content = in_format(extension, B)
    with begin(project, f"raw/b.{extension}", content[:-4]) as writer:
        assert project.run()["outputs"].get("lake", {"rows": 0})["rows"] == 0
        (project.root / f"raw/a.{extension}").write_bytes(in_format(extension, A))
        project.run()
        assert project.in_folder("lake") == [A]
        writer.write(content[-4:])
    project.run()
    assert project.in_folder("lake") == [A, B]


def test_a_following_job_waits_for_its_first_file_to_be_closed(fanfold, project):
    project.define(files(schema=None), folder("lake", "raw"), top=FOLLOWING)
    with following(fanfold, project.job) as job:
        job.until_said("waiting for")
        with begin(project, "raw/b.csv") as writer:
            time.sleep(0.5)
            writer.write(REST)
        job.until_rows("lake", 1)
        job.finish()
    assert project.in_folder("lake") == [B]


def test_a_following_job_waits_for_a_lookup_that_is_being_written(fanfold, project):
    joined = query("q", "select raw.id, raw.day, raw.shop, rates.amount from raw cross join rates", ["raw", "rates"])
    project.define(files(), files("rates", lookup=True), joined, folder("lake", "q"), top=FOLLOWING)
    project.put("raw/a.csv", A)
    with begin(project, "rates/b.csv") as writer, following(fanfold, project.job) as job:
        job.until_said("b.csv is still being written")
        writer.write(REST)
        writer.close()
        job.until_rows("lake", 1)
        job.finish()
    assert project.in_folder("lake") == [(*A[:3], B[3])]


def test_links_to_a_file_of_the_same_delivery_load_it_once(project):
    project.define(files(), folder("lake", "raw", mode="replace"), top="")
    project.put("raw/day/a.csv", A)
    (project.root / "raw/latest.csv").symlink_to("day/a.csv")
    (project.root / "raw/current").symlink_to("day")
    (project.root / "raw/hard.csv").hardlink_to(project.root / "raw/day/a.csv")
    project.run()
    assert project.in_folder("lake") == [A]
