"""The job in serving_trial.toml, whose topic and table their makers' clients read."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lab.command import Fanfold
from lab.keyspaces import Keyspace, new_keyspace
from lab.places import Bucket, server
from lab.topics import Topic
from lab.trial import JOURNAL_FILE, Contents, Trial


class ServingTrial(Trial):
    job = Path(__file__).with_suffix(".toml")

    def __init__(self, folder: Path, bucket: Bucket, keyspace: Keyspace) -> None:
        self.folder, self.bucket, self.out, self.databases, self.keyspace = folder, bucket, folder / "out", {}, keyspace
        self.fanfold = Fanfold(bucket.aws | {"OUT": str(self.out), "CASSANDRA_URL": keyspace.url})
        self.reset()

    def reset(self, journal_on_s3: bool = False, rows_per_file: int = 40) -> None:
        super().reset(journal_on_s3, rows_per_file)
        self.topic = Topic(2)
        self.fanfold.env |= {"BROKERS": self.topic.brokers, "TOPIC": self.topic.name, "TABLE": self.topic.name}

    def expected(self, batches: Sequence[int], is_replayed: bool = False) -> Contents:
        plain = super().expected(batches, is_replayed)
        return {"topic": plain["lake"], "table": plain["lake"], "quarantine": plain["quarantine"]}

    def contents(self) -> Contents:
        table = self.keyspace.rows(self.topic.name, "id, shop, amount")
        return {"topic": self.topic.rows("id, shop, amount"), "table": table, "quarantine": self.rejected()}

    def check_while_unfinished(self, before: Sequence[int]) -> None:
        if self.topic.rows("id, shop, amount") not in [
            self.expected(batches)["topic"] for batches in (before, [*before, 1])
        ]:
            raise AssertionError("the topic is neither as before nor as after")

    def check_nothing_left_over(self) -> None:
        if leftovers := [key for key in self.journal_files() if not JOURNAL_FILE.fullmatch(key)]:
            raise AssertionError(f"left over: {leftovers}")


@contextmanager
def new_serving_trial() -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as folder, new_keyspace() as keyspace:
        yield ServingTrial(Path(folder).resolve(), Bucket(server("FANFOLD_TEST_S3")), keyspace)
