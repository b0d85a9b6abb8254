"""Windows: a full run's speed, and the cost of a small epoch beside little and much state."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from lab.command import Fanfold
from lab.following import drop_file, following
from lab.readers import read_folder
from measure import expect, timed, typical

HEADER = "user,at,amount\n"
EPOCHS = 50
EPOCH_ROWS = 100
JOB = """
name = "windows"
journal = "out/journal"
epoch = "1ms"

[sources.events]
type = "file"
path = "in"
duplicate_files = "load"
schema = "user bigint, at timestamp, amount bigint"

[transforms.totals]
type = "window"
inputs = ["events"]
time = "at"
size = "1h"
slide = "${SLIDE:-1h}"
key = ["user"]
aggregates = { events = "count(*)", total = "sum(amount)" }

[outputs.totals]
type = "file"
inputs = ["totals"]
path = "out/totals"
format = "parquet"
"""


def measure_windows(fanfold: Path, rows: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        job = new_job(Path(scratch))
        seconds = ((row, row * 86_400 // rows) for row in range(rows))
        lines = (f"{row % 1000},2024-03-01 {at // 3600:02}:{at // 60 % 60:02}:{at % 60:02},2\n" for row, at in seconds)
        drop_file(job.parent / "in/day.csv", HEADER + "".join(lines))
        for slide, overlap in ("1h", 1), ("10m", 6):
            costs = []
            for _ in range(runs):
                shutil.rmtree(job.parent / "out", ignore_errors=True)
                costs.append(timed([fanfold, "run", job], {"SLIDE": slide}))
                expect(published_total(job), 2 * rows * overlap)
            print(f"windows of 1h every {slide}, {rows:,} rows of 1,000 keys: {typical(costs)}", flush=True)

    for keys in 1000, max(rows // 5, 1000):
        milliseconds = 1000 * seconds_per_epoch(fanfold, keys)
        print(f"windows, an epoch of {EPOCH_ROWS} rows with {keys:,} open: {milliseconds:.1f} ms", flush=True)


def seconds_per_epoch(fanfold: Path, keys: int) -> float:
    """The median time from a file's arrival to its commit."""
    with tempfile.TemporaryDirectory() as scratch:
        job = new_job(Path(scratch))
        times: list[float] = []
        drop_file(job.parent / "in/0.csv", HEADER + "".join(f"{key},2024-03-01 00:00:00,2\n" for key in range(keys)))
        with following(Fanfold(binary=fanfold), job) as process:
            process.until(lambda: process.commits)
            for epoch in range(1, EPOCHS + 1):
                users = ((epoch * EPOCH_ROWS + row) * 7919 % keys for row in range(EPOCH_ROWS))
                text = HEADER + "".join(f"{user},2024-03-01 00:30:00,2\n" for user in users)
                started = time.perf_counter()
                drop_file(job.parent / f"in/{epoch}.csv", text)
                process.until(lambda: len(process.commits) > len(times) + 1, every=0.0005)
                times.append(time.perf_counter() - started)
            drop_file(job.parent / "in/last.csv", f"{HEADER}0,2024-03-02 00:00:00,0\n")
            process.until_rows("totals", keys)
            process.finish()
        expect(published_total(job), 2 * (keys + EPOCHS * EPOCH_ROWS))
        return statistics.median(times)


def new_job(folder: Path) -> Path:
    (folder / "job.toml").write_text(JOB)
    return folder / "job.toml"


def published_total(job: Path) -> int:
    return sum(read_folder(job.parent / "out/totals", "parquet")["total"].to_pylist())
