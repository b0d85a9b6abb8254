"""Random histories of inputs, with kills, against a fresh full run. FANFOLD_SEEDS=0..200 picks other seeds."""

import os
import random
import shutil

import pytest

from lab.project import Project, files, folder, part, query, table

FIRST, END = map(int, os.environ.get("FANFOLD_SEEDS", "0..3").split(".."))
STEPS = 10
DAYS = [f"d{number}" for number in range(7)]
# The files of `log` are only ever added, so it may feed an append.
JOB = [
    files("raw", allow_empty=True, max_rejected="100%"),
    files("log", allow_empty=True, max_rejected="100%"),
    part(
        "transforms",
        "clean",
        type="validate",
        inputs=["raw", "log"],
        rules={"positive": "amount > 0"},
        max_rejected="100%",
    ),
    query("sums", "select day, shop, sum(amount) as total from clean group by day, shop", ["clean"]),
    folder("detail", "clean", by=["day"]),
    folder("totals", "sums", by=["day"]),
    table("report", "sums", by=["day"]),
    table("quarantine", "raw.rejected", "log.rejected", "clean.rejected", by=["source"]),
]
APPENDS = [folder("archive", "log"), table("bad_log", "log.rejected")]


def contents(project):
    return (
        project.in_folder("detail"),
        project.in_folder("totals", "day, shop, total"),
        project.in_table("report"),
        project.in_table("quarantine", "source, line, vertex, reason"),
        project.in_folder("archive"),
        project.in_table("bad_log", "source, line"),
    )


def full_run(project, scratch):
    shutil.rmtree(scratch, ignore_errors=True)
    fresh = Project(project.fanfold, scratch)
    fresh.define(*JOB, *APPENDS, top="")
    for source in ["raw", "log"]:
        (scratch / source).symlink_to(project.root / source)
    fresh.run()
    return contents(fresh)


def is_good(row):
    return row[3] != "x" and row[3] > 0


class History:
    def __init__(self, project, seed):
        self.project, self.random, self.files, self.ids = project, random.Random(seed), {}, iter(range(10**6))
        for source in ["raw", "log"]:
            (project.root / source).mkdir(parents=True)

    def write(self, name):
        pick, days = self.random.choice, self.random.sample(DAYS, self.random.randint(1, 2))
        amounts = [1, 2, 3, 5, 8, 13, -1, "x"]
        rows = [(next(self.ids), pick(days), pick("ab"), pick(amounts)) for _ in range(self.random.randint(0, 4))]
        self.files[name] = rows
        self.project.put(name, *rows)

    def act(self):
        changeable = [name for name in self.files if name.startswith("raw/")]
        action = self.random.choice(["add", "add", "log", "change", "change", "touch", "remove"])
        if action == "log" or action == "add" or not changeable:
            self.write(f"{'log' if action == 'log' else 'raw'}/{next(self.ids)}.csv")
        elif action == "change":
            self.write(self.random.choice(changeable))
        elif action == "touch":
            os.utime(self.project.root / self.random.choice(list(self.files)))
        else:
            name = self.random.choice(changeable)
            del self.files[name]
            (self.project.root / name).unlink()


def days_of(rows):
    return {row[1] for row in rows if is_good(row)}


@pytest.mark.parametrize("seed", range(FIRST, END))
def test_every_output_equals_a_full_run_and_only_the_needed_files_are_read(fanfold, tmp_path, seed):
    project = Project(fanfold, tmp_path / "job")
    project.define(*JOB, *APPENDS)
    history, kills = History(project, seed), 0
    for step in range(STEPS):
        before, stored = dict(history.files), project.stored("out/totals")
        for _ in range(history.random.randint(1, 3) if step else 8):
            history.act()
        after = history.files
        changed = {name for name in before | after if before.get(name) != after.get(name)}
        days = {day for name in changed for day in days_of(before.get(name, []) + after.get(name, []))}
        needed = {name for name, rows in after.items() if name in changed or days_of(rows) & days}

        runs = []
        for _ in range(history.random.choice([0, 1, 2]) if step else 1):
            kill = {"FANFOLD_FAIL_POINT": f"kill@*#{history.random.randint(1, 45)}"}
            ended = fanfold("run", project.job, "--json", status=None, env=kill)
            assert ended.status in (0, -9), ended.stderr
            runs, kills = runs + ended.runs, kills + (ended.status == -9)
        runs += fanfold("run", project.job, "--json").runs

        assert contents(project) == full_run(project, tmp_path / "full"), f"step {step}"
        logged = [row for name, rows in after.items() if name.startswith("log/") for row in rows if row[3] != "x"]
        assert project.in_folder("archive") == sorted(logged, key=repr)
        untouched = {name for name in stored if name.startswith("day=") and name[4:6] not in days}
        assert untouched <= set(project.stored("out/totals"))
        for run in (run for run in runs if run["outcome"] == "committed"):
            assert changed
            assert sum(run["counters"][source]["files"] for source in ["raw", "log"]) == len(needed), f"step {step}"
    assert kills
