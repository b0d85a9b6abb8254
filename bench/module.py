"""The Python module: a frame beside a Parquet file, what a function adds, and the import. It needs the wheel."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from delta import DIGEST, SCHEMA
from generate import orders_file
from measure import expect

IMPORT = "import time; t = time.perf_counter(); import fanfold; print(time.perf_counter() - t)"


def measure_module(rows: int, runs: int) -> None:
    import duckdb
    import fanfold
    import polars

    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(21)]
    print(f"import fanfold: {statistics.median(imports) * 1000:.0f} ms")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with duckdb.connect() as database:
            database.sql(f"create table orders ({SCHEMA}); copy orders from '{orders_file(rows)[0]}' (ignore_errors)")
            database.sql(f"copy orders to '{folder}/orders.parquet'")
        truth = duckdb.sql(f"select {DIGEST} from '{folder}/orders.parquet'").fetchall()
        frame = polars.read_parquet(folder / "orders.parquet")

        def seconds(sources: dict[str, Any], keys: dict[str, Any]) -> float:
            shutil.rmtree(folder / "out", ignore_errors=True)
            output = {"type": "file", "path": folder / "out/rows", "format": "parquet"}
            job = {
                "name": "module",
                "journal": folder / "out/journal",
                "sources": {"raw": {"type": "file", "path": folder / "orders.parquet"}},
                "transforms": {"same": {"type": "python", "inputs": ["raw"], **keys}} if keys else None,
                "outputs": {"rows": output | {"inputs": ["same" if keys else "raw"]}},
            }
            started = time.perf_counter()
            fanfold.run(job, sources=sources)
            took = time.perf_counter() - started
            expect(duckdb.sql(f"select {DIGEST} from '{folder}/out/rows/*.parquet'").fetchall(), truth)
            return took

        given, named = {"raw": frame}, {"function": "same:same", "modules": {"same.py": "def same(it): return it"}}
        cases: dict[str, tuple[dict[str, Any], dict[str, Any], int]] = {
            "from a Polars frame": (given, {}, runs),
            "from a Parquet file": ({}, {}, runs),
            "the frame, through a callable by batch": (given, {"function": lambda it: it, "batches": True}, runs),
            "the frame, through a named function by batch": (given, named | {"batches": True}, runs),
            "the frame, through a named function by row": (given, named, 1),
        }
        times: dict[str, list[float]] = {title: [] for title in cases}
        for run in range(runs):
            for title, (sources, keys, count) in cases.items():
                if run < count:
                    times[title].append(seconds(sources, keys))
    base = statistics.median(times["from a Polars frame"])
    for title, all_times in times.items():
        median = statistics.median(all_times)
        print(f"{len(frame):,} rows into Parquet, {title}: {median:.2f} s, {median / base:.2f} times", flush=True)
