"""Random histories of operators' mistakes. Usage: python -m lab.mistakes [FIRST_SEED [COUNT]]

Inputs are renamed, copied, linked, extended and emptied; the journal and the outputs are lost and restored. A refused
run is retried, and then the operator does what its message says. After every run that exits with 0, each output must
hold each row exactly once.
"""

import random
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from lab.command import Ended, Fanfold
from lab.project import Project, files, folder, table
from lab.readers import read_folder, sql, tables

HEADER = "id,day,shop,amount\n"
JOURNAL = ".fanfold"
# What can be backed up, restored and lost.
PLACES = [JOURNAL, "out/lake", "out/t.db", "out/bad", "out/days", "out/latest.db"]
APPENDS = ["lake", "t", "bad"]


class History:
    def __init__(self, fanfold: Fanfold, root: Path, seed: int) -> None:
        self.project, self.root, self.random = Project(fanfold, root), root, random.Random(seed)
        self.is_incremental = seed % 4 != 0
        self.log = [f"seed {seed}"]
        self.statuses = Counter[str]()
        self.names = self.ids = 0
        self.backups: dict[str, list[Path]] = {}
        self.emptied: dict[Path, str] = {}
        self.project.define(
            files(max_rejected="100%"),
            folder("lake", "raw"),
            table("t", "raw", url="sqlite://out/t.db"),
            folder("bad", "raw.rejected"),
            folder("days", "raw", by=["day"]) if self.is_incremental else folder("days", "raw", mode="replace"),
            table("latest", "raw", url="sqlite://out/latest.db", mode="upsert", key=["id"]),
            top="incremental = true" if self.is_incremental else "",
        )
        self.deliver()

    def play(self, runs: int) -> None:
        mistakes: list[Callable[[], None]] = [self.deliver, self.rename, self.copy, self.link, self.grow, self.empty]
        mistakes += [self.deliver, self.grow, self.back_up, self.back_up, self.restore, self.restore, self.lose]
        for _ in range(runs):
            self.run_until_it_passes()
            for mistake in self.random.choices(mistakes, k=self.random.randint(1, 3)):
                mistake()

    def inputs(self) -> list[Path]:
        return sorted(path for path in (self.root / "raw").rglob("*.csv"))

    def any_input(self) -> Path:
        return self.random.choice([path for path in self.inputs() if path not in self.emptied] or self.inputs())

    def new_name(self) -> Path:
        self.names += 1
        path = self.root / "raw" / self.random.choice(["", "archive"]) / f"{self.random.choice('amz')}{self.names}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def new_rows(self) -> str:
        rows = ""
        for _ in range(self.random.randint(1, 3)):
            self.ids += 1
            rows += f"{self.ids},{self.random.choice(['mon', 'tue'])},x,{self.random.choice(['1', '2', '3', 'bad'])}\n"
        return rows

    def note(self, action: str, *paths: Path) -> None:
        self.log.append(" ".join([action, *(str(path.relative_to(self.root)) for path in paths)]))

    def deliver(self) -> None:
        path = self.new_name()
        path.write_text(HEADER + self.new_rows())
        self.note("deliver", path)

    def rename(self) -> None:
        path, name = self.any_input(), self.new_name()
        if path not in self.emptied:
            path.rename(name)
            self.note("rename", path, name)
            if self.random.random() < 0.3:
                path.write_text(HEADER + self.new_rows())
                self.note("deliver", path)

    def copy(self) -> None:
        path, name = self.any_input(), self.new_name()
        self.random.choice([shutil.copy, shutil.copy2])(path, name)
        self.note("copy", path, name)

    def link(self) -> None:
        path, name = self.any_input(), self.new_name()
        name.hardlink_to(path)
        self.note("link", path, name)

    def grow(self) -> None:
        path = self.any_input()
        text = path.read_text()
        others = [other.read_text() for other in self.inputs()] + list(self.emptied.values())
        # Two copies that both grow are two deliveries that overlap, which only a key can tell.
        if len(text) > len(HEADER) and not any(other != text and other.startswith(text) for other in others):
            with path.open("a") as file:
                file.write(self.new_rows())
            self.note("grow", path)

    def empty(self) -> None:
        path = self.any_input()
        if path.stat().st_nlink == 1 and path not in self.emptied:
            self.emptied[path] = path.read_text()
            path.write_text(self.random.choice([HEADER, ""]))
            self.note("empty", path)

    def back_up(self) -> None:
        for place in PLACES:
            if (self.root / place).exists() and self.random.random() < 0.8:
                backup = Path(tempfile.mkdtemp(dir=self.root, prefix="backup")) / "copy"
                copy(self.root / place, backup)
                self.backups.setdefault(place, []).append(backup)
        self.note("back up")

    def restore(self) -> None:
        for place in self.random.sample(sorted(self.backups), min(len(self.backups), self.random.choice([1, 1, 3]))):
            index = self.random.randrange(len(self.backups[place]))
            remove(self.root / place)
            copy(self.backups[place][index], self.root / place)
            self.note(f"restore backup {index} of", self.root / place)

    def lose(self) -> None:
        place = self.root / self.random.choice(PLACES)
        if place.suffix == ".db" and place.exists() and self.random.random() < 0.5:
            sql(f"sqlite://{place}", f"drop table if exists {place.stem}")
            self.note("drop the table in", place)
        else:
            remove(place)
            self.note("delete", place)

    def run_until_it_passes(self) -> None:
        flags: list[str] = []
        for _ in range(6):
            before = self.outputs()
            ended = self.run(flags)
            if ended.status == 0:
                return self.check(before)
            if self.run(flags).status != 1 or self.outputs() != before:
                raise self.failure("a refusal gave way on the retry, or changed an output")
            flags = self.follow_advice(" ".join(ended.stderr.split()))
        raise self.failure("the advice of the refusals leads nowhere")

    def run(self, flags: list[str]) -> Ended:
        ended = self.project.fanfold("run", self.project.job, "--json", *flags, status=None)
        self.log.append(f"run {' '.join(flags)}: {ended.status}\n{ended.stderr}")
        if ended.status not in (0, 1):
            raise self.failure(f"exit status {ended.status}")
        self.statuses[ended.outcomes[-1]] += 1
        return ended

    def follow_advice(self, message: str) -> list[str]:
        """Do what a refusal says, and give the flags of the next run."""
        if self.emptied:
            while self.emptied:
                path, text = self.emptied.popitem()
                path.write_text(text)
            return []
        if "empty the output and run with `--force`" in message:
            self.empty_outputs([name for name in APPENDS if f"output `{name}`" in message])
            return ["--force"]
        is_partly_committed = "move committed files away" in message or "move away the files" in message
        if "`--reset-state`" in message or "empty the output" in message or is_partly_committed:
            self.empty_outputs(APPENDS)
            return ["--reset-state"]
        if "--force" in message and "has changed since" not in message:
            return ["--force"]
        raise self.failure("a refusal that no mistake explains")

    def empty_outputs(self, names: list[str]) -> None:
        self.log.append(f"empty {names}")
        for name in names:
            if name == "t" and "t" in tables(self.database("t")):
                sql(self.database("t"), "delete from t")
            for path in (self.root / "out" / name).glob("*.parquet"):
                path.unlink()

    def database(self, name: str) -> str:
        return f"sqlite://{self.root}/out/{name}.db"

    def outputs(self) -> dict[str, list[int]]:
        found = {}
        for name in ("t", "latest"):
            exists = name in tables(self.database(name))
            found[name] = [id for (id,) in sql(self.database(name), f"select id from {name}")] if exists else []
        for name in ("lake", "days", "bad"):
            rows = read_folder(self.root / "out" / name, "parquet").to_pylist()
            rows = [row for row in rows if row.get("reason") != "duplicate_file"]
            found[name] = [row["id"] if "id" in row else int(row["record"].split(",")[0]) for row in rows]
        return {name: sorted(ids) for name, ids in found.items()}

    def check(self, before: dict[str, list[int]]) -> None:
        self.emptied.clear()
        lines = {line for path in self.inputs() for line in path.read_text().splitlines()[1:]}
        bad = {int(line.split(",")[0]) for line in lines if line.endswith("bad")}
        good = {int(line.split(",")[0]) for line in lines} - bad
        for name, ids in self.outputs().items():
            expected = (bad if name == "bad" else good) | set(before[name])
            # Rebuilding takes out the rows whose files have gone, where it reaches them.
            is_right = good <= set(ids) <= expected and len(ids) == len(set(ids)) if name == "days" else None
            if not (is_right or ids == sorted(expected)):
                raise self.failure(f"output `{name}` holds {ids}, not {sorted(expected)}")

    def failure(self, what: str) -> AssertionError:
        return AssertionError("\n".join([*self.log, what]))


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target)
    else:
        shutil.copy2(source, target)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def main(first: int = 0, count: int = 200) -> None:
    statuses = Counter[str]()
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as root:
            history = History(Fanfold(), Path(root).resolve(), seed)
            history.play(runs=12)
            statuses += history.statuses
    print(f"{count} histories passed: {dict(statuses)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
