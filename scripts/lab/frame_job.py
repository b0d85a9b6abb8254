"""A user's program: `LIBRARY FOLDER` takes a frame through a function into S3, PostgreSQL and a quarantine."""

import os
import sys
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import fanfold

LIBRARIES = ["pandas", "polars", "pyarrow", "duckdb"]
START = datetime(2026, 3, 2, 9, tzinfo=timezone(timedelta(hours=1)))
IDS = range(1, 41)


def frame_of(library: str, columns: dict[str, list[Any]]) -> Any:
    if library in ("pandas", "polars"):
        return __import__(library).DataFrame(columns)
    table = __import__("pyarrow").table(columns)
    return table if library == "pyarrow" else __import__("duckdb").connect().from_arrow(table)


def orders() -> dict[str, list[Any]]:
    return {
        "id": list(IDS),
        "amount": [None if n % 10 == 3 else Decimal(n) / 4 for n in IDS],
        "at": [START + timedelta(microseconds=n) for n in IDS],
    }


def double(row: dict[str, Any]) -> dict[str, Any]:
    if row["id"] % 10 == 7:
        raise ValueError("unlucky")
    return row | {"amount": row["amount"] * 2}


def job(folder: str) -> dict[str, Any]:
    return {
        "name": "frames",
        "journal": f"{folder}/journal",
        "sources": {"raw": {"schema": "id bigint, amount decimal(12,2) not null, at timestamptz"}},
        "transforms": {"doubled": {"type": "python", "inputs": ["raw"], "function": double}},
        "outputs": {
            "lake": {"type": "file", "inputs": ["doubled"], "path": "${LAKE}", "format": "parquet"},
            "table": {"type": "sql", "inputs": ["doubled"], "url": "${DATABASE_URL}", "table": "orders"},
            "quarantine": {
                "type": "file",
                "inputs": ["raw.rejected", "doubled.rejected"],
                "path": f"{folder}/quarantine",
                "format": "jsonl",
            },
        },
    }


if __name__ == "__main__":
    library, folder = sys.argv[1:]
    if library == "recover":
        fanfold.recover(job(folder))
        __import__("fanfold.testing").testing.assert_no_leftovers(job(folder))
    else:
        frame = frame_of(library, orders())
        os.write(1, b"running\n")
        print(fanfold.run(job(folder), sources={"raw": frame}).outcome)
