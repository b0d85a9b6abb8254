"""`fanfold compact` changes files and no row, and a replace changes a folder in one step."""

import os
import shutil
import signal
import stat

import pytest
from deltalake import DeltaTable

from lab.command import paused
from lab.following import drop_file, following
from lab.kills import is_certain, steps_of
from lab.project import Project, csv_text, delta, files, folder, table
from lab.readers import read_folder


@pytest.fixture
def project(fanfold, tmp_path):
    return Project(fanfold, tmp_path)


def load(project, numbers):
    for number in numbers:
        project.put(f"raw/{number}.csv", (number, f"day{number % 2}", "=SUM(A1)", number))
        project.run()


def parts(project, name):
    return sorted((project.root / "out" / name).rglob("part-*"))


def test_files_of_each_format_are_merged_by_partition_and_the_job_goes_on(project):
    kinds = {"parquet": {}, "csv": {"compression": "gzip"}, "jsonl": {}}
    outputs = [folder(kind, "raw", format=kind, partition_by=["day"], **keys) for kind, keys in kinds.items()]
    project.define(files(), *outputs, delta("t", "raw", partition_by=["day"]), table("db", "raw"))
    assert project.compact()["outcome"] == "skipped"
    load(project, range(6))

    def contents():
        return [read_folder(project.root / "out" / kind, kind).sort_by("id") for kind in kinds], project.in_delta("t")

    before, report = contents(), project.compact()["outputs"]
    assert {
        name: (output["merged_files"], output["rows"], output["deleted"]) for name, output in report.items()
    } == dict.fromkeys([*kinds, "t"], (6, 0, 0))
    assert contents() == before and [len(parts(project, kind)) for kind in kinds] == [2, 2, 2]
    assert len(DeltaTable(project.root / "out/t").file_uris()) == 2
    assert project.compact()["outcome"] == project.run()["outcome"] == "skipped"
    load(project, [6])
    assert "they have the same 7 rows" in project.verify()
    assert [commit["compaction"] for commit in project.fanfold("history", project.job, "--json").runs][-2:] == [
        True,
        False,
    ]


def test_rebuilt_partitions_and_a_replaced_folder_are_still_the_jobs_own(project):
    project.define(files(), folder("days", "raw", by=["day"]), top="incremental = true\nparallelism = 2")
    for number in range(4):
        project.put(f"raw/{number}.csv", (number, "mon", "north", 1))
    project.run()
    assert project.compact()["outputs"]["days"]["merged_files"] == 2
    assert project.run()["outcome"] == "skipped"
    (project.root / "raw/0.csv").unlink()
    project.run()
    assert project.in_folder("days", "id") == [(1,), (2,), (3,)]
    project.verify()


def test_files_with_other_columns_and_other_jobs_files_stay_apart(project):
    project.define(files(new_columns="add"), folder("lake", "raw", format="csv", new_columns="add"))
    project.write("other.toml", project.job.read_text().replace("sales", "other"))
    load(project, range(2))
    project.fanfold("run", project.root / "other.toml")
    project.write("raw/wide.csv", "id,day,shop,amount,note\n9,mon,north,1,x\n")
    project.run()
    before = set(parts(project, "lake"))
    assert project.compact()["outputs"]["lake"]["merged_files"] == 2
    assert len(before - set(parts(project, "lake"))) == 2
    project.verify()


def test_a_job_that_follows_a_compacted_folder_is_stopped_before_it_doubles_rows(project):
    project.define(files(), folder("lake", "raw"))
    reader = Project(project.fanfold, project.root / "reader")
    reader.define(files(path="../out/lake"), table("copy", "raw"))
    load(project, range(2))
    reader.run()
    project.compact()
    assert "was merged by a compaction" in reader.refused()
    shutil.rmtree(reader.root / "out")
    reader.run("--reset-state", "--force")
    load(project, [2])
    reader.run()
    assert reader.in_table("copy", "id") == [(0,), (1,), (2,)]


def test_replaced_delta_files_go_once_they_are_older_than_retain(project):
    path = project.root / "out/t"
    project.define(files(), delta("t", "raw"))
    load(project, range(3))
    (path / "in-flight.parquet").write_text("another writer's")
    project.compact()
    assert project.compact()["outcome"] == "skipped"
    assert DeltaTable(path, version=1).to_pyarrow_table().num_rows == 2
    project.define(files(), delta("t", "raw", retain="0s"))
    assert project.compact()["outputs"]["t"]["deleted_files"] == 3
    assert len(parts(project, "t")) == 1 and (path / "in-flight.parquet").exists()
    assert project.in_delta("t", "id") == [(0,), (1,), (2,)]


def test_a_compaction_gives_way_to_a_writer_that_has_changed_its_files(project):
    project.define(files(), delta("t", "raw"))
    load(project, range(3))
    with paused(project.fanfold, project.job, "journal.outcome", command="compact") as resume:
        DeltaTable(project.root / "out/t").delete("id = 1")
        resume().expect(0)
    assert project.in_delta("t", "id") == [(0,), (2,)] and len(parts(project, "t")) == 3


def test_a_kill_at_every_step_shows_each_row_once_before_and_after_recovery(project):
    project.define(files(), folder("lake", "raw", partition_by=["day"]), delta("t", "raw"))

    def compact(**env):
        for name in ("out", ".fanfold", "raw"):
            shutil.rmtree(project.root / name, ignore_errors=True)
        load(project, range(3))
        return project.fanfold("compact", project.job, status=None, env=env)

    steps = steps_of(compact(FANFOLD_FAIL_POINT="list"))
    rows = project.in_delta("t")
    assert {"file.swapped#1", "delta.compacted#1"} <= set(steps) and len(rows) == 3
    for step in steps:
        assert compact(FANFOLD_FAIL_POINT=f"kill@{step}").status == -signal.SIGKILL or not is_certain(step)
        assert project.in_folder("lake") == project.in_delta("t") == rows, step
        project.compact()
        assert project.in_folder("lake") == project.in_delta("t") == rows, step
        assert (len(parts(project, "lake")), len(parts(project, "t")), list(project.root.glob("out/**/.*"))) == (
            2,
            4,
            [],
        )


def test_a_following_job_keeps_its_table_to_a_few_files(project):
    project.define(files(), delta("log", "raw"), delta("t", "raw", mode="upsert", key=["id"]), top='epoch = "1ms"')
    (project.root / "raw").mkdir()
    with following(project.fanfold, project.job) as process:
        for number in range(60):
            drop_file(project.root / f"raw/{number}.csv", csv_text([(number % 45, "mon", "north", number)]))
            process.until_rows("log", number + 1)
        process.finish()
    assert all(len(DeltaTable(project.root / "out" / name).file_uris()) <= 11 for name in ["log", "t"])
    assert sorted(project.in_delta("log", "amount")) == [(number,) for number in range(60)]
    assert sorted(project.in_delta("t", "amount")) == [(number,) for number in range(15, 60)]
    project.verify()


def test_a_replaced_folder_keeps_its_permissions_attributes_and_hidden_files(project):
    project.define(files(), folder("lake", "raw", mode="replace", partition_by=["day"]), top="")
    lake = project.root / "out/lake"
    load(project, [0])
    lake.chmod(0o2750)
    os.setxattr(lake, "user.owner", b"finance")
    (lake / "_README").write_text("kept")
    for number, is_swapped in [(1, True), (2, False)]:
        before = lake.stat().st_ino
        load(project, [number])
        assert (lake.stat().st_ino != before) == is_swapped
        assert (stat.S_IMODE(lake.stat().st_mode), os.getxattr(lake, "user.owner")) == (0o2750, b"finance")
        assert (lake / "_README").read_text() == "kept" and len(project.in_folder("lake")) == number + 1
        # A hidden folder may be in use, so the files are then replaced one by one.
        (lake / ".checkpoints").mkdir(exist_ok=True)
