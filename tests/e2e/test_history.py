"""`fanfold history` keeps every commit, however much is pruned."""

import signal
import zipfile

import pytest

from lab.following import drop_file, following
from lab.project import Project, csv_text, files, folder, table


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    outputs = folder("lake", "raw"), table("t", "raw", mode="upsert", key=["id"])
    project.define(files(), *outputs, top='incremental = true\njournal = "journal"\nepoch = "10ms"')
    return project


def history(project, *flags):
    return project.fanfold("history", project.job, "--json", *flags).runs


def load(project, number, **env):
    project.put(f"raw/{number}.csv", *[(n, "mon", "north", number) for n in range(number % 3 + 1)])
    return project.fanfold("run", project.job, "--json", "--key", f"k{number}", status=None, env=env)


def test_every_commit_outlives_pruning_with_its_files_and_rows(project):
    assert history(project) == []
    runs = [load(project, number).runs[-1] for number in range(45)]
    project.put("raw/dry.csv", (1, "mon", "north", 1))
    project.run("--dry-run")

    assert len(project.fanfold("status", project.job, "--json").runs) < 45
    expected = [
        run | {"files": [f"{project.root}/raw/{n}.csv"], "replay": False, "compaction": False}
        for n, run in enumerate(runs)
    ]
    assert history(project) == expected
    for path in ["7.csv", "raw/7.csv", f"{project.root}/raw/../raw/7.csv"]:
        assert history(project, "--file", path) == [expected[7]]
    assert history(project, "--file", "dry.csv") == history(project, "--file", "aw/7.csv") == []
    shown = " ".join(project.fanfold("history", project.job, "--file", "7.csv").stdout.split())
    assert all(words in shown for words in ["#8 ", "key `k7`", "output `lake` 2 rows written", "raw/7.csv"])
    project.verify()


def test_a_replace_shows_what_it_deleted_and_an_archive_stands_for_its_members(project):
    project.define(files(path="raw.zip"), table("t", "raw", mode="replace"), top="")
    for rows in [3, 2]:
        with zipfile.ZipFile(project.root / "raw.zip", "w") as archive:
            archive.writestr("a.csv", csv_text([(n, "mon", "north", 1) for n in range(rows)]))
        project.run()
    past = history(project, "--file", project.root / "raw.zip")
    assert [(commit["outputs"]["t"]["rows"], commit["outputs"]["t"]["deleted"]) for commit in past] == [(3, 0), (2, 3)]


def test_a_kill_while_pruning_loses_and_doubles_no_commit(project):
    kills = 0
    for number in range(50):
        if load(project, number, FANFOLD_FAIL_POINT="kill@journal.archived").status == -signal.SIGKILL:
            kills += 1
            assert [commit["key"] for commit in history(project)] == [f"k{n}" for n in range(number + 1)]
            project.fanfold("recover", project.job)
            project.fanfold("run", project.job, "--force", "--dry-run")
    assert kills > 0
    assert [commit["key"] for commit in history(project)] == [f"k{n}" for n in range(50)]


def test_a_thousand_epochs_are_joined_into_one_segment_even_across_a_kill(project):
    project.define(files(), folder("lake", "raw"), top='journal = "journal"\nepoch = "1ms"')
    (project.root / "raw").mkdir()
    with following(project.fanfold, project.job, FANFOLD_FAIL_POINT="kill@journal.history_joined") as process:
        for number in range(1100):
            drop_file(project.root / f"raw/{number}.csv", csv_text([(number, "mon", "north", 1)]))
            process.until(lambda: len(process.commits) > number or process.process.poll())  # noqa: B023
            if process.process.poll():
                break
            (project.root / f"raw/{number}.csv").unlink()
        assert process.wait().status == -signal.SIGKILL
    assert len(list(project.root.glob("journal/sales/history/older/*"))) == 1
    assert [commit["files"] for commit in history(project)] == [
        [f"{project.root}/raw/{n}.csv"] for n in range(number + 1)
    ]


def test_a_damaged_segment_is_an_error_and_not_a_shorter_history(project):
    for number in range(45):
        load(project, number)
    segment = min(project.root.glob("journal/sales/history/*/*"))
    segment.write_bytes(segment.read_bytes()[:-20])
    assert segment.name in project.fanfold("history", project.job, status=1).stderr
    assert load(project, 45).outcomes == ["committed"]
