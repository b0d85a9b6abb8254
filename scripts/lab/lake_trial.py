"""The job in lake_trial.toml, whose tables `deltalake` reads."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lab.command import Fanfold
from lab.places import Bucket, Container, server
from lab.readers import delta_rows
from lab.trial import JOURNAL_FILE, Contents, Trial


class LakeTrial(Trial):
    job = Path(__file__).with_suffix(".toml")

    def __init__(self, folder: Path, bucket: Bucket) -> None:
        self.folder, self.bucket, self.out, self.databases = folder, bucket, folder / "out", {}
        self.fanfold = Fanfold(bucket.aws | {"OUT": str(self.out)})
        self.reset()

    def reset(self, journal_on_s3: bool = False, rows_per_file: int = 40) -> None:
        super().reset(journal_on_s3, rows_per_file)
        self.container = Container()
        self.fanfold.env |= self.container.variables | {"AZURE": self.container.url}

    def expected(self, batches: Sequence[int], is_replayed: bool = False) -> Contents:
        plain = super().expected(batches, is_replayed)
        upserted = sorted({row[0] % 60: row for row in plain["lake"]}.values())
        tables = {"upserted": upserted, "replaced": plain["folder"], "appended": plain["lake"]}
        return tables | {"quarantine": plain["quarantine"]}

    def contents(self) -> Contents:
        env = self.fanfold.env
        paths = {"upserted": f"{self.out}/upserted", "replaced": env["LAKE"], "appended": f"{env['AZURE']}/appended"}
        found = {name: sorted(delta_rows(path, "id, shop, amount", env)) for name, path in paths.items()}
        rejected = [
            ("/".join(Path(row["source"]).parts[-2:]), row["line"]) for row in self.container.json_rows("quarantine")
        ]
        return found | {"quarantine": sorted(rejected)}

    def check_while_unfinished(self, before: Sequence[int]) -> None:
        found, allowed = self.contents(), [self.expected(before), self.expected([*before, 1])]
        for name in ["upserted", "replaced", "appended"]:
            if all(found[name] != expected[name] for expected in allowed):
                raise AssertionError(f"the table `{name}` is neither as before nor as after")

    def check_nothing_left_over(self) -> None:
        leftovers = self.bucket.pending_uploads() + self.container.pending_uploads()
        leftovers += [str(path) for path in self.out.rglob(".*")]
        leftovers += [key for key in self.journal_files() if not JOURNAL_FILE.fullmatch(key)]
        log = "".join(entry.read_text() for entry in self.out.glob("upserted/_delta_log/*.json"))
        leftovers += [part.name for part in self.out.glob("upserted/part-*") if part.name not in log]
        if leftovers:
            raise AssertionError(f"left over: {leftovers}")


@contextmanager
def new_lake_trial() -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as folder:
        yield LakeTrial(Path(folder).resolve(), Bucket(server("FANFOLD_TEST_S3")))
