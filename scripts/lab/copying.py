"""A job that appends one source's rows, and its rejects, to folders of JSON Lines."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from lab.command import Ended, Fanfold

OUTPUTS = """
[outputs.rows]
type = "file"
inputs = ["raw"]
path = "out/rows"
format = "jsonl"

[outputs.rejected]
type = "file"
inputs = ["raw.rejected"]
path = "out/rejected"
format = "jsonl"
"""


class Copying:
    def __init__(self, fanfold: Fanfold, folder: Path, **source: Any) -> None:
        self.fanfold = fanfold
        self.folder = folder
        self.source = source
        self.top: dict[str, Any] = {"name": "copy", "journal": "journal", "incremental": True}
        self.outputs = OUTPUTS

    def write(self) -> Path:
        """Save the job file with the keys as they are now."""
        job = self.folder / "job.toml"
        job.write_text(f"{_keys(self.top)}\n[sources.raw]\n{_keys(self.source)}{self.outputs}")
        return job

    def run(self, *flags: str, status: int | None = 0, **env: str) -> Ended:
        return self.fanfold("run", self.write(), "--json", *flags, status=status, env=env)

    def read(self, output: str = "rows") -> list[dict[str, Any]]:
        files = sorted((self.folder / "out" / output).glob("part-*"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def count(self, *columns: str) -> Counter[tuple[Any, ...]]:
        """How often each combination of these columns' values was written."""
        return Counter(tuple(row.get(column) for column in columns) for row in self.read())

    def ids(self) -> list[int]:
        return sorted(row["id"] for row in self.read())

    def stored(self) -> bytes:
        """Every byte of the journal and the state."""
        return b"".join(file.read_bytes() for file in (self.folder / "journal").rglob("*") if file.is_file())


def _keys(values: dict[str, Any]) -> str:
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items() if value is not None)
