"""A SQLite output finds a full disk before the outcome, and shows its rows to no one who may not read the file."""

import os
import resource
import stat
import subprocess

import pytest

from lab.command import paused
from lab.readers import read_folder, sql

JOB = """
name = "sqlite"
journal = "journal"
retry_for = "100ms"

[sources.raw]
type = "file"
path = "in.csv"
schema = "id bigint, name text"

[outputs.folder]
type = "file"
inputs = ["raw"]
path = "out"
format = "parquet"

[outputs.table]
type = "sql"
inputs = ["raw"]
url = "${DATABASE_URL}"
table = "t"
mode = "upsert"
key = ["id"]
"""
OLD = [(-1, "old")]
NEW = [(number, "confidential" * 20) for number in range(2000)]
journal_modes = pytest.mark.parametrize("journal_mode", ["delete", "wal"])


@pytest.fixture
def job(tmp_path):
    (tmp_path / "in.csv").write_text("id,name\n" + "".join(f"{number},{name}\n" for number, name in NEW))
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


def create(fanfold, path, journal_mode):
    url = fanfold.env["DATABASE_URL"] = f"sqlite://{path}"
    sql(url, f"pragma journal_mode = {journal_mode}")
    sql(url, "create table t (id bigint primary key, name text)")
    sql(url, "insert into t values (-1, 'old')")
    return url


def check(job, url, loaded):
    assert sql(url, "select * from t order by id") == OLD + loaded
    assert sorted(tuple(row.values()) for row in read_folder(job.with_name("out"), "parquet").to_pylist()) == loaded


@pytest.fixture
def disk(tmp_path):
    """A file system of 2 MiB."""
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("needs the right to mount a file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, leaving):
    space = os.statvfs(disk)
    (disk / "filler").write_bytes(bytes(space.f_bavail * space.f_frsize - leaving))


@journal_modes
def test_full_disk_aborts_the_run(fanfold, job, disk, journal_mode):
    url = create(fanfold, disk / "test.db", journal_mode)
    fill(disk, leaving=200_000)
    ended = fanfold("run", job, "--json", status=1)
    assert ended.outcomes == ["aborted"] and "cannot make room" in ended.stderr
    check(job, url, [])
    (disk / "filler").unlink()
    fanfold("run", job)
    check(job, url, NEW)
    assert [path.name for path in disk.iterdir()] == ["test.db"]


@journal_modes
def test_disk_that_fills_after_the_load_has_kept_room_for_the_commit(fanfold, job, disk, journal_mode):
    url = create(fanfold, disk / "test.db", journal_mode)
    with paused(fanfold, job, "journal.outcome") as resume:
        fill(disk, leaving=0)
        resume().expect(0)
    (disk / "filler").unlink()
    check(job, url, NEW)


@journal_modes
def test_limit_on_the_size_of_files_aborts_the_run(fanfold, job, journal_mode):
    url = create(fanfold, job.with_name("test.db"), journal_mode)
    with paused(fanfold, job, "sql.claimed") as resume:
        resource.prlimit(resume.process.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))
        ended = resume().expect(1)
    assert ended.outcomes == ["aborted"] and "cannot make room" in ended.stderr
    check(job, url, [])


def is_open_to_others(path, top):
    folders = [folder for folder in path.parents if top in folder.parents]
    is_reached = all(folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for folder in folders)
    return is_reached and path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)


@journal_modes
def test_rows_for_a_private_file_are_in_no_file_that_others_can_read(fanfold, job, journal_mode):
    folder, file = job.parent, job.with_name("test.db")
    job.write_text(JOB[: JOB.index("[outputs.folder]")] + JOB[JOB.index("[outputs.table]") :])
    file.touch(0o600)
    url = create(fanfold, file, journal_mode)
    sql(url, "insert into t values (0, 'confidential too')")
    job.with_name("in.csv").chmod(0o600)
    with paused(fanfold, job, "journal.outcome", TMPDIR=str(folder)) as resume:
        holders = [path for path in folder.rglob("*") if path.is_file() and b"confidential" in path.read_bytes()]
        assert {"rows", "test.db-wal" if journal_mode == "wal" else "test.db-journal"} <= {
            path.name for path in holders
        }
        assert [path for path in holders if is_open_to_others(path, folder)] == []
        resume().expect(0)
    assert sql(url, "select * from t order by id") == OLD + NEW
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
