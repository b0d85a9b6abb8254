"""Shapes that strain `memory`, each at a tenth of its size and at all of it."""

import tempfile
from pathlib import Path
from typing import Any

from lab.project import files, folder, part, query
from measure import Cost, expect, timed

MEMORY_MIB = 128
ALLOWANCE_MIB = 128
ORDERS = "range as id, hash(range) % 7 as k, (hash(range, 1) % 1000000)::int as n, md5(range::text) as note"
COPY = "select * from raw"


def wide(width: int) -> str:
    return f"range as id, md5(range::text) as k, repeat(md5(range::text), {width // 32}) as body"


# The rows, their columns, and a query that keeps them all or its share of them.
STRAINS = {
    "order by, rows of 50 KB": (8_200, wide(50_000), "select * from raw order by k"),
    "order by, rows of 300 KB": (8_200, wide(300_000), "select * from raw order by k"),
    "one value of 300 KB, repeated": (10_000, "range as id, repeat('x', 300000) as body", COPY),
    "one large row group": (4_000_000, f"{ORDERS}, md5(note) || md5(note || 'x') as more", COPY),
    "order by, limit of a quarter": (4_000_000, ORDERS, "select * from raw order by n limit {quarter}"),
    "order by, limit of three quarters": (4_000_000, ORDERS, "select * from raw order by n limit {most}"),
    "sum over 7 partitions": (4_000_000, ORDERS, "select *, sum(n) over (partition by k) as total from raw"),
    "2,000 columns": (10_000, ", ".join(f"hash(range, {n}) // 1000 as c{n}" for n in range(2000)), COPY),
    "a window for each key": (1_000_000, "range as id, timestamp '2026-01-01' as at", None),
}


def store(rows: Any, columns: str, scratch: Path) -> str:
    """pyarrow cuts pages at 1 MiB. DuckDB's take up to 100 MiB, and a reader must hold one of each column."""
    import pyarrow.parquet

    if "as c0" in columns or "repeat('x'" in columns:
        file = "raw.csv" if "as c0" in columns else "raw.parquet"
        rows.query("rows", f"copy rows to '{scratch / file}'")
        return file
    is_wide = "as body" in columns
    batches = rows.to_arrow_reader(1 << 30 if "as more" in columns else 1024 if is_wide else 122_880)
    with pyarrow.parquet.ParquetWriter(
        scratch / "raw.parquet", batches.schema, write_batch_size=4 if is_wide else 1024
    ) as writer:
        for batch in batches:
            writer.write_batch(batch, row_group_size=len(batch))
    return "raw.parquet"


def measure_strain(fanfold: Path, rows: int, columns: str, sql: str | None) -> Cost:
    import duckdb

    with tempfile.TemporaryDirectory() as name:
        scratch, sql = Path(name), sql and sql.format(quarter=rows // 4, most=rows // 4 * 3)
        file = store(duckdb.sql(f"select {columns} from range({rows})"), columns, scratch)
        window = {"type": "window", "inputs": ["raw"], "key": ["id"], "time": "at", "size": "1h"}
        work = query("q", sql) if sql else part("transforms", "q", **window, aggregates={"n": "count(*)"})
        top = f'name = "strain"\nmemory = "{MEMORY_MIB}MiB"\n'
        (scratch / "job.toml").write_text(top + files(path=file, schema=None) + work + folder("rows", "q"))
        cost = timed([fanfold, "run", scratch / "job.toml"], {})
        kept = int((sql or "").partition("limit ")[2] or rows)
        expect(duckdb.sql(f"select count(*) from '{scratch}/out/rows/*.parquet'").fetchall(), [(kept,)])
    return cost


def measure_memory(fanfold: Path) -> None:
    for name, (rows, columns, sql) in STRAINS.items():
        small, large = (measure_strain(fanfold, size, columns, sql) for size in (rows // 10, rows))
        verdict = "within" if large.mib <= MEMORY_MIB + ALLOWANCE_MIB else "OVER"
        print(f"{name:34} {large}, {verdict}; {large.seconds / small.seconds:.1f} times a tenth's time", flush=True)
