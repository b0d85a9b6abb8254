"""Reads the table of `every_schema_type_reads_back` with Python's drivers, and compares each value."""

import sqlite3
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

import psycopg
import pymysql

QUERY = "select * from t order by id"
NINES = "9" * (5 if sys.argv[1].startswith("sqlite") else 28)
EXPECTED = [
    (1, True, -(2**15), -(2**63), 16777215.0, 5e-324, Decimal(f"-{NINES}.9999999999"))
    + ("\\'\"\t\n😀", "\0é\\".encode(), date.min, time.min, datetime.min)
    + (datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),),
    (2, False, 2**15 - 1, 2**63 - 1, 0.5, sys.float_info.max, Decimal("0.0000000001"))
    + ("", b"", date.max, time.max, datetime.max)
    + (datetime(2100, 6, 1, 6, 30, tzinfo=UTC),),
    (3,) + (None,) * 12,
]


def converted(rows: Any, conversions: dict[int, Any]) -> list[tuple[Any, ...]]:
    return [
        tuple(conversions[at](cell) if at in conversions and cell is not None else cell for at, cell in enumerate(row))
        for row in rows
    ]


def time_of_day(since_midnight: timedelta) -> time:
    return (datetime.min + since_midnight).time()


def read(url: str) -> list[tuple[Any, ...]]:
    parts = urlsplit(url)
    if parts.scheme == "sqlite":
        stamp = datetime.fromisoformat
        conversions = {
            6: lambda number: Decimal(str(number)),
            9: date.fromisoformat,
            10: time.fromisoformat,
            11: stamp,
            12: stamp,
        }
        return converted(sqlite3.connect(parts.path).execute(QUERY), conversions)
    if parts.scheme == "postgres":
        return psycopg.connect(url).execute(QUERY, binary=True).fetchall()
    mysql = pymysql.connect(host=parts.hostname, port=parts.port or 0, user=parts.username, database=parts.path[1:])
    cursor = mysql.cursor()
    cursor.execute(QUERY)
    return converted(cursor.fetchall(), {10: time_of_day, 12: lambda stamp: stamp.replace(tzinfo=UTC)})


found = read(sys.argv[1])
assert found == EXPECTED, found
