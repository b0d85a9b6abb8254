"""The job in trial.toml, with its own destinations, the rows that they should hold, and the rows that they do."""

import json
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from lab.command import Ended, Fanfold
from lab.places import Bucket, new_database, server
from lab.readers import read_folder, sql, tables

JOB = Path(__file__).with_suffix(".toml")
# The rows of each output, sorted.
Contents = dict[str, list[tuple[Any, ...]]]

PUBLISHED_FILE = re.compile(
    r"(folder/shop=\w+|lake|quarantine)/part-[^/]+\.(parquet|jsonl)|\w+/(_SUCCESS|_COMMIT-[-\w]+)|trial\.db"
)
PUBLISHED_FOLDER = re.compile(r"folder(/shop=\w+)?|quarantine")
# Notes name the uploads of attempts that never reported back, and stay for a grace period.
JOURNAL_FILE = re.compile(r"trial/(lock|(records|state)/\d[^/]*\.(json|table)|history/\w+/[-\d]+\.gz|notes/.*)")


class Trial:
    job = JOB

    def __init__(self, folder: Path, bucket: Bucket, postgres: str, mysql: str) -> None:
        self.folder, self.bucket, self.out = folder, bucket, folder / "out"
        self.databases = {"sqlite": f"sqlite://{self.out}/trial.db", "postgres": postgres, "mysql": mysql}
        self.fanfold = Fanfold(bucket.aws | {"OUT": str(self.out), "POSTGRES_URL": postgres, "MYSQL_URL": mysql})
        self.reset()

    def reset(self, journal_on_s3: bool = False, rows_per_file: int = 40) -> None:
        """Start again with no journal and no outputs."""
        for name in ("out", "journal", "input"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        self.out.mkdir()
        for url in self.databases.values():
            for table in tables(url):
                sql(url, f"drop table {table}")
        self.prefix, self.journal_on_s3, self.rows_per_file = secrets.token_hex(6), journal_on_s3, rows_per_file
        journal = f"{self.bucket.url}/{self.prefix}/journal" if journal_on_s3 else str(self.folder / "journal")
        self.fanfold.env |= {"JOURNAL": journal, "LAKE": f"{self.bucket.url}/{self.prefix}/lake", "FOLDER_MODE": ""}

    def use_batch(self, batch: int) -> None:
        """Point the job at a batch's two files."""
        folder = self.folder / "input" / str(batch)
        if not folder.exists():
            folder.mkdir(parents=True)
            for file in (0, 1):
                lines = ["id,shop,amount", *(",".join(map(str, record)) for record in self._records(batch, file))]
                (folder / f"{file}.csv").write_text("\n".join(lines) + "\n")
        self.fanfold.env["INPUT"] = str(folder)

    def run(self, *flags: str, status: int | None = 0, **env: str) -> Ended:
        return self.fanfold("run", self.job, "--json", *flags, status=status, env=env)

    def recover(self, *flags: str, status: int | None = 0, **env: str) -> Ended:
        return self.fanfold("recover", self.job, "--json", *flags, status=status, env=env)

    def replay(self, status: int | None = 0, **env: str) -> Ended:
        """Replay under a rule that lets the negative amounts pass."""
        return self.fanfold("replay", self.job, "--json", status=status, env={"FLOOR": "-5"} | env)

    def expected(self, batches: Sequence[int], is_replayed: bool = False) -> Contents:
        """What the outputs hold once exactly these batches are committed, in this order."""
        clean: dict[int, list[tuple[Any, ...]]] = {batch: [] for batch in batches}
        rejected = []
        for batch in batches:
            for file in (0, 1):
                for line, (number, shop, amount) in enumerate(self._records(batch, file), start=2):
                    if amount == "n/a" or (amount == "-1.00" and not is_replayed):
                        rejected.append((f"{batch}/{file}.csv", line))
                    else:
                        clean[batch].append((number, shop, Decimal(amount)))
        appended = sorted(row for rows in clean.values() for row in rows)
        others = {"folder": sorted(clean[batches[-1]]) if batches else [], "quarantine": sorted(rejected)}
        return dict.fromkeys(["lake", *self.databases], appended) | others

    def contents(self) -> Contents:
        def sales(table: Any) -> list[tuple[Any, ...]]:
            return [(row["id"], row["shop"], row["amount"]) for row in table.to_pylist()]

        found = {
            "folder": sales(read_folder(self.out / "folder", "parquet")),
            "lake": sales(self.bucket.read(f"{self.prefix}/lake", "parquet")),
        }
        for name, url in self.databases.items():
            rows = sql(url, "select id, shop, amount from sales") if "sales" in tables(url) else []
            found[name] = [(number, shop, Decimal(str(amount))) for number, shop, amount in rows]
        return {name: sorted(rows) for name, rows in found.items()} | {"quarantine": self.rejected()}

    def rejected(self) -> list[tuple[Any, ...]]:
        lines = [line for part in self.out.glob("quarantine/*.jsonl") for line in part.read_text().splitlines()]
        return sorted(("/".join(Path(row["source"]).parts[-2:]), row["line"]) for row in map(json.loads, lines))

    def check(self, batches: Sequence[int], is_replayed: bool = False) -> None:
        """Fail unless every output holds exactly these batches."""
        found, expected = self.contents(), self.expected(batches, is_replayed)
        wrong = {
            name: f"{len(rows)} rows, not the {len(expected[name])} expected"
            for name, rows in found.items()
            if rows != expected[name]
        }
        if wrong:
            raise AssertionError(f"the outputs do not hold the batches {list(batches)}: {wrong}")

    def check_while_unfinished(self, before: Sequence[int]) -> None:
        """Fail if the replaced folder has some of the run's files and not all."""
        allowed = [self.expected(batches)["folder"] for batches in (before, [*before, 1])]
        if before and self.contents()["folder"] not in allowed:
            raise AssertionError("the folder is neither as before nor as after")

    def check_nothing_left_over(self) -> None:
        leftovers = self.bucket.pending_uploads()
        for path in self.out.rglob("*"):
            allowed = PUBLISHED_FOLDER if path.is_dir() else PUBLISHED_FILE
            if not allowed.fullmatch(path.relative_to(self.out).as_posix()):
                leftovers.append(str(path))
        leftovers += [key for key in self._keys("lake") if not PUBLISHED_FILE.fullmatch(f"lake/{key}")]
        leftovers += sorted(key for key in self._keys("lake") if key.startswith("_COMMIT-"))[1:]
        for output in ("folder", "quarantine"):
            leftovers += sorted(map(str, self.out.glob(f"{output}/_COMMIT-*")))[1:]
        leftovers += [key for key in self.journal_files() if not JOURNAL_FILE.fullmatch(key)]
        leftovers += [str(path) for path in self.folder.glob("journal/trial/staging/*")]
        for url in self.databases.values():
            leftovers += tables(url) - {"sales", "_fanfold_commits"}
        if leftovers:
            raise AssertionError(f"left over: {leftovers}")

    def journal_files(self) -> list[str]:
        if self.journal_on_s3:
            return self._keys("journal")
        journal = self.folder / "journal"
        return [path.relative_to(journal).as_posix() for path in journal.rglob("*") if path.is_file()]

    def has_outcome(self, sequence: int) -> bool:
        return f"trial/records/{sequence:012}.outcome.json" in self.journal_files()

    def _keys(self, folder: str) -> list[str]:
        prefix = f"{self.prefix}/{folder}/"
        return [key.removeprefix(prefix) for key in self.bucket.keys(prefix)]

    def _records(self, batch: int, file: int) -> Iterator[tuple[int, str, str]]:
        first = (batch * 2 + file) * self.rows_per_file
        for number in range(first, first + self.rows_per_file):
            amount = {3: "n/a", 7: "-1.00"}.get(number % 19, f"{number % 1000 + 1}.{number % 100:02}")
            # Each batch has a shop of its own, so a replace must remove a whole partition.
            yield number, ("north", f"shop{batch}")[number % 2], amount


@contextmanager
def new_trial() -> Iterator[Trial]:
    with (
        tempfile.TemporaryDirectory() as folder,
        new_database(server("FANFOLD_TEST_POSTGRES")) as postgres,
        new_database(server("FANFOLD_TEST_MYSQL")) as mysql,
    ):
        # TLS has its own tests, and would double the time of each short run.
        yield Trial(
            Path(folder).resolve(),
            Bucket(server("FANFOLD_TEST_S3")),
            f"{postgres}?sslmode=disable",
            f"{mysql}?ssl-mode=disabled",
        )
