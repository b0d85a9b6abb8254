"""What would keep a run from publishing, or from deciding once, is refused while the run can still be undone."""

import os
import subprocess
from urllib.parse import unquote

import pytest

from lab.project import Project, csv_text, files, folder, table
from lab.proxy import Fault, s3_proxy

ROW = (1, "mon", "north", 10)


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.put("raw/1.csv", ROW)
    return project


def assert_aborts(project, words):
    """The run is undone, and the table beside the folder gets nothing."""
    before = project.in_table("t")
    ended = project.fanfold("run", project.job, "--json", status=1)
    assert ended.outcomes == ["aborted"] and words in ended.runs[-1]["error"]
    assert project.in_table("t") == before
    assert not list(project.root.rglob(".fanfold-*"))


# Sixteen folders fit the limit and leave no room for the file's name. Seventeen do not fit.
@pytest.mark.parametrize("depth", [16, 17])
def test_a_partition_path_that_is_too_long_fails_before_the_outcome(project, depth):
    columns = [f"c{number:02}" for number in range(depth)]
    width = (4080 - len(str(project.root / "out/lake"))) // 16 - len("/c00=")
    project.write("raw/1.csv", csv_text([(1, *["x" * width] * depth)], ",".join(["id", *columns])))
    project.define(files(schema=None), folder("lake", "raw", partition_by=columns), table("t", "raw"), top="")
    assert_aborts(project, "too long for the file system")
    assert not (project.root / "out/lake").exists()


def test_a_name_that_is_too_long_below_a_missing_folder_fails_before_the_outcome(project):
    project.define(files(), folder("lake", "raw", path=f"new/{'x' * 300}/lake"), table("t", "raw"), top="")
    assert_aborts(project, "too long for the file system")


def test_a_folder_in_the_place_of_the_success_file_fails_before_the_outcome(project):
    (project.root / "out/lake/_SUCCESS").mkdir(parents=True)
    project.define(files(), folder("lake", "raw"), table("t", "raw"), top="")
    assert_aborts(project, "_SUCCESS is a folder")


def test_a_foreign_file_whose_name_is_not_text_is_not_left_behind_by_a_replace(project):
    project.write("out/lake/" + os.fsdecode(b"\xff.parquet"), "")
    project.define(files(), folder("lake", "raw", mode="replace", replace_foreign=True), table("t", "raw"), top="")
    assert_aborts(project, "its name is not UTF-8")


def test_an_old_file_that_cannot_be_deleted_fails_before_the_outcome(project):
    project.define(files(), folder("lake", "raw", mode="replace"), table("t", "raw", mode="replace"), top="")
    project.run()
    (old,) = project.root.glob("out/lake/part-*")
    if subprocess.run(["chattr", "+i", old], check=False).returncode:
        pytest.skip("needs the right to make a file immutable")
    try:
        project.put("raw/1.csv", (2, "tue", "south", 20))
        assert_aborts(project, "immutable")
    finally:
        subprocess.run(["chattr", "-i", old], check=True)
    assert project.in_folder("lake") == [ROW]


def test_a_server_that_overwrites_despite_if_none_match_never_gets_a_journal(project, bucket):
    def forget(method, path):
        # The header is signed, and cannot be dropped. With the object gone first, the write ends the same way.
        if method == "PUT":
            bucket.client.delete_object(Bucket=bucket.name, Key=unquote(path).removeprefix(f"/{bucket.name}/"))
        return Fault.NONE

    project.define(files(), folder("lake", "raw"), top=f'journal = "{bucket.url}/journal"')
    with s3_proxy(bucket.aws["AWS_ENDPOINT_URL"]) as proxy:
        project.fanfold.env["AWS_ENDPOINT_URL"] = proxy.endpoint
        proxy.fault = forget
        for flags in ([], [], ["--force"]):
            assert "ignores `If-None-Match`" in project.refused(*flags)
        assert bucket.keys() == []

        proxy.fault = lambda method, path: Fault.NONE
        project.run()
    assert project.in_folder("lake") == [ROW]
    assert not [key for key in bucket.keys() if "probe" in key]
