"""Staged rows and journals are private, and published files are as if they were made in their folder."""

import os
import stat
import struct

import pytest

from lab.command import paused
from lab.project import Project, files, folder, table

ROWS = [(1, "mon", "north", 10), (2, "tue", "south", 20)]
LAKE = folder("lake", "raw", partition_by=["day"])
DEFAULT_ACL, ACCESS_ACL = "system.posix_acl_default", "system.posix_acl_access"


@pytest.fixture
def project(fanfold, tmp_path):
    earlier = os.umask(0o022)
    project = Project(fanfold, tmp_path)
    project.put("raw/1.csv", *ROWS)
    (tmp_path / "out/lake").mkdir(parents=True)
    yield project
    os.umask(earlier)


@pytest.fixture
def group():
    """A group that this user may give a folder to, and that new files do not get anyway."""
    others = [4242] if os.geteuid() == 0 else [group for group in os.getgroups() if group != os.getegid()]
    if not others:
        pytest.skip("needs a user with a second group")
    return others[0]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def tree(top):
    return [top, *top.rglob("*")]


def set_up_for(group, path, permissions):
    path.mkdir(exist_ok=True)
    os.chown(path, -1, group)
    path.chmod(permissions)


def test_staged_rows_and_the_journal_are_their_owners_alone(project):
    project.define(files(), LAKE, table("t", "raw"))
    with paused(project.fanfold, project.job, "journal.outcome") as resume:
        (staging,) = project.root.glob("out/.fanfold-*")
        assert mode(staging) == 0o700 and list(staging.iterdir())
        journal = tree(project.root / ".fanfold/sales")
        assert {"staging", "state", "records"} <= {path.parts[-2] for path in journal}
        assert any(path.is_file() and "staging" in path.parts for path in journal)
        assert {mode(path) for path in journal} == {0o700, 0o600}
        resume().expect(0)
    assert project.in_folder("lake") == ROWS
    assert {mode(path) for path in tree(project.root / "out/lake")} == {0o755, 0o644}


def test_a_folder_above_the_journal_is_not_private(project):
    project.define(files(), folder("lake", "raw", path="new/lake"), top='journal = "new/journal"')
    project.run()
    assert [mode(project.root / name) for name in ("new", "new/lake", "new/journal/sales")] == [0o755, 0o755, 0o700]


def test_a_journal_that_was_left_open_is_closed(project):
    project.define(files(), LAKE)
    project.run()
    (project.root / ".fanfold/sales").chmod(0o755)
    project.run()
    assert mode(project.root / ".fanfold/sales") == 0o700


def test_published_files_get_the_group_of_a_setgid_folder(project, group):
    set_up_for(group, project.root / "out/lake", 0o2750)
    project.define(files(), LAKE)
    with paused(project.fanfold, project.job, "journal.outcome") as resume:
        assert [mode(path) & 0o077 for path in project.root.glob("out/.fanfold-*")] == [0]
        assert list((project.root / "out/lake").iterdir()) == []
        resume().expect(0)
    assert project.in_folder("lake") == ROWS
    assert {path.stat().st_gid for path in tree(project.root / "out/lake")} == {group}


def test_published_files_do_not_get_the_group_of_the_folder_above(project, group):
    set_up_for(group, project.root / "out", 0o2775)
    project.define(files(), LAKE)
    project.run()
    assert project.in_folder("lake") == ROWS
    assert {path.stat().st_gid for path in tree(project.root / "out/lake")} == {os.getegid()}


def test_published_files_get_the_default_acl(project):
    lake, nobody = project.root / "out/lake", 0xFFFFFFFF
    # The owner, user 4242, the group, the mask and the others, as Linux stores them.
    entries = [(0x01, 7, nobody), (0x02, 5, 4242), (0x04, 0, nobody), (0x10, 5, nobody), (0x20, 0, nobody)]
    os.setxattr(lake, DEFAULT_ACL, struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries))
    project.define(files(), LAKE)
    project.run()
    assert project.in_folder("lake") == ROWS
    (lake / "model").touch()
    for part in lake.glob("*/part-*"):
        assert (mode(part), os.getxattr(part, ACCESS_ACL)) == (0o640, os.getxattr(lake / "model", ACCESS_ACL))


def test_a_kill_while_the_staging_folder_is_inside_the_output_leaves_nothing(project, group):
    set_up_for(group, project.root / "out/lake", 0o2750)
    project.define(files(), LAKE)
    project.fanfold("run", project.job, status=-9, env={"FANFOLD_FAIL_POINT": "kill@file.staging_created_inside"})
    assert len(list(project.root.glob("out/lake/.fanfold-*"))) == 1
    project.fanfold("recover", project.job)
    assert [path.name for path in (project.root / "out").rglob("*")] == ["lake"]


def test_folders_that_a_group_may_write_to_stay_open_to_it_and_to_nobody_else(project, group):
    os.umask(0o002)
    for name in (".fanfold", "out", "out/lake"):
        set_up_for(group, project.root / name, 0o2775)
    project.define(files(), LAKE, table("t", "raw"))
    with paused(project.fanfold, project.job, "journal.outcome") as resume:
        (staging,) = project.root.glob("out/.fanfold-*")
        shared = [staging, *tree(project.root / ".fanfold/sales")]
        assert {(mode(path), path.stat().st_gid) for path in shared} == {(0o2770, group), (0o660, group)}
        resume().expect(0)
    assert project.in_folder("lake") == ROWS
