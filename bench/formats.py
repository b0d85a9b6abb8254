"""What workbooks, XML and Avro cost to read, and how soon `preview` answers."""

import shutil
import tempfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from lab.project import files, folder
from lab.readers import read_folder
from lab.writers import write_avro, write_xlsx, write_xml
from measure import expect, timed, typical

ROWS = 1_000_000
PREVIEW_BYTES = 500_000_000
SCHEMA = "id bigint not null, email text, cents bigint, at timestamp"
TYPES = {
    "id": "long",
    "email": "string",
    "cents": "long",
    "at": {"type": "long", "logicalType": "local-timestamp-micros"},
}


def rows() -> Iterator[tuple[Any, ...]]:
    start = datetime.fromisoformat("2026-01-01")
    return ((n, f"user{n}@example.com", n % 997, start + timedelta(seconds=n)) for n in range(ROWS))


def data_file(extension: str) -> Path:
    path = Path(tempfile.gettempdir()) / f"fanfold-formats.{extension}"
    if path.exists():
        return path
    unfinished = path.with_suffix(".part")
    if extension == "xlsx":
        write_xlsx(unfinished, [list(TYPES), *rows()])
    elif extension == "xml":
        write_xml(unfinished, list(TYPES), rows())
    elif extension == "avro":
        write_avro(unfinished, TYPES, rows())
    else:
        block = "".join(",".join(map(str, row)) + "\n" for row in rows())
        with unfinished.open("w") as file:
            file.writelines([",".join(TYPES) + "\n", *[block] * (PREVIEW_BYTES // len(block) + 1)])
    return unfinished.rename(path)


def measure_formats(fanfold: Path, runs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        job, out = Path(scratch) / "job.toml", Path(scratch) / "out"
        for extension in ("xlsx", "xml", "avro"):
            source = files(path=str(data_file(extension)), schema=SCHEMA)
            job.write_text(
                'name = "formats"\njournal = "out/journal"\nmemory = "128MiB"\n' + source + folder("rows", "raw")
            )
            costs = []
            for _ in range(runs):
                shutil.rmtree(out, ignore_errors=True)
                costs.append(timed([fanfold, "run", job], {}))
            columns = read_folder(out / "rows", "parquet").sort_by("id").to_pydict().values()
            expect(list(zip(*columns, strict=True)) == list(rows()), True)
            print(f"{extension}, {ROWS:,} rows: {typical(costs)}", flush=True)
        data = data_file("csv")
        for kind, schema in [("declared", SCHEMA), ("inferred", None)]:
            job.write_text('name = "formats"\n' + files(path=str(data), schema=schema))
            cost = typical([timed([fanfold, "preview", job, "raw"], {}) for _ in range(runs)])
            print(f"preview of {data.stat().st_size / 1e6:.0f} MB of CSV, {kind} schema: {cost}")
