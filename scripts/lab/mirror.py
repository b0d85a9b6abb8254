"""A job that mirrors a database, and the comparison of its copies with that database."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from lab.command import Ended, Fanfold
from lab.places import new_database
from lab.readers import connect, delta_table, read_folder, sql, tables

Row = dict[str, Any]


def _instant(value: Any) -> datetime:
    instant: datetime = datetime.fromisoformat(value) if isinstance(value, str) else value
    return instant.astimezone(UTC).replace(tzinfo=None) if instant.tzinfo else instant


def _time(value: Any) -> time:
    return (datetime.min + value).time() if isinstance(value, timedelta) else time.fromisoformat(str(value))


def _nested(value: Any) -> str:
    return json.dumps(json.loads(value) if isinstance(value, str) else value, sort_keys=True, default=str)


# By the Python type in which the source's driver gives a value: how each copy's spelling of it is compared.
FORMS: dict[type, Callable[[Any], Any]] = {
    bool: bool,
    int: int,
    float: float,
    Decimal: lambda value: Decimal(str(value)),
    bytes: bytes,
    datetime: _instant,
    date: lambda value: date.fromisoformat(str(value)),
    time: _time,
    timedelta: _time,
    dict: _nested,
    list: _nested,
}


def table_rows(url: str, table: str) -> tuple[list[str], list[Row]]:
    quote = "`" if url.startswith("mysql") else '"'
    with closing(connect(url)) as connection:
        cursor = connection.cursor()
        cursor.execute(f"select * from {quote}{table.replace(quote, quote * 2)}{quote}")
        names = [column[0] for column in cursor.description]
        return names, [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def check_same(where: str, source: tuple[list[str], list[Row]], copy: tuple[list[str], list[Row]]) -> None:
    names, rows = source
    if sorted(names) != sorted(copy[0]):
        raise AssertionError(f"{where} has the columns {copy[0]}, not {names}")
    samples = {name: next((row[name] for row in rows if row[name] is not None), None) for name in names}
    forms = {name: FORMS.get(type(sample), str) for name, sample in samples.items()}
    wanted, found = (
        Counter(tuple(None if row[name] is None else forms[name](row[name]) for name in names) for row in side)
        for side in (rows, copy[1])
    )
    if wanted != found:
        lacks, has = (str(list(rows)[:3])[:600] for rows in (wanted - found, found - wanted))
        raise AssertionError(f"{where} lacks {lacks} and has {has}, of {len(rows)} rows")


def script(url: str, statements: str) -> None:
    """Run statements that each end a line with a semicolon, in one session."""
    with closing(connect(url)) as connection:
        for statement in filter(str.strip, statements.split(";\n")):
            connection.cursor().execute(statement)


@dataclass
class Mirror:
    """A copy in each of `databases`, by output, and one in Delta tables."""

    fanfold: Fanfold
    folder: Path
    source: str
    databases: Mapping[str, str] = field(default_factory=dict)

    @property
    def job(self) -> Path:
        return self.folder / "job.toml"

    def define(self, keys: str = "", more: str = "", top: str = "", patterns: str = '["*"]') -> "Mirror":
        outputs = {name: f'type = "sql"\nurl = "{url}"\ntable = "{{table}}"' for name, url in self.databases.items()}
        outputs["lake"] = 'type = "delta"\npath = "lake/{table}"'
        self.job.write_text(
            f'name = "copy"\n{top}\n[sources.shop]\ntype = "sql"\nurl = "{self.source}"\ntables = {patterns}\n{keys}\n'
            + "".join(
                f'[outputs.{name}]\n{own}\ninputs = ["shop.*"]\nmode = "mirror"\n' for name, own in outputs.items()
            )
            + more
        )
        return self

    def run(self, *flags: str, status: int | None = 0, **env: str) -> Ended:
        return self.fanfold("run", self.job, "--json", *flags, status=status, env=env)

    def counts(self, table: str, *flags: str) -> set[tuple[int, int]]:
        """Run, and give the rows that the table's copies had written and deleted."""
        outputs = self.run(*flags).runs[-1]["outputs"]
        return {
            (own["rows"], own["deleted"]) for name in [*self.databases, "lake"] for own in [outputs[f"{name}.{table}"]]
        }

    def lake(self, table: str, version: int | None = None) -> tuple[list[str], list[Row]]:
        rows = delta_table(self.folder / "lake" / table, version=version).to_pyarrow_table()
        return rows.column_names, rows.to_pylist()

    def check(self, *names: str) -> None:
        """Compare every copy of some tables, or of all, with the source."""
        for table in names or sorted(tables(self.source)):
            wanted = table_rows(self.source, table)
            check_same(f"lake.{table}", wanted, self.lake(table))
            for name, url in self.databases.items():
                check_same(f"{name}.{table}", wanted, table_rows(url, table))

    def changes(self, table: str) -> list[Row]:
        """The rows of `CHANGES`, in the order of their positions."""
        files = sorted((self.folder / "changes" / table).glob("part-*"))
        rows = [row for file in files for row in read_folder(file, "parquet").to_pylist()]
        return sorted(rows, key=lambda row: (row["_position"], row["_sequence"]))


LOG = 'changes = "log"'
CHANGES = '[outputs.changes]\ntype = "file"\ninputs = ["shop.*"]\npath = "changes/{table}"\nformat = "parquet"\n'


@contextmanager
def logged_database(server: str) -> Iterator[str]:
    """Yield the URL of an empty database on a server of one's own, whose slots go with it."""
    with new_database(server) as url:
        try:
            yield url
        finally:
            sql(server, "select pg_terminate_backend(active_pid, 10000) from pg_replication_slots")
            sql(server, "select pg_drop_replication_slot(slot_name) from pg_replication_slots")
