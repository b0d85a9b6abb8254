"""A job in a folder of its own, put together from pieces of TOML."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lab.command import Ended, Fanfold
from lab.readers import delta_rows, read_folder, sql, tables

Row = tuple[Any, ...]
SCHEMA = "id bigint not null, day text, shop text, amount bigint"


def spelled(**keys: object) -> str:
    """Lines of TOML. A key whose value is None is left out."""

    def spell(value: object) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {json.dumps(item)}" for key, item in value.items()) + "}"
        return json.dumps(value)

    return "".join(f"{key} = {spell(value)}\n" for key, value in keys.items() if value is not None)


def part(kind: str, name: str, **keys: object) -> str:
    return f"[{kind}.{name}]\n{spelled(**keys)}"


def files(name: str = "raw", **keys: object) -> str:
    return part("sources", name, **{"type": "file", "path": name, "schema": SCHEMA, **keys})


def query(name: str, text: str, inputs: Sequence[str] = ("raw",)) -> str:
    return part("transforms", name, type="sql", inputs=inputs, query=text)


def validate(name: str = "clean", inputs: Sequence[str] = ("raw",), **keys: object) -> str:
    return part("transforms", name, type="validate", inputs=inputs, **keys)


def mode_keys(by: Sequence[str]) -> dict[str, object]:
    return {"mode": "replace_partitions", "partition_by": by} if by else {}


def folder(name: str, *inputs: str, by: Sequence[str] = (), **keys: object) -> str:
    settings = {"type": "file", "inputs": inputs, "path": f"out/{name}", "format": "parquet"}
    return part("outputs", name, **{**settings, **mode_keys(by), **keys})


def table(name: str, *inputs: str, by: Sequence[str] = (), **keys: object) -> str:
    settings = {"type": "sql", "inputs": inputs, "url": "sqlite://out/out.db", "table": name}
    return part("outputs", name, **{**settings, **mode_keys(by), **keys})


def delta(name: str, *inputs: str, by: Sequence[str] = (), **keys: object) -> str:
    return part("outputs", name, **{"type": "delta", "inputs": inputs, "path": f"out/{name}", **mode_keys(by), **keys})


def csv_text(rows: Iterable[Row], header: str = "id,day,shop,amount") -> str:
    return header + "\n" + "".join(",".join("" if v is None else str(v) for v in row) + "\n" for row in rows)


class Project:
    def __init__(self, fanfold: Fanfold, root: Path) -> None:
        self.fanfold, self.root, self.job = fanfold, root, root / "job.toml"
        self.database = f"sqlite://{root}/out/out.db"

    def define(self, *parts: str, top: str = "incremental = true") -> None:
        self.write("job.toml", f'name = "sales"\n{top}\n' + "\n".join(parts))

    def write(self, name: str, text: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def put(self, name: str, *rows: Row) -> None:
        self.write(name, csv_text(rows))

    def run(self, *flags: str) -> dict[str, Any]:
        return self.fanfold("run", self.job, "--json", *flags).runs[-1]

    def replay(self, *flags: str | Path) -> dict[str, Any]:
        return self.fanfold("replay", self.job, "--json", *flags).runs[-1]

    def compact(self) -> dict[str, Any]:
        return self.fanfold("compact", self.job, "--json").runs[-1]

    def verify(self, status: int = 0) -> str:
        return " ".join(self.fanfold("verify", self.job, status=status).stdout.split())

    def refused(self, *flags: str | Path, status: int = 1, command: str = "run") -> str:
        """The message of a run that must fail and change no output."""
        before = self.stored("out")
        ended: Ended = self.fanfold(command, self.job, *flags, status=status)
        if self.stored("out") != before:
            raise AssertionError(f"a refused run changed the outputs\n{ended.stderr}")
        return " ".join(ended.stderr.split())

    def stored(self, name: str) -> dict[str, bytes]:
        """Every file below a folder, with its content."""
        found = (path for path in (self.root / name).rglob("*") if path.is_file() and path.name != "lock")
        return {str(path.relative_to(self.root / name)): path.read_bytes() for path in found}

    def in_folder(self, name: str, columns: str = "id, day, shop, amount") -> list[Row]:
        rows = read_folder(self.root / "out" / name, "parquet").to_pylist()
        return sorted((tuple(row[column] for column in columns.split(", ")) for row in rows), key=repr)

    def in_delta(self, name: str, columns: str = "id, day, shop, amount") -> list[Row]:
        return delta_rows(self.root / "out" / name, columns)

    def in_table(self, name: str, columns: str = "*") -> list[Row]:
        exists = name in tables(self.database)
        return sorted(sql(self.database, f"select {columns} from {name}"), key=repr) if exists else []


class Copying:
    """A project whose job appends one source's rows, and its rejects, to folders of JSON Lines."""

    def __init__(self, fanfold: Fanfold, root: Path, **source: Any) -> None:
        self.fanfold, self.folder, self.source = fanfold, root, source
        self.top: dict[str, Any] = {"name": "copy", "journal": "journal", "incremental": True}
        self.outputs = folder("rows", "raw", format="jsonl") + folder("rejected", "raw.rejected", format="jsonl")

    @property
    def project(self) -> Project:
        return Project(self.fanfold, self.folder)

    def write(self) -> Path:
        """Save the job file with the keys as they are now."""
        self.project.write("job.toml", spelled(**self.top) + part("sources", "raw", **self.source) + self.outputs)
        return self.project.job

    def run(self, *flags: str, status: int | None = 0, **env: str) -> Ended:
        return self.fanfold("run", self.write(), "--json", *flags, status=status, env=env)

    def read(self, output: str = "rows") -> list[dict[str, Any]]:
        parts = sorted((self.folder / "out" / output).glob("part-*"))
        return [json.loads(line) for file in parts for line in file.read_text().splitlines()]

    def count(self, *columns: str) -> Counter[tuple[Any, ...]]:
        """How often each combination of these columns' values was written."""
        return Counter(tuple(row.get(column) for column in columns) for row in self.read())

    def ids(self) -> list[int]:
        return sorted(row["id"] for row in self.read())

    def stored(self) -> bytes:
        """Every byte of the journal and the state."""
        return b"".join(self.project.stored("journal").values())
