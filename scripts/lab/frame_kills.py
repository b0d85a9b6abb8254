"""Kill the program in frame_job.py at each step, with a frame of each library, and check for all rows or none."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from lab import frame_job
from lab.command import Ended, Fanfold
from lab.frame_job import IDS, LIBRARIES, START
from lab.kills import KILLED, is_certain, steps_of
from lab.places import Bucket, new_database, server
from lab.readers import read_folder, sql, tables

GOOD = [(n, Decimal(n) / 2, START + timedelta(microseconds=n)) for n in IDS if n % 10 not in (3, 7)]
BAD = [(n, "missing_value" if n % 10 == 3 else "script_error") for n in IDS if n % 10 in (3, 7)]


@dataclass
class FrameTrial:
    python: Fanfold
    folder: Path
    bucket: Bucket
    database: str

    def run(self, library: str, status: int | None = 0, **env: str) -> Ended:
        return self.python("-P", frame_job.__file__, library, self.folder, status=status, env=env)

    def has_rows(self) -> bool:
        """Fail unless every output has all its rows, or none has any."""
        in_lake = self.bucket.read("lake", "parquet").to_pylist() if self.bucket.keys("lake/part-") else []
        in_table = sql(self.database, "select * from orders") if "orders" in tables(self.database) else []
        quarantine = self.folder / "quarantine"
        rejected = read_folder(quarantine, "jsonl").to_pylist() if any(quarantine.glob("part-*")) else []
        found = [
            sorted((row["id"], row["amount"], row["at"]) for row in in_lake),
            sorted(in_table),
            sorted((row["line"], row["reason"]) for row in rejected),
        ]
        if found not in ([GOOD, GOOD, BAD], [[], [], []]):
            raise AssertionError(f"the outputs disagree: {found}")
        return bool(in_table)

    def recover_and_rerun(self, library: str) -> bool:
        """Say whether the killed run had committed."""
        self.run("recover")
        had_committed = self.has_rows()
        outcome = self.run(library).stdout.split()[-1]
        if outcome != ("skipped" if had_committed else "committed") or not self.has_rows():
            raise AssertionError(f"the rerun was {outcome}")
        if leftovers := self.bucket.pending_uploads() + list(map(str, self.folder.glob(".*"))):
            raise AssertionError(f"left over: {leftovers}")
        return had_committed


@contextmanager
def new_frame_trial(python: str | Path = sys.executable) -> Iterator[FrameTrial]:
    bucket = Bucket(server("FANFOLD_TEST_S3"))
    with tempfile.TemporaryDirectory() as folder, new_database(server("FANFOLD_TEST_POSTGRES")) as database:
        env = bucket.aws | {"LAKE": f"{bucket.url}/lake", "DATABASE_URL": database}
        if python != sys.executable:
            env["PYTHONPATH"] = os.devnull
        yield FrameTrial(Fanfold(env, Path(python)), Path(folder), bucket, database)


def list_steps() -> list[str]:
    with new_frame_trial() as trial:
        return list(filter(is_certain, steps_of(trial.run("pyarrow", FANFOLD_FAIL_POINT="list"))))


def survive_kill(library: str, step: str) -> bool:
    with new_frame_trial() as trial:
        trial.run(library, status=KILLED, FANFOLD_FAIL_POINT=f"kill@{step}")
        return trial.recover_and_rerun(library)


if __name__ == "__main__":
    for library in LIBRARIES:
        outcomes = [survive_kill(library, step) for step in list_steps()]
        print(f"{library}: {len(outcomes)} kills, {sum(outcomes)} of them after the outcome", flush=True)
